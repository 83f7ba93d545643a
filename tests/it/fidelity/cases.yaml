# At least one object of every kind that the API server stores, in the order of creation.
# `status` is written through the subresource. An object labelled `expect: absent` must not come back.
# Objects without a namespace of their own are put into `fidelity` if their kind has one.
{apiVersion: v1, kind: Namespace, metadata: {name: fidelity, labels: {team: retail, pod-security.kubernetes.io/enforce: baseline}}}
---
apiVersion: v1
kind: Node
metadata: {name: old-node, labels: {expect: absent}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: shops.fidelity.example.com}
spec:
  group: fidelity.example.com
  scope: Namespaced
  names: {plural: shops, kind: Shop}
  versions:
    - {name: v1, served: true, storage: true, subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
apiVersion: fidelity.example.com/v1
kind: Shop
metadata: {name: corner}
spec: {serial: 9007199254740993, ratio: 0.1, empty: {}, none: [], greeting: "Grüße, 世界"}
status: {open: true}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent}
value: 1000
preemptionPolicy: Never
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: sandbox}
handler: gvisor
overhead: {podFixed: {memory: 16Mi}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: fast}
provisioner: disk.example.com
reclaimPolicy: Retain
allowVolumeExpansion: true
parameters: {tier: ssd}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata: {name: gold}
driverName: disk.example.com
parameters: {iops: "3000"}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: disk.example.com}
spec: {attachRequired: false, storageCapacity: true}
---
apiVersion: storage.k8s.io/v1
kind: CSINode
metadata: {name: old-node, labels: {expect: absent}}
spec: {drivers: [{name: disk.example.com, nodeID: i-123}]}
---
apiVersion: storage.k8s.io/v1
kind: CSIStorageCapacity
metadata: {name: zone-a, labels: {expect: absent}}
storageClassName: fast
capacity: 1Ti
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk-1, labels: {tier: ssd}}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  storageClassName: fast
  persistentVolumeReclaimPolicy: Retain
  csi: {driver: disk.example.com, volumeHandle: vol-1}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], storageClassName: fast, resources: {requests: {storage: 1Gi}}}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: csi-123, labels: {expect: absent}}
spec: {attacher: other.example.com, nodeName: old-node, source: {persistentVolumeName: elsewhere}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: web}
imagePullSecrets: [{name: registry}]
---
apiVersion: v1
kind: Secret
metadata: {name: web-api, annotations: {kubernetes.io/service-account.name: web}}
type: kubernetes.io/service-account-token
---
apiVersion: v1
kind: Secret
metadata: {name: registry}
type: kubernetes.io/dockerconfigjson
immutable: true
stringData: {.dockerconfigjson: '{"auths": {}}'}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings.v1, annotations: {note: "two\nlines"}}
data: {empty: "", "no": "no"}
binaryData: {blob: AAEC/w==}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "fidelity:part", labels: {aggregate: fidelity}}
rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "fidelity:all"}
aggregationRule: {clusterRoleSelectors: [{matchLabels: {aggregate: fidelity}}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "fidelity:web"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "fidelity:all"}
subjects: [{kind: ServiceAccount, name: web, namespace: fidelity}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "what? a #role"}
rules: [{apiGroups: [""], resources: [configmaps], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "what? a #role"}
subjects: [{kind: Group, name: staff}]
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.example.com}
spec: {selectors: [{cel: {expression: device.driver == "gpu.example.com"}}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: shared-gpu}
spec:
  devices:
    requests: [{name: gpu, exactly: {deviceClassName: gpu.example.com}}]
    config: [{opaque: {driver: gpu.example.com, parameters: {when: load > 1}}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: own-gpu}
spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu.example.com}}]}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: old-node-gpus, labels: {expect: absent}}
spec: {driver: gpu.example.com, nodeName: old-node, pool: {name: old-node, generation: 1, resourceSliceCount: 1}}
---
# Scheduled, running, and older than the LimitRange and the quota that would now refuse it.
apiVersion: v1
kind: Pod
metadata: {name: single, labels: {app: single}}
spec:
  nodeName: old-node
  serviceAccountName: web
  priorityClassName: urgent
  runtimeClassName: sandbox
  terminationGracePeriodSeconds: 0
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}, {name: cache, emptyDir: {}}]
  containers: [{name: app, image: app, resources: {limits: {cpu: "8"}}, volumeMounts: [{name: data, mountPath: /data}]}]
