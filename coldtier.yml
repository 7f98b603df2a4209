# yaml-language-server: $schema=coldtier.schema.json
# An example. `coldtier generate` makes databricks.yml, jobs/*.job.yml and sql/*.sql from this and coldtier.lock.json.
lakehouse:
  warehouse_id: 1a2b3c4d5e6f7a8b
  history_schema: main.cdf
  output_schema: main.cold
lakebase:
  endpoint: projects/iot/branches/production/endpoints/primary

schedule:
  every: 15m
maintain:
  every: 1h
  max_lag: 2h
jobs:
  notify: data-oncall@example.com
  tags:
    team: iot
  permissions:
    run: data-engineers

tables:
  rollup_metrics_hourly:
    key: [bucket, device]
    schedule:
      every: 6h
