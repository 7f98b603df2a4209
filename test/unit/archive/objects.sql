CREATE TABLE `main`.`cold`.`metrics_refresh_log` (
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
  'coldtier.id' = '6d657472696373',
  'delta.isolationLevel' = 'Serializable',
  'delta.enableDeletionVectors' = 'false',
  'delta.autoOptimize.autoCompact' = 'true'
);

CREATE TABLE `main`.`cold`.`metrics_archive` (
  `time` TIMESTAMP,
  `device` STRING,
  `cpu` DOUBLE,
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
  'coldtier.id' = '6d657472696373',
  'delta.isolationLevel' = 'Serializable',
  'delta.enableDeletionVectors' = 'false',
  'delta.autoOptimize.autoCompact' = 'true',
  'delta.columnMapping.mode' = 'name',
  'delta.enableTypeWidening' = 'true'
);

CREATE VIEW `main`.`cold`.`metrics_current`
TBLPROPERTIES (
  'coldtier.format' = '1',
  'coldtier.table' = 'metrics',
  'coldtier.id' = '6d657472696373',
  'coldtier.revision' = '6acf4b948baf'
) AS
WITH
removed AS (
  SELECT `time`, xxhash64(`time`, `device`, `cpu`) AS `_hash`, count(*) AS `_removals`
  FROM `main`.`cdf`.`lb__shadow_metrics_history`
  WHERE `_pg_change_type` IN ('delete', 'update_preimage')
  GROUP BY ALL
),
-- This join matches nothing. It makes Spark learn the size of `removed` before it reads the events, so that it
-- broadcasts few removals and shuffles the history only for many. A hint on the joins below would fail for many.
events AS (
  SELECT /*+ BROADCAST(r) */ e.*
  FROM `main`.`cdf`.`lb__shadow_metrics_history` AS e
  ANTI JOIN removed AS r ON r.`time` = e.`time` AND r.`_removals` < 0
),
contested AS (
  SELECT `time`, `device`, `cpu`, CASE WHEN `_pg_change_type` IN ('insert', 'update_postimage') THEN 1 WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN -1 ELSE 0 END AS `_sign`
  FROM events AS e
  SEMI JOIN removed AS r ON r.`time` = e.`time` AND r.`_hash` = xxhash64(e.`time`, e.`device`, e.`cpu`) AND r.`_removals` > 0
  UNION ALL
  SELECT `time`, `device`, `cpu`, CASE WHEN `_pg_change_type` IN ('insert', 'update_postimage') THEN 1 WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN -1 ELSE 0 END AS `_sign`
  FROM `main`.`cdf`.`lb__shadow_metrics_history`
  WHERE `time` IS NULL
),
counted AS (
  SELECT
    *,
    sum(`_sign`) OVER (PARTITION BY `time`, `device`, `cpu`) AS `_copies`,
    row_number() OVER (PARTITION BY `time`, `device`, `cpu` ORDER BY `_sign` DESC) AS `_copy`
  FROM contested
)
SELECT `time`, `device`, `cpu`
FROM events AS e
ANTI JOIN removed AS r ON r.`time` = e.`time` AND r.`_hash` = xxhash64(e.`time`, e.`device`, e.`cpu`) AND r.`_removals` > 0
WHERE `_pg_change_type` IN ('insert', 'update_postimage') AND `time` IS NOT NULL
UNION ALL
SELECT `time`, `device`, `cpu`
FROM counted
WHERE `_copy` <= `_copies`;

CREATE VIEW `main`.`cold`.`metrics_current`
TBLPROPERTIES (
  'coldtier.format' = '1',
  'coldtier.table' = 'metrics',
  'coldtier.id' = '6d657472696373',
  'coldtier.revision' = 'd9f82f17246c'
) AS
WITH
changes_of_count AS (
  SELECT
    `time`, `device`, `cpu`,
    `_pg_xid`,
    sum(CASE WHEN `_pg_change_type` IN ('insert', 'update_postimage') THEN 1 WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN -1 ELSE 0 END) AS `_net`,
    min(`_sort_by`) AS `_place`,
    min(`_timestamp`) AS `_at`,
    min(`_pg_lsn`) AS `_lsn`
  FROM `main`.`cdf`.`lb__shadow_metrics_history`
  GROUP BY `time`, `device`, `cpu`, `_pg_xid`
),
-- A write that arrived later and has a higher LSN, yet no higher _sort_by, shows that the counter restarted.
epochs AS (
  SELECT *, count_if(`_restart`) OVER (PARTITION BY `time`, `device` ORDER BY `_at`, `_place`) AS `_epoch`
  FROM (
    SELECT
      *,
      coalesce(
        `_place` <= lag(`_place`) OVER (PARTITION BY `time`, `device` ORDER BY `_at`, `_place`)
        AND `_at` > lag(`_at`) OVER (PARTITION BY `time`, `device` ORDER BY `_at`, `_place`)
        AND `_lsn` > lag(`_lsn`) OVER (PARTITION BY `time`, `device` ORDER BY `_at`, `_place`),
        FALSE
      ) AS `_restart`
    FROM changes_of_count
  ) AS steps
),
last_changes AS (
  SELECT *, row_number() OVER (PARTITION BY `time`, `device`, `cpu` ORDER BY `_epoch` DESC, `_place` DESC NULLS LAST, `_pg_xid` DESC) AS `_age`
  FROM epochs
  WHERE `_net` <> 0
),
-- A row is alive if the last change raised its count. The values settle a tie between the live rows of a key.
versions AS (
  SELECT
    `time`, `device`, `cpu`,
    `_net` > 0 AND row_number() OVER (
      PARTITION BY `time`, `device`
      ORDER BY `_net` > 0 DESC, `_epoch` DESC, `_place` DESC NULLS LAST, `_pg_xid` DESC, `cpu` DESC NULLS LAST
    ) = 1 AS `_wins`
  FROM last_changes
  WHERE `_age` = 1
)
SELECT `time`, `device`, `cpu`
FROM versions
WHERE `_wins`;

CREATE VIEW `main`.`cold`.`metrics_latest`
TBLPROPERTIES (
  'coldtier.format' = '1',
  'coldtier.table' = 'metrics',
  'coldtier.id' = '6d657472696373',
  'coldtier.revision' = '2005771aacf3'
) AS
SELECT `time`, `device`, `cpu`
FROM (
  SELECT *, row_number() OVER (
    PARTITION BY `device`
    ORDER BY `time` DESC NULLS LAST, `cpu` DESC NULLS LAST
  ) AS `_age`
  FROM `main`.`cold`.`metrics_current`
) AS ranked
WHERE `_age` = 1;
