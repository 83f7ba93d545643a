# An unknown key is an error, here and inside the specs below. See docs/helm.md.

image:
  # Required, unless the chart came from a release.
  repository: ""
  # Defaults to the chart's appVersion.
  tag: ""
  # Such as sha256:…, in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent

# For every pod in Ark's namespace, as [{name: registry}]. Helper pods look for the same names in their own namespaces.
imagePullSecrets: []

# BackupStorageLocations: each key is a name, and its value the spec.
locations: {}
#  default:
#    provider: aws
#    objectStorage: {bucket: backups, prefix: cluster-1}
#    config: {region: eu-west-1}
#    encryption: {recipients: [age1...]} # or {disabled: true}
#    objectLock: {mode: compliance, period: 720h} # see docs/ransomware.md

# VolumeSnapshotLocations, likewise. CSI snapshots need none.
snapshotLocations: {}

# Schedules, likewise.
schedules: {}
#  nightly:
#    schedule: "0 3 * * *"
#    retention: {keepDaily: 7}
#    template: {excludedNamespaces: [scratch]}

# Tenants: each key is a namespace whose own users may back it up and restore it. See docs/tenants.md.
tenants: {}
#  shop:
#    storageLocation: default
#    limits: {backups: 30, ttl: 2160h}

# The provider's credentials file, for locations that name no `credential` of their own.
credentials:
  # A Secret of yours, and the key in it that holds the file.
  existingSecret: ""
  existingKey: cloud
  # Or the file itself, with --set-file. Helm keeps a copy in its release Secret.
  contents: ""

serviceAccounts:
  # For the accounts that reach the bucket, ark-runner, ark-store and ark-mover: a workload identity's role, say.
  annotations: {}

server:
  # One works, and the others stand by.
  replicas: 1
  # Flags of `ark server` without their dashes, as {max-concurrent-jobs: 8, max-tenant-jobs: 8, plugins: [IMAGE]}.
  flags: {}
  # Merged into those of manifests/deployment.yaml.
  resources: {}
  # The chart's hooks take these too, except for affinity to other pods. Every pod also selects Linux nodes.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}

# The Jobs that the server launches.
jobs:
  # Merged into those of jobs/run.yaml, upkeep.yaml and mover.yaml.
  resources:
    run: {}
    upkeep: {}
    mover: {}
  # These three leave movers alone, which go where their volume is.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  # Added to each Job's own: for a proxy, say, or a CA bundle.
  env: []
  volumes: []
  volumeMounts: []

podSecurity:
  # Label the namespace `privileged`, which volume movers need. A level that is already set is never lowered.
  labelNamespace: true

monitoring:
  # These two need the Prometheus Operator. Give them the labels that your Prometheus selects.
  podMonitor:
    enabled: false
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

flowSchema:
  # Rank Ark's runs below workloads at the API server.
  enabled: false
