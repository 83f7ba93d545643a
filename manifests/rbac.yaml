# Cluster-scoped names end in the namespace, so that several installations can share a cluster.
---
# The controller reads no Secret and no workload.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ark-server
  namespace: heptio-ark
  labels: {ark.heptio.com/component: server}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ark-server
  namespace: heptio-ark
  labels: {ark.heptio.com/component: server}
rules:
  - apiGroups: [ark.heptio.com]
    resources: ["*"]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [list, create, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch]
  - apiGroups: [""]
    resources: [namespaces] # in a Role, this namespace alone
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ark-server
  namespace: heptio-ark
  labels: {ark.heptio.com/component: server}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ark-server}
subjects:
  - {kind: ServiceAccount, name: ark-server, namespace: heptio-ark}
---
# The objects that tenants create in their own namespaces. Locations tell another installation's namespace from those.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ark-server-heptio-ark
  labels: {ark.heptio.com/component: server}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [ark.heptio.com]
    resources: [backupstoragelocations]
    verbs: [list, watch]
  - apiGroups: [ark.heptio.com]
    resources: [backups, restores, restoretests, schedules, deletebackuprequests, downloadrequests, tenants]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [ark.heptio.com]
    resources:
      - backups/status
      - restores/status
      - restoretests/status
      - schedules/status
      - deletebackuprequests/status
      - downloadrequests/status
      - tenants/status
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ark-server-heptio-ark
  labels: {ark.heptio.com/component: server}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ark-server-heptio-ark}
subjects:
  - {kind: ServiceAccount, name: ark-server, namespace: heptio-ark}
---
# A backup reads everything and a restore may create anything, RBAC included.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ark-runner
  namespace: heptio-ark
  labels: {ark.heptio.com/component: runner}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ark-runner-heptio-ark
  labels: {ark.heptio.com/component: runner}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
  - {kind: ServiceAccount, name: ark-runner, namespace: heptio-ark}
---
# Maintenance of buckets, repositories and snapshots.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ark-store
  namespace: heptio-ark
  labels: {ark.heptio.com/component: upkeep}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ark-store
  namespace: heptio-ark
  labels: {ark.heptio.com/component: upkeep}
rules:
  - apiGroups: [ark.heptio.com]
    resources: ["*"]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  # A tenant's download lets its user port-forward to that one pod. Only who has a right can grant it.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [configmaps] # the log and results of a restore from a read-only location
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ark-store
  namespace: heptio-ark
  labels: {ark.heptio.com/component: upkeep}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ark-store}
subjects:
  - {kind: ServiceAccount, name: ark-store, namespace: heptio-ark}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ark-store-heptio-ark
  labels: {ark.heptio.com/component: upkeep}
rules:
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents, volumesnapshots]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotclasses] # they name the Secrets that a driver needs to find or delete a snapshot
    verbs: [get, list]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotcontents]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotclasses]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ark-store-heptio-ark
  labels: {ark.heptio.com/component: upkeep}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ark-store-heptio-ark}
subjects:
  - {kind: ServiceAccount, name: ark-store, namespace: heptio-ark}
---
# Volume movers.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ark-mover
  namespace: heptio-ark
  labels: {ark.heptio.com/component: mover}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ark-mover
  namespace: heptio-ark
  labels: {ark.heptio.com/component: mover}
rules:
  - apiGroups: [ark.heptio.com]
    resources: [podvolumebackups, podvolumerestores]
    verbs: [get, list, watch]
  - apiGroups: [ark.heptio.com]
    resources: [podvolumebackups/status, podvolumerestores/status]
    verbs: [get, update, patch]
  - apiGroups: [ark.heptio.com]
    resources: [backupstoragelocations]
    verbs: [get]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ark-mover
  namespace: heptio-ark
  labels: {ark.heptio.com/component: mover}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ark-mover}
subjects:
  - {kind: ServiceAccount, name: ark-mover, namespace: heptio-ark}
