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
USING DELTA COMMENT 'Bookkeeping, not data: what each refresh of metrics_archive did, and the rules that protect its rows. Delete nothing from it. Maintained by coldtier.'
TBLPROPERTIES (
  'coldtier.format' = '1',
  'coldtier.table' = 'metrics',
  'coldtier.id' = '6d657472696373',
  'coldtier.comments' = '51ff8d29',
  'coldtier.described' = 'bf4b1f2b.4f53cda1',
  'delta.isolationLevel' = 'Serializable',
  'delta.enableDeletionVectors' = 'false',
  'delta.autoOptimize.autoCompact' = 'true'
);

CREATE TABLE `main`.`cold`.`metrics_archive` (
  `time` TIMESTAMP,
  `device` STRING,
  `cpu` DOUBLE COMMENT 'Per cent.',
  `_coldtier_run` BIGINT COMMENT 'Bookkeeping, not data: the refresh that added the row. Maintained by coldtier.',
  `_coldtier_row` BIGINT COMMENT 'Bookkeeping, not data: the row\'s number within that refresh. Maintained by coldtier.',
  `_coldtier_generation` INT COMMENT 'Bookkeeping, not data: which of the table\'s histories last held the row. Maintained by coldtier.',
  `_coldtier_offered` BIGINT COMMENT 'Bookkeeping, not data: how many equal inserts an inherited row has been held against. Maintained by coldtier.',
  `_coldtier_offered_in` INT COMMENT 'Bookkeeping, not data: the history that made those inserts. Maintained by coldtier.'
)
USING DELTA COMMENT 'Readings.\u000a\u000aThe durable copy of metrics as of its last refresh, and the only copy of its cold rows. For every row, query metrics_all. Maintained by coldtier.'
CLUSTER BY (`time`)
TBLPROPERTIES (
  'coldtier.format' = '1',
  'coldtier.table' = 'metrics',
  'coldtier.id' = '6d657472696373',
  'coldtier.comments' = '843aaee5,4dc44802,970ccee5,851c0ee8,2723db2f,03e666a7,32d112be',
  'coldtier.described' = '5c2f5a56.a05af444',
  'delta.isolationLevel' = 'Serializable',
  'delta.enableDeletionVectors' = 'false',
  'delta.columnMapping.mode' = 'name',
  'delta.enableTypeWidening' = 'true'
);

