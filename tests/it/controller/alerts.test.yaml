# For `promtool test rules`. Time starts at zero.
rule_files: [../../../manifests/monitoring/alerts.yaml]
evaluation_interval: 5m
tests:
  - name: hourly schedules that keep up, have stalled, never succeeded, or are paused
    interval: 5m
    input_series:
      - {series: 'ark_leader', values: 1x48}
      - {series: 'ark_schedule_expected_interval_seconds{schedule="good"}', values: 3600x48}
      - {series: 'ark_schedule_created_timestamp{schedule="good"}', values: 0x48}
      - {series: 'ark_backup_last_successful_timestamp{schedule="good"}', values: 0+300x48}
      - {series: 'ark_backup_last_status{schedule="good"}', values: 1x48}
      - {series: 'ark_schedule_expected_interval_seconds{schedule="stalled"}', values: 3600x48}
      - {series: 'ark_backup_last_successful_timestamp{schedule="stalled"}', values: 60x48}
      - {series: 'ark_backup_last_status{schedule="stalled"}', values: 0x48}
      - {series: 'ark_schedule_expected_interval_seconds{schedule="never"}', values: 3600x48}
      - {series: 'ark_schedule_created_timestamp{schedule="never"}', values: 0x48}
      - {series: 'ark_schedule_created_timestamp{schedule="paused"}', values: 0x48}
      - {series: 'ark_backup_last_status{schedule="paused"}', values: 0x48}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 2h
        exp_samples:
          - {labels: 'ALERTS{alertname="ArkScheduledBackupFailed", alertstate="firing", schedule="stalled", severity="warning"}', value: 1}
      - expr: count by (schedule) (ALERTS{alertname="ArkNoRecentBackup", alertstate="firing"})
        eval_time: 3h
        exp_samples:
          - {labels: '{schedule="stalled"}', value: 1}
          - {labels: '{schedule="never"}', value: 1}
  - name: everything else goes wrong after half an hour
    interval: 5m
    input_series:
      - {series: 'ark_leader', values: 1x6 0x6}
      - {series: 'ark_backup_location_status_gauge{backup_location_name="default"}', values: 1x6 0x6}
      - {series: 'ark_backup_last_verification_status{schedule="a"}', values: 1x6 0x6}
      - {series: 'ark_backup_last_test_status{schedule="a"}', values: 1x6 0x6}
      - {series: 'ark_schedule_valid{schedule="a"}', values: 1x6 0x6}
      - {series: 'ark_backup_damaged{schedule="a"}', values: 0x6 1x6}
      - {series: 'ark_backup_missing{schedule=""}', values: 0x6 1x6}
      - {series: 'ark_backup_claims_without_data{schedule="a"}', values: 0x6 2x6}
      - {series: 'ark_backup_failure_total{schedule=""}', values: 0x6 1x6}
      - {series: 'ark_backup_partial_failure_total{schedule=""}', values: 0x13}
      - {series: 'ark_restore_failed_total{schedule=""}', values: 0x13}
      - {series: 'ark_restore_partial_failure_total{schedule=""}', values: 0x6 1x6}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="ArkServerDown"}', value: 1}
          - {labels: '{alertname="ArkLocationUnavailable"}', value: 1}
          - {labels: '{alertname="ArkVerificationFailed"}', value: 1}
          - {labels: '{alertname="ArkRestoreTestFailed"}', value: 1}
          - {labels: '{alertname="ArkScheduleInvalid"}', value: 1}
          - {labels: '{alertname="ArkBackupFailed"}', value: 1}
          - {labels: '{alertname="ArkRestoreFailed"}', value: 1}
          - {labels: '{alertname="ArkBackupDamaged"}', value: 1}
          - {labels: '{alertname="ArkBackupMissing"}', value: 1}
          - {labels: '{alertname="ArkClaimsWithoutData"}', value: 1}
  - name: hourly restore tests that pass, and that have stopped
    interval: 5m
    input_series:
      - {series: 'ark_schedule_expected_interval_seconds{schedule="good"}', values: 3600x48}
      - {series: 'ark_schedule_test_interval_seconds{schedule="good"}', values: 3600x48}
      - {series: 'ark_backup_last_passed_test_timestamp{schedule="good"}', values: 0+300x48}
      - {series: 'ark_schedule_expected_interval_seconds{schedule="stalled"}', values: 3600x48}
      - {series: 'ark_schedule_test_interval_seconds{schedule="stalled"}', values: 3600x48}
      - {series: 'ark_backup_last_passed_test_timestamp{schedule="stalled"}', values: 60x48}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="ArkNoRecentRestoreTest"}', eval_time: 3h, exp_samples: []}
      - expr: count by (schedule) (ALERTS{alertname="ArkNoRecentRestoreTest", alertstate="firing"})
        eval_time: 4h
        exp_samples:
          - {labels: '{schedule="stalled"}', value: 1}
  - name: a repository has a second round of maintenance to repair itself
    interval: 5m
    input_series:
      - {series: 'ark_repo_ready{repository_name="shop"}', values: 0x36}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="ArkRepositoryNotReady", alertstate="firing"}', eval_time: 90m, exp_samples: []}
      - expr: count by (repository_name) (ALERTS{alertname="ArkRepositoryNotReady", alertstate="firing"})
        eval_time: 3h
        exp_samples:
          - {labels: '{repository_name="shop"}', value: 1}
  - name: locks of ten hours that are renewed, have stalled, were never set, or are off
    interval: 5m
    input_series:
      - {series: 'ark_backup_location_lock_period_seconds{backup_location_name="off"}', values: 0x24}
      - {series: 'ark_backup_location_locked_until_timestamp{backup_location_name="off"}', values: 0x24}
      - {series: 'ark_backup_location_lock_period_seconds{backup_location_name="good"}', values: 36000x24}
      - {series: 'ark_backup_location_locked_until_timestamp{backup_location_name="good"}', values: 39600+300x24}
      - {series: 'ark_backup_location_lock_period_seconds{backup_location_name="stalled"}', values: 36000x24}
      - {series: 'ark_backup_location_locked_until_timestamp{backup_location_name="stalled"}', values: 39600x24}
      - {series: 'ark_backup_location_lock_period_seconds{backup_location_name="never"}', values: 36000x24}
      - {series: 'ark_backup_location_locked_until_timestamp{backup_location_name="never"}', values: 0x24}
    promql_expr_test:
      - expr: count by (backup_location_name) (ALERTS{alertname="ArkLockRenewalLate", alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{backup_location_name="never"}', value: 1}
      - expr: count by (backup_location_name) (ALERTS{alertname="ArkLockRenewalLate", alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - {labels: '{backup_location_name="never"}', value: 1}
          - {labels: '{backup_location_name="stalled"}', value: 1}
