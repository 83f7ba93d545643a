apiVersion: ark.heptio.com/v1
kind: Tenant
metadata:
  name: shop # the namespace that it enables
  namespace: heptio-ark
spec:
  storageLocation: default
  limits:
    concurrentRuns: 2
    backups: 30
    ttl: 2160h
    scheduleInterval: 1h
    jobResources: {memory: 1Gi}
