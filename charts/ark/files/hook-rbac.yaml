# The account of the Helm hooks. It exists only while one runs.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ark-hook
  namespace: heptio-ark
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ark-hook
  namespace: heptio-ark
rules:
  - apiGroups: [""]
    resources: [namespaces] # in a Role, this namespace alone
    verbs: [get, patch]
  # Only the pre-delete hook needs the rest.
  - apiGroups: [ark.heptio.com]
    resources: [backups, restores, restoretests]
    verbs: [list, patch]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [ark]
    verbs: [get, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [deletecollection]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [deletecollection]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ark-hook
  namespace: heptio-ark
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ark-hook}
subjects:
  - {kind: ServiceAccount, name: ark-hook, namespace: heptio-ark}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ark-hook-heptio-ark
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, create, patch]
    resourceNames:
      - backuprepositories.ark.heptio.com
      - backups.ark.heptio.com
      - backupstoragelocations.ark.heptio.com
      - configs.ark.heptio.com
      - deletebackuprequests.ark.heptio.com
      - downloadrequests.ark.heptio.com
      - podvolumebackups.ark.heptio.com
      - podvolumerestores.ark.heptio.com
      - restores.ark.heptio.com
      - restoretests.ark.heptio.com
      - schedules.ark.heptio.com
      - tenants.ark.heptio.com
      - volumesnapshotlocations.ark.heptio.com
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ark-hook-heptio-ark
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ark-hook-heptio-ark}
subjects:
  - {kind: ServiceAccount, name: ark-hook, namespace: heptio-ark}
