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
      - alert: ArkRestoreTestFailed
        expr: min by (cluster, namespace, schedule) (ark_backup_last_test_status) == 0
        labels: {severity: critical}
        annotations:
          summary: A backup did not pass the latest restore test.
          description: Run `ark status` to see which, and why. Look into it with `ark backup test NAME --keep`.
      - alert: ArkNoRecentRestoreTest
        # A new schedule has to take a backup first.
        expr: |
          time() - (
            max by (cluster, namespace, schedule) (ark_backup_last_passed_test_timestamp)
            or max by (cluster, namespace, schedule) (ark_schedule_created_timestamp)
          )
          > 1.5 * max by (cluster, namespace, schedule) (ark_schedule_test_interval_seconds)
          + max by (cluster, namespace, schedule) (ark_schedule_expected_interval_seconds) + 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No backup of schedule {{ $labels.schedule }} has passed a restore test lately.
          description: Run `kubectl get restoretests` in Ark's namespace, and describe the latest.
      - alert: ArkBackupDamaged
        expr: max by (cluster, namespace, schedule) (ark_backup_damaged) > 0
        labels: {severity: critical}
        annotations:
          summary: A backup relies on stored data that is lost or corrupt.
          description: >-
            Run `ark status` to see which. Take a new backup, then run `ark repo repair`. If somebody has overwritten
            files in a versioned bucket, `ark backup-location set NAME --as-of TIME` reads it as it was before.
            That stops the location's backups and lock renewals until `--as-of none`.
      - alert: ArkBackupMissing
        expr: max by (cluster, namespace, schedule) (ark_backup_missing) > 0
        labels: {severity: critical}
        annotations:
          summary: A backup has vanished from its location, and Ark did not delete it.
          description: >-
            Run `ark status` to see which. Check the bucket's lifecycle rules and who can write to it. If it keeps
            versions, `ark backup-location set NAME --as-of TIME` reads it as it was before.
            That stops the location's backups and lock renewals until `--as-of none`.
      - alert: ArkLockRenewalLate
        expr: |
          max by (cluster, namespace, backup_location_name) (ark_backup_location_locked_until_timestamp) - time()
          < max by (cluster, namespace, backup_location_name) (ark_backup_location_lock_period_seconds > 0)
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: The object locks of location {{ $labels.backup_location_name }} have not been renewed in time.
          description: Run `ark backup-location sync` on it for the cause. Once they run out, its backups can be destroyed.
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
