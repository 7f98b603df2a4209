lakehouse:
  warehouse_id: 0123456789abcdef
  history_schema: spark_catalog.frozen_cdf
  output_schema: spark_catalog.frozen_cold
lakebase:
  endpoint: projects/p/branches/b/endpoints/e
  database: frozen_database
defaults:
  gate: true
  prune: true
tables:
  metrics:
    max_removed: 1
    expire_after: 100y
  levels:
    key: [time, device]