CREATE VIEW `main`.`cold`.`metrics_all` (
  `time`,
  `device`,
  `cpu` COMMENT 'Per cent.'
) COMMENT 'Readings.\u000a\u000aEvery row of metrics, hot and cold, up to the last change that the feed has delivered. This is the one to query. Maintained by coldtier.'
TBLPROPERTIES (
  'coldtier.comments' = 'efb43495,32d112be',
  'coldtier.described' = '37b9d633.a05af444',
  'coldtier.format' = '1',
  'coldtier.table' = 'metrics',
  'coldtier.id' = '6d657472696373',
  'coldtier.written_for' = '{"rules":{"keeps":false,"seals":true},"bound":{"origin":"2026-01-01 00:00:00","position":"5000","xid":"77","time":"2026-02-01T00:00:00.000Z"}}',
  'coldtier.revision' = '58b6df01237c'
) AS
WITH
history AS (
  SELECT * FROM `main`.`cdf`.`lb__shadow_metrics_history`
),
archive AS (
  SELECT * FROM `main`.`cold`.`metrics_archive`
),
refresh_log AS (
  SELECT * FROM `main`.`cold`.`metrics_refresh_log`
),
-- The join adds no row. It lets the view compile after the history has lost a column.
feed AS (
  SELECT
    `_pg_change_type`, `_pg_lsn`, `_pg_xid`, `_timestamp`, `_sort_by`,
    TRY_CAST(`time` AS TIMESTAMP) AS `time`, TRY_CAST(`device` AS STRING) AS `device`, TRY_CAST(`cpu` AS DOUBLE) AS `cpu`
  FROM history
  NATURAL LEFT JOIN (
    SELECT NULL AS `_pg_change_type`, NULL AS `_pg_lsn`, NULL AS `_pg_xid`, NULL AS `_timestamp`, NULL AS `_sort_by`, NULL AS `time`,
    NULL AS `device`, NULL AS `cpu`
    LIMIT 0
  ) AS blank
),
states AS (
  SELECT *, TRY_CAST(applied_to AS BIGINT) AS applied
  FROM refresh_log
  WHERE outcome IN ('migrating', 'deployed', 'started', 'done') AND generation = 1
),
-- The log may be read at a later instant than the archive. So the archive itself must show that it has come so far.
reached AS (
  SELECT applied, events_seen
  FROM (
    SELECT *, min(applied) OVER (ORDER BY entry DESC) AS lowest_since
    FROM (SELECT * FROM states ORDER BY entry DESC LIMIT 2000) AS newest_first
  ) AS entries
  CROSS JOIN (SELECT count(*) AS archived, max(`_coldtier_run`) AS newest FROM archive) AS totals
  WHERE applied_to = read_to AND applied = lowest_since AND (
    run <= newest
    OR split_part(`windows`, '/', 1) = CAST(archived AS STRING) AND split_part(`windows`, '/', 3) = coalesce(CAST(newest AS STRING), '')
  )
  ORDER BY entry DESC LIMIT 1
),
-- Nearly always at or before that entry, and so a place to start reading.
lately AS (
  SELECT coalesce(min(applied), CAST('-9223372036854775807' AS BIGINT)) AS applied
  FROM (SELECT applied FROM states WHERE outcome = 'done' AND rows_added > 0 ORDER BY entry DESC LIMIT 2) AS runs
),
waiting AS (
  SELECT /*+ BROADCAST(reached) */ collect_set(slot) AS slots, count(place) AS events, max(events_seen) AS events_seen
  FROM (
    SELECT `_sort_by` AS place, coalesce(CAST(CAST(floor(unix_seconds(`time`) / 64) AS BIGINT) & 1048575 AS BIGINT), 0) + CASE WHEN `time` >= CAST('2026-02-01T00:00:00.000Z' AS TIMESTAMP) THEN 0 ELSE 1048576 END AS slot
    FROM feed
    WHERE `_sort_by` > CAST('5000' AS BIGINT)
    AND `_sort_by` > (SELECT applied FROM lately LIMIT 1)
    UNION ALL
    SELECT NULL, NULL
  ) AS newer
  JOIN reached ON coalesce(place > applied, TRUE)
),
-- If these are not all the events that the archive may lack, every slot is recomputed.
touched AS (
  SELECT explode(CASE coalesce(sign(total - events - events_seen), 1) WHEN 0 THEN slots WHEN 1 THEN sequence(0 * events, 2097151) END) AS _coldtier_slot
  FROM waiting CROSS JOIN (SELECT count(*) AS total FROM history) AS whole
),
touched_old AS (
  SELECT * FROM touched WHERE _coldtier_slot >= 1048576
),
sealed_ranges AS (
  SELECT
    TRY_CAST(split_part(item, '/', 1) AS TIMESTAMP) AS _coldtier_from,
    TRY_CAST(split_part(item, '/', 2) AS TIMESTAMP) AS _coldtier_to,
    TRY_CAST(split_part(item, '/', 3) AS BIGINT) AS _coldtier_sealed_at,
    split_part(item, '/', 3) = 'expired' AS _coldtier_expired,
    TRY_CAST(split_part(item, '/', 4) AS BIGINT) AS _coldtier_restored_at
  FROM (
    SELECT explode(split(detail, ',')) AS item
    FROM (SELECT detail FROM refresh_log WHERE deployment IS NOT NULL ORDER BY entry DESC LIMIT 1) AS newest
  ) AS items
),
events AS (
  SELECT e.*
  FROM (
    SELECT /*+ BROADCAST(touched) */ * FROM feed
    SEMI JOIN touched ON _coldtier_slot = coalesce(CAST(CAST(floor(unix_seconds(`time`) / 64) AS BIGINT) & 1048575 AS BIGINT), 0) + CASE WHEN `time` >= CAST('2026-02-01T00:00:00.000Z' AS TIMESTAMP) THEN 0 ELSE 1048576 END
    WHERE `_sort_by` IS NOT NULL
    AND `time` >= CAST('2026-02-01T00:00:00.000Z' AS TIMESTAMP)
    UNION ALL
    SELECT /*+ BROADCAST(touched_old) */ * FROM feed
    SEMI JOIN touched_old ON _coldtier_slot = coalesce(CAST(CAST(floor(unix_seconds(`time`) / 64) AS BIGINT) & 1048575 AS BIGINT), 0) + CASE WHEN `time` >= CAST('2026-02-01T00:00:00.000Z' AS TIMESTAMP) THEN 0 ELSE 1048576 END
    WHERE `_sort_by` IS NOT NULL
    AND (NOT `time` >= CAST('2026-02-01T00:00:00.000Z' AS TIMESTAMP) OR `time` IS NULL)
  ) AS e
  ANTI JOIN sealed_ranges ON `time` >= _coldtier_from AND `time` < _coldtier_to AND _coldtier_expired
),
archived AS (
  SELECT /*+ BROADCAST(touched) */ * FROM archive
  SEMI JOIN touched ON _coldtier_slot = coalesce(CAST(CAST(floor(unix_seconds(`time`) / 64) AS BIGINT) & 1048575 AS BIGINT), 0) + CASE WHEN `time` >= CAST('2026-02-01T00:00:00.000Z' AS TIMESTAMP) THEN 0 ELSE 1048576 END
  WHERE TRUE
  AND `time` >= CAST('2026-02-01T00:00:00.000Z' AS TIMESTAMP)
  UNION ALL
  SELECT /*+ BROADCAST(touched_old) */ * FROM archive
  SEMI JOIN touched_old ON _coldtier_slot = coalesce(CAST(CAST(floor(unix_seconds(`time`) / 64) AS BIGINT) & 1048575 AS BIGINT), 0) + CASE WHEN `time` >= CAST('2026-02-01T00:00:00.000Z' AS TIMESTAMP) THEN 0 ELSE 1048576 END
  WHERE TRUE
  AND (NOT `time` >= CAST('2026-02-01T00:00:00.000Z' AS TIMESTAMP) OR `time` IS NULL)
),
both_sides AS (
  SELECT
    `time`, `device`, `cpu`,
    0 AS `_sign`, coalesce(`_coldtier_generation`, 1) AS `_coldtier_generation`, `_coldtier_run`, `_coldtier_row`, coalesce(coalesce(`_coldtier_run`, 0) <= _coldtier_sealed_at, FALSE) AS `_sealed`,
    greatest(CASE WHEN `_coldtier_generation` IS NULL THEN coalesce(`_coldtier_offered`, 9223372036854775807) END, _coldtier_restored_at) AS `_until`, CAST(NULL AS BIGINT) AS `_removed_at`
  FROM archived
  LEFT JOIN sealed_ranges ON `time` >= _coldtier_from AND `time` < _coldtier_to
  UNION ALL
  SELECT
    `time`, `device`, `cpu`,
    CASE WHEN `_pg_change_type` IN ('insert', 'update_postimage') THEN 1 WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN -1 ELSE 0 END, CAST(NULL AS INT), NULL, NULL, FALSE,
    NULL, CASE WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN `_sort_by` END
  FROM events
),
-- Among equal rows the archived ones come first, then the inserts. As many stay as the history has copies.
lined_up AS (
  SELECT
    *,
    sum(`_sign`) OVER (
      PARTITION BY `time`, `device`, `cpu`
      ORDER BY `_rank` DESC, `_coldtier_run` NULLS FIRST, `_coldtier_row`
      ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
    ) AS `_copies`,
    max(`_removed_at`) OVER (
      PARTITION BY `time`, `device`, `cpu`
      ORDER BY `_rank` DESC, `_coldtier_run` NULLS FIRST, `_coldtier_row`
      ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
    ) AS `_released`,
    row_number() OVER (
      PARTITION BY `time`, `device`, `cpu`
      ORDER BY `_rank` DESC, `_coldtier_run` NULLS FIRST, `_coldtier_row`
    ) AS `_copy`
  FROM (SELECT *, CASE WHEN `_coldtier_generation` = 1 THEN 2 ELSE `_sign` END AS `_rank` FROM both_sides) AS ranked
),
compared AS (
  SELECT
    `time`, `device`, `cpu`, `_coldtier_generation`, `_coldtier_run`, `_coldtier_row`,
    `_sealed`,
    CASE
      WHEN `_coldtier_generation` = 1 AND `_copy` > `_copies` AND NOT coalesce(coalesce(`_released`, `_until`) <= `_until`, FALSE) AND NOT `_sealed` THEN 'remove'
      WHEN `_sign` = 1 AND `_copy` <= `_copies` THEN 'add'
    END AS `_action`
  FROM lined_up
),
head AS (
  SELECT run, outcome, revision, keeps, origin, events_seen, TRY_CAST(read_to AS BIGINT) AS read_to
  FROM refresh_log
  WHERE outcome IN ('migrating', 'deployed', 'started', 'done')
  ORDER BY entry DESC LIMIT 1
),
arrived AS (
  SELECT
    count(*) AS events,
    count_if(`_pg_change_type` IN ('delete', 'update_preimage')) AS removes,
    count(CASE WHEN `_pg_xid` IS NOT NULL AND (`_pg_change_type` IN ('insert', 'update_postimage') OR `_pg_change_type` IN ('delete', 'update_preimage')) THEN NULL ELSE 1 END) AS unreadable,
    min(`_pg_xid`) AS first_xid,
    max(`_pg_xid`) AS last_xid,
    min(`_pg_lsn`) AS first_lsn
  FROM feed
  WHERE `_sort_by` > CAST('5000' AS BIGINT)
  AND `_sort_by` > (SELECT read_to FROM head LIMIT 1)
),
arrival AS (
  SELECT *, total - events - events_seen AS surplus
  FROM arrived CROSS JOIN head CROSS JOIN (SELECT count(*) AS total FROM history) AS whole
),
guarding AS (
  SELECT
    CASE WHEN surplus > 0 THEN CAST('-9223372036854775807' AS BIGINT) ELSE read_to END AS `_coldtier_guard_from`,
    CASE WHEN surplus > 0 THEN CAST('-4294967296' AS BIGINT) ELSE first_xid END AS `_coldtier_first_xid`,
    CASE WHEN surplus > 0 THEN CAST('9223372036854775807' AS BIGINT) ELSE last_xid END AS `_coldtier_last_xid`,
    CASE WHEN surplus > 0 THEN CAST('0' AS BIGINT) ELSE first_lsn END AS `_coldtier_first_lsn`
  FROM arrival
  WHERE surplus > 0 OR surplus = 0 AND removes > 0
),
feed_to_guard AS (
  SELECT /*+ BROADCAST(guarding) */ * FROM feed CROSS JOIN guarding WHERE `_sort_by` > CAST('5000' AS BIGINT)
  UNION ALL
  SELECT /*+ BROADCAST(guarding) */ * FROM feed CROSS JOIN guarding WHERE NOT `_sort_by` > CAST('5000' AS BIGINT) AND `_coldtier_first_xid` <= CAST('77' AS BIGINT)
),
-- A transaction counts whole, with the part of it that an earlier run applied.
transacted AS (
  SELECT
    `_pg_xid` AS xid,
    coalesce(`_pg_lsn`, 0) AS lsn,
    `_sort_by` > `_coldtier_guard_from` AS is_new,
    CASE WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN 1 ELSE -1 END AS removal,
    CASE WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN `time` END AS removed_at,
    xxhash64(`time`, `device`, `cpu`) AS digest,
    FALSE AS is_old
  FROM feed_to_guard AS e
  ANTI JOIN sealed_ranges ON `time` >= _coldtier_from AND `time` < _coldtier_to AND _coldtier_expired
  WHERE `_pg_xid` BETWEEN `_coldtier_first_xid` AND `_coldtier_last_xid`
  AND coalesce(`_pg_lsn` > `_coldtier_first_lsn` - 34359738368, TRUE)
  AND `_sort_by` <= `_sort_by`
),
sealed_span AS (
  SELECT min(removed_at) AS low, max(removed_at) AS high FROM transacted JOIN sealed_ranges ON removed_at >= _coldtier_from AND removed_at < _coldtier_to
),
sealed_rows AS (
  SELECT xxhash64(`time`, `device`, `cpu`) AS digest
  FROM archive
  JOIN sealed_ranges ON `time` >= _coldtier_from AND `time` < _coldtier_to
  WHERE `time` BETWEEN (SELECT low FROM sealed_span LIMIT 1) AND (SELECT high FROM sealed_span LIMIT 1)
  GROUP BY 1
  HAVING bool_and(coalesce(coalesce(`_coldtier_run`, 0) <= _coldtier_sealed_at, FALSE))
),
marked_events AS (
  SELECT e.*, s.digest IS NOT NULL AS is_sealed FROM transacted AS e LEFT JOIN sealed_rows AS s ON s.digest = e.digest
),
guarded_events AS (
  SELECT * FROM marked_events WHERE NOT is_sealed
),
transactions AS (
  SELECT
    concat_ws(':', xid, min(lsn), sum(removal)) AS item,
    greatest(sum(removal), 0) AS removals,
    greatest(sum(CASE WHEN is_old THEN removal ELSE 0 END), 0) AS old_removals,
    min(removed_at) AS low,
    max(removed_at) AS high,
    max(CASE WHEN is_old THEN removed_at END) AS old_high
  FROM guarded_events
  GROUP BY xid
  HAVING bool_or(is_new)
),
removing AS (
  SELECT * FROM transactions AS t
  WHERE removals + old_removals > 0
  AND NOT EXISTS (
    SELECT 1 FROM (
      SELECT explode(split(removing, ',')) AS item, read_to
      FROM refresh_log
      WHERE (SELECT surplus > 0 FROM arrival LIMIT 1)
      AND outcome IN ('migrating', 'deployed', 'started', 'done') AND generation = 1
    ) AS passed
    WHERE passed.item = t.item
  )
),
removed AS (
  SELECT
    sum(removals) AS removals,
    min(low) AS low,
    max(high) AS high,
    sum(old_removals) AS old_removals,
    min(CASE WHEN old_removals > 0 THEN low END) AS old_low,
    max(CASE WHEN old_removals > 0 THEN old_high END) AS old_high,
    nullif(array_join(collect_list(item), ','), '') AS items
  FROM removing
),
guard AS (
  SELECT
    items,
    coalesce(old_removals, 0) > 0 AS removes_old,
    (
      SELECT 'The seals ignore ' || CAST(nullif(count(*), 0) AS STRING) || ' delete(s).'
      FROM marked_events WHERE is_sealed AND is_new AND removal = 1
    ) AS ignored,
    CASE
      WHEN removals > 10000 THEN 'The history removes ' || CAST(removals AS STRING) || ' row(s)' || coalesce(', dated ' || CAST(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(low) AS STRING) || 'Z' || ' to ' || CAST(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(high) AS STRING) || 'Z', '') || ', which is more than max_removed (10000).'
    END AS objection
  FROM removed
),
outlook AS (
  SELECT
    objection IS NOT NULL AS _coldtier_objects,
    coalesce(
      outcome <> 'migrating' AND left(revision, 12) = '897f3f65dcbc'
      AND surplus >= 0 AND unreadable = 0
      AND coalesce((SELECT max(`_coldtier_run`) FROM archive), 0) <= run
      AND (
        SELECT typeof(struct(* EXCEPT (`_pg_change_type`, `_pg_lsn`, `_pg_xid`, `_timestamp`, `_sort_by`)))
        FROM history
        WHERE `_timestamp` = CAST('2026-01-01 00:00:00' AS TIMESTAMP_NTZ)
        LIMIT 1
      ) = typeof(named_struct(
        'time', CAST(NULL AS TIMESTAMP), 'device', CAST(NULL AS STRING), 'cpu', CAST(NULL AS DOUBLE)
      ))
      AND NOT keeps
      AND NOT (split_part(split_part(revision, '.', 1), '+', 2) <> '' AND (
        (SELECT count(CASE WHEN outcome = 'sealed' THEN 1 END) FROM refresh_log) < CAST(nullif(split_part(split_part(revision, '.', 1), '+', 2), '') AS BIGINT)
        OR coalesce((SELECT split_part(split_part(max_by(revision, CASE WHEN deployment IS NOT NULL THEN entry END), '.', 1), '+', 2) FROM refresh_log), '') <> split_part(split_part(revision, '.', 1), '+', 2)
      )),
      FALSE
    ) AS _coldtier_goes
  FROM guard LEFT JOIN arrival ON TRUE
)
SELECT /*+ BROADCAST(touched) */ `time`, `device`, `cpu`
FROM archive
ANTI JOIN touched ON _coldtier_slot = coalesce(CAST(CAST(floor(unix_seconds(`time`) / 64) AS BIGINT) & 1048575 AS BIGINT), 0) + CASE WHEN `time` >= CAST('2026-02-01T00:00:00.000Z' AS TIMESTAMP) THEN 0 ELSE 1048576 END
UNION ALL
SELECT /*+ BROADCAST(outlook) */ `time`, `device`, `cpu`
FROM compared CROSS JOIN outlook
WHERE CASE
  WHEN NOT _coldtier_goes THEN `_coldtier_generation` IS NOT NULL
  WHEN NOT `_coldtier_generation` IS NOT NULL THEN `_action` IS NOT NULL
  WHEN `_action` = 'remove' THEN _coldtier_objects
  ELSE `_action` IS DISTINCT FROM 'yield'
