# Optional: ranks Ark's runs below workloads at the API server. Apply it with kubectl.
#
# Runs get a small share of their own and lend it out when idle. Past it they are queued and then refused with 429,
# to which Ark answers by sending less. A restore on a busy cluster therefore takes longer.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: ark
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 10 # workloads have 100 by default
    lendablePercent: 90
    limitResponse:
      type: Queue
      queuing: {queues: 8, handSize: 2, queueLengthLimit: 100}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: ark
spec:
  matchingPrecedence: 8000 # ahead of the schema for all service accounts, at 9000
  priorityLevelConfiguration: {name: ark}
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: ark-runner, namespace: heptio-ark}
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
