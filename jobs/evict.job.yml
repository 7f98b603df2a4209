# Written by coldtier: edits are overwritten.
sync:
  include:
    - reheat.py
resources:
  jobs:
    coldtier_evict:
      name: coldtier evict main.cold
      description: Removes the re-heated ranges whose lease has ended.
      tags:
        team: iot
        coldtier_project: coldtier
        coldtier_target: default
        coldtier_output: main.cold
        coldtier_job: evict
      schedule:
        quartz_cron_expression: 0 30 0/6 * * ?
        timezone_id: UTC
      max_concurrent_runs: 1
      queue:
        enabled: false
      timeout_seconds: 7200
      email_notifications:
        on_failure:
          - data-oncall@example.com
      notification_settings:
        no_alert_for_skipped_runs: true
      environments:
        - environment_key: mover
          spec:
            environment_version: "4"
            dependencies:
              - pg8000>=1.31,<2
      tasks:
        - task_key: evict
          spark_python_task:
            python_file: reheat.py
            source: WORKSPACE
            parameters:
              - evict
          environment_key: mover
          disable_auto_optimization: true
          max_retries: 2
          min_retry_interval_millis: 30000
      permissions:
        - group_name: data-engineers
          level: CAN_MANAGE_RUN
