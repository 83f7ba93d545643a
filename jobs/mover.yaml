# The Job for `volume-backup` and `volume-restore`.
#
# The controller fills in the name, owner, image, arguments and ARK_* settings, and takes the node, the
# host path and the deadline from the PodVolumeBackup or PodVolumeRestore. For a restore it mounts the
# volume writable, and adds CHOWN, DAC_OVERRIDE, FOWNER, FSETID, MKNOD, SETFCAP, SETGID and SETUID in place of
# DAC_READ_SEARCH.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: ark-mover-
  namespace: heptio-ark
  labels:
    ark.heptio.com/component: mover
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 3600
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels:
        ark.heptio.com/component: mover
        azure.workload.identity/use: "true" # only Azure's webhook acts on it
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        karpenter.sh/do-not-disrupt: "true"
    spec:
      serviceAccountName: ark-mover
      nodeSelector: {kubernetes.io/os: linux}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchFields: [{key: metadata.name, operator: In, values: [NODE]}]
      tolerations:
        - operator: Exists
      restartPolicy: Never
      enableServiceLinks: false # a Service named `ark` would inject ARK_* variables
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsUser: 0
        runAsGroup: 65532 # shares a filesystem location with the other Jobs
        seLinuxOptions:
          type: spc_t
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: ark
          image: localhost/ark:dev
          imagePullPolicy: IfNotPresent
          command: [ark-run]
          args: [volume-backup, heptio-ark/NAME]
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - {name: ARK_VOLUME_MOUNT, value: /volume}
            - {name: MALLOC_ARENA_MAX, value: "2"}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {cpu: "2", memory: 512Mi} # thread pools and their buffers follow the CPU limit
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [DAC_READ_SEARCH]
          volumeMounts:
            - {name: volume, mountPath: /volume, mountPropagation: HostToContainer, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: volume
          hostPath: {path: /var/lib/kubelet/pods/UID/volumes/PLUGIN/NAME, type: Directory}
        - name: scratch
          emptyDir: {}
