# The Job of a Helm hook. templates/hooks.yaml fills in its name, events, image and arguments.
apiVersion: batch/v1
kind: Job
metadata:
  namespace: heptio-ark
  annotations:
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  # Under Helm's own five minutes, so that a late pod does not act after Helm has given up.
  activeDeadlineSeconds: 280
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ark
        sidecar.istio.io/inject: "false" # a mesh's sidecar would keep the Job from ever ending
      annotations:
        linkerd.io/inject: disabled
    spec:
      serviceAccountName: ark-hook
      nodeSelector: {kubernetes.io/os: linux}
      restartPolicy: Never
      enableServiceLinks: false # a Service named `ark` would inject ARK_* variables
      securityContext:
        runAsNonRoot: true # as the image's user, or the one that OpenShift assigns
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: ark
          command: [ark, --namespace=heptio-ark, chart-hook]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 10m, memory: 48Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
