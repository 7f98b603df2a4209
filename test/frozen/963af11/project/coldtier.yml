lakehouse:
  warehouse_id: 0123456789abcdef
  history_schema: spark_catalog.frozen_cdf
  output_schema: spark_catalog.frozen_cold
lakebase:
  endpoint: projects/p/branches/b/endpoints/e
  database: frozen_database
tables:
  metrics:
    max_removed: 2
  rollup_metrics_hourly:
    key: [bucket, device]
