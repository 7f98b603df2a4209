CREATE SCHEMA IF NOT EXISTS `spark_catalog`.`frozen_cold`;

CREATE TABLE `spark_catalog`.`frozen_cold`.`metrics_refresh_log` (
  `entry` BIGINT,
  `run` BIGINT,
  `runner` STRING,
  `outcome` STRING,
  `started_at` TIMESTAMP,
  `logged_at` TIMESTAMP,
  `events_read` BIGINT,
  `rows_added` BIGINT,
  `rows_removed` BIGINT,
  `reason` STRING,
  `detail` STRING,
  `format` INT,
  `revision` STRING,
  `generation` INT,
  `origin` STRING,
  `applied_to` STRING,
  `read_to` STRING,
  `events_seen` BIGINT,
  `newest_at` STRING,
  `keeps` BOOLEAN,
  `follows` BIGINT,
  `guard_from` STRING,
  `first_xid` BIGINT,
  `last_xid` BIGINT,
  `first_lsn` BIGINT,
  `late` BOOLEAN,
  `resumed` BOOLEAN,
  `rows_before` BIGINT,
  `appends` BOOLEAN,
  `windows` STRING,
  `removing` STRING,
  `kept` STRING,
  `deployment` STRING
)
USING DELTA
TBLPROPERTIES (
  'coldtier.format' = '1',
  'coldtier.table' = 'metrics',
  'delta.isolationLevel' = 'Serializable',
  'delta.enableDeletionVectors' = 'false',
  'delta.autoOptimize.autoCompact' = 'true'
);

CREATE TABLE `spark_catalog`.`frozen_cold`.`metrics_archive` (
  `time` TIMESTAMP,
  `device` STRING,
  `value` DOUBLE,
  `level` INT,
  `note` STRING,
  `_coldtier_run` BIGINT,
  `_coldtier_row` BIGINT,
  `_coldtier_generation` INT,
  `_coldtier_offered` BIGINT,
  `_coldtier_offered_in` INT
)
USING DELTA
CLUSTER BY (`time`)
TBLPROPERTIES (
  'coldtier.format' = '1',
  'coldtier.table' = 'metrics',
  'delta.isolationLevel' = 'Serializable',
  'delta.enableDeletionVectors' = 'false',
  'delta.autoOptimize.autoCompact' = 'true',
  'delta.columnMapping.mode' = 'name',
  'delta.enableTypeWidening' = 'true'
);

CREATE VIEW `spark_catalog`.`frozen_cold`.`metrics_current`
TBLPROPERTIES (
  'coldtier.format' = '1',
  'coldtier.table' = 'metrics',
  'coldtier.revision' = '53ae122a5600'
) AS
WITH
removed AS (
  SELECT `time`, xxhash64(`time`, `device`, `value`, `level`, `note`) AS `_hash`, count(*) AS `_removals`
  FROM `spark_catalog`.`frozen_cdf`.`lb__shadow_metrics_history`
  WHERE `_pg_change_type` IN ('delete', 'update_preimage')
  GROUP BY ALL
),
-- This join matches nothing. It makes Spark learn the size of `removed` before it reads the events, so that it
-- broadcasts few removals and shuffles the history only for many. A hint on the joins below would fail for many.
events AS (
  SELECT /*+ BROADCAST(r) */ e.*
  FROM `spark_catalog`.`frozen_cdf`.`lb__shadow_metrics_history` AS e
  ANTI JOIN removed AS r ON r.`time` = e.`time` AND r.`_removals` < 0
),
contested AS (
  SELECT `time`, `device`, `value`, `level`, `note`, CASE WHEN `_pg_change_type` IN ('insert', 'update_postimage') THEN 1 WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN -1 ELSE 0 END AS `_sign`
  FROM events AS e
  SEMI JOIN removed AS r ON r.`time` = e.`time` AND r.`_hash` = xxhash64(e.`time`, e.`device`, e.`value`, e.`level`, e.`note`) AND r.`_removals` > 0
  UNION ALL
  SELECT `time`, `device`, `value`, `level`, `note`, CASE WHEN `_pg_change_type` IN ('insert', 'update_postimage') THEN 1 WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN -1 ELSE 0 END AS `_sign`
  FROM `spark_catalog`.`frozen_cdf`.`lb__shadow_metrics_history`
  WHERE `time` IS NULL
),
counted AS (
  SELECT
    *,
    sum(`_sign`) OVER (PARTITION BY `time`, `device`, `value`, `level`, `note`) AS `_copies`,
    row_number() OVER (PARTITION BY `time`, `device`, `value`, `level`, `note` ORDER BY `_sign` DESC) AS `_copy`
  FROM contested
)
SELECT `time`, `device`, `value`, `level`, `note`
FROM events AS e
ANTI JOIN removed AS r ON r.`time` = e.`time` AND r.`_hash` = xxhash64(e.`time`, e.`device`, e.`value`, e.`level`, e.`note`) AND r.`_removals` > 0
WHERE `_pg_change_type` IN ('insert', 'update_postimage') AND `time` IS NOT NULL
UNION ALL
SELECT `time`, `device`, `value`, `level`, `note`
FROM counted
WHERE `_copy` <= `_copies`;

