# What the users of other namespaces may do with Ark's kinds. See docs/tenants.md.
# The policy needs Kubernetes 1.30. An older cluster does without it, and so without tenants.
---
# A run reads Secrets and executes hooks for whoever asked for it, so that user must be allowed both already.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: ark-tenants-heptio-ark
  labels: {ark.heptio.com/component: tenant}
spec:
  failurePolicy: Fail
  matchConstraints:
    # Not only in tenants' namespaces: a Schedule made before its namespace is enabled would run unchecked.
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [heptio-ark]}
    resourceRules:
      - apiGroups: [ark.heptio.com]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [backups, restores, restoretests, schedules, deletebackuprequests, downloadrequests]
        scope: Namespaced
  matchConditions:
    # A change to finalizers or owners alone asks nothing of Ark.
    - name: asks-for-something
      expression: >-
        request.operation == 'CREATE'
        || object.?spec != oldObject.?spec
        || object.metadata.?labels != oldObject.metadata.?labels
        || object.metadata.?annotations != oldObject.metadata.?annotations
  # The cost limit allows an expression two checks, and each variable counts as an expression of its own.
  variables:
    - name: isServer # in every namespace, since a Role may grant `*` in this one
      expression: >-
        authorizer.group('ark.heptio.com').resource(request.resource.resource).subresource('status')
        .check('patch').allowed()
    - name: isInstallation # another one, whose runner has that right too
      expression: >-
        authorizer.serviceAccount(request.namespace, 'ark-runner').group('ark.heptio.com')
        .resource('backups').subresource('status').check('patch').allowed()
    - name: hasNamespace
      expression: >-
        authorizer.group('').resource('secrets').namespace(request.namespace).check('get').allowed()
        && authorizer.group('').resource('pods').subresource('exec')
        .namespace(request.namespace).check('create').allowed()
  validations:
    - expression: variables.isServer || variables.isInstallation || variables.hasNamespace
      reason: Forbidden
      message: only a user who may read Secrets and exec into pods in this namespace may use Ark in it
    - expression: dyn(object).?spec.?user.orValue('') in ['', request.userInfo.username] || variables.isServer
      reason: Forbidden
      message: spec.user must be your own user name, which `kubectl auth whoami` shows
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: ark-tenants-heptio-ark
  labels: {ark.heptio.com/component: tenant}
spec:
  policyName: ark-tenants-heptio-ark
  validationActions: [Deny]
---
# No status: only the server writes that.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ark-edit-heptio-ark
  labels:
    ark.heptio.com/component: tenant
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [ark.heptio.com]
    resources: [backups, restores, restoretests, schedules, deletebackuprequests, downloadrequests]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [ark.heptio.com]
    resources: [tenants]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ark-view-heptio-ark
  labels:
    ark.heptio.com/component: tenant
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [ark.heptio.com]
    resources: [backups, restores, restoretests, schedules, tenants]
    verbs: [get, list, watch]
