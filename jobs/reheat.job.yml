# Written by coldtier: edits are overwritten.
sync:
  include:
    - reheat.py
resources:
  jobs:
    coldtier_reheat:
      name: coldtier reheat main.cold
      description: "Puts a cold range back into its ChronoTable. Run it with different parameters: table; from and to, in UTC and half-open (2024-03-01); keep (7d); and, for some rows only, match (device=d1,site=a)."
      tags:
        team: iot
        coldtier_project: coldtier
        coldtier_target: default
        coldtier_output: main.cold
        coldtier_job: reheat
      max_concurrent_runs: 4
      queue:
        enabled: true
      timeout_seconds: 43200
      email_notifications:
        on_failure:
          - data-oncall@example.com
      notification_settings:
        no_alert_for_skipped_runs: true
      parameters:
        - name: table
          default: ""
        - name: from
          default: ""
        - name: to
          default: ""
        - name: keep
          default: 7d
        - name: match
          default: ""
      environments:
        - environment_key: mover
          spec:
            environment_version: "4"
            dependencies:
              - pg8000>=1.31,<2
      tasks:
        - task_key: reheat
          spark_python_task:
            python_file: reheat.py
            source: WORKSPACE
            parameters:
              - reheat
              - --table={{job.parameters.table}}
              - --from={{job.parameters.from}}
              - --to={{job.parameters.to}}
              - --keep={{job.parameters.keep}}
              - --match={{job.parameters.match}}
          environment_key: mover
          disable_auto_optimization: true
          max_retries: 2
          min_retry_interval_millis: 30000
      permissions:
        - group_name: data-engineers
          level: CAN_MANAGE_RUN