ALTER TABLE `spark_catalog`.`frozen_cold`.`metrics_archive` RENAME COLUMN `level` TO `level__v1`;

ALTER TABLE `spark_catalog`.`frozen_cold`.`metrics_archive` ADD COLUMN `level` STRING;

ALTER TABLE `spark_catalog`.`frozen_cold`.`metrics_archive` CLUSTER BY (`time`);

ALTER VIEW `spark_catalog`.`frozen_cold`.`metrics_current` AS
WITH
removed AS (
  SELECT `time`, xxhash64(`time`, `device`, `value`, `level`) AS `_hash`, count(*) AS `_removals`
  FROM `spark_catalog`.`frozen_cdf`.`lb__shadow_metrics_history_1`
  WHERE `_pg_change_type` IN ('delete', 'update_preimage')
  GROUP BY ALL
),
-- This join matches nothing. It makes Spark learn the size of `removed` before it reads the events, so that it
-- broadcasts few removals and shuffles the history only for many. A hint on the joins below would fail for many.
events AS (
  SELECT /*+ BROADCAST(r) */ e.*
  FROM `spark_catalog`.`frozen_cdf`.`lb__shadow_metrics_history_1` AS e
  ANTI JOIN removed AS r ON r.`time` = e.`time` AND r.`_removals` < 0
),
contested AS (
  SELECT `time`, `device`, `value`, `level`, CASE WHEN `_pg_change_type` IN ('insert', 'update_postimage') THEN 1 WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN -1 ELSE 0 END AS `_sign`
  FROM events AS e
  SEMI JOIN removed AS r ON r.`time` = e.`time` AND r.`_hash` = xxhash64(e.`time`, e.`device`, e.`value`, e.`level`) AND r.`_removals` > 0
  UNION ALL
  SELECT `time`, `device`, `value`, `level`, CASE WHEN `_pg_change_type` IN ('insert', 'update_postimage') THEN 1 WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN -1 ELSE 0 END AS `_sign`
  FROM `spark_catalog`.`frozen_cdf`.`lb__shadow_metrics_history_1`
  WHERE `time` IS NULL
),
counted AS (
  SELECT
    *,
    sum(`_sign`) OVER (PARTITION BY `time`, `device`, `value`, `level`) AS `_copies`,
    row_number() OVER (PARTITION BY `time`, `device`, `value`, `level` ORDER BY `_sign` DESC) AS `_copy`
  FROM contested
)
SELECT `time`, `device`, `value`, `level`
FROM events AS e
ANTI JOIN removed AS r ON r.`time` = e.`time` AND r.`_hash` = xxhash64(e.`time`, e.`device`, e.`value`, e.`level`) AND r.`_removals` > 0
WHERE `_pg_change_type` IN ('insert', 'update_postimage') AND `time` IS NOT NULL
UNION ALL
SELECT `time`, `device`, `value`, `level`
FROM counted
WHERE `_copy` <= `_copies`;

