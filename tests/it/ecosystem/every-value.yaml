# Sets every value of the chart to something other than its default.
image: {repository: registry.example.com/ark, tag: "7", pullPolicy: Always}
imagePullSecrets: [{name: registry}]
locations:
  default:
    provider: aws
    objectStorage: {bucket: backups}
    config: {s3ForcePathStyle: true, region: eu-west-1}
    encryption: {recipients: [age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p]}
    objectLock: {mode: compliance, period: 720h}
  past: {provider: aws, objectStorage: {bucket: b}, asOf: "2026-01-02T03:04:05Z"}
  own: {provider: aws, objectStorage: {bucket: b}, credential: {name: own, key: file}, accessMode: ReadOnly}
  ambient: {provider: gcp, objectStorage: {bucket: b}, config: {useAmbientIdentity: true}, encryption: {disabled: true}}
  disk: {provider: filesystem, objectStorage: {bucket: claim}}
  blobs: {provider: azure, objectStorage: {bucket: b}, config: {blockSizeInBytes: 10485760}, encryption: {disabled: true}}
snapshotLocations:
  disks: {provider: example.com/disks}
schedules:
  nightly: {schedule: "0 3 * * *", retention: {keepDaily: 7}, template: {snapshotVolumes: false}}
tenants:
  shop: {storageLocation: default, clusterRole: edit, limits: {backups: 30, ttl: 720h, jobResources: {memory: 1Gi}}}
credentials: {existingSecret: keys, existingKey: file}
serviceAccounts:
  annotations: {eks.amazonaws.com/role-arn: role}
server:
  replicas: 2
  flags: {client-qps: 1000000, default-volumes-to-fs-backup: false, log-level: debug, plugins: [a/b, c/d], restore-only: true}
  resources: {limits: {memory: 1Gi}}
  nodeSelector: {pool: system}
  tolerations: [{key: system, operator: Exists}]
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: zone, labelSelector: {matchLabels: {ark.heptio.com/component: server}}}
  priorityClassName: high
  podLabels: {team: a, ark.heptio.com/component: other}
  podAnnotations: {prometheus.io/scrape: "false"}
jobs:
  resources:
    run: {limits: {memory: 2Gi}}
    upkeep: {limits: {memory: 3Gi}}
    mover: {limits: {memory: 4Gi, cpu: 4}}
  nodeSelector: {pool: batch}
  tolerations: [{key: batch, operator: Exists}]
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: spot, operator: DoesNotExist}]}]
  priorityClassName: low
  podLabels: {azure.workload.identity/use: "true"}
  podAnnotations: {note: b}
  env: [{name: NO_PROXY, value: .svc}]
  volumes: [{name: roots, configMap: {name: roots}}]
  volumeMounts: [{name: roots, mountPath: /roots}]
podSecurity: {labelNamespace: false}
monitoring:
  podMonitor: {enabled: true, labels: {release: a}}
  prometheusRule: {enabled: true, labels: {release: b}}
  dashboard: {enabled: true, labels: {folder: c}}
flowSchema: {enabled: true}
