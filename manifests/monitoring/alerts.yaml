# Prometheus alerting rules. With the Prometheus Operator, paste them into the `spec` of a PrometheusRule.
groups:
  - name: ark
    rules:
      - alert: ArkNoRecentBackup
        # One and a half intervals plus an hour leave a slow backup time to end.
        expr: |
          time() - (
            max by (cluster, namespace, schedule) (ark_backup_last_successful_timestamp)
            or max by (cluster, namespace, schedule) (ark_schedule_created_timestamp)
          )
          > 1.5 * max by (cluster, namespace, schedule) (ark_schedule_expected_interval_seconds) + 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Schedule {{ $labels.schedule }} has no recent good backup.
          description: Run `ark status`, then `ark backup describe` on its latest backup.
      - alert: ArkScheduledBackupFailed
        expr: min by (cluster, namespace, schedule) (ark_backup_last_status{schedule!=""}) == 0
          and on (cluster, namespace, schedule) ark_schedule_expected_interval_seconds
        labels: {severity: warning}
        annotations:
          summary: The latest backup of schedule {{ $labels.schedule }} did not complete.
          description: Run `ark backup get`, then `ark backup describe` on it.
      - alert: ArkBackupFailed
        expr: |
          sum by (cluster, namespace) (
            increase(ark_backup_failure_total{schedule=""}[1h])
            + increase(ark_backup_partial_failure_total{schedule=""}[1h])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: A backup outside any schedule failed in the last hour.
          description: Run `ark backup get`, then `ark backup describe` on it.
      - alert: ArkRestoreFailed
        expr: |
          sum by (cluster, namespace) (
            increase(ark_restore_failed_total[1h]) + increase(ark_restore_partial_failure_total[1h])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: A restore failed in the last hour.
          description: Run `ark restore get`, then `ark restore describe` on it.
      - alert: ArkVerificationFailed
        expr: min by (cluster, namespace, schedule) (ark_backup_last_verification_status) == 0
        labels: {severity: critical}
        annotations:
          summary: The latest verification of a backup did not pass.
          description: Its Verified condition gives the cause. Take a new backup.
      - alert: ArkBackupDamaged
        expr: max by (cluster, namespace, schedule) (ark_backup_damaged) > 0
        labels: {severity: critical}
        annotations:
          summary: A backup relies on stored data that is lost or corrupt.
          description: Run `ark status` to see which. Take a new backup, then run `ark repo repair`.
      - alert: ArkBackupMissing
        expr: max by (cluster, namespace, schedule) (ark_backup_missing) > 0
        labels: {severity: critical}
        annotations:
          summary: A backup has vanished from its location, and Ark did not delete it.
          description: Run `ark status` to see which. Check the bucket's lifecycle rules and who can write to it.
      - alert: ArkClaimsWithoutData
        expr: max by (cluster, namespace, schedule) (ark_backup_claims_without_data{schedule!=""}) > 0
        labels: {severity: warning}
        annotations:
          summary: A schedule's newest backup holds claims without their data.
          description: Run `ark backup describe` on it to see which, and why.
      - alert: ArkRepositoryNotReady
        expr: min by (cluster, namespace, repository_name) (ark_repo_ready) == 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: Repository {{ $labels.repository_name }} cannot be opened, or needs a repair.
          description: Run `ark repo get` for the cause.
      - alert: ArkScheduleInvalid
        expr: min by (cluster, namespace, schedule) (ark_schedule_valid) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Schedule {{ $labels.schedule }} is not valid, and takes no backups.
          description: Run `ark schedule describe` on it.
      - alert: ArkLocationUnavailable
        expr: min by (cluster, namespace, backup_location_name) (ark_backup_location_status_gauge) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Backup location {{ $labels.backup_location_name }} is unavailable.
          description: Run `ark backup-location get` for the cause.
      - alert: ArkServerDown
        expr: absent(ark_leader == 1)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No Ark server is leading, so no schedule fires and no other Ark alert can.
          description: Check the Deployment `ark`, and that Prometheus scrapes it.
