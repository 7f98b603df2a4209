# Written by coldtier: edits are overwritten.
sync:
  include:
    - ../sql/metrics.survey.sql
    - ../sql/metrics.sql
    - ../sql/watch-maintenance.sql
resources:
  jobs:
    coldtier_refresh:
      name: coldtier refresh main.cold
      description: Brings the archives up to date with their histories, with a survey and a task for each table.
      tags:
        team: iot
        coldtier_project: coldtier
        coldtier_target: default
        coldtier_output: main.cold
        coldtier_job: refresh
      schedule:
        quartz_cron_expression: 0 0/15 * * * ?
        timezone_id: UTC
      max_concurrent_runs: 1
      queue:
        enabled: false
      timeout_seconds: 7200
      notification_settings:
        no_alert_for_skipped_runs: true
      tasks:
        - task_key: metrics_survey_177a7e
          sql_task:
            warehouse_id: 1a2b3c4d5e6f7a8b
            file:
              path: ../sql/metrics.survey.sql
              source: WORKSPACE
          max_retries: 2
          min_retry_interval_millis: 30000
        - task_key: metrics
          sql_task:
            warehouse_id: 1a2b3c4d5e6f7a8b
            file:
              path: ../sql/metrics.sql
              source: WORKSPACE
            parameters:
              survey: "{{tasks.metrics_survey_177a7e.output.first_row.survey}}"
          depends_on:
            - task_key: metrics_survey_177a7e
          max_retries: 2
          min_retry_interval_millis: 30000
        - task_key: watch-maintenance
          sql_task:
            warehouse_id: 1a2b3c4d5e6f7a8b
            file:
              path: ../sql/watch-maintenance.sql
              source: WORKSPACE
          email_notifications:
            on_failure:
              - data-oncall@example.com
          notification_settings:
            alert_on_last_attempt: true
          max_retries: 2
          min_retry_interval_millis: 30000
      permissions:
        - group_name: data-engineers
          level: CAN_MANAGE_RUN
