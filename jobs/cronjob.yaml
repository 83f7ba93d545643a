# Nightly backups with no controller and no CRDs: a CronJob that runs Ark in direct mode.
#
# Set the image, the store, the region and the public key that `ark key generate -o ark.key` prints, then:
#   kubectl apply -f jobs/cronjob.yaml
#   kubectl -n ark-cron create secret generic store-keys \
#     --from-literal AWS_ACCESS_KEY_ID=... --from-literal AWS_SECRET_ACCESS_KEY=... \
#     --from-literal ARK_REPOSITORY_PASSWORD="$(openssl rand -hex 32)" \
#     --from-literal ARK_SIGNING_KEY="$(ark key show --private --store s3://BUCKET --identity ark.key)"
#
# Each backup is named after its Job. Nothing expires them: use `ark backup delete` and `ark repo prune`, with
# --store. Volume files are streamed through helper pods.
apiVersion: v1
kind: Namespace
metadata:
  name: ark-cron
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ark-cron
  namespace: ark-cron
  labels: {ark.heptio.com/component: cron}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ark-cron
  labels: {ark.heptio.com/component: cron}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
  - {kind: ServiceAccount, name: ark-cron, namespace: ark-cron}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
  namespace: ark-cron
  labels: {ark.heptio.com/component: cron}
spec:
  schedule: "0 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    metadata:
      labels: {ark.heptio.com/component: cron}
    spec:
      backoffLimit: 0 # Ark retries transient errors itself
      activeDeadlineSeconds: 43200
      template:
        metadata:
          labels:
            ark.heptio.com/component: cron
            azure.workload.identity/use: "true"
            sidecar.istio.io/inject: "false" # a mesh's sidecar would keep the Job from ever ending
          annotations:
            linkerd.io/inject: disabled
        spec:
          serviceAccountName: ark-cron
          nodeSelector: {kubernetes.io/os: linux}
          restartPolicy: Never
          enableServiceLinks: false # a Service named `ark` would inject ARK_* variables
          terminationGracePeriodSeconds: 60 # time for post hooks
          securityContext:
            runAsNonRoot: true # as the image's user, or the one that OpenShift assigns
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: ark
              image: localhost/ark:dev
              imagePullPolicy: IfNotPresent
              command: [ark, backup, create, $(JOB_NAME)]
              args:
                - --store=s3://BUCKET/cluster-1?region=us-east-1
                - --recipient=age1PUBLIC-KEY
                - --helper-image=docker.io/library/busybox:1.37
                - --exclude-namespaces=ark-cron
                - --include-cluster-resources
              terminationMessagePolicy: FallbackToLogsOnError
              env:
                - name: JOB_NAME
                  valueFrom:
                    fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}
              envFrom:
                - secretRef: {name: store-keys}
              resources:
                requests: {cpu: 100m, memory: 128Mi}
                limits: {memory: 512Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
              volumeMounts:
                - {name: scratch, mountPath: /tmp}
          volumes:
            - name: scratch
              emptyDir: {}
