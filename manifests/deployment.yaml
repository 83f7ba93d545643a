apiVersion: apps/v1
kind: Deployment
metadata:
  name: ark
  namespace: heptio-ark
  labels:
    app.kubernetes.io/name: ark
    ark.heptio.com/component: server
spec:
  replicas: 1
  selector:
    matchLabels:
      ark.heptio.com/component: server
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ark
        ark.heptio.com/component: server
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8085"
        prometheus.io/path: /metrics
    spec:
      serviceAccountName: ark-server
      nodeSelector: {kubernetes.io/os: linux}
      enableServiceLinks: false # a Service named `ark` would inject ARK_* variables
      securityContext:
        runAsNonRoot: true # as the image's user, or the one that OpenShift assigns
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: ark
          image: localhost/ark:dev
          imagePullPolicy: IfNotPresent
          command: [ark, server]
          args:
            - --job-templates=/etc/ark/jobs
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: POD_NAME # the controller looks up its own image, and gives it to Jobs
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: MALLOC_ARENA_MAX, value: "2"}
          ports:
            - {name: metrics, containerPort: 8085}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 1
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 48Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: job-templates, mountPath: /etc/ark/jobs, readOnly: true}
      volumes:
        - name: job-templates
          configMap: {name: ark-job-templates, optional: true}
