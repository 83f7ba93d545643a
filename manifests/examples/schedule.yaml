apiVersion: ark.heptio.com/v1
kind: Schedule
metadata:
  name: nightly
  namespace: heptio-ark
spec:
  schedule: "0 3 * * *"
  timeZone: Europe/Berlin
  verify: true
  retention:
    keepDaily: 7
    keepWeekly: 4
    keepMonthly: 12
  template:
    defaultVolumesToFsBackup: true
