# On OpenShift, this admits the volume movers of jobs/mover.yaml. Ark's other pods meet restricted-v2.
# `ark install` and the chart apply it wherever the cluster serves this API.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: ark-mover-heptio-ark
  labels: {ark.heptio.com/component: mover}
users: ["system:serviceaccount:heptio-ark:ark-mover"]
priority: 0
# A mover reads and writes the files of any user, in one folder of its node.
allowHostDirVolumePlugin: true
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
allowedCapabilities: [CHOWN, DAC_OVERRIDE, DAC_READ_SEARCH, FOWNER, FSETID, MKNOD, SETFCAP, SETGID, SETUID]
defaultAddCapabilities: []
requiredDropCapabilities: [ALL]
seccompProfiles: [runtime/default]
volumes: [configMap, csi, downwardAPI, emptyDir, ephemeral, hostPath, nfs, persistentVolumeClaim, projected, secret]
allowHostIPC: false
allowHostNetwork: false
allowHostPID: false
allowHostPorts: false
allowPrivilegeEscalation: false
allowPrivilegedContainer: false
readOnlyRootFilesystem: false
