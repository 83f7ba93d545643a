# The keys go in a Secret:
#   kubectl -n heptio-ark create secret generic cloud-credentials --from-file cloud=./credentials
apiVersion: ark.heptio.com/v1
kind: BackupStorageLocation
metadata:
  name: default
  namespace: heptio-ark
spec:
  provider: aws
  default: true
  objectStorage:
    bucket: backups
    prefix: cluster-1
  config:
    region: eu-west-1
  encryption:
    # The public key that `ark key generate -o ark.key` prints. For unencrypted backups, write `disabled: true` instead.
    recipients: [age1PUBLIC-KEY]