END;

CREATE VIEW `main`.`cold`.`metrics_current` (
  `time`,
  `device`,
  `cpu` COMMENT 'Per cent.'
) COMMENT 'Readings.\u000a\u000aA mirror of what Postgres is syncing of metrics. It loses the cold rows once they are pruned or sync is restarted. For every row, query metrics_all. Maintained by coldtier.'
TBLPROPERTIES (
  'coldtier.comments' = '3127f5a1,32d112be',
  'coldtier.described' = 'ddc9885a.a05af444',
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

CREATE VIEW `main`.`cold`.`metrics_current` (
  `time`,
  `device`,
  `cpu` COMMENT 'Per cent.'
) COMMENT 'Readings.\u000a\u000aA mirror of what Postgres is syncing of metrics. It loses the cold rows once they are pruned or sync is restarted. For every row, query metrics_all. Maintained by coldtier.'
TBLPROPERTIES (
  'coldtier.comments' = '3127f5a1,32d112be',
  'coldtier.described' = 'ddc9885a.a05af444',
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

CREATE VIEW `main`.`cold`.`metrics_latest` (
  `time`,
  `device`,
  `cpu` COMMENT 'Per cent.'
) COMMENT 'Readings.\u000a\u000aThe newest row of metrics for each device. Maintained by coldtier.'
TBLPROPERTIES (
  'coldtier.comments' = 'ac28fc42,32d112be',
  'coldtier.described' = 'b36bde32.a05af444',
  'coldtier.format' = '1',
  'coldtier.table' = 'metrics',
  'coldtier.id' = '6d657472696373',
  'coldtier.revision' = '217aa6414355'
) AS
WITH
sealed_ranges AS (
  SELECT
    TRY_CAST(split_part(item, '/', 1) AS TIMESTAMP) AS _coldtier_from,
    TRY_CAST(split_part(item, '/', 2) AS TIMESTAMP) AS _coldtier_to,
    TRY_CAST(split_part(item, '/', 3) AS BIGINT) AS _coldtier_sealed_at,
    split_part(item, '/', 3) = 'expired' AS _coldtier_expired,
    TRY_CAST(split_part(item, '/', 4) AS BIGINT) AS _coldtier_restored_at
  FROM (
    SELECT explode(split(detail, ',')) AS item
    FROM (SELECT detail FROM `main`.`cold`.`metrics_refresh_log` WHERE deployment IS NOT NULL ORDER BY entry DESC LIMIT 1) AS newest
  ) AS items
),
candidates AS (
  SELECT `time`, `device`, `cpu` FROM `main`.`cold`.`metrics_current`
  UNION ALL
  SELECT `time`, `device`, `cpu` FROM `main`.`cold`.`metrics_archive` JOIN sealed_ranges ON `time` >= _coldtier_from AND `time` < _coldtier_to WHERE coalesce(coalesce(`_coldtier_run`, 0) <= _coldtier_sealed_at, FALSE)
)
SELECT `time`, `device`, `cpu`
FROM (
  SELECT *, row_number() OVER (
    PARTITION BY `device`
    ORDER BY `time` DESC NULLS LAST, `cpu` DESC NULLS LAST
  ) AS `_age`
  FROM candidates
) AS ranked
WHERE `_age` = 1;