status: {phase: Running, podIP: 10.244.0.7}
---
apiVersion: v1
kind: Pod
metadata: {name: done, labels: {expect: absent}}
spec: {serviceAccountName: web, restartPolicy: Never, containers: [{name: app, image: app}]}
status: {phase: Succeeded}
---
apiVersion: v1
kind: Pod
metadata: {name: static-old-node, labels: {expect: absent}, annotations: {kubernetes.io/config.mirror: abc}}
spec: {nodeName: old-node, terminationGracePeriodSeconds: 0, containers: [{name: app, image: app}]}
---
apiVersion: v1
kind: PodTemplate
metadata: {name: template}
template: {spec: {containers: [{name: app, image: app}]}}
---
apiVersion: v1
kind: ReplicationController
metadata: {name: legacy}
spec: {template: {metadata: {labels: {app: legacy}}, spec: {containers: [{name: app, image: app}]}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {serviceAccountName: web, containers: [{name: web, image: web}]}}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: bare}
spec:
  selector: {matchLabels: {app: bare}}
  template: {metadata: {labels: {app: bare}}, spec: {containers: [{name: app, image: app}]}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  serviceName: db
  selector: {matchLabels: {app: db}}
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: db, args: ["a <b >c && ü"]}]}}
  volumeClaimTemplates:
    - {metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], storageClassName: none, resources: {requests: {storage: 1Gi}}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector: {matchLabels: {app: agent}}
  template: {metadata: {labels: {app: agent}}, spec: {nodeSelector: {role: edge}, containers: [{name: agent, image: agent, args: ["a >b"]}]}}
---
apiVersion: apps/v1
kind: ControllerRevision
metadata: {name: custom-1}
revision: 7
data: {spec: {size: 1}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: running}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: job, image: job}]}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: manual}
spec:
  suspend: true
  manualSelector: true
  selector: {matchLabels: {controller-uid: chosen}}
  template: {metadata: {labels: {controller-uid: chosen}}, spec: {restartPolicy: Never, containers: [{name: job, image: job}]}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: complete, labels: {expect: absent}}
