apiVersion: ark.heptio.com/v1
kind: Restore
metadata:
  name: shop-copy
  namespace: heptio-ark
spec:
  backupName: shop
  namespaceMapping:
    shop: shop-copy
