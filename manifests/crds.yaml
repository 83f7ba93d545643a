# Generated from src/api by `make generate`.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: backuprepositories.ark.heptio.com
spec:
  group: ark.heptio.com
  names:
    categories:
    - ark
    kind: BackupRepository
    plural: backuprepositories
    singular: backuprepository
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.lastMaintenanceTime
      name: Last Maintenance
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A restic repository with the volume files of one namespace.
        properties:
          spec:
            description: Whose volumes the repository holds, and where.
            properties:
              backupStorageLocation:
                description: The location that holds it.
                type: string
              maintenanceFrequency:
                description: How often it is pruned and checked. Defaults to 168h.
                maxLength: 40
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                  rule: >-
                    self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
              resticIdentifier:
                description: Its folder, below the location's prefix.
                type: string
              volumeNamespace:
                description: The namespace whose volumes it holds.
                type: string
            type: object
          status:
            description: The state of a repository.
            nullable: true
            properties:
              conditions:
                description: The Ready condition.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              lastMaintenanceTime:
                description: When it was last pruned and checked.
                format: date-time
                nullable: true
                type: string
              message:
                description: Why it is NotReady.
                type: string
              phase:
                description: New, Ready or NotReady.
                enum:
                - New
                - Ready
                - NotReady
                - ""
                type: string
              recentMaintenance:
                description: The last three rounds of maintenance, oldest first.
                items:
                  description: One round of pruning and checking.
                  properties:
                    completeTimestamp:
                      description: When it ended.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      description: Why it failed.
                      type: string
                    result:
                      description: Succeeded or Failed.
                      type: string
                    startTimestamp:
                      description: When it started.
                      format: date-time
                      nullable: true
                      type: string
                  type: object
                type: array
              requests:
                description: The result of the latest request for each action.
                items:
                  description: A check or repair that has ended.
                  properties:
                    action:
                      description: "What was asked for: check, check-data, repair or prune."
                      enum:
                      - check
                      - check-data
                      - repair
                      - prune
                      - ""
                      type: string
                    completionTimestamp:
                      description: When it ended.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      description: What was found.
                      type: string
                    request:
                      description: The token of the annotation.
                      type: string
                    succeeded:
                      description: Whether a check found no damage, or a repair left none that it could put right.
                      type: boolean
                  type: object
                type: array
            type: object
        required:
        - spec
        title: BackupRepository
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: backups.ark.heptio.com
spec:
  group: ark.heptio.com
  names:
    categories:
    - ark
    kind: Backup
    plural: backups
    singular: backup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.progress.itemsBackedUp
      name: Items
      type: integer
    - jsonPath: .status.errors
      name: Errors
      type: integer
    - jsonPath: .status.warnings
      name: Warnings
      type: integer
    - jsonPath: .spec.storageLocation
      name: Location
      type: string
    - jsonPath: .status.expiration
      name: Expires
      type: string
    - jsonPath: .status.conditions[?(@.type=='Verified')].reason
      name: Verified
      type: string
    - jsonPath: .status.test.verdict
      name: Tested
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A copy of cluster objects and volume data in a storage location.
        properties:
          spec:
            description: >-
              What to save, where, and for how long. Only `cancel` can change once the backup
              has started.
            properties:
              cancel:
                description: Set to true to stop the backup.
                type: boolean
              consistency:
                description: |-
                  PerResource (the default) reads each type as it is when its turn comes. PointInTime reads all types as
                  they were at one moment.
                enum:
                - PerResource
                - PointInTime
                - ""
                type: string
              csiSnapshotTimeout:
                description: How long to wait for a CSI driver to take a snapshot. Defaults to 10m.
                maxLength: 40
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                  rule: >-
                    self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
              datamover:
                description: "Empty, `ark` or `velero`: all mean the built-in mover."
                type: string
              defaultVolumesToFsBackup:
                description: |-
                  True copies the files of every volume that does not opt out, and false only of those that opt in. Unset, a
                  PVC is copied if it can have no snapshot.
                nullable: true
                type: boolean
              defaultVolumesToRestic:
                description: An older name for `defaultVolumesToFsBackup`.
                nullable: true
                type: boolean
              excludedClusterScopedResources:
                description: Cluster-scoped types to leave out.
                items:
                  type: string
                type: array
              excludedNamespaceScopedResources:
                description: Namespaced types to leave out.
                items:
                  type: string
                type: array
              excludedNamespaces:
                description: Namespaces to leave out. Exclusion wins.
                items:
                  type: string
                type: array
              excludedResources:
                description: Resource types to leave out.
                items:
                  type: string
                type: array
              hooks:
                description: Commands to run in pods around the saving of their volumes.
                properties:
                  resources:
                    description: Sets of hooks, each with the pods it applies to.
                    items:
                      description: Commands to run in some pods before and after their volumes are saved.
                      properties:
                        excludedNamespaces:
                          description: Namespaces whose pods are not hooked.
                          items:
                            type: string
                          type: array
                        excludedResources:
                          description: Hooks run only in pods, so this must not include `pods`.
                          items:
                            type: string
                          type: array
                        hooks:
                          description: An older name for `pre`.
                          items:
                            description: One backup hook.
                            properties:
                              exec:
                                description: The command to run.
                                properties:
                                  command:
                                    description: The program and its arguments. No shell interprets them.
                                    items:
                                      type: string
                                    type: array
                                  container:
                                    description: The container. Defaults to the pod's first.
                                    type: string
                                  onError:
                                    description: Fail (the default) or Continue.
                                    enum:
                                    - Default
                                    - Continue
                                    - Fail
                                    - ""
                                    type: string
                                  timeout:
                                    description: How long the command may take. Defaults to 30s.
                                    maxLength: 40
                                    nullable: true
                                    pattern: ^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$
                                    type: string
                                type: object
                            type: object
                          type: array
                        includedNamespaces:
                          description: Namespaces whose pods are hooked. Empty means all.
                          items:
                            type: string
                          type: array
                        includedResources:
                          description: Hooks run only in pods, so if set, this must include `pods`.
                          items:
                            type: string
                          type: array
                        labelSelector:
                          description: Only pods with these labels are hooked.
                          nullable: true
                          properties:
                            matchExpressions:
                              description: >-
                                matchExpressions is a list of label selector requirements. The requirements are
                                ANDed.
                              items:
                                description: >-
                                  A label selector requirement is a selector that contains values, a key, and an
                                  operator that relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: >-
                                      operator represents a key's relationship to a set of values. Valid operators
                                      are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: >-
                                      values is an array of string values. If the operator is In or NotIn, the values
                                      array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                      array must be empty. This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: >-
                                matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                "key", the operator is "In", and the values array contains only "value". The
                                requirements are ANDed.
                              type: object
                          type: object
                        name:
                          description: A name for the log.
                          type: string
                        post:
                          description: Run afterwards, even if the backup fails, is cancelled or is killed.
                          items:
                            description: One backup hook.
                            properties:
                              exec:
                                description: The command to run.
                                properties:
                                  command:
                                    description: The program and its arguments. No shell interprets them.
                                    items:
                                      type: string
                                    type: array
                                  container:
                                    description: The container. Defaults to the pod's first.
                                    type: string
                                  onError:
                                    description: Fail (the default) or Continue.
                                    enum:
                                    - Default
                                    - Continue
                                    - Fail
                                    - ""
                                    type: string
                                  timeout:
                                    description: How long the command may take. Defaults to 30s.
                                    maxLength: 40
                                    nullable: true
                                    pattern: ^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$
                                    type: string
                                type: object
                            type: object
                          type: array
                        pre:
                          description: Run before the pod's volumes are saved.
                          items:
                            description: One backup hook.
                            properties:
                              exec:
                                description: The command to run.
                                properties:
                                  command:
                                    description: The program and its arguments. No shell interprets them.
                                    items:
                                      type: string
                                    type: array
                                  container:
                                    description: The container. Defaults to the pod's first.
                                    type: string
                                  onError:
                                    description: Fail (the default) or Continue.
                                    enum:
                                    - Default
                                    - Continue
                                    - Fail
                                    - ""
                                    type: string
                                  timeout:
                                    description: How long the command may take. Defaults to 30s.
                                    maxLength: 40
                                    nullable: true
                                    pattern: ^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$
                                    type: string
                                type: object
                            type: object
                          type: array
                      type: object
                    type: array
                type: object
              includeClusterResources:
                description: |-
                  Whether to save cluster-scoped objects. Unset saves them all in a backup of every namespace, and otherwise
                  only those that the saved objects need.
                nullable: true
                type: boolean
              includedClusterScopedResources:
                description: >-
                  Cluster-scoped types to save. The four scoped lists cannot be mixed with the
                  three fields above.
                items:
                  type: string
                type: array
              includedNamespaceScopedResources:
                description: Namespaced types to save. Empty means all.
                items:
                  type: string
                type: array
              includedNamespaces:
                description: Namespaces to save, as names or globs. Empty means all.
                items:
                  type: string
                type: array
              includedResources:
                description: Resource types to save, as names or globs. Empty means all.
                items:
                  type: string
                type: array
              itemOperationTimeout:
                description: >-
                  How long to wait for a snapshot to become ready, or for its data to be moved.
                  Defaults to 4h.
                maxLength: 40
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                  rule: >-
                    self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
              job:
                description: Resources, deadline and placement of the Job.
                properties:
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Labels that the node must have.
                    type: object
                  priorityClassName:
                    description: The priority class of the Job's pod.
                    type: string
                  resources:
                    description: Requests and limits of the runner.
                    nullable: true
                    properties:
                      claims:
                        description: |-
                          Claims lists the names of resources, defined in spec.resourceClaims, that are used by this container.

                          This is an alpha field and requires enabling the DynamicResourceAllocation feature gate.

                          This field is immutable. It can only be set for containers.
                        items:
                          description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                          properties:
                            name:
                              description: >-
                                Name must match the name of one entry in pod.spec.resourceClaims of the Pod
                                where this field is used. It makes that resource available inside a container.
                              type: string
                            request:
                              description: >-
                                Request is the name chosen for a request in the referenced claim. If empty,
                                everything from the claim is made available, otherwise only the result of this
                                request.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          description: |-
                            Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                            The serialization format is:

                            ``` <quantity>        ::= <signedNumber><suffix>

                            	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                            <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                            	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                            <decimalSI>       ::= m | "" | k | M | G | T | P | E

                            	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                            <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                            No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                            When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                            Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                            - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                            The sign will be omitted unless the number is negative.

                            Examples:

                            - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                            Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                            Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                            This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                          x-kubernetes-int-or-string: true
                        description: "Limits describes the maximum amount of compute resources allowed. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                        type: object
                      requests:
                        additionalProperties:
                          description: |-
                            Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                            The serialization format is:

                            ``` <quantity>        ::= <signedNumber><suffix>

                            	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                            <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                            	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                            <decimalSI>       ::= m | "" | k | M | G | T | P | E

                            	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                            <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                            No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                            When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                            Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                            - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                            The sign will be omitted unless the number is negative.

                            Examples:

                            - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                            Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                            Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                            This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                          x-kubernetes-int-or-string: true
                        description: "Requests describes the minimum amount of compute resources required. If Requests is omitted for a container, it defaults to Limits if that is explicitly specified, otherwise to an implementation-defined value. Requests cannot exceed Limits. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                        type: object
                    type: object
                  timeout:
                    description: How long the Job may run.
                    maxLength: 40
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                      rule: >-
                        self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
                  tolerations:
                    description: Taints that the Job tolerates.
                    items:
                      description: >-
                        The pod this Toleration is attached to tolerates any taint that matches the
                        triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: >-
                            Effect indicates the taint effect to match. Empty means match all taint
                            effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: >-
                            Key is the taint key that the toleration applies to. Empty means match all
                            taint keys. If the key is empty, operator must be Exists; this combination means to
                            match all values and all keys.
                          type: string
                        operator:
                          description: >-
                            Operator represents a key's relationship to the value. Valid operators are
                            Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                            that a pod can tolerate all taints of a particular category.
                          type: string
                        tolerationSeconds:
                          description: >-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                            default, it is not set, which means tolerate the taint forever (do not evict). Zero
                            and negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: >-
                            Value is the taint value the toleration matches to. If the operator is Exists,
                            the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    type: array
                type: object
              labelSelector:
                description: Save only objects with these labels, and what they need.
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              metadata:
                description: Metadata for the Backup, for use in a Schedule's template.
                properties:
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels for the Backup.
                    type: object
                type: object
              orLabelSelectors:
                description: Save objects that match any of these. Cannot be combined with `labelSelector`.
                items:
                  description: >-
                    A label selector is a label query over a set of resources. The result of
                    matchLabels and matchExpressions are ANDed. An empty label selector matches all
                    objects. A null label selector matches no objects.
                  properties:
                    matchExpressions:
                      description: >-
                        matchExpressions is a list of label selector requirements. The requirements are
                        ANDed.
                      items:
                        description: >-
                          A label selector requirement is a selector that contains values, a key, and an
                          operator that relates the key and values.
                        properties:
                          key:
                            description: key is the label key that the selector applies to.
                            type: string
                          operator:
                            description: >-
                              operator represents a key's relationship to a set of values. Valid operators
                              are In, NotIn, Exists and DoesNotExist.
                            type: string
                          values:
                            description: >-
                              values is an array of string values. If the operator is In or NotIn, the values
                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                              array must be empty. This array is replaced during a strategic merge patch.
                            items:
                              type: string
                            type: array
                        required:
                        - key
                        - operator
                        type: object
                      type: array
                    matchLabels:
                      additionalProperties:
                        type: string
                      description: >-
                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                        "key", the operator is "In", and the values array contains only "value". The
                        requirements are ANDed.
                      type: object
                  type: object
                type: array
              orderedResources:
                additionalProperties:
                  type: string
                description: |-
                  Objects to save before the others of their type, as a map from resource to `ns/a,ns/b`. For pods this is
                  the order in which their hooks run and their volumes are saved.
                type: object
              resourcePolicy:
                description: A ConfigMap of volume policies.
                nullable: true
                properties:
                  apiGroup:
                    description: "Empty: ConfigMaps are in the core group."
                    nullable: true
                    type: string
                  kind:
                    description: "`configmap`, in any letter case."
                    type: string
                  name:
                    description: The ConfigMap's name.
                    type: string
                type: object
              snapshotMoveData:
                description: >-
                  False keeps CSI snapshots in the storage system. Otherwise their files are
                  copied to the storage location.
                nullable: true
                type: boolean
              snapshotVolumes:
                description: >-
                  False turns volume snapshots off. Only volumes whose files are asked for are
                  then saved.
                nullable: true
                type: boolean
              storageLocation:
                description: The BackupStorageLocation to write to. Defaults to the default location.
                type: string
              ttl:
                description: How long the backup is kept. Defaults to 720h.
                maxLength: 40
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                  rule: >-
                    self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
              uploaderConfig:
                description: Tuning of the file copy.
                nullable: true
                properties:
                  parallelFilesUpload:
                    description: How many files are read at once.
                    format: uint32
                    minimum: 0.0
                    type: integer
                type: object
              volumeGroupSnapshotLabelKey:
                description: >-
                  PVCs with the same value of this label share a group snapshot. Defaults to
                  `velero.io/volume-group`.
                type: string
              volumeSnapshotLocations:
                description: >-
                  VolumeSnapshotLocations, at most one per provider. A provider's only location
                  is chosen by default.
                items:
                  type: string
                type: array
            type: object
          status:
            description: What became of a Backup.
            nullable: true
            properties:
              archiveBytes:
                description: The size of the stored archive, without volume data.
                format: uint64
                minimum: 0.0
                type: integer
              attempt:
                description: The ID of that runner's attempt.
                type: string
              claims:
                description: Which PVCs have their data in the backup, and by what method.
                properties:
                  items:
                    description: Up to 100 of them, those without data first. The log has them all.
                    items:
                      description: What became of a PVC's data.
                      properties:
                        method:
                          description: FileCopy, MovedSnapshot, Snapshot, Skipped or Failed.
                          enum:
                          - Skipped
                          - Failed
                          - FileCopy
                          - MovedSnapshot
                          - Snapshot
                          - ""
                          type: string
                        name:
                          description: Its namespace and name.
                          type: string
                        reason:
                          description: Why.
                          type: string
                      type: object
                    type: array
                  total:
                    description: How many there are.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  withData:
                    description: How many have a file copy or a snapshot.
                    format: uint64
                    minimum: 0.0
                    type: integer
                type: object
              completionTimestamp:
                description: When the run ended.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: |-
                  Queued while it waits for a slot, Finished once the phase is final, Completed if that phase is Completed,
                  on a Backup, Trusted, Verified and Tested, and on a RestoreTest, CleanedUp.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              dumps:
                description: Up to 100 of the dumps that were saved. The log has them all.
                items:
                  description: The saved output of a pod's dump command.
                  properties:
                    bytes:
                      description: Its size.
                      format: uint64
                      minimum: 0.0
                      type: integer
                    file:
                      description: Its name in the snapshot.
                      type: string
                    pod:
                      description: The pod's namespace and name.
                      type: string
                    snapshotID:
                      description: The snapshot that holds it, in the repository of that namespace.
                      type: string
                  type: object
                type: array
              errors:
                description: The number of errors.
                format: uint64
                minimum: 0.0
                type: integer
              expiration:
                description: When the backup may be deleted.
                format: date-time
                nullable: true
                type: string
              failureReason:
                description: Why the run ended as Failed or Cancelled.
                type: string
              formatVersion:
                description: The full version of the archive's inner layout.
                type: string
              heartbeat:
                description: When that runner last showed that it is alive.
                format: date-time
                nullable: true
                type: string
              hookStatus:
                description: How many hooks ran.
                properties:
                  hooksAttempted:
                    description: Hooks that were tried.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  hooksFailed:
                    description: Hooks that failed or timed out.
                    format: uint64
                    minimum: 0.0
                    type: integer
                type: object
              lockedUntil:
                description: The end of its first object lock, before which it is not deleted.
                format: date-time
                nullable: true
                type: string
              phase:
                description: >-
                  New, InProgress, Completed, PartiallyFailed, Failed, FailedValidation,
                  Cancelled, Deleting or Missing.
                enum:
                - New
                - InProgress
                - Completed
                - PartiallyFailed
                - Failed
                - FailedValidation
                - Cancelled
                - Deleting
                - Missing
                - ""
                - null
                nullable: true
                type: string
              problems:
                description: The first errors, then the first warnings. The results file has them all.
                items:
                  type: string
                type: array
              progress:
                description: How far the run has come.
                properties:
                  bytesDone:
                    description: Bytes of volume data copied.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  itemsBackedUp:
                    description: Objects saved, in a Backup.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  itemsRestored:
                    description: Objects dealt with, in a Restore.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  totalBytes:
                    description: Bytes of volume data to copy.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  totalItems:
                    description: Objects to save or restore.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  waitingFor:
                    description: A mover or helper pod that has yet to start, and why.
                    type: string
                type: object
              resourceVersion:
                description: The resource version at which a PointInTime backup read the cluster.
                type: string
              startTimestamp:
                description: When a runner started on it.
                format: date-time
                nullable: true
                type: string
              test:
                description: The latest restore test. The Tested condition sums it up.
                nullable: true
                properties:
                  bestVerdict:
                    description: On a Backup, the best that any of its tests has passed with.
                    enum:
                    - Unknown
                    - Passed
                    - PartlyPassed
                    - Failed
                    - ""
                    type: string
                  checksPassed:
                    description: How many checks succeeded.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  completionTimestamp:
                    description: When the test came to this result.
                    format: date-time
                    nullable: true
                    type: string
                  filterHash:
                    description: A hash of the test's filters, if it had any.
                    type: string
                  message:
                    description: What failed, or what was not tested.
                    type: string
                  name:
                    description: The name of the RestoreTest.
                    type: string
                  recoverySeconds:
                    description: How long it took until the workloads were ready too. Absent if they never were.
                    format: uint64
                    minimum: 0.0
                    nullable: true
                    type: integer
                  restoreSeconds:
                    description: How long it took to restore the objects and volume data.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  startedWorkloads:
                    description: Whether workloads were started.
                    type: boolean
                  verdict:
                    description: Passed, PartlyPassed or Failed.
                    enum:
                    - Unknown
                    - Passed
                    - PartlyPassed
                    - Failed
                    - ""
                    type: string
                type: object
              validationErrors:
                description: Everything that is wrong with the spec.
                items:
                  type: string
                type: array
              verification:
                description: The latest verification. Its result is the Verified condition.
                nullable: true
                properties:
                  completionTimestamp:
                    description: When it ended.
                    format: date-time
                    nullable: true
                    type: string
                  request:
                    description: The token of the `ark.heptio.com/verify` annotation that it was made for.
                    type: string
                type: object
              version:
                description: The major version of the archive's inner layout.
                format: uint32
                minimum: 0.0
                type: integer
              volumeBackups:
                description: Native snapshots of a backup that Ark 0.9 wrote.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              volumes:
                description: How the volumes were saved.
                properties:
                  claimsWithoutData:
                    description: PVCs whose data was not saved.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  csiSnapshotsAttempted:
                    description: CSI snapshots requested.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  csiSnapshotsCompleted:
                    description: CSI snapshots that became ready.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  diskSnapshotsAttempted:
                    description: Disk snapshots asked of a plugin.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  diskSnapshotsCompleted:
                    description: Disk snapshots that a plugin took.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  dumpsAttempted:
                    description: Dumps that pods asked for.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  dumpsCompleted:
                    description: Dumps that were saved.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  fileCopiesAttempted:
                    description: File copies started.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  fileCopiesCompleted:
                    description: File copies that saved every file.
                    format: uint64
                    minimum: 0.0
                    type: integer
                type: object
              warnings:
                description: The number of warnings.
                format: uint64
                minimum: 0.0
                type: integer
            type: object
        required:
        - spec
        title: Backup
        type: object
        x-kubernetes-validations:
        - message: spec.consistency cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.consistency) ? has(oldSelf.spec.consistency) && self.spec.consistency == oldSelf.spec.consistency : !has(oldSelf.spec.consistency))"
        - message: >-
            spec.csiSnapshotTimeout cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.csiSnapshotTimeout) ? has(oldSelf.spec.csiSnapshotTimeout) && self.spec.csiSnapshotTimeout == oldSelf.spec.csiSnapshotTimeout : !has(oldSelf.spec.csiSnapshotTimeout))"
        - message: spec.datamover cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.datamover) ? has(oldSelf.spec.datamover) && self.spec.datamover == oldSelf.spec.datamover : !has(oldSelf.spec.datamover))"
        - message: >-
            spec.defaultVolumesToFsBackup cannot change once the run has started; create a
            new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.defaultVolumesToFsBackup) ? has(oldSelf.spec.defaultVolumesToFsBackup) && self.spec.defaultVolumesToFsBackup == oldSelf.spec.defaultVolumesToFsBackup : !has(oldSelf.spec.defaultVolumesToFsBackup))"
        - message: >-
            spec.defaultVolumesToRestic cannot change once the run has started; create a
            new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.defaultVolumesToRestic) ? has(oldSelf.spec.defaultVolumesToRestic) && self.spec.defaultVolumesToRestic == oldSelf.spec.defaultVolumesToRestic : !has(oldSelf.spec.defaultVolumesToRestic))"
        - message: >-
            spec.excludedClusterScopedResources cannot change once the run has started;
            create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.excludedClusterScopedResources) ? has(oldSelf.spec.excludedClusterScopedResources) && self.spec.excludedClusterScopedResources == oldSelf.spec.excludedClusterScopedResources : !has(oldSelf.spec.excludedClusterScopedResources))"
        - message: >-
            spec.excludedNamespaceScopedResources cannot change once the run has started;
            create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.excludedNamespaceScopedResources) ? has(oldSelf.spec.excludedNamespaceScopedResources) && self.spec.excludedNamespaceScopedResources == oldSelf.spec.excludedNamespaceScopedResources : !has(oldSelf.spec.excludedNamespaceScopedResources))"
        - message: >-
            spec.excludedNamespaces cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.excludedNamespaces) ? has(oldSelf.spec.excludedNamespaces) && self.spec.excludedNamespaces == oldSelf.spec.excludedNamespaces : !has(oldSelf.spec.excludedNamespaces))"
        - message: >-
            spec.excludedResources cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.excludedResources) ? has(oldSelf.spec.excludedResources) && self.spec.excludedResources == oldSelf.spec.excludedResources : !has(oldSelf.spec.excludedResources))"
        - message: spec.hooks cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.hooks) ? has(oldSelf.spec.hooks) && self.spec.hooks == oldSelf.spec.hooks : !has(oldSelf.spec.hooks))"
        - message: >-
            spec.includeClusterResources cannot change once the run has started; create a
            new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.includeClusterResources) ? has(oldSelf.spec.includeClusterResources) && self.spec.includeClusterResources == oldSelf.spec.includeClusterResources : !has(oldSelf.spec.includeClusterResources))"
        - message: >-
            spec.includedClusterScopedResources cannot change once the run has started;
            create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.includedClusterScopedResources) ? has(oldSelf.spec.includedClusterScopedResources) && self.spec.includedClusterScopedResources == oldSelf.spec.includedClusterScopedResources : !has(oldSelf.spec.includedClusterScopedResources))"
        - message: >-
            spec.includedNamespaceScopedResources cannot change once the run has started;
            create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.includedNamespaceScopedResources) ? has(oldSelf.spec.includedNamespaceScopedResources) && self.spec.includedNamespaceScopedResources == oldSelf.spec.includedNamespaceScopedResources : !has(oldSelf.spec.includedNamespaceScopedResources))"
        - message: >-
            spec.includedNamespaces cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.includedNamespaces) ? has(oldSelf.spec.includedNamespaces) && self.spec.includedNamespaces == oldSelf.spec.includedNamespaces : !has(oldSelf.spec.includedNamespaces))"
        - message: >-
            spec.includedResources cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.includedResources) ? has(oldSelf.spec.includedResources) && self.spec.includedResources == oldSelf.spec.includedResources : !has(oldSelf.spec.includedResources))"
        - message: >-
            spec.itemOperationTimeout cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.itemOperationTimeout) ? has(oldSelf.spec.itemOperationTimeout) && self.spec.itemOperationTimeout == oldSelf.spec.itemOperationTimeout : !has(oldSelf.spec.itemOperationTimeout))"
        - message: spec.job cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.job) ? has(oldSelf.spec.job) && self.spec.job == oldSelf.spec.job : !has(oldSelf.spec.job))"
        - message: spec.labelSelector cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.labelSelector) ? has(oldSelf.spec.labelSelector) && self.spec.labelSelector == oldSelf.spec.labelSelector : !has(oldSelf.spec.labelSelector))"
        - message: spec.metadata cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.metadata) ? has(oldSelf.spec.metadata) && self.spec.metadata == oldSelf.spec.metadata : !has(oldSelf.spec.metadata))"
        - message: >-
            spec.orLabelSelectors cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.orLabelSelectors) ? has(oldSelf.spec.orLabelSelectors) && self.spec.orLabelSelectors == oldSelf.spec.orLabelSelectors : !has(oldSelf.spec.orLabelSelectors))"
        - message: >-
            spec.orderedResources cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.orderedResources) ? has(oldSelf.spec.orderedResources) && self.spec.orderedResources == oldSelf.spec.orderedResources : !has(oldSelf.spec.orderedResources))"
        - message: spec.resourcePolicy cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.resourcePolicy) ? has(oldSelf.spec.resourcePolicy) && self.spec.resourcePolicy == oldSelf.spec.resourcePolicy : !has(oldSelf.spec.resourcePolicy))"
        - message: >-
            spec.snapshotMoveData cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.snapshotMoveData) ? has(oldSelf.spec.snapshotMoveData) && self.spec.snapshotMoveData == oldSelf.spec.snapshotMoveData : !has(oldSelf.spec.snapshotMoveData))"
        - message: spec.snapshotVolumes cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.snapshotVolumes) ? has(oldSelf.spec.snapshotVolumes) && self.spec.snapshotVolumes == oldSelf.spec.snapshotVolumes : !has(oldSelf.spec.snapshotVolumes))"
        - message: spec.storageLocation cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.storageLocation) ? has(oldSelf.spec.storageLocation) && self.spec.storageLocation == oldSelf.spec.storageLocation : !has(oldSelf.spec.storageLocation))"
        - message: spec.ttl cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.ttl) ? has(oldSelf.spec.ttl) && self.spec.ttl == oldSelf.spec.ttl : !has(oldSelf.spec.ttl))"
        - message: spec.uploaderConfig cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.uploaderConfig) ? has(oldSelf.spec.uploaderConfig) && self.spec.uploaderConfig == oldSelf.spec.uploaderConfig : !has(oldSelf.spec.uploaderConfig))"
        - message: >-
            spec.volumeGroupSnapshotLabelKey cannot change once the run has started; create
            a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.volumeGroupSnapshotLabelKey) ? has(oldSelf.spec.volumeGroupSnapshotLabelKey) && self.spec.volumeGroupSnapshotLabelKey == oldSelf.spec.volumeGroupSnapshotLabelKey : !has(oldSelf.spec.volumeGroupSnapshotLabelKey))"
        - message: >-
            spec.volumeSnapshotLocations cannot change once the run has started; create a
            new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.volumeSnapshotLocations) ? has(oldSelf.spec.volumeSnapshotLocations) && self.spec.volumeSnapshotLocations == oldSelf.spec.volumeSnapshotLocations : !has(oldSelf.spec.volumeSnapshotLocations))"
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: backupstoragelocations.ark.heptio.com
spec:
  group: ark.heptio.com
  names:
    categories:
    - ark
    kind: BackupStorageLocation
    plural: backupstoragelocations
    shortNames:
    - bsl
    singular: backupstoragelocation
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.provider
      name: Provider
      type: string
    - jsonPath: .spec.objectStorage.bucket
      name: Bucket
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.lastValidationTime
      name: Last Validated
      type: date
    - jsonPath: .spec.default
      name: Default
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A bucket or folder that holds backups.
        properties:
          spec:
            description: A bucket or folder, and how to reach it.
            properties:
              accessMode:
                description: ReadWrite (the default) or ReadOnly.
                enum:
                - ReadWrite
                - ReadOnly
                - ""
                type: string
              archiveFormat:
                description: >-
                  With `velero`, each backup also gets a copy of its objects that Velero can
                  restore. Defaults to `ark`.
                enum:
                - ark
                - velero
                - ""
                type: string
              asOf:
                description: Reads a versioned bucket as it was at this time. The location is then read-only.
                format: date-time
                nullable: true
                type: string
              backupSyncPeriod:
                description: How often stored backups are mirrored as Backup objects. 0s turns that off.
                maxLength: 40
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                  rule: >-
                    self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
              config:
                additionalProperties:
                  type: string
                description: The provider's settings.
                type: object
              credential:
                description: >-
                  The credentials file. Defaults to the key `cloud` of the Secret
                  `cloud-credentials`.
                nullable: true
                properties:
                  key:
                    description: The key.
                    type: string
                  name:
                    description: The Secret.
                    type: string
                type: object
              default:
                description: Use this location for backups that name none.
                type: boolean
              encryption:
                description: Encrypts what is written here.
                nullable: true
                properties:
                  disabled:
                    description: >-
                      Write backups, with their Secrets, unencrypted. A new writable bucket needs
                      this or recipients.
                    type: boolean
                  identity:
                    description: The private keys. Needed to restore and verify, never to back up.
                    nullable: true
                    properties:
                      key:
                        description: The key.
                        type: string
                      name:
                        description: The Secret.
                        type: string
                    type: object
                  recipients:
                    description: Public keys. The private key of any one opens a backup.
                    items:
                      type: string
                    type: array
                type: object
              objectLock:
                description: >-
                  Locks every file that a stored backup needs. The bucket must have versioning
                  and object lock.
                nullable: true
                properties:
                  mode:
                    description: >-
                      With `governance`, a special right lifts a lock. With `compliance`, nothing
                      does.
                    enum:
                    - governance
                    - compliance
                    - ""
                    - null
                    nullable: true
                    type: string
                  period:
                    description: >-
                      The least time that each lock has left to run, and for which a new backup is
                      not deleted. Defaults to 720h.
                    maxLength: 40
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                      rule: >-
                        self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
                type: object
              objectStorage:
                description: The bucket and prefix.
                properties:
                  bucket:
                    description: The bucket, Azure container or, for `filesystem`, the PersistentVolumeClaim.
                    type: string
                  caCert:
                    description: A base64 PEM bundle of certificate authorities to trust.
                    type: string
                  caCertRef:
                    description: The same bundle, from a Secret.
                    nullable: true
                    properties:
                      key:
                        description: The key.
                        type: string
                      name:
                        description: The Secret.
                        type: string
                    type: object
                  prefix:
                    description: A folder in the bucket.
                    type: string
                type: object
              provider:
                description: "`aws` (any S3 store), `gcp`, `azure` or `filesystem`."
                type: string
              trustedKeys:
                description: |-
                  The public keys, beside this cluster's own, whose backups are restored. An age public key stands for the keys
                  that its identity has endorsed, and so does an empty list.
                items:
                  type: string
                type: array
              validationFrequency:
                description: How often the location is checked. 0s turns that off.
                maxLength: 40
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                  rule: >-
                    self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
            type: object
          status:
            description: The state of a storage location.
            nullable: true
            properties:
              conditions:
                description: The Available condition.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              lastSyncRequest:
                description: The token of the `ark.heptio.com/sync` annotation that was last processed.
                type: string
              lastSyncedTime:
                description: When its backups were last mirrored.
                format: date-time
                nullable: true
                type: string
              lastValidationTime:
                description: When it was last checked.
                format: date-time
                nullable: true
                type: string
              message:
                description: Why it is Unavailable, or which stored backups could not be read.
                type: string
              objectLock:
                description: The last renewal of its locks.
                nullable: true
                properties:
                  lockedUntil:
                    description: Every file that a backup then needed is locked until this time, or longer.
                    format: date-time
                    nullable: true
                    type: string
                  observedGeneration:
                    description: The generation of the spec that it followed.
                    format: int64
                    type: integer
                  renewalTime:
                    description: When it began.
                    format: date-time
                    nullable: true
                    type: string
                type: object
              observedGeneration:
                description: The generation of the spec that was checked.
                format: int64
                type: integer
              phase:
                description: Available or Unavailable.
                enum:
                - Unknown
                - Available
                - Unavailable
                - ""
                type: string
              signing:
                description: The key that this cluster signs backups with. The first backup makes it.
                nullable: true
                properties:
                  endorsedBy:
                    description: The age public keys whose identities have endorsed the key.
                    items:
                      type: string
                    type: array
                  key:
                    description: The public key, for another cluster's `trustedKeys`.
                    type: string
                  retiredKeys:
                    description: Earlier keys, which are still trusted.
                    items:
                      type: string
                    type: array
                type: object
            type: object
        required:
        - spec
        title: BackupStorageLocation
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: configs.ark.heptio.com
spec:
  group: ark.heptio.com
  names:
    categories:
    - ark
    kind: Config
    plural: configs
    singular: config
  scope: Namespaced
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Server settings in the form of Ark 0.9. Only the one named `default` is
          honoured.
        properties:
          backupStorageProvider:
            description: The default storage location.
            properties:
              bucket:
                description: The bucket.
                type: string
              config:
                additionalProperties:
                  type: string
                description: Its settings.
                type: object
              name:
                description: The provider.
                type: string
              resticLocation:
                description: A second bucket for volume data.
                type: string
            type: object
          backupSyncPeriod:
            description: How often stored backups are mirrored as Backup objects.
            maxLength: 40
            nullable: true
            type: string
            x-kubernetes-validations:
            - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
              rule: >-
                self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
          gcSyncPeriod:
            description: The longest that an expired backup waits for its deletion.
            maxLength: 40
            nullable: true
            type: string
            x-kubernetes-validations:
            - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
              rule: >-
                self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
          persistentVolumeProvider:
            description: The default snapshot location.
            nullable: true
            properties:
              config:
                additionalProperties:
                  type: string
                description: Its settings.
                type: object
              name:
                description: The provider.
                type: string
            type: object
          podVolumeOperationTimeout:
            description: How long the file copy of one volume may take.
            maxLength: 40
            nullable: true
            type: string
            x-kubernetes-validations:
            - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
              rule: >-
                self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
          resourcePriorities:
            description: The resource types to restore first, in order.
            items:
              type: string
            type: array
          restoreOnlyMode:
            description: Run no backups, schedules, deletions or garbage collection.
            type: boolean
          scheduleSyncPeriod:
            description: The longest that a due schedule waits.
            maxLength: 40
            nullable: true
            type: string
            x-kubernetes-validations:
            - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
              rule: >-
                self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
          status:
            description: Whether a Config is in force.
            nullable: true
            properties:
              conditions:
                description: The Accepted condition, whose message names each field that is refused.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
            type: object
        title: Config
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: deletebackuprequests.ark.heptio.com
spec:
  group: ark.heptio.com
  names:
    categories:
    - ark
    kind: DeleteBackupRequest
    plural: deletebackuprequests
    singular: deletebackuprequest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.backupName
      name: Backup
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Deletes a backup or a restore together with its stored data.
        properties:
          spec:
            description: What to delete. Name a backup or a restore.
            properties:
              backupName:
                description: The Backup to delete, with its snapshots, files and Restores.
                type: string
              restoreName:
                description: The Restore to delete, with its log and results.
                type: string
            type: object
          status:
            description: What became of a deletion.
            nullable: true
            properties:
              conditions:
                description: Finished once it is Processed, and Completed if that was without errors.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              errors:
                description: Why it was refused, or what could not be deleted.
                items:
                  type: string
                type: array
              phase:
                description: New, InProgress or Processed.
                enum:
                - New
                - InProgress
                - Processed
                - ""
                type: string
            type: object
        required:
        - spec
        title: DeleteBackupRequest
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: downloadrequests.ark.heptio.com
spec:
  group: ark.heptio.com
  names:
    categories:
    - ark
    kind: DownloadRequest
    plural: downloadrequests
    singular: downloadrequest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.target.kind
      name: Kind
      type: string
    - jsonPath: .spec.target.name
      name: Target
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Asks for an expiring URL of a stored file.
        properties:
          spec:
            description: The file to download.
            properties:
              serve:
                description: |-
                  Have the Job serve the file itself, for a client that cannot reach the store. It always does where the store
                  cannot sign URLs.
                type: boolean
              target:
                description: The file.
                properties:
                  kind:
                    description: |-
                      BackupContents, BackupIndex, BackupLog, BackupResults, RestoreLog or RestoreResults. With
                      BackupStorageLocation, the Job serves all of that location's backups and repositories, as they are stored.
                      With TenantBackups and no name, it serves all of a tenant's backups to `ark`.
                    type: string
                  name:
                    description: The Backup, Restore or location.
                    type: string
                type: object
              user:
                description: A user who may then forward a port to the pod that serves the file.
                type: string
            type: object
          status:
            description: The result of a DownloadRequest.
            nullable: true
            properties:
              conditions:
                description: Finished once it is Processed, and Completed if that was without errors.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              downloadURL:
                description: A signed URL. Whoever holds it can read the file until it expires.
                type: string
              errors:
                description: Why there is no URL.
                items:
                  type: string
                type: array
              expiration:
                description: When the URL expires and the request is deleted.
                format: date-time
                nullable: true
                type: string
              fileName:
                description: The file's name. One that ends in `.age` is encrypted.
                type: string
              namespace:
                description: The namespace of that pod.
                type: string
              phase:
                description: New, InProgress or Processed.
                enum:
                - New
                - InProgress
                - Processed
                - ""
                type: string
              pod:
                description: The pod to forward the URL's port to, if the Job serves the file from one.
                type: string
              served:
                description: The Job serves the file, and the URL is on the Job's loopback address.
                type: boolean
              sha256:
                description: >-
                  The file's SHA-256, if the backup's commit record gives one or the Job has
                  decrypted it.
                type: string
            type: object
        required:
        - spec
        title: DownloadRequest
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podvolumebackups.ark.heptio.com
spec:
  group: ark.heptio.com
  names:
    categories:
    - ark
    kind: PodVolumeBackup
    plural: podvolumebackups
    shortNames:
    - pvb
    singular: podvolumebackup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.pod.name
      name: Pod
      type: string
    - jsonPath: .spec.volume
      name: Volume
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Copies one volume's files into a repository. A Backup creates it.
        properties:
          spec:
            description: The volume to save.
            properties:
              backupStorageLocation:
                description: The location of the repository.
                type: string
              cancel:
                description: Set to true to stop the copy.
                type: boolean
              folderID:
                description: "For an `emptyDir`: the device and inode of the folder that the pod sees. The mover must find the same."
                type: string
              hostPath:
                description: The volume's folder on the node.
                type: string
              node:
                description: The node of the pod.
                type: string
              paused:
                description: >-
                  While this is true, the mover gets ready and then waits. A backup's copies
                  ahead, and a restore's changes nothing.
                type: boolean
              pod:
                description: The pod that mounts the volume.
                properties:
                  apiVersion:
                    description: API version of the referent.
                    type: string
                  fieldPath:
                    description: "If referring to a piece of an object instead of an entire object, this string should contain a valid JSON/Go field access statement, such as desiredState.manifest.containers[2]. For example, if the object reference is to a container within a pod, this would take on a value like: \"spec.containers{name}\" (where \"name\" refers to the name of the container that triggered the event) or if no container name is specified \"spec.containers[2]\" (container with index 2 in this pod). This syntax is chosen only to have some well-defined way of referencing a part of an object."
                    type: string
                  kind:
                    description: "Kind of the referent. More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds"
                    type: string
                  name:
                    description: "Name of the referent. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                    type: string
                  namespace:
                    description: "Namespace of the referent. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/namespaces/"
                    type: string
                  resourceVersion:
                    description: "Specific resourceVersion to which this reference is made, if any. More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#concurrency-control-and-consistency"
                    type: string
                  uid:
                    description: "UID of the referent. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#uids"
                    type: string
                type: object
              repoIdentifier:
                description: The repository's folder, below the location's prefix.
                type: string
              sharesMoverWith:
                description: >-
                  Other copies that this one's mover makes first. In a backup it passes over each
                  volume that is not small.
                items:
                  description: A further volume that a mover mounts.
                  properties:
                    hostPath:
                      description: Its folder on the node.
                      type: string
                    name:
                      description: The name of its copy.
                      type: string
                  type: object
                type: array
              snapshotPath:
                description: >-
                  The path that the snapshot records. The last snapshot with the same path is its
                  parent.
                type: string
              tags:
                additionalProperties:
                  type: string
                description: Tags for the snapshot.
                type: object
              timeoutSeconds:
                description: How long the mover may run.
                format: uint64
                minimum: 0.0
                type: integer
              urgent:
                description: >-
                  It goes first in the line for a mover slot, because an application is frozen
                  for it.
                type: boolean
              usesMoverOf:
                description: The copy whose mover makes this one, which then gets no Job.
                type: string
              volume:
                description: The volume's name in the pod.
                type: string
            type: object
          status:
            description: What became of a file copy.
            nullable: true
            properties:
              attempt:
                description: The ID of the mover's attempt.
                type: string
              changingFileCount:
                description: How many of them were saved, but kept changing while they were read.
                format: uint64
                minimum: 0.0
                type: integer
              completionTimestamp:
                description: When it ended.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: Finished once the phase is final, and Completed if that phase is Completed.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              failedFileCount:
                description: How many files could not be read or written.
                format: uint64
                minimum: 0.0
                type: integer
              failedFiles:
                description: The first of them, with the causes.
                items:
                  type: string
                type: array
              incrementalBytes:
                description: What a backup added to the repository, after deduplication and compression.
                format: uint64
                minimum: 0.0
                type: integer
              message:
                description: Why it failed, or while it is New, what keeps its mover from starting.
                type: string
              notEmpty:
                description: A restore was refused because the volume holds files.
                type: boolean
              phase:
                description: New, InProgress, Completed, Failed or Canceled.
                enum:
                - New
                - InProgress
                - Completed
                - Failed
                - Canceled
                - ""
                type: string
              prepared:
                description: The mover is ready, and waits for `spec.paused` to be cleared.
                type: boolean
              progress:
                description: How far it has come.
                properties:
                  bytesDone:
                    description: Bytes copied.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  totalBytes:
                    description: Bytes to copy.
                    format: uint64
                    minimum: 0.0
                    type: integer
                type: object
              repositoryDamaged:
                description: >-
                  The mover came upon damage in the repository, which may or may not have hurt
                  this copy.
                type: boolean
              skippedFolders:
                description: >-
                  Folders in which the storage system shows its own snapshots. They are neither
                  copied nor changed.
                items:
                  type: string
                type: array
              snapshotID:
                description: The snapshot that a backup wrote.
                type: string
              startTimestamp:
                description: When the mover started.
                format: date-time
                nullable: true
                type: string
              warning:
                description: The owners, modes and other metadata that a restore could not set.
                type: string
            type: object
        required:
        - spec
        title: PodVolumeBackup
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podvolumerestores.ark.heptio.com
spec:
  group: ark.heptio.com
  names:
    categories:
    - ark
    kind: PodVolumeRestore
    plural: podvolumerestores
    shortNames:
    - pvr
    singular: podvolumerestore
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.pod.name
      name: Pod
      type: string
    - jsonPath: .spec.volume
      name: Volume
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Fills one volume from a repository. A Restore creates it.
        properties:
          spec:
            description: The volume to fill.
            properties:
              backupStorageLocation:
                description: The location of the repository.
                type: string
              cancel:
                description: Set to true to stop the copy.
                type: boolean
              folderID:
                description: "For an `emptyDir`: the device and inode of the folder that the pod sees. The mover must find the same."
                type: string
              hostPath:
                description: The volume's folder on the node.
                type: string
              node:
                description: The node of the pod.
                type: string
              passwordFile:
                description: >-
                  In an encrypted location, the backup's wrapped copy of the repository's
                  password.
                type: string
              paths:
                description: >-
                  Restore only these files and folders, in place of the live ones, and leave all
                  others as they are.
                items:
                  type: string
                type: array
              paused:
                description: >-
                  While this is true, the mover gets ready and then waits. A backup's copies
                  ahead, and a restore's changes nothing.
                type: boolean
              pod:
                description: The pod that mounts the volume.
                properties:
                  apiVersion:
                    description: API version of the referent.
                    type: string
                  fieldPath:
                    description: "If referring to a piece of an object instead of an entire object, this string should contain a valid JSON/Go field access statement, such as desiredState.manifest.containers[2]. For example, if the object reference is to a container within a pod, this would take on a value like: \"spec.containers{name}\" (where \"name\" refers to the name of the container that triggered the event) or if no container name is specified \"spec.containers[2]\" (container with index 2 in this pod). This syntax is chosen only to have some well-defined way of referencing a part of an object."
                    type: string
                  kind:
                    description: "Kind of the referent. More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds"
                    type: string
                  name:
                    description: "Name of the referent. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                    type: string
                  namespace:
                    description: "Namespace of the referent. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/namespaces/"
                    type: string
                  resourceVersion:
                    description: "Specific resourceVersion to which this reference is made, if any. More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#concurrency-control-and-consistency"
                    type: string
                  uid:
                    description: "UID of the referent. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#uids"
                    type: string
                type: object
              replace:
                description: |-
                  Delete what the volume holds, once the snapshot is known to be whole and to fit. Without this or `restart`, a
                  volume that is not empty is refused.
                type: boolean
              repoIdentifier:
                description: The repository's folder, below the location's prefix.
                type: string
              restart:
                description: >-
                  Delete what the volume holds without those checks, because an interrupted
                  restore wrote it.
                type: boolean
              sharesMoverWith:
                description: >-
                  Other copies that this one's mover makes first. In a backup it passes over each
                  volume that is not small.
                items:
                  description: A further volume that a mover mounts.
                  properties:
                    hostPath:
                      description: Its folder on the node.
                      type: string
                    name:
                      description: The name of its copy.
                      type: string
                  type: object
                type: array
              snapshotID:
                description: The snapshot to restore.
                type: string
              sourceNamespace:
                description: The namespace that the volume was saved from.
                type: string
              sparse:
                description: Leave holes for long runs of zeros.
                type: boolean
              timeoutSeconds:
                description: How long the mover may run.
                format: uint64
                minimum: 0.0
                type: integer
              urgent:
                description: >-
                  It goes first in the line for a mover slot, because an application is frozen
                  for it.
                type: boolean
              usesMoverOf:
                description: The copy whose mover makes this one, which then gets no Job.
                type: string
              volume:
                description: The volume's name in the pod.
                type: string
              workload:
                description: |-
                  Who the workload runs as. If owners, modes or ACLs cannot be set, the copy fails unless this user can still
                  read the files.
                properties:
                  runAsGroup:
                    description: The group ID. The default is the group of that user's saved files.
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  runAsUser:
                    description: The user ID. The default is the first owner of the saved files who is not root.
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  supplementalGroups:
                    description: Its other groups, `fsGroup` among them.
                    items:
                      format: uint32
                      minimum: 0.0
                      type: integer
                    type: array
                type: object
            type: object
          status:
            description: What became of a file copy.
            nullable: true
            properties:
              attempt:
                description: The ID of the mover's attempt.
                type: string
              changingFileCount:
                description: How many of them were saved, but kept changing while they were read.
                format: uint64
                minimum: 0.0
                type: integer
              completionTimestamp:
                description: When it ended.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: Finished once the phase is final, and Completed if that phase is Completed.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              failedFileCount:
                description: How many files could not be read or written.
                format: uint64
                minimum: 0.0
                type: integer
              failedFiles:
                description: The first of them, with the causes.
                items:
                  type: string
                type: array
              incrementalBytes:
                description: What a backup added to the repository, after deduplication and compression.
                format: uint64
                minimum: 0.0
                type: integer
              message:
                description: Why it failed, or while it is New, what keeps its mover from starting.
                type: string
              notEmpty:
                description: A restore was refused because the volume holds files.
                type: boolean
              phase:
                description: New, InProgress, Completed, Failed or Canceled.
                enum:
                - New
                - InProgress
                - Completed
                - Failed
                - Canceled
                - ""
                type: string
              prepared:
                description: The mover is ready, and waits for `spec.paused` to be cleared.
                type: boolean
              progress:
                description: How far it has come.
                properties:
                  bytesDone:
                    description: Bytes copied.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  totalBytes:
                    description: Bytes to copy.
                    format: uint64
                    minimum: 0.0
                    type: integer
                type: object
              repositoryDamaged:
                description: >-
                  The mover came upon damage in the repository, which may or may not have hurt
                  this copy.
                type: boolean
              skippedFolders:
                description: >-
                  Folders in which the storage system shows its own snapshots. They are neither
                  copied nor changed.
                items:
                  type: string
                type: array
              snapshotID:
                description: The snapshot that a backup wrote.
                type: string
              startTimestamp:
                description: When the mover started.
                format: date-time
                nullable: true
                type: string
              warning:
                description: The owners, modes and other metadata that a restore could not set.
                type: string
            type: object
        required:
        - spec
        title: PodVolumeRestore
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: restores.ark.heptio.com
spec:
  group: ark.heptio.com
  names:
    categories:
    - ark
    kind: Restore
    plural: restores
    singular: restore
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.backupName
      name: Backup
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.progress.itemsRestored
      name: Items
      type: integer
    - jsonPath: .status.errors
      name: Errors
      type: integer
    - jsonPath: .status.warnings
      name: Warnings
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Brings objects and volume data back from a backup.
        properties:
          spec:
            description: >-
              What to bring back, and how. Only `cancel` can change once the restore has
              started.
            properties:
              allowUnsigned:
                description: >-
                  Restore a backup that has no signature, a wrong one, or one by a key that is
                  not trusted.
                type: boolean
              backupName:
                description: The backup to restore.
                type: string
              cancel:
                description: Set to true to stop the restore. What it has created stays.
                type: boolean
              dryRun:
                description: Write nothing, and report what would be done.
                type: boolean
              excludedNamespaces:
                description: Namespaces to leave out. Exclusion wins.
                items:
                  type: string
                type: array
              excludedResources:
                description: Resource types to leave out.
                items:
                  type: string
                type: array
              existingResourcePolicy:
                description: "What to do with an object that exists and differs: none (the default), update or recreate."
                enum:
                - none
                - update
                - recreate
                - ""
                type: string
              files:
                description: >-
                  Files and folders to put back into live PVCs, as `namespace/claim:path`.
                  Nothing else is restored then.
                items:
                  type: string
                type: array
              hooks:
                description: Init containers and commands for restored pods.
                properties:
                  resources:
                    description: >-
                      Sets of hooks, each with the pods it applies to. Namespaces are those restored
                      into.
                    items:
                      description: Hooks for some restored pods.
                      properties:
                        excludedNamespaces:
                          description: Namespaces whose pods are not hooked.
                          items:
                            type: string
                          type: array
                        excludedResources:
                          description: Hooks run only in pods, so this must not include `pods`.
                          items:
                            type: string
                          type: array
                        includedNamespaces:
                          description: Namespaces whose pods are hooked. Empty means all.
                          items:
                            type: string
                          type: array
                        includedResources:
                          description: Hooks run only in pods, so if set, this must include `pods`.
                          items:
                            type: string
                          type: array
                        labelSelector:
                          description: Only pods with these labels are hooked.
                          nullable: true
                          properties:
                            matchExpressions:
                              description: >-
                                matchExpressions is a list of label selector requirements. The requirements are
                                ANDed.
                              items:
                                description: >-
                                  A label selector requirement is a selector that contains values, a key, and an
                                  operator that relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: >-
                                      operator represents a key's relationship to a set of values. Valid operators
                                      are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: >-
                                      values is an array of string values. If the operator is In or NotIn, the values
                                      array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                      array must be empty. This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: >-
                                matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                "key", the operator is "In", and the values array contains only "value". The
                                requirements are ANDed.
                              type: object
                          type: object
                        name:
                          description: A name for the log.
                          type: string
                        postHooks:
                          description: The hooks, in order.
                          items:
                            description: One restore hook.
                            properties:
                              exec:
                                description: A command to run once the pod is up.
                                nullable: true
                                properties:
                                  command:
                                    description: The program and its arguments. No shell interprets them.
                                    items:
                                      type: string
                                    type: array
                                  container:
                                    description: The container. Defaults to the pod's first.
                                    type: string
                                  execTimeout:
                                    description: How long the command may take. Defaults to 30s.
                                    maxLength: 40
                                    nullable: true
                                    pattern: ^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$
                                    type: string
                                  onError:
                                    description: Continue (the default) or Fail.
                                    enum:
                                    - Default
                                    - Continue
                                    - Fail
                                    - ""
                                    type: string
                                  waitForReady:
                                    description: Wait until the container is Ready, not just Running.
                                    nullable: true
                                    type: boolean
                                  waitTimeout:
                                    description: How long to wait for the container. Defaults to the server's resource timeout.
                                    maxLength: 40
                                    nullable: true
                                    pattern: ^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$
                                    type: string
                                type: object
                              init:
                                description: Init containers to add to the pod.
                                nullable: true
                                properties:
                                  initContainers:
                                    description: The containers, as in a pod spec.
                                    items:
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    type: array
                                  timeout:
                                    description: >-
                                      How long the restore waits for them to succeed. Defaults to the server's
                                      resource timeout.
                                    maxLength: 40
                                    nullable: true
                                    pattern: ^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$
                                    type: string
                                type: object
                            type: object
                          type: array
                      type: object
                    type: array
                type: object
              includeClusterResources:
                description: |-
                  Whether to restore cluster-scoped objects. Unset restores them all if every namespace is restored, and
                  otherwise only those that the restored objects need.
                nullable: true
                type: boolean
              includedItems:
                description: >-
                  Restore only these objects, as `resource/namespace/name` or `resource/name`
                  globs.
                items:
                  type: string
                type: array
              includedNamespaces:
                description: >-
                  Namespaces to restore, as names or globs, by their names in the backup. Empty
                  means all.
                items:
                  type: string
                type: array
              includedResources:
                description: Resource types to restore, as names or globs. Empty means all.
                items:
                  type: string
                type: array
              itemOperationTimeout:
                description: How long to wait for a snapshot's data to be restored. Defaults to 4h.
                maxLength: 40
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                  rule: >-
                    self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
              job:
                description: Resources, deadline and placement of the Job.
                properties:
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Labels that the node must have.
                    type: object
                  priorityClassName:
                    description: The priority class of the Job's pod.
                    type: string
                  resources:
                    description: Requests and limits of the runner.
                    nullable: true
                    properties:
                      claims:
                        description: |-
                          Claims lists the names of resources, defined in spec.resourceClaims, that are used by this container.

                          This is an alpha field and requires enabling the DynamicResourceAllocation feature gate.

                          This field is immutable. It can only be set for containers.
                        items:
                          description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                          properties:
                            name:
                              description: >-
                                Name must match the name of one entry in pod.spec.resourceClaims of the Pod
                                where this field is used. It makes that resource available inside a container.
                              type: string
                            request:
                              description: >-
                                Request is the name chosen for a request in the referenced claim. If empty,
                                everything from the claim is made available, otherwise only the result of this
                                request.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          description: |-
                            Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                            The serialization format is:

                            ``` <quantity>        ::= <signedNumber><suffix>

                            	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                            <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                            	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                            <decimalSI>       ::= m | "" | k | M | G | T | P | E

                            	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                            <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                            No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                            When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                            Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                            - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                            The sign will be omitted unless the number is negative.

                            Examples:

                            - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                            Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                            Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                            This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                          x-kubernetes-int-or-string: true
                        description: "Limits describes the maximum amount of compute resources allowed. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                        type: object
                      requests:
                        additionalProperties:
                          description: |-
                            Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                            The serialization format is:

                            ``` <quantity>        ::= <signedNumber><suffix>

                            	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                            <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                            	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                            <decimalSI>       ::= m | "" | k | M | G | T | P | E

                            	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                            <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                            No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                            When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                            Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                            - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                            The sign will be omitted unless the number is negative.

                            Examples:

                            - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                            Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                            Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                            This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                          x-kubernetes-int-or-string: true
                        description: "Requests describes the minimum amount of compute resources required. If Requests is omitted for a container, it defaults to Limits if that is explicitly specified, otherwise to an implementation-defined value. Requests cannot exceed Limits. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                        type: object
                    type: object
                  timeout:
                    description: How long the Job may run.
                    maxLength: 40
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                      rule: >-
                        self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
                  tolerations:
                    description: Taints that the Job tolerates.
                    items:
                      description: >-
                        The pod this Toleration is attached to tolerates any taint that matches the
                        triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: >-
                            Effect indicates the taint effect to match. Empty means match all taint
                            effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: >-
                            Key is the taint key that the toleration applies to. Empty means match all
                            taint keys. If the key is empty, operator must be Exists; this combination means to
                            match all values and all keys.
                          type: string
                        operator:
                          description: >-
                            Operator represents a key's relationship to the value. Valid operators are
                            Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                            that a pod can tolerate all taints of a particular category.
                          type: string
                        tolerationSeconds:
                          description: >-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                            default, it is not set, which means tolerate the taint forever (do not evict). Zero
                            and negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: >-
                            Value is the taint value the toleration matches to. If the operator is Exists,
                            the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    type: array
                type: object
              labelSelector:
                description: Restore only objects with these labels, and what they need.
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              namespaceMapping:
                additionalProperties:
                  type: string
                description: Namespaces to restore under another name, from source to target.
                type: object
              orLabelSelectors:
                description: >-
                  Restore objects that match any of these. Cannot be combined with
                  `labelSelector`.
                items:
                  description: >-
                    A label selector is a label query over a set of resources. The result of
                    matchLabels and matchExpressions are ANDed. An empty label selector matches all
                    objects. A null label selector matches no objects.
                  properties:
                    matchExpressions:
                      description: >-
                        matchExpressions is a list of label selector requirements. The requirements are
                        ANDed.
                      items:
                        description: >-
                          A label selector requirement is a selector that contains values, a key, and an
                          operator that relates the key and values.
                        properties:
                          key:
                            description: key is the label key that the selector applies to.
                            type: string
                          operator:
                            description: >-
                              operator represents a key's relationship to a set of values. Valid operators
                              are In, NotIn, Exists and DoesNotExist.
                            type: string
                          values:
                            description: >-
                              values is an array of string values. If the operator is In or NotIn, the values
                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                              array must be empty. This array is replaced during a strategic merge patch.
                            items:
                              type: string
                            type: array
                        required:
                        - key
                        - operator
                        type: object
                      type: array
                    matchLabels:
                      additionalProperties:
                        type: string
                      description: >-
                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                        "key", the operator is "In", and the values array contains only "value". The
                        requirements are ANDed.
                      type: object
                  type: object
                type: array
              overwriteClaims:
                description: >-
                  Existing PVCs to overwrite with the backup's files, as `namespace/name` in the
                  target cluster.
                items:
                  type: string
                type: array
              preserveNodePorts:
                description: Keep the node ports that the old cluster assigned.
                nullable: true
                type: boolean
              resourceModifier:
                description: A ConfigMap of patches to apply on the way in.
                nullable: true
                properties:
                  apiGroup:
                    description: "Empty: ConfigMaps are in the core group."
                    nullable: true
                    type: string
                  kind:
                    description: "`configmap`, in any letter case."
                    type: string
                  name:
                    description: The ConfigMap's name.
                    type: string
                type: object
              restorePVs:
                description: False restores PVCs without their data.
                nullable: true
                type: boolean
              restoreStatus:
                description: The types whose status is restored too. Absent means none, and empty means all.
                nullable: true
                properties:
                  excludedResources:
                    description: Types whose status is not.
                    items:
                      type: string
                    type: array
                  includedResources:
                    description: Types whose status is restored. Empty means all.
                    items:
                      type: string
                    type: array
                type: object
              rollback:
                description: >-
                  Return the one live namespace in `includedNamespaces` to the backup, after a
                  safety backup.
                nullable: true
                properties:
                  prune:
                    description: >-
                      Also remove the objects made since, of the types and labels that the backup
                      covered.
                    type: boolean
                type: object
              salvage:
                description: Restore what is intact in a damaged archive instead of refusing it.
                type: boolean
              scheduleName:
                description: Restore this schedule's latest Completed backup. Ark then fills in `backupName`.
                type: string
              uploaderConfig:
                description: Tuning of the file copy.
                nullable: true
                properties:
                  parallelFilesDownload:
                    description: How many files are written at once.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  writeSparseFiles:
                    description: Write runs of zeros as holes.
                    nullable: true
                    type: boolean
                type: object
            type: object
          status:
            description: What became of a Restore.
            nullable: true
            properties:
              attempt:
                description: The ID of that runner's attempt.
                type: string
              completionTimestamp:
                description: When the run ended.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: |-
                  Queued while it waits for a slot, Finished once the phase is final, Completed if that phase is Completed,
                  on a Backup, Trusted, Verified and Tested, and on a RestoreTest, CleanedUp.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              errors:
                description: The number of errors.
                format: uint64
                minimum: 0.0
                type: integer
              failureReason:
                description: Why the run ended as Failed or Cancelled.
                type: string
              heartbeat:
                description: When that runner last showed that it is alive.
                format: date-time
                nullable: true
                type: string
              hookStatus:
                description: How many hooks ran.
                properties:
                  hooksAttempted:
                    description: Hooks that were tried.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  hooksFailed:
                    description: Hooks that failed or timed out.
                    format: uint64
                    minimum: 0.0
                    type: integer
                type: object
              outcomes:
                additionalProperties:
                  format: uint64
                  minimum: 0.0
                  type: integer
                description: The number of items with each outcome.
                type: object
              phase:
                description: >-
                  New, InProgress, Completed, PartiallyFailed, Failed, FailedValidation,
                  Cancelled, Deleting or Missing.
                enum:
                - New
                - InProgress
                - Completed
                - PartiallyFailed
                - Failed
                - FailedValidation
                - Cancelled
                - Deleting
                - Missing
                - ""
                - null
                nullable: true
                type: string
              problems:
                description: The first errors, then the first warnings. The results file has them all.
                items:
                  type: string
                type: array
              progress:
                description: How far the run has come.
                properties:
                  bytesDone:
                    description: Bytes of volume data copied.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  itemsBackedUp:
                    description: Objects saved, in a Backup.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  itemsRestored:
                    description: Objects dealt with, in a Restore.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  totalBytes:
                    description: Bytes of volume data to copy.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  totalItems:
                    description: Objects to save or restore.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  waitingFor:
                    description: A mover or helper pod that has yet to start, and why.
                    type: string
                type: object
              rollback:
                description: How far a rollback has come.
                nullable: true
                properties:
                  safetyBackup:
                    description: The backup to roll back to, with `prune`, in order to undo this rollback.
                    type: string
                  step:
                    description: Plan, SafetyBackup, Stop, SecondBackup, Prune, Restore, Start, Wait or Finished.
                    enum:
                    - Plan
                    - SafetyBackup
                    - Stop
                    - SecondBackup
                    - Prune
                    - Restore
                    - Start
                    - Wait
                    - Finished
                    - ""
                    type: string
                type: object
              startTimestamp:
                description: When a runner started on it.
                format: date-time
                nullable: true
                type: string
              storageLocation:
                description: >-
                  The location that the backup was read from, which also holds this restore's log
                  and results.
                type: string
              validationErrors:
                description: Everything that is wrong with the spec.
                items:
                  type: string
                type: array
              warnings:
                description: The number of warnings.
                format: uint64
                minimum: 0.0
                type: integer
            type: object
        required:
        - spec
        title: Restore
        type: object
        x-kubernetes-validations:
        - message: spec.allowUnsigned cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.allowUnsigned) ? has(oldSelf.spec.allowUnsigned) && self.spec.allowUnsigned == oldSelf.spec.allowUnsigned : !has(oldSelf.spec.allowUnsigned))"
        - message: spec.backupName cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.backupName) ? has(oldSelf.spec.backupName) && self.spec.backupName == oldSelf.spec.backupName : !has(oldSelf.spec.backupName))"
        - message: spec.dryRun cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.dryRun) ? has(oldSelf.spec.dryRun) && self.spec.dryRun == oldSelf.spec.dryRun : !has(oldSelf.spec.dryRun))"
        - message: >-
            spec.excludedNamespaces cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.excludedNamespaces) ? has(oldSelf.spec.excludedNamespaces) && self.spec.excludedNamespaces == oldSelf.spec.excludedNamespaces : !has(oldSelf.spec.excludedNamespaces))"
        - message: >-
            spec.excludedResources cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.excludedResources) ? has(oldSelf.spec.excludedResources) && self.spec.excludedResources == oldSelf.spec.excludedResources : !has(oldSelf.spec.excludedResources))"
        - message: >-
            spec.existingResourcePolicy cannot change once the run has started; create a
            new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.existingResourcePolicy) ? has(oldSelf.spec.existingResourcePolicy) && self.spec.existingResourcePolicy == oldSelf.spec.existingResourcePolicy : !has(oldSelf.spec.existingResourcePolicy))"
        - message: spec.files cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.files) ? has(oldSelf.spec.files) && self.spec.files == oldSelf.spec.files : !has(oldSelf.spec.files))"
        - message: spec.hooks cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.hooks) ? has(oldSelf.spec.hooks) && self.spec.hooks == oldSelf.spec.hooks : !has(oldSelf.spec.hooks))"
        - message: >-
            spec.includeClusterResources cannot change once the run has started; create a
            new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.includeClusterResources) ? has(oldSelf.spec.includeClusterResources) && self.spec.includeClusterResources == oldSelf.spec.includeClusterResources : !has(oldSelf.spec.includeClusterResources))"
        - message: spec.includedItems cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.includedItems) ? has(oldSelf.spec.includedItems) && self.spec.includedItems == oldSelf.spec.includedItems : !has(oldSelf.spec.includedItems))"
        - message: >-
            spec.includedNamespaces cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.includedNamespaces) ? has(oldSelf.spec.includedNamespaces) && self.spec.includedNamespaces == oldSelf.spec.includedNamespaces : !has(oldSelf.spec.includedNamespaces))"
        - message: >-
            spec.includedResources cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.includedResources) ? has(oldSelf.spec.includedResources) && self.spec.includedResources == oldSelf.spec.includedResources : !has(oldSelf.spec.includedResources))"
        - message: >-
            spec.itemOperationTimeout cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.itemOperationTimeout) ? has(oldSelf.spec.itemOperationTimeout) && self.spec.itemOperationTimeout == oldSelf.spec.itemOperationTimeout : !has(oldSelf.spec.itemOperationTimeout))"
        - message: spec.job cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.job) ? has(oldSelf.spec.job) && self.spec.job == oldSelf.spec.job : !has(oldSelf.spec.job))"
        - message: spec.labelSelector cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.labelSelector) ? has(oldSelf.spec.labelSelector) && self.spec.labelSelector == oldSelf.spec.labelSelector : !has(oldSelf.spec.labelSelector))"
        - message: >-
            spec.namespaceMapping cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.namespaceMapping) ? has(oldSelf.spec.namespaceMapping) && self.spec.namespaceMapping == oldSelf.spec.namespaceMapping : !has(oldSelf.spec.namespaceMapping))"
        - message: >-
            spec.orLabelSelectors cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.orLabelSelectors) ? has(oldSelf.spec.orLabelSelectors) && self.spec.orLabelSelectors == oldSelf.spec.orLabelSelectors : !has(oldSelf.spec.orLabelSelectors))"
        - message: spec.overwriteClaims cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.overwriteClaims) ? has(oldSelf.spec.overwriteClaims) && self.spec.overwriteClaims == oldSelf.spec.overwriteClaims : !has(oldSelf.spec.overwriteClaims))"
        - message: >-
            spec.preserveNodePorts cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.preserveNodePorts) ? has(oldSelf.spec.preserveNodePorts) && self.spec.preserveNodePorts == oldSelf.spec.preserveNodePorts : !has(oldSelf.spec.preserveNodePorts))"
        - message: >-
            spec.resourceModifier cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.resourceModifier) ? has(oldSelf.spec.resourceModifier) && self.spec.resourceModifier == oldSelf.spec.resourceModifier : !has(oldSelf.spec.resourceModifier))"
        - message: spec.restorePVs cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.restorePVs) ? has(oldSelf.spec.restorePVs) && self.spec.restorePVs == oldSelf.spec.restorePVs : !has(oldSelf.spec.restorePVs))"
        - message: spec.restoreStatus cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.restoreStatus) ? has(oldSelf.spec.restoreStatus) && self.spec.restoreStatus == oldSelf.spec.restoreStatus : !has(oldSelf.spec.restoreStatus))"
        - message: spec.rollback cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.rollback) ? has(oldSelf.spec.rollback) && self.spec.rollback == oldSelf.spec.rollback : !has(oldSelf.spec.rollback))"
        - message: spec.salvage cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.salvage) ? has(oldSelf.spec.salvage) && self.spec.salvage == oldSelf.spec.salvage : !has(oldSelf.spec.salvage))"
        - message: spec.scheduleName cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.scheduleName) ? has(oldSelf.spec.scheduleName) && self.spec.scheduleName == oldSelf.spec.scheduleName : !has(oldSelf.spec.scheduleName))"
        - message: spec.uploaderConfig cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.uploaderConfig) ? has(oldSelf.spec.uploaderConfig) && self.spec.uploaderConfig == oldSelf.spec.uploaderConfig : !has(oldSelf.spec.uploaderConfig))"
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: restoretests.ark.heptio.com
spec:
  group: ark.heptio.com
  names:
    categories:
    - ark
    kind: RestoreTest
    plural: restoretests
    singular: restoretest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.backupName
      name: Backup
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.result.verdict
      name: Verdict
      type: string
    - jsonPath: .status.keptUntil
      name: Kept Until
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Restores a backup into scratch namespaces, checks it there, and removes it
          again.
        properties:
          spec:
            description: >-
              Which backup to test, and how. Only `cancel` can change once the test has
              started.
            properties:
              additionalResources:
                description: >-
                  Types to restore although they can act outside the test, such as `jobs` or a
                  custom resource.
                items:
                  type: string
                type: array
              allowNetwork:
                description: >-
                  Start the workloads without proof that the cluster enforces NetworkPolicies.
                  They may then reach production.
                type: boolean
              backupName:
                description: The backup to test.
                type: string
              cancel:
                description: Set to true to stop the test. It still cleans up.
                type: boolean
              checks:
                description: >-
                  Commands to run once the workloads are ready, beside those that pods have in
                  annotations.
                items:
                  description: A command that must succeed in restored pods.
                  properties:
                    command:
                      description: The program and its arguments. No shell interprets them.
                      items:
                        type: string
                      type: array
                    container:
                      description: The container. Defaults to the pod's first.
                      type: string
                    labelSelector:
                      description: Only pods with these labels. At least one running pod must match.
                      nullable: true
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          type: object
                      type: object
                    name:
                      description: A name for the result.
                      type: string
                    namespace:
                      description: Only pods of this namespace, by its name in the backup.
                      type: string
                    timeout:
                      description: How long the command may take. Defaults to 5m.
                      maxLength: 40
                      nullable: true
                      pattern: ^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$
                      type: string
                  type: object
                type: array
              dryRun:
                description: Create nothing, and report what would be restored and left out.
                type: boolean
              excludedNamespaces:
                description: Namespaces to leave out. Exclusion wins.
                items:
                  type: string
                type: array
              excludedResources:
                description: Resource types to leave out.
                items:
                  type: string
                type: array
              includedNamespaces:
                description: >-
                  Namespaces to test, as names or globs. Empty means all but `kube-*`,
                  `openshift-*` and Ark's own.
                items:
                  type: string
                type: array
              job:
                description: Resources, deadline and placement of the Job.
                properties:
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Labels that the node must have.
                    type: object
                  priorityClassName:
                    description: The priority class of the Job's pod.
                    type: string
                  resources:
                    description: Requests and limits of the runner.
                    nullable: true
                    properties:
                      claims:
                        description: |-
                          Claims lists the names of resources, defined in spec.resourceClaims, that are used by this container.

                          This is an alpha field and requires enabling the DynamicResourceAllocation feature gate.

                          This field is immutable. It can only be set for containers.
                        items:
                          description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                          properties:
                            name:
                              description: >-
                                Name must match the name of one entry in pod.spec.resourceClaims of the Pod
                                where this field is used. It makes that resource available inside a container.
                              type: string
                            request:
                              description: >-
                                Request is the name chosen for a request in the referenced claim. If empty,
                                everything from the claim is made available, otherwise only the result of this
                                request.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          description: |-
                            Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                            The serialization format is:

                            ``` <quantity>        ::= <signedNumber><suffix>

                            	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                            <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                            	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                            <decimalSI>       ::= m | "" | k | M | G | T | P | E

                            	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                            <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                            No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                            When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                            Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                            - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                            The sign will be omitted unless the number is negative.

                            Examples:

                            - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                            Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                            Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                            This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                          x-kubernetes-int-or-string: true
                        description: "Limits describes the maximum amount of compute resources allowed. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                        type: object
                      requests:
                        additionalProperties:
                          description: |-
                            Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                            The serialization format is:

                            ``` <quantity>        ::= <signedNumber><suffix>

                            	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                            <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                            	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                            <decimalSI>       ::= m | "" | k | M | G | T | P | E

                            	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                            <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                            No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                            When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                            Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                            - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                            The sign will be omitted unless the number is negative.

                            Examples:

                            - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                            Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                            Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                            This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                          x-kubernetes-int-or-string: true
                        description: "Requests describes the minimum amount of compute resources required. If Requests is omitted for a container, it defaults to Limits if that is explicitly specified, otherwise to an implementation-defined value. Requests cannot exceed Limits. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                        type: object
                    type: object
                  timeout:
                    description: How long the Job may run.
                    maxLength: 40
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                      rule: >-
                        self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
                  tolerations:
                    description: Taints that the Job tolerates.
                    items:
                      description: >-
                        The pod this Toleration is attached to tolerates any taint that matches the
                        triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: >-
                            Effect indicates the taint effect to match. Empty means match all taint
                            effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: >-
                            Key is the taint key that the toleration applies to. Empty means match all
                            taint keys. If the key is empty, operator must be Exists; this combination means to
                            match all values and all keys.
                          type: string
                        operator:
                          description: >-
                            Operator represents a key's relationship to the value. Valid operators are
                            Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                            that a pod can tolerate all taints of a particular category.
                          type: string
                        tolerationSeconds:
                          description: >-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                            default, it is not set, which means tolerate the taint forever (do not evict). Zero
                            and negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: >-
                            Value is the taint value the toleration matches to. If the operator is Exists,
                            the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    type: array
                type: object
              keep:
                description: How long to keep the scratch namespaces of a test that fails.
                maxLength: 40
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                  rule: >-
                    self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
              labelSelector:
                description: Restore only objects with these labels, and what they need.
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              priorityClassName:
                description: >-
                  A priority class for every pod. Without it they get the cluster's default
                  priority.
                type: string
              readyTimeout:
                description: >-
                  How long the workloads may take to become ready. Defaults to the server's
                  resource timeout.
                maxLength: 40
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                  rule: >-
                    self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
              resourceModifier:
                description: A ConfigMap of patches to apply on the way in.
                nullable: true
                properties:
                  apiGroup:
                    description: "Empty: ConfigMaps are in the core group."
                    nullable: true
                    type: string
                  kind:
                    description: "`configmap`, in any letter case."
                    type: string
                  name:
                    description: The ConfigMap's name.
                    type: string
                type: object
              storageClassName:
                description: >-
                  A storage class for every PVC. The test may write to any Available
                  PersistentVolume of this class.
                type: string
            type: object
          status:
            description: What became of a RestoreTest.
            nullable: true
            properties:
              attempt:
                description: The ID of that runner's attempt.
                type: string
              checks:
                description: Up to 100 of the checks that ran, those that failed first.
                items:
                  description: One check in one pod.
                  properties:
                    message:
                      description: Why it did not, with the end of its output.
                      type: string
                    name:
                      description: The check's name.
                      type: string
                    passed:
                      description: Whether the command succeeded.
                      nullable: true
                      type: boolean
                    pod:
                      description: The pod's scratch namespace and name.
                      type: string
                  type: object
                type: array
              completionTimestamp:
                description: When the run ended.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: |-
                  Queued while it waits for a slot, Finished once the phase is final, Completed if that phase is Completed,
                  on a Backup, Trusted, Verified and Tested, and on a RestoreTest, CleanedUp.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              errors:
                description: The number of errors.
                format: uint64
                minimum: 0.0
                type: integer
              failureReason:
                description: Why the run ended as Failed or Cancelled.
                type: string
              heartbeat:
                description: When that runner last showed that it is alive.
                format: date-time
                nullable: true
                type: string
              hookStatus:
                description: How many hooks ran.
                properties:
                  hooksAttempted:
                    description: Hooks that were tried.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  hooksFailed:
                    description: Hooks that failed or timed out.
                    format: uint64
                    minimum: 0.0
                    type: integer
                type: object
              keptUntil:
                description: Until when the scratch namespaces of a failed test stay.
                format: date-time
                nullable: true
                type: string
              leftOut:
                description: What was left out, in up to 100 groups. The log names every object.
                items:
                  description: Objects of one type that a test left out for one reason.
                  properties:
                    count:
                      description: How many there are.
                      format: uint64
                      minimum: 0.0
                      type: integer
                    names:
                      description: Up to five of them, as `namespace/name` in the backup.
                      items:
                        type: string
                      type: array
                    reason:
                      description: Why.
                      type: string
                    resource:
                      description: Their type.
                      type: string
                  type: object
                type: array
              namespaces:
                additionalProperties:
                  type: string
                description: Each tested namespace, and the scratch namespace that it was restored into.
                type: object
              networkPolicy:
                description: "Whether the cluster enforces the test's NetworkPolicy: Enforced, NotEnforced, or absent if that is unknown."
                enum:
                - Unknown
                - Enforced
                - NotEnforced
                - ""
                type: string
              phase:
                description: >-
                  New, InProgress, Completed, PartiallyFailed, Failed, FailedValidation,
                  Cancelled, Deleting or Missing.
                enum:
                - New
                - InProgress
                - Completed
                - PartiallyFailed
                - Failed
                - FailedValidation
                - Cancelled
                - Deleting
                - Missing
                - ""
                - null
                nullable: true
                type: string
              problems:
                description: The first errors, then the first warnings. The results file has them all.
                items:
                  type: string
                type: array
              progress:
                description: How far the run has come.
                properties:
                  bytesDone:
                    description: Bytes of volume data copied.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  itemsBackedUp:
                    description: Objects saved, in a Backup.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  itemsRestored:
                    description: Objects dealt with, in a Restore.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  totalBytes:
                    description: Bytes of volume data to copy.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  totalItems:
                    description: Objects to save or restore.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  waitingFor:
                    description: A mover or helper pod that has yet to start, and why.
                    type: string
                type: object
              restored:
                additionalProperties:
                  format: uint64
                  minimum: 0.0
                  type: integer
                description: How many objects of each type were restored.
                type: object
              result:
                description: >-
                  What the test says of the backup. Absent if it was stopped or could not be set
                  up.
                nullable: true
                properties:
                  bestVerdict:
                    description: On a Backup, the best that any of its tests has passed with.
                    enum:
                    - Unknown
                    - Passed
                    - PartlyPassed
                    - Failed
                    - ""
                    type: string
                  checksPassed:
                    description: How many checks succeeded.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  completionTimestamp:
                    description: When the test came to this result.
                    format: date-time
                    nullable: true
                    type: string
                  filterHash:
                    description: A hash of the test's filters, if it had any.
                    type: string
                  message:
                    description: What failed, or what was not tested.
                    type: string
                  name:
                    description: The name of the RestoreTest.
                    type: string
                  recoverySeconds:
                    description: How long it took until the workloads were ready too. Absent if they never were.
                    format: uint64
                    minimum: 0.0
                    nullable: true
                    type: integer
                  restoreSeconds:
                    description: How long it took to restore the objects and volume data.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  startedWorkloads:
                    description: Whether workloads were started.
                    type: boolean
                  verdict:
                    description: Passed, PartlyPassed or Failed.
                    enum:
                    - Unknown
                    - Passed
                    - PartlyPassed
                    - Failed
                    - ""
                    type: string
                type: object
              startTimestamp:
                description: When a runner started on it.
                format: date-time
                nullable: true
                type: string
              validationErrors:
                description: Everything that is wrong with the spec.
                items:
                  type: string
                type: array
              warnings:
                description: The number of warnings.
                format: uint64
                minimum: 0.0
                type: integer
            type: object
        required:
        - spec
        title: RestoreTest
        type: object
        x-kubernetes-validations:
        - message: >-
            spec.additionalResources cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.additionalResources) ? has(oldSelf.spec.additionalResources) && self.spec.additionalResources == oldSelf.spec.additionalResources : !has(oldSelf.spec.additionalResources))"
        - message: spec.allowNetwork cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.allowNetwork) ? has(oldSelf.spec.allowNetwork) && self.spec.allowNetwork == oldSelf.spec.allowNetwork : !has(oldSelf.spec.allowNetwork))"
        - message: spec.backupName cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.backupName) ? has(oldSelf.spec.backupName) && self.spec.backupName == oldSelf.spec.backupName : !has(oldSelf.spec.backupName))"
        - message: spec.checks cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.checks) ? has(oldSelf.spec.checks) && self.spec.checks == oldSelf.spec.checks : !has(oldSelf.spec.checks))"
        - message: spec.dryRun cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.dryRun) ? has(oldSelf.spec.dryRun) && self.spec.dryRun == oldSelf.spec.dryRun : !has(oldSelf.spec.dryRun))"
        - message: >-
            spec.excludedNamespaces cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.excludedNamespaces) ? has(oldSelf.spec.excludedNamespaces) && self.spec.excludedNamespaces == oldSelf.spec.excludedNamespaces : !has(oldSelf.spec.excludedNamespaces))"
        - message: >-
            spec.excludedResources cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.excludedResources) ? has(oldSelf.spec.excludedResources) && self.spec.excludedResources == oldSelf.spec.excludedResources : !has(oldSelf.spec.excludedResources))"
        - message: >-
            spec.includedNamespaces cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.includedNamespaces) ? has(oldSelf.spec.includedNamespaces) && self.spec.includedNamespaces == oldSelf.spec.includedNamespaces : !has(oldSelf.spec.includedNamespaces))"
        - message: spec.job cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.job) ? has(oldSelf.spec.job) && self.spec.job == oldSelf.spec.job : !has(oldSelf.spec.job))"
        - message: spec.keep cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.keep) ? has(oldSelf.spec.keep) && self.spec.keep == oldSelf.spec.keep : !has(oldSelf.spec.keep))"
        - message: spec.labelSelector cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.labelSelector) ? has(oldSelf.spec.labelSelector) && self.spec.labelSelector == oldSelf.spec.labelSelector : !has(oldSelf.spec.labelSelector))"
        - message: >-
            spec.priorityClassName cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.priorityClassName) ? has(oldSelf.spec.priorityClassName) && self.spec.priorityClassName == oldSelf.spec.priorityClassName : !has(oldSelf.spec.priorityClassName))"
        - message: spec.readyTimeout cannot change once the run has started; create a new object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.readyTimeout) ? has(oldSelf.spec.readyTimeout) && self.spec.readyTimeout == oldSelf.spec.readyTimeout : !has(oldSelf.spec.readyTimeout))"
        - message: >-
            spec.resourceModifier cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.resourceModifier) ? has(oldSelf.spec.resourceModifier) && self.spec.resourceModifier == oldSelf.spec.resourceModifier : !has(oldSelf.spec.resourceModifier))"
        - message: >-
            spec.storageClassName cannot change once the run has started; create a new
            object
          rule: "!has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase in ['', 'New'] || (has(self.spec.storageClassName) ? has(oldSelf.spec.storageClassName) && self.spec.storageClassName == oldSelf.spec.storageClassName : !has(oldSelf.spec.storageClassName))"
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: schedules.ark.heptio.com
spec:
  group: ark.heptio.com
  names:
    categories:
    - ark
    kind: Schedule
    plural: schedules
    singular: schedule
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.schedule
      name: Schedule
      type: string
    - jsonPath: .spec.paused
      name: Paused
      type: boolean
    - jsonPath: .status.lastBackup
      name: Last Backup
      type: date
    - jsonPath: .status.nextBackup
      name: Next Backup
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Creates Backups on a timetable.
        properties:
          spec:
            description: When to back up, what, and which backups to keep.
            properties:
              concurrencyPolicy:
                description: "What a tick does while the last backup still runs: Forbid (the default), Allow or Replace."
                enum:
                - Forbid
                - Allow
                - Replace
                - ""
                type: string
              paused:
                description: Create no backups. Ticks that pass meanwhile are not made up for.
                type: boolean
              restoreTest:
                description: Test the newest backup at intervals, by restoring it into scratch namespaces.
                nullable: true
                properties:
                  additionalResources:
                    description: >-
                      Types to restore although they can act outside the test, such as `jobs` or a
                      custom resource.
                    items:
                      type: string
                    type: array
                  allowNetwork:
                    description: >-
                      Start the workloads without proof that the cluster enforces NetworkPolicies.
                      They may then reach production.
                    type: boolean
                  checks:
                    description: >-
                      Commands to run once the workloads are ready, beside those that pods have in
                      annotations.
                    items:
                      description: A command that must succeed in restored pods.
                      properties:
                        command:
                          description: The program and its arguments. No shell interprets them.
                          items:
                            type: string
                          type: array
                        container:
                          description: The container. Defaults to the pod's first.
                          type: string
                        labelSelector:
                          description: Only pods with these labels. At least one running pod must match.
                          nullable: true
                          properties:
                            matchExpressions:
                              description: >-
                                matchExpressions is a list of label selector requirements. The requirements are
                                ANDed.
                              items:
                                description: >-
                                  A label selector requirement is a selector that contains values, a key, and an
                                  operator that relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: >-
                                      operator represents a key's relationship to a set of values. Valid operators
                                      are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: >-
                                      values is an array of string values. If the operator is In or NotIn, the values
                                      array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                      array must be empty. This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: >-
                                matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                "key", the operator is "In", and the values array contains only "value". The
                                requirements are ANDed.
                              type: object
                          type: object
                        name:
                          description: A name for the result.
                          type: string
                        namespace:
                          description: Only pods of this namespace, by its name in the backup.
                          type: string
                        timeout:
                          description: How long the command may take. Defaults to 5m.
                          maxLength: 40
                          nullable: true
                          pattern: ^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$
                          type: string
                      type: object
                    type: array
                  every:
                    description: The time from one test to the next.
                    maxLength: 40
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                      rule: >-
                        self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
                  excludedNamespaces:
                    description: Namespaces to leave out. Exclusion wins.
                    items:
                      type: string
                    type: array
                  excludedResources:
                    description: Resource types to leave out.
                    items:
                      type: string
                    type: array
                  includedNamespaces:
                    description: >-
                      Namespaces to test, as names or globs. Empty means all but `kube-*`,
                      `openshift-*` and Ark's own.
                    items:
                      type: string
                    type: array
                  job:
                    description: Resources, deadline and placement of the Job.
                    properties:
                      nodeSelector:
                        additionalProperties:
                          type: string
                        description: Labels that the node must have.
                        type: object
                      priorityClassName:
                        description: The priority class of the Job's pod.
                        type: string
                      resources:
                        description: Requests and limits of the runner.
                        nullable: true
                        properties:
                          claims:
                            description: |-
                              Claims lists the names of resources, defined in spec.resourceClaims, that are used by this container.

                              This is an alpha field and requires enabling the DynamicResourceAllocation feature gate.

                              This field is immutable. It can only be set for containers.
                            items:
                              description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                              properties:
                                name:
                                  description: >-
                                    Name must match the name of one entry in pod.spec.resourceClaims of the Pod
                                    where this field is used. It makes that resource available inside a container.
                                  type: string
                                request:
                                  description: >-
                                    Request is the name chosen for a request in the referenced claim. If empty,
                                    everything from the claim is made available, otherwise only the result of this
                                    request.
                                  type: string
                              required:
                              - name
                              type: object
                            type: array
                          limits:
                            additionalProperties:
                              description: |-
                                Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                                The serialization format is:

                                ``` <quantity>        ::= <signedNumber><suffix>

                                	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                                <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                                	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                                <decimalSI>       ::= m | "" | k | M | G | T | P | E

                                	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                                <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                                No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                                When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                                Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                                - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                                The sign will be omitted unless the number is negative.

                                Examples:

                                - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                                Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                                Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                                This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                              x-kubernetes-int-or-string: true
                            description: "Limits describes the maximum amount of compute resources allowed. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                            type: object
                          requests:
                            additionalProperties:
                              description: |-
                                Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                                The serialization format is:

                                ``` <quantity>        ::= <signedNumber><suffix>

                                	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                                <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                                	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                                <decimalSI>       ::= m | "" | k | M | G | T | P | E

                                	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                                <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                                No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                                When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                                Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                                - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                                The sign will be omitted unless the number is negative.

                                Examples:

                                - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                                Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                                Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                                This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                              x-kubernetes-int-or-string: true
                            description: "Requests describes the minimum amount of compute resources required. If Requests is omitted for a container, it defaults to Limits if that is explicitly specified, otherwise to an implementation-defined value. Requests cannot exceed Limits. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                            type: object
                        type: object
                      timeout:
                        description: How long the Job may run.
                        maxLength: 40
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                          rule: >-
                            self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
                      tolerations:
                        description: Taints that the Job tolerates.
                        items:
                          description: >-
                            The pod this Toleration is attached to tolerates any taint that matches the
                            triple <key,value,effect> using the matching operator <operator>.
                          properties:
                            effect:
                              description: >-
                                Effect indicates the taint effect to match. Empty means match all taint
                                effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                              type: string
                            key:
                              description: >-
                                Key is the taint key that the toleration applies to. Empty means match all
                                taint keys. If the key is empty, operator must be Exists; this combination means to
                                match all values and all keys.
                              type: string
                            operator:
                              description: >-
                                Operator represents a key's relationship to the value. Valid operators are
                                Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                                that a pod can tolerate all taints of a particular category.
                              type: string
                            tolerationSeconds:
                              description: >-
                                TolerationSeconds represents the period of time the toleration (which must be
                                of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                                default, it is not set, which means tolerate the taint forever (do not evict). Zero
                                and negative values will be treated as 0 (evict immediately) by the system.
                              format: int64
                              type: integer
                            value:
                              description: >-
                                Value is the taint value the toleration matches to. If the operator is Exists,
                                the value should be empty, otherwise just a regular string.
                              type: string
                          type: object
                        type: array
                    type: object
                  keep:
                    description: How long to keep the scratch namespaces of a test that fails.
                    maxLength: 40
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                      rule: >-
                        self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
                  labelSelector:
                    description: Restore only objects with these labels, and what they need.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: >-
                          matchExpressions is a list of label selector requirements. The requirements are
                          ANDed.
                        items:
                          description: >-
                            A label selector requirement is a selector that contains values, a key, and an
                            operator that relates the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector applies to.
                              type: string
                            operator:
                              description: >-
                                operator represents a key's relationship to a set of values. Valid operators
                                are In, NotIn, Exists and DoesNotExist.
                              type: string
                            values:
                              description: >-
                                values is an array of string values. If the operator is In or NotIn, the values
                                array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                array must be empty. This array is replaced during a strategic merge patch.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: >-
                          matchLabels is a map of {key,value} pairs. A single {key,value} in the
                          matchLabels map is equivalent to an element of matchExpressions, whose key field is
                          "key", the operator is "In", and the values array contains only "value". The
                          requirements are ANDed.
                        type: object
                    type: object
                  priorityClassName:
                    description: >-
                      A priority class for every pod. Without it they get the cluster's default
                      priority.
                    type: string
                  readyTimeout:
                    description: >-
                      How long the workloads may take to become ready. Defaults to the server's
                      resource timeout.
                    maxLength: 40
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                      rule: >-
                        self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
                  resourceModifier:
                    description: A ConfigMap of patches to apply on the way in.
                    nullable: true
                    properties:
                      apiGroup:
                        description: "Empty: ConfigMaps are in the core group."
                        nullable: true
                        type: string
                      kind:
                        description: "`configmap`, in any letter case."
                        type: string
                      name:
                        description: The ConfigMap's name.
                        type: string
                    type: object
                  storageClassName:
                    description: >-
                      A storage class for every PVC. The test may write to any Available
                      PersistentVolume of this class.
                    type: string
                type: object
              retention:
                description: Which backups to keep.
                nullable: true
                properties:
                  keepDaily:
                    description: The newest of each of this many days.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  keepHourly:
                    description: The newest of each of this many hours.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  keepLast:
                    description: The newest this many.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  keepMonthly:
                    description: The newest of each of this many months.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  keepWeekly:
                    description: The newest of each of this many weeks.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  keepYearly:
                    description: The newest of each of this many years.
                    format: uint32
                    minimum: 0.0
                    type: integer
                type: object
              schedule:
                description: >-
                  Five cron fields, a name such as `@daily`, or `@every 6h`. May start with
                  `CRON_TZ=<zone>`.
                type: string
              skipImmediately:
                description: Skip a tick that is due now. Ark sets this back to false.
                nullable: true
                type: boolean
              startingDeadlineSeconds:
                description: Skip a tick that could not be acted on within this many seconds.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              template:
                description: The spec of each Backup.
                properties:
                  cancel:
                    description: Set to true to stop the backup.
                    type: boolean
                  consistency:
                    description: |-
                      PerResource (the default) reads each type as it is when its turn comes. PointInTime reads all types as
                      they were at one moment.
                    enum:
                    - PerResource
                    - PointInTime
                    - ""
                    type: string
                  csiSnapshotTimeout:
                    description: How long to wait for a CSI driver to take a snapshot. Defaults to 10m.
                    maxLength: 40
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                      rule: >-
                        self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
                  datamover:
                    description: "Empty, `ark` or `velero`: all mean the built-in mover."
                    type: string
                  defaultVolumesToFsBackup:
                    description: |-
                      True copies the files of every volume that does not opt out, and false only of those that opt in. Unset, a
                      PVC is copied if it can have no snapshot.
                    nullable: true
                    type: boolean
                  defaultVolumesToRestic:
                    description: An older name for `defaultVolumesToFsBackup`.
                    nullable: true
                    type: boolean
                  excludedClusterScopedResources:
                    description: Cluster-scoped types to leave out.
                    items:
                      type: string
                    type: array
                  excludedNamespaceScopedResources:
                    description: Namespaced types to leave out.
                    items:
                      type: string
                    type: array
                  excludedNamespaces:
                    description: Namespaces to leave out. Exclusion wins.
                    items:
                      type: string
                    type: array
                  excludedResources:
                    description: Resource types to leave out.
                    items:
                      type: string
                    type: array
                  hooks:
                    description: Commands to run in pods around the saving of their volumes.
                    properties:
                      resources:
                        description: Sets of hooks, each with the pods it applies to.
                        items:
                          description: Commands to run in some pods before and after their volumes are saved.
                          properties:
                            excludedNamespaces:
                              description: Namespaces whose pods are not hooked.
                              items:
                                type: string
                              type: array
                            excludedResources:
                              description: Hooks run only in pods, so this must not include `pods`.
                              items:
                                type: string
                              type: array
                            hooks:
                              description: An older name for `pre`.
                              items:
                                description: One backup hook.
                                properties:
                                  exec:
                                    description: The command to run.
                                    properties:
                                      command:
                                        description: The program and its arguments. No shell interprets them.
                                        items:
                                          type: string
                                        type: array
                                      container:
                                        description: The container. Defaults to the pod's first.
                                        type: string
                                      onError:
                                        description: Fail (the default) or Continue.
                                        enum:
                                        - Default
                                        - Continue
                                        - Fail
                                        - ""
                                        type: string
                                      timeout:
                                        description: How long the command may take. Defaults to 30s.
                                        maxLength: 40
                                        nullable: true
                                        pattern: ^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$
                                        type: string
                                    type: object
                                type: object
                              type: array
                            includedNamespaces:
                              description: Namespaces whose pods are hooked. Empty means all.
                              items:
                                type: string
                              type: array
                            includedResources:
                              description: Hooks run only in pods, so if set, this must include `pods`.
                              items:
                                type: string
                              type: array
                            labelSelector:
                              description: Only pods with these labels are hooked.
                              nullable: true
                              properties:
                                matchExpressions:
                                  description: >-
                                    matchExpressions is a list of label selector requirements. The requirements are
                                    ANDed.
                                  items:
                                    description: >-
                                      A label selector requirement is a selector that contains values, a key, and an
                                      operator that relates the key and values.
                                    properties:
                                      key:
                                        description: key is the label key that the selector applies to.
                                        type: string
                                      operator:
                                        description: >-
                                          operator represents a key's relationship to a set of values. Valid operators
                                          are In, NotIn, Exists and DoesNotExist.
                                        type: string
                                      values:
                                        description: >-
                                          values is an array of string values. If the operator is In or NotIn, the values
                                          array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                          array must be empty. This array is replaced during a strategic merge patch.
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: >-
                                    matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                    matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                    "key", the operator is "In", and the values array contains only "value". The
                                    requirements are ANDed.
                                  type: object
                              type: object
                            name:
                              description: A name for the log.
                              type: string
                            post:
                              description: Run afterwards, even if the backup fails, is cancelled or is killed.
                              items:
                                description: One backup hook.
                                properties:
                                  exec:
                                    description: The command to run.
                                    properties:
                                      command:
                                        description: The program and its arguments. No shell interprets them.
                                        items:
                                          type: string
                                        type: array
                                      container:
                                        description: The container. Defaults to the pod's first.
                                        type: string
                                      onError:
                                        description: Fail (the default) or Continue.
                                        enum:
                                        - Default
                                        - Continue
                                        - Fail
                                        - ""
                                        type: string
                                      timeout:
                                        description: How long the command may take. Defaults to 30s.
                                        maxLength: 40
                                        nullable: true
                                        pattern: ^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$
                                        type: string
                                    type: object
                                type: object
                              type: array
                            pre:
                              description: Run before the pod's volumes are saved.
                              items:
                                description: One backup hook.
                                properties:
                                  exec:
                                    description: The command to run.
                                    properties:
                                      command:
                                        description: The program and its arguments. No shell interprets them.
                                        items:
                                          type: string
                                        type: array
                                      container:
                                        description: The container. Defaults to the pod's first.
                                        type: string
                                      onError:
                                        description: Fail (the default) or Continue.
                                        enum:
                                        - Default
                                        - Continue
                                        - Fail
                                        - ""
                                        type: string
                                      timeout:
                                        description: How long the command may take. Defaults to 30s.
                                        maxLength: 40
                                        nullable: true
                                        pattern: ^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$
                                        type: string
                                    type: object
                                type: object
                              type: array
                          type: object
                        type: array
                    type: object
                  includeClusterResources:
                    description: |-
                      Whether to save cluster-scoped objects. Unset saves them all in a backup of every namespace, and otherwise
                      only those that the saved objects need.
                    nullable: true
                    type: boolean
                  includedClusterScopedResources:
                    description: >-
                      Cluster-scoped types to save. The four scoped lists cannot be mixed with the
                      three fields above.
                    items:
                      type: string
                    type: array
                  includedNamespaceScopedResources:
                    description: Namespaced types to save. Empty means all.
                    items:
                      type: string
                    type: array
                  includedNamespaces:
                    description: Namespaces to save, as names or globs. Empty means all.
                    items:
                      type: string
                    type: array
                  includedResources:
                    description: Resource types to save, as names or globs. Empty means all.
                    items:
                      type: string
                    type: array
                  itemOperationTimeout:
                    description: >-
                      How long to wait for a snapshot to become ready, or for its data to be moved.
                      Defaults to 4h.
                    maxLength: 40
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                      rule: >-
                        self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
                  job:
                    description: Resources, deadline and placement of the Job.
                    properties:
                      nodeSelector:
                        additionalProperties:
                          type: string
                        description: Labels that the node must have.
                        type: object
                      priorityClassName:
                        description: The priority class of the Job's pod.
                        type: string
                      resources:
                        description: Requests and limits of the runner.
                        nullable: true
                        properties:
                          claims:
                            description: |-
                              Claims lists the names of resources, defined in spec.resourceClaims, that are used by this container.

                              This is an alpha field and requires enabling the DynamicResourceAllocation feature gate.

                              This field is immutable. It can only be set for containers.
                            items:
                              description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                              properties:
                                name:
                                  description: >-
                                    Name must match the name of one entry in pod.spec.resourceClaims of the Pod
                                    where this field is used. It makes that resource available inside a container.
                                  type: string
                                request:
                                  description: >-
                                    Request is the name chosen for a request in the referenced claim. If empty,
                                    everything from the claim is made available, otherwise only the result of this
                                    request.
                                  type: string
                              required:
                              - name
                              type: object
                            type: array
                          limits:
                            additionalProperties:
                              description: |-
                                Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                                The serialization format is:

                                ``` <quantity>        ::= <signedNumber><suffix>

                                	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                                <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                                	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                                <decimalSI>       ::= m | "" | k | M | G | T | P | E

                                	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                                <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                                No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                                When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                                Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                                - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                                The sign will be omitted unless the number is negative.

                                Examples:

                                - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                                Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                                Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                                This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                              x-kubernetes-int-or-string: true
                            description: "Limits describes the maximum amount of compute resources allowed. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                            type: object
                          requests:
                            additionalProperties:
                              description: |-
                                Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                                The serialization format is:

                                ``` <quantity>        ::= <signedNumber><suffix>

                                	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                                <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                                	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                                <decimalSI>       ::= m | "" | k | M | G | T | P | E

                                	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                                <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                                No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                                When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                                Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                                - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                                The sign will be omitted unless the number is negative.

                                Examples:

                                - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                                Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                                Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                                This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                              x-kubernetes-int-or-string: true
                            description: "Requests describes the minimum amount of compute resources required. If Requests is omitted for a container, it defaults to Limits if that is explicitly specified, otherwise to an implementation-defined value. Requests cannot exceed Limits. More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/"
                            type: object
                        type: object
                      timeout:
                        description: How long the Job may run.
                        maxLength: 40
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                          rule: >-
                            self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
                      tolerations:
                        description: Taints that the Job tolerates.
                        items:
                          description: >-
                            The pod this Toleration is attached to tolerates any taint that matches the
                            triple <key,value,effect> using the matching operator <operator>.
                          properties:
                            effect:
                              description: >-
                                Effect indicates the taint effect to match. Empty means match all taint
                                effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                              type: string
                            key:
                              description: >-
                                Key is the taint key that the toleration applies to. Empty means match all
                                taint keys. If the key is empty, operator must be Exists; this combination means to
                                match all values and all keys.
                              type: string
                            operator:
                              description: >-
                                Operator represents a key's relationship to the value. Valid operators are
                                Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                                that a pod can tolerate all taints of a particular category.
                              type: string
                            tolerationSeconds:
                              description: >-
                                TolerationSeconds represents the period of time the toleration (which must be
                                of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                                default, it is not set, which means tolerate the taint forever (do not evict). Zero
                                and negative values will be treated as 0 (evict immediately) by the system.
                              format: int64
                              type: integer
                            value:
                              description: >-
                                Value is the taint value the toleration matches to. If the operator is Exists,
                                the value should be empty, otherwise just a regular string.
                              type: string
                          type: object
                        type: array
                    type: object
                  labelSelector:
                    description: Save only objects with these labels, and what they need.
                    nullable: true
                    properties:
                      matchExpressions:
                        description: >-
                          matchExpressions is a list of label selector requirements. The requirements are
                          ANDed.
                        items:
                          description: >-
                            A label selector requirement is a selector that contains values, a key, and an
                            operator that relates the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector applies to.
                              type: string
                            operator:
                              description: >-
                                operator represents a key's relationship to a set of values. Valid operators
                                are In, NotIn, Exists and DoesNotExist.
                              type: string
                            values:
                              description: >-
                                values is an array of string values. If the operator is In or NotIn, the values
                                array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                array must be empty. This array is replaced during a strategic merge patch.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: >-
                          matchLabels is a map of {key,value} pairs. A single {key,value} in the
                          matchLabels map is equivalent to an element of matchExpressions, whose key field is
                          "key", the operator is "In", and the values array contains only "value". The
                          requirements are ANDed.
                        type: object
                    type: object
                  metadata:
                    description: Metadata for the Backup, for use in a Schedule's template.
                    properties:
                      labels:
                        additionalProperties:
                          type: string
                        description: Labels for the Backup.
                        type: object
                    type: object
                  orLabelSelectors:
                    description: Save objects that match any of these. Cannot be combined with `labelSelector`.
                    items:
                      description: >-
                        A label selector is a label query over a set of resources. The result of
                        matchLabels and matchExpressions are ANDed. An empty label selector matches all
                        objects. A null label selector matches no objects.
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          type: object
                      type: object
                    type: array
                  orderedResources:
                    additionalProperties:
                      type: string
                    description: |-
                      Objects to save before the others of their type, as a map from resource to `ns/a,ns/b`. For pods this is
                      the order in which their hooks run and their volumes are saved.
                    type: object
                  resourcePolicy:
                    description: A ConfigMap of volume policies.
                    nullable: true
                    properties:
                      apiGroup:
                        description: "Empty: ConfigMaps are in the core group."
                        nullable: true
                        type: string
                      kind:
                        description: "`configmap`, in any letter case."
                        type: string
                      name:
                        description: The ConfigMap's name.
                        type: string
                    type: object
                  snapshotMoveData:
                    description: >-
                      False keeps CSI snapshots in the storage system. Otherwise their files are
                      copied to the storage location.
                    nullable: true
                    type: boolean
                  snapshotVolumes:
                    description: >-
                      False turns volume snapshots off. Only volumes whose files are asked for are
                      then saved.
                    nullable: true
                    type: boolean
                  storageLocation:
                    description: The BackupStorageLocation to write to. Defaults to the default location.
                    type: string
                  ttl:
                    description: How long the backup is kept. Defaults to 720h.
                    maxLength: 40
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                      rule: >-
                        self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
                  uploaderConfig:
                    description: Tuning of the file copy.
                    nullable: true
                    properties:
                      parallelFilesUpload:
                        description: How many files are read at once.
                        format: uint32
                        minimum: 0.0
                        type: integer
                    type: object
                  volumeGroupSnapshotLabelKey:
                    description: >-
                      PVCs with the same value of this label share a group snapshot. Defaults to
                      `velero.io/volume-group`.
                    type: string
                  volumeSnapshotLocations:
                    description: >-
                      VolumeSnapshotLocations, at most one per provider. A provider's only location
                      is chosen by default.
                    items:
                      type: string
                    type: array
                type: object
              timeZone:
                description: The time zone of the cron line, such as `Europe/Berlin`. Defaults to UTC.
                type: string
              useOwnerReferencesInBackup:
                description: Delete the Backup objects, though not their stored data, with the Schedule.
                nullable: true
                type: boolean
              verify:
                description: Verify each backup once it is stored.
                type: boolean
            type: object
          status:
            description: The state of a Schedule.
            nullable: true
            properties:
              conditions:
                description: The Ready condition.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              lastBackup:
                description: The last tick that made a backup.
                format: date-time
                nullable: true
                type: string
              lastSkipped:
                description: Ticks up to this time were passed over.
                format: date-time
                nullable: true
                type: string
              lastTest:
                description: When the last RestoreTest was created.
                format: date-time
                nullable: true
                type: string
              nextBackup:
                description: The next tick.
                format: date-time
                nullable: true
                type: string
              phase:
                description: New, Enabled or FailedValidation.
                enum:
                - New
                - Enabled
                - FailedValidation
                - ""
                type: string
              validationErrors:
                description: Everything that is wrong with the spec.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: Schedule
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tenants.ark.heptio.com
spec:
  group: ark.heptio.com
  names:
    categories:
    - ark
    kind: Tenant
    plural: tenants
    singular: tenant
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.storageLocation
      name: Location
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Lets the users of a namespace back it up and restore it.
        properties:
          spec:
            description: >-
              What the users of one namespace may do. The Tenant has the name of that
              namespace, and lives in Ark's.
            properties:
              clusterRole:
                description: The ClusterRole that its runs have in the namespace. Defaults to `admin`.
                type: string
              inheritingNamespaceUID:
                description: >-
                  While the namespace has this UID, it also has the backups of earlier namespaces
                  of its name.
                type: string
              limits:
                description: How much it may ask for.
                properties:
                  backups:
                    description: How many backups it may keep. One more fails validation.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  concurrentRuns:
                    description: >-
                      How many of its backups, restores, tests, verifications and deletions run at
                      once. Defaults to 1.
                    format: uint16
                    maximum: 65535.0
                    minimum: 0.0
                    type: integer
                  jobResources:
                    additionalProperties:
                      description: |-
                        Quantity is a fixed-point representation of a number. It provides convenient marshaling/unmarshaling in JSON and YAML, in addition to String() and AsInt64() accessors.

                        The serialization format is:

                        ``` <quantity>        ::= <signedNumber><suffix>

                        	(Note that <suffix> may be empty, from the "" case in <decimalSI>.)

                        <digit>           ::= 0 | 1 | ... | 9 <digits>          ::= <digit> | <digit><digits> <number>          ::= <digits> | <digits>.<digits> | <digits>. | .<digits> <sign>            ::= "+" | "-" <signedNumber>    ::= <number> | <sign><number> <suffix>          ::= <binarySI> | <decimalExponent> | <decimalSI> <binarySI>        ::= Ki | Mi | Gi | Ti | Pi | Ei

                        	(International System of units; See: http://physics.nist.gov/cuu/Units/binary.html)

                        <decimalSI>       ::= m | "" | k | M | G | T | P | E

                        	(Note that 1024 = 1Ki but 1000 = 1k; I didn't choose the capitalization.)

                        <decimalExponent> ::= "e" <signedNumber> | "E" <signedNumber> ```

                        No matter which of the three exponent forms is used, no quantity may represent a number greater than 2^63-1 in magnitude, nor may it have more than 3 decimal places. Numbers larger or more precise will be capped or rounded up. (E.g.: 0.1m will rounded up to 1m.) This may be extended in the future if we require larger or smaller quantities.

                        When a Quantity is parsed from a string, it will remember the type of suffix it had, and will use the same type again when it is serialized.

                        Before serializing, Quantity will be put in "canonical form". This means that Exponent/suffix will be adjusted up or down (with a corresponding increase or decrease in Mantissa) such that:

                        - No precision is lost - No fractional digits will be emitted - The exponent (or suffix) is as large as possible.

                        The sign will be omitted unless the number is negative.

                        Examples:

                        - 1.5 will be serialized as "1500m" - 1.5Gi will be serialized as "1536Mi"

                        Note that the quantity will NEVER be internally represented by a floating point number. That is the whole point of this exercise.

                        Non-canonical values will still parse as long as they are well formed, but will be re-emitted in their canonical form. (So always use canonical form, or don't diff.)

                        This format is intended to make it difficult to use these numbers without writing some sort of special handling code in the hopes that that will cause implementors to also use a fixed point implementation.
                      x-kubernetes-int-or-string: true
                    description: "The limits of its Jobs, such as `memory: 1Gi`. A run may ask for less, and for no other resource."
                    type: object
                  scheduleInterval:
                    description: The shortest time between a schedule's backups, and between its restore tests.
                    maxLength: 40
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                      rule: >-
                        self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
                  ttl:
                    description: The longest TTL, and the furthest that retention rules may reach back.
                    maxLength: 40
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: "not a duration: write it like 90s, 1h30m or 720h; the largest unit is h"
                      rule: >-
                        self.matches('^(0|(([0-9]{1,9}([.][0-9]{0,9})?|[.][0-9]{1,9})(ns|us|µs|ms|s|m|h)){1,6})?$')
                type: object
              storageLocation:
                description: >-
                  The BackupStorageLocation that its backups go to. Defaults to the default
                  location.
                type: string
            type: object
          status:
            description: Whether a Tenant is in force.
            nullable: true
            properties:
              conditions:
                description: The Ready condition.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              namespaceUID:
                description: The UID of the namespace, which its backups are labelled with.
                type: string
            type: object
        required:
        - spec
        title: Tenant
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumesnapshotlocations.ark.heptio.com
spec:
  group: ark.heptio.com
  names:
    categories:
    - ark
    kind: VolumeSnapshotLocation
    plural: volumesnapshotlocations
    shortNames:
    - vsl
    singular: volumesnapshotlocation
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.provider
      name: Provider
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Where a provider keeps volume snapshots.
        properties:
          spec:
            description: A provider of volume snapshots, and its settings.
            properties:
              config:
                additionalProperties:
                  type: string
                description: The provider's settings.
                type: object
              credential:
                description: The provider's credentials file.
                nullable: true
                properties:
                  key:
                    description: The key.
                    type: string
                  name:
                    description: The Secret.
                    type: string
                type: object
              provider:
                description: The provider.
                type: string
            type: object
          status:
            description: "Ark leaves this empty: a snapshot location is tried only by a backup that uses it."
            nullable: true
            properties:
              conditions:
                description: The Available condition.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              message:
                description: Why it is Unavailable.
                type: string
              phase:
                description: Available or Unavailable.
                enum:
                - Unknown
                - Available
                - Unavailable
                - ""
                type: string
            type: object
        required:
        - spec
        title: VolumeSnapshotLocation
        type: object
    served: true
    storage: true
    subresources:
      status: {}
