apiVersion: ark.heptio.com/v1
kind: Backup
metadata:
  name: shop
  namespace: heptio-ark
spec:
  includedNamespaces: [shop]
  ttl: 168h
