# Written by coldtier: edits are overwritten.
sync:
  include:
    - ../sql/rollup_metrics_hourly.survey.sql
    - ../sql/rollup_metrics_hourly.sql
resources:
  jobs:
    coldtier_refresh_rollup_metrics_hourly:
      name: coldtier refresh_rollup_metrics_hourly main.cold
      description: Brings the archives up to date with their histories, with a survey and a task for each table.
      tags:
        team: iot
        coldtier_project: coldtier
        coldtier_target: default
        coldtier_output: main.cold
        coldtier_job: refresh_rollup_metrics_hourly
      schedule:
        quartz_cron_expression: 0 0 0/6 * * ?
        timezone_id: UTC
      max_concurrent_runs: 1
      queue:
        enabled: false
      timeout_seconds: 7200
      notification_settings:
        no_alert_for_skipped_runs: true
      tasks:
        - task_key: rollup_metrics_hourly_survey_090941
          sql_task:
            warehouse_id: 1a2b3c4d5e6f7a8b
            file:
              path: ../sql/rollup_metrics_hourly.survey.sql
              source: WORKSPACE
          max_retries: 2
          min_retry_interval_millis: 30000
        - task_key: rollup_metrics_hourly
          sql_task:
            warehouse_id: 1a2b3c4d5e6f7a8b
            file:
              path: ../sql/rollup_metrics_hourly.sql
              source: WORKSPACE
            parameters:
              survey: "{{tasks.rollup_metrics_hourly_survey_090941.output.first_row.survey}}"
          depends_on:
            - task_key: rollup_metrics_hourly_survey_090941
          max_retries: 2
          min_retry_interval_millis: 30000
      permissions:
        - group_name: data-engineers
          level: CAN_MANAGE_RUN