spec: {completions: 0, template: {spec: {restartPolicy: Never, containers: [{name: job, image: job}]}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: failed, labels: {expect: absent}}
spec: {activeDeadlineSeconds: 1, parallelism: 0, template: {spec: {restartPolicy: Never, containers: [{name: job, image: job}]}}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: report}
spec:
  schedule: "0 3 29 2 *"
  timeZone: Europe/Berlin
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: job, image: job}]}}}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  minReplicas: 2
  maxReplicas: 5
  metrics: [{type: Resource, resource: {name: memory, target: {type: Utilization, averageUtilization: 70}}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: everything}
spec: {maxUnavailable: 50%, selector: {}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  selector: {app: web}
  ports: [{name: chosen, port: 80, nodePort: 30080}, {name: allocated, port: 443}]
status: {loadBalancer: {ingress: [{ip: 192.0.2.1}]}}
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec: {clusterIP: None, selector: {app: db}}
---
apiVersion: v1
kind: Service
metadata: {name: alias}
spec: {type: ExternalName, externalName: db.example.com}
---
apiVersion: v1
kind: Service
metadata: {name: outside}
spec: {ports: [{port: 5432}]}
---
apiVersion: v1
kind: Endpoints
metadata: {name: outside}
subsets: [{addresses: [{ip: 192.0.2.7}], ports: [{port: 5432}]}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: outside-by-hand, labels: {kubernetes.io/service-name: outside}}
addressType: IPv4
endpoints: [{addresses: [192.0.2.8]}]
ports: [{port: 5432}]
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: edge}
spec: {controller: example.com/edge}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web}
spec:
  ingressClassName: edge
  rules: [{host: shop.example.com, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]
status: {loadBalancer: {ingress: [{ip: 192.0.2.1}]}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: open}
spec: {podSelector: {}, ingress: [{}]}
---
apiVersion: networking.k8s.io/v1
kind: ServiceCIDR
metadata: {name: more}
spec: {cidrs: ["fd00:10::/112"]}
---
apiVersion: networking.k8s.io/v1
kind: IPAddress
metadata: {name: 192.0.2.9}
spec: {parentRef: {group: gateway.example.com, resource: gateways, namespace: fidelity, name: edge}}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: leader}
spec: {holderIdentity: web-1, leaseDurationSeconds: 15, renewTime: "2026-01-01T00:00:00.000000Z"}
---
apiVersion: v1
kind: Event
metadata: {name: core-event, labels: {expect: absent}}
involvedObject: {kind: Pod, namespace: fidelity, name: single}
reason: Started
---
apiVersion: events.k8s.io/v1
kind: Event
metadata: {name: new-event, labels: {expect: absent}}
regarding: {kind: Pod, namespace: fidelity, name: single}
eventTime: "2026-01-01T00:00:00.000000Z"
type: Normal
action: Start
reason: Started
reportingController: example.com/test
reportingInstance: one
---
apiVersion: certificates.k8s.io/v1
kind: CertificateSigningRequest
metadata: {name: client, labels: {expect: absent}}
spec:
  signerName: example.com/client
  usages: [client auth]
  request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlHUU1FUUNBUUF3RVRFUE1BMEdBMVVFQXd3R1kyeHBaVzUwTUNvd0JRWURLMlZ3QXlFQS9oSlN6VUp0d09GcQo0bHEzQVFvaFNsZkF5NEwrZURWOGpoQW9wUnAwNDhDZ0FEQUZCZ01yWlhBRFFRRDIxSTJ5Z09lb2FvSnBEN01lClN3NUY2eGRiUmd1QTlpUnBoUE9EOTBXUFNSeGJWZVEyRVJlOVRjbW1UYUc1dFpGR1VSVWxIck5wdk9KdlI0YlEKK0M4TQotLS0tLUVORCBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0K
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: batch}
spec: {type: Limited, limited: {nominalConcurrencyShares: 5, limitResponse: {type: Reject}}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: batch}
spec:
  priorityLevelConfiguration: {name: batch}
  rules:
    - subjects: [{kind: ServiceAccount, serviceAccount: {namespace: fidelity, name: web}}]
      resourceRules: [{verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"]}]
---
# From here on, each object would refuse some of those above.
apiVersion: v1
kind: LimitRange
metadata: {name: small}
spec: {limits: [{type: Container, max: {cpu: "1"}}]}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: tight}
spec: {hard: {count/services: "1", count/configmaps: "1"}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-ingress}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [networking.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [ingresses]}]}
  validations: [{expression: "false"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-ingress}
spec: {policyName: no-ingress, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: dead}
webhooks:
  - name: mutate.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {service: {namespace: fidelity, name: no-such-service}}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [podtemplates, services]}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: dead}
webhooks:
  - name: validate.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {service: {namespace: fidelity, name: no-such-service}}
    rules: [{apiGroups: [apps], apiVersions: [v1], operations: [CREATE], resources: [statefulsets]}]
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.metrics.k8s.io}
spec:
  group: metrics.k8s.io
  version: v1beta1
  groupPriorityMinimum: 100
  versionPriority: 100
  insecureSkipTLSVerify: true
  service: {namespace: fidelity, name: no-such-service}
