# An application whose copy would do harm: it writes to its disk, and calls the original's `witness` as it starts.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: ORIGINAL}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata:
      labels: {app: db}
      annotations:
        test.ark.heptio.com/command: '["sqlite3", "/data/shop.db", "select sum(total) from orders"]'
    spec:
      terminationGracePeriodSeconds: 0
      priorityClassName: ORIGINAL
      containers:
        - name: db
          image: localhost/sqlite:lab
          env: [{name: OWN, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]
          command: [sh, -c, 'touch "/data/$OWN"; exec sleep 2147483647']
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], storageClassName: CLASS, resources: {requests: {storage: 50Mi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: caller, namespace: ORIGINAL}
spec:
  selector: {matchLabels: {app: caller}}
  template:
    metadata: {labels: {app: caller}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: caller
          image: localhost/busybox:lab
          env: [{name: OWN, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]
          command: [sh, -c, '[ "$OWN" = ORIGINAL ] || nc -w 1 WITNESS 9000 </dev/null; exec sleep 2147483647']
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: anywhere, namespace: ORIGINAL}
spec: {podSelector: {}, policyTypes: [Egress], egress: [{}]}
---
apiVersion: v1
kind: Service
metadata: {name: front, namespace: ORIGINAL}
spec: {type: NodePort, selector: {app: witness}, ports: [{port: 9000}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: front, namespace: ORIGINAL}
spec: {defaultBackend: {service: {name: front, port: {number: 9000}}}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: invoices, namespace: ORIGINAL}
spec:
  schedule: 0 0 29 2 *
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: localhost/busybox:lab}]}}}}
