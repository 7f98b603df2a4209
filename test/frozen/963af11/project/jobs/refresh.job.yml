# Written by coldtier: edits are overwritten.
resources:
  jobs:
    coldtier_refresh:
      name: coldtier refresh spark_catalog.frozen_cold
      description: Brings the archives up to date with their histories, with one task for each table.
      tags:
        coldtier_project: coldtier
        coldtier_target: default
        coldtier_output: spark_catalog.frozen_cold
        coldtier_job: refresh
      schedule:
        quartz_cron_expression: 0 0 * * * ?
        timezone_id: UTC
      max_concurrent_runs: 1
      queue:
        enabled: false
      timeout_seconds: 7200
      notification_settings:
        no_alert_for_skipped_runs: true
      tasks:
        - task_key: metrics
          sql_task:
            warehouse_id: 0123456789abcdef
            file:
              path: ../sql/metrics.sql
              source: WORKSPACE
          max_retries: 2
          min_retry_interval_millis: 30000
        - task_key: rollup_metrics_hourly
          sql_task:
            warehouse_id: 0123456789abcdef
            file:
              path: ../sql/rollup_metrics_hourly.sql
              source: WORKSPACE
          max_retries: 2
          min_retry_interval_millis: 30000
