# The maintenance Job, for `sync`, `delete`, `verify`, `download` and `maintain`.
#
# The controller fills in the name, owner, image, arguments and ARK_* settings, and mounts a filesystem
# location's PVC. As it stands, this syncs the location `default`: kubectl create -f jobs/upkeep.yaml
apiVersion: batch/v1
kind: Job
metadata:
  generateName: ark-upkeep-
  namespace: heptio-ark
  labels:
    ark.heptio.com/component: upkeep
spec:
  backoffLimit: 0 # the runner retries transient errors itself
  activeDeadlineSeconds: 14400
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels:
        ark.heptio.com/component: upkeep
        azure.workload.identity/use: "true" # only Azure's webhook acts on it
    spec:
      serviceAccountName: ark-store
      nodeSelector: {kubernetes.io/os: linux}
      restartPolicy: Never
      enableServiceLinks: false # a Service named `ark` would inject ARK_* variables
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532 # on OpenShift, the controller puts the namespace's IDs in place of 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: ark
          image: localhost/ark:dev
          imagePullPolicy: IfNotPresent
          command: [ark-run]
          args: [sync, heptio-ark/default]
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - {name: MALLOC_ARENA_MAX, value: "2"}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 1Gi}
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
