# The Job for `backup`, `restore`, `test` and `finalize`.
#
# The controller fills in the name, owner, image, arguments and ARK_* settings, mounts a filesystem
# location's PVC, and applies the run's spec.job. To run a Backup annotated ark.heptio.com/manual
# by hand, put its name in `args`, then: kubectl create -f jobs/run.yaml
apiVersion: batch/v1
kind: Job
metadata:
  generateName: ark-run-
  namespace: heptio-ark
  labels:
    ark.heptio.com/component: runner
spec:
  backoffLimit: 0 # the runner retries transient errors itself
  activeDeadlineSeconds: 43200 # the controller sets it from --job-timeout
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels:
        ark.heptio.com/component: runner
        azure.workload.identity/use: "true" # only Azure's webhook acts on it
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        karpenter.sh/do-not-disrupt: "true"
    spec:
      serviceAccountName: ark-runner
      nodeSelector: {kubernetes.io/os: linux}
      restartPolicy: Never
      enableServiceLinks: false # a Service named `ark` would inject ARK_* variables
      terminationGracePeriodSeconds: 60 # time for post hooks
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
          args: [backup, heptio-ark/NAME]
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - {name: MALLOC_ARENA_MAX, value: "2"}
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