ALTER VIEW `spark_catalog`.`frozen_cold`.`metrics_current` SET TBLPROPERTIES (
  'coldtier.format' = '1',
  'coldtier.table' = 'metrics',
  'coldtier.revision' = '3d48e6791b34'
);

CREATE TABLE `spark_catalog`.`frozen_cold`.`rollup_metrics_hourly_refresh_log` (
  `entry` BIGINT,
  `run` BIGINT,
  `runner` STRING,
  `outcome` STRING,
  `started_at` TIMESTAMP,
  `logged_at` TIMESTAMP,
  `events_read` BIGINT,
  `rows_added` BIGINT,
  `rows_removed` BIGINT,
  `reason` STRING,
  `detail` STRING,
  `format` INT,
  `revision` STRING,
  `generation` INT,
  `origin` STRING,
  `applied_to` STRING,
  `read_to` STRING,
  `events_seen` BIGINT,
  `newest_at` STRING,
  `keeps` BOOLEAN,
  `follows` BIGINT,
  `guard_from` STRING,
  `first_xid` BIGINT,
  `last_xid` BIGINT,
  `first_lsn` BIGINT,
  `late` BOOLEAN,
  `resumed` BOOLEAN,
  `rows_before` BIGINT,
  `appends` BOOLEAN,
  `windows` STRING,
  `removing` STRING,
  `kept` STRING,
  `deployment` STRING
)
USING DELTA
TBLPROPERTIES (
  'coldtier.format' = '1',
  'coldtier.table' = 'rollup_metrics_hourly',
  'delta.isolationLevel' = 'Serializable',
  'delta.enableDeletionVectors' = 'false',
  'delta.autoOptimize.autoCompact' = 'true'
);

CREATE TABLE `spark_catalog`.`frozen_cold`.`rollup_metrics_hourly_archive` (
  `bucket` TIMESTAMP,
  `device` STRING,
  `n` BIGINT,
  `_coldtier_run` BIGINT,
  `_coldtier_row` BIGINT,
  `_coldtier_generation` INT,
  `_coldtier_offered` BIGINT,
  `_coldtier_offered_in` INT
)
USING DELTA
CLUSTER BY (`bucket`)
TBLPROPERTIES (
  'coldtier.format' = '1',
  'coldtier.table' = 'rollup_metrics_hourly',
  'delta.isolationLevel' = 'Serializable',
  'delta.enableDeletionVectors' = 'false',
  'delta.autoOptimize.autoCompact' = 'true',
  'delta.columnMapping.mode' = 'name',
  'delta.enableTypeWidening' = 'true'
);

CREATE VIEW `spark_catalog`.`frozen_cold`.`rollup_metrics_hourly_current`
TBLPROPERTIES (
  'coldtier.format' = '1',
  'coldtier.table' = 'rollup_metrics_hourly',
  'coldtier.revision' = 'b1de82925245'
) AS
WITH
changes_of_count AS (
  SELECT
    `bucket`, `device`, `n`,
    `_pg_xid`,
    sum(CASE WHEN `_pg_change_type` IN ('insert', 'update_postimage') THEN 1 WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN -1 ELSE 0 END) AS `_net`,
    min(`_sort_by`) AS `_place`
  FROM `spark_catalog`.`frozen_cdf`.`lb__shadow_rollup_metrics_hourly_history`
  GROUP BY `bucket`, `device`, `n`, `_pg_xid`
),
last_changes AS (
  SELECT *, row_number() OVER (PARTITION BY `bucket`, `device`, `n` ORDER BY `_place` DESC NULLS LAST, `_pg_xid` DESC) AS `_age`
  FROM changes_of_count
  WHERE `_net` <> 0
),
-- A row is alive if the last change raised its count. The values settle a tie between a key's live rows.
versions AS (
  SELECT
    `bucket`, `device`, `n`,
    `_net` > 0 AND row_number() OVER (
      PARTITION BY `bucket`, `device`
      ORDER BY `_net` > 0 DESC, `_place` DESC NULLS LAST, `_pg_xid` DESC, `n` DESC NULLS LAST
    ) = 1 AS `_wins`
  FROM last_changes
  WHERE `_age` = 1
)
SELECT `bucket`, `device`, `n`
FROM versions
WHERE `_wins`;
