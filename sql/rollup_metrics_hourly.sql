-- Written by coldtier: edits are overwritten.
-- 2. Let the guard weigh what the new events remove, and log the run if it has to stop. The parameter is the result of the survey.
INSERT INTO `main`.`cold`.`rollup_metrics_hourly_refresh_log` (
  entry, logged_at, runner, outcome, reason, detail,
  run, started_at, events_read
)
WITH
pending AS (
  SELECT * FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history` WHERE `_sort_by` > CAST(str_to_map(:survey)['applied_to'] AS BIGINT)
  AND `_sort_by` <= CAST(str_to_map(:survey)['read_to'] AS BIGINT)
),
sealed_ranges AS (
  SELECT range_from AS _coldtier_from, range_to AS _coldtier_to, run AS _coldtier_sealed
  FROM `main`.`cold`.`rollup_metrics_hourly_ledger` WHERE entry = CAST(str_to_map(:survey)['entry'] AS BIGINT) AND act = 'sealed'
),
archived AS (
  SELECT
    `bucket`, `device`, `avg_cpu`, `readings`, `_coldtier_run`, `_coldtier_row`,
    `_coldtier_generation`, `_coldtier_mark`,
    CASE
      WHEN coalesce(`_coldtier_run`, 0) <= _coldtier_sealed THEN 'sealed'
      WHEN `_coldtier_generation` = 1 AND `_coldtier_held` IS NOT TRUE THEN 'mirrored'
      ELSE 'held'
    END AS `_kind`
  FROM (
    SELECT * FROM `main`.`cold`.`rollup_metrics_hourly_archive` AS own
    SEMI JOIN (SELECT xxhash64(`bucket`, `device`) AS _coldtier_digest FROM pending) AS touched ON _coldtier_digest = xxhash64(`bucket`, `device`)
    WHERE TRUE
    AND (
      `bucket` IS NULL
      OR `bucket` BETWEEN CAST(split_part(str_to_map(:survey)['window_1'], '/', 1) AS TIMESTAMP) AND CAST(split_part(str_to_map(:survey)['window_1'], '/', 2) AS TIMESTAMP)
      OR `bucket` BETWEEN CAST(split_part(str_to_map(:survey)['window_2'], '/', 1) AS TIMESTAMP) AND CAST(split_part(str_to_map(:survey)['window_2'], '/', 2) AS TIMESTAMP)
      OR `bucket` BETWEEN CAST(split_part(str_to_map(:survey)['window_3'], '/', 1) AS TIMESTAMP) AND CAST(split_part(str_to_map(:survey)['window_3'], '/', 2) AS TIMESTAMP)
    )
  ) AS near
  LEFT JOIN sealed_ranges ON `bucket` >= _coldtier_from AND `bucket` < _coldtier_to
),
-- What an event meets: 1 a pending insert, 2 a mirrored row, 3 a sealed one, 4 an import that has no id yet.
weighed AS (
  SELECT *, max(stands) OVER (PARTITION BY digest) AS target
  FROM (
    SELECT
      xxhash64(`bucket`, `device`) AS digest, CASE WHEN `_pg_change_type` IN ('insert', 'update_postimage') AND `_sort_by` > CAST(str_to_map(:survey)['applied_to'] AS BIGINT) THEN 1 END AS stands,
      `_pg_xid` AS xid, coalesce(`_pg_lsn`, 0) AS lsn, `_sort_by` > CAST(str_to_map(:survey)['applied_to'] AS BIGINT) AS is_new,
      -CASE WHEN `_pg_change_type` IN ('insert', 'update_postimage') THEN 1 WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN -1 ELSE 0 END AS removal, `bucket` AS row_time, FALSE AS is_old
    FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history`
    WHERE TRUE
    AND (CAST(str_to_map(:survey)['may_remove'] AS BOOLEAN) OR CAST(str_to_map(:survey)['has_imports'] AS BOOLEAN))
    AND (`_sort_by` > CAST(str_to_map(:survey)['applied_to'] AS BIGINT) OR `_pg_xid` BETWEEN CAST(str_to_map(:survey)['first_xid'] AS BIGINT) AND CAST(str_to_map(:survey)['last_xid'] AS BIGINT) AND `_pg_lsn` > CAST(str_to_map(:survey)['first_lsn'] AS BIGINT) - 34359738368)
    AND `_sort_by` <= CAST(str_to_map(:survey)['read_to'] AS BIGINT)
    UNION ALL
    SELECT
      xxhash64(`bucket`, `device`), CASE WHEN `_coldtier_run` IS NULL THEN 4 WHEN `_kind` = 'sealed' THEN 3 WHEN `_kind` = 'mirrored' THEN 2 END,
      NULL, NULL, NULL, NULL, NULL, NULL
    FROM archived
    WHERE TRUE
    AND (CAST(str_to_map(:survey)['may_remove'] AS BOOLEAN) OR CAST(str_to_map(:survey)['has_imports'] AS BOOLEAN))
  ) AS both_sides
),
transactions AS (
  SELECT
    xid, min(lsn) AS lsn, bool_or(target = 4) AS meets_import,
    bool_or(is_new AND removal > 0 AND target < 3) AS deletes,
    greatest(sum(removal), 0) AS removals, greatest(sum(CASE WHEN is_old THEN removal END), 0) AS old_removals,
    min(CASE WHEN removal > 0 THEN row_time END) AS low, max(CASE WHEN removal > 0 THEN row_time END) AS high,
    max(CASE WHEN removal > 0 AND is_old THEN row_time END) AS old_high
  FROM weighed
  WHERE xid IS NOT NULL AND (removal < 0 OR target BETWEEN 1 AND 2 OR NOT is_new OR target = 4)
  GROUP BY xid
),
counting AS (
  SELECT t.*, _coldtier_act AS act, CASE WHEN deletes AND _coldtier_act IS NULL THEN removals END AS lost, CASE WHEN deletes AND _coldtier_act IS NULL THEN old_removals END AS lost_old
  FROM transactions AS t
  LEFT JOIN (
    SELECT xid AS _coldtier_xid, min(lsn) AS _coldtier_first, max(lsn) AS _coldtier_last, max(act) AS _coldtier_act
    FROM `main`.`cold`.`rollup_metrics_hourly_ledger` WHERE fact = 'transaction' AND generation = 1 GROUP BY xid
  ) AS noted ON xid = _coldtier_xid AND coalesce(lsn, 0) > _coldtier_first - 34359738368 AND coalesce(lsn, 0) < _coldtier_last + 34359738368
),
removed AS (
  SELECT
    coalesce(sum(lost), 0) AS removals, min(CASE WHEN lost > 0 THEN low END) AS low, max(CASE WHEN lost > 0 THEN high END) AS high,
    coalesce(sum(lost_old), 0) AS old_removals, min(CASE WHEN lost_old > 0 THEN low END) AS old_low, max(CASE WHEN lost_old > 0 THEN old_high END) AS old_high,
    count(CASE WHEN meets_import THEN 1 END) > 0 AS meets_import, count(CASE WHEN deletes AND act = 'kept' THEN 1 END) > 0 AS meets_keep
  FROM counting
),
guard AS (
  SELECT
    meets_import, meets_keep, old_removals > 0 OR removals > 10000 AND NOT (CAST(str_to_map(:survey)['applied_to'] AS BIGINT) = -1 AND CAST(str_to_map(:survey)['rows_before'] AS BIGINT) = 0) AS stops,
    'The history removes ' || CASE
      WHEN removals > 10000 THEN concat_ws('', CAST(removals AS STRING), ' row(s)', ', dated ' || CAST(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(low) AS STRING) || 'Z' || ' to ' || CAST(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(high) AS STRING) || 'Z', ', which is more than max_removed (10000).')
      WHEN old_removals > 0 THEN CAST(old_removals AS STRING) || ' row(s), dated ' || CAST(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(old_low) AS STRING) || 'Z' || ' to ' || CAST(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(old_high) AS STRING) || 'Z' || ', older than retention (0s).'
    END AS objection
  FROM removed
),
verdict AS (
  SELECT
    objection,
    CASE
      WHEN str_to_map(:survey)['revision'] <> 'b16126037095' THEN 'REDEPLOYED'
      WHEN (str_to_map(:survey)['origin'] IS NOT NULL AND (SELECT 1 FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history` WHERE `_timestamp` = CAST(str_to_map(:survey)['origin'] AS TIMESTAMP_NTZ) LIMIT 1) IS NULL) THEN 'HISTORY_CHANGED'
      WHEN str_to_map(:survey)['reason'] IS NOT NULL THEN str_to_map(:survey)['reason']
      WHEN meets_import OR meets_keep THEN 'BEYOND_THE_JOB'
      WHEN stops THEN 'REMOVALS'
    END AS reason
  FROM guard
),
head AS (
  SELECT coalesce(max(entry), 0) + 1 AS next_entry FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log`
)
SELECT
  next_entry, now(),
  'job',
  'stopped',
  reason,
  CASE reason WHEN 'REMOVALS' THEN objection WHEN 'BEYOND_THE_JOB' THEN str_to_map(:survey)['detail'] END,
  CAST(str_to_map(:survey)['run'] AS BIGINT),
  CAST(str_to_map(:survey)['started_at'] AS TIMESTAMP),
  CAST(str_to_map(:survey)['events_read'] AS BIGINT)
FROM head CROSS JOIN verdict WHERE reason IS NOT NULL;

-- 3. Fail if the run has stopped. Else apply the events and move the cursor, in one commit.
MERGE INTO `main`.`cold`.`rollup_metrics_hourly_archive` AS archive
USING (
  WITH
  pending AS (
    SELECT * FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history` WHERE `_sort_by` > CAST(str_to_map(:survey)['applied_to'] AS BIGINT)
    AND `_sort_by` <= CAST(str_to_map(:survey)['read_to'] AS BIGINT)
  ),
  sealed_ranges AS (
    SELECT range_from AS _coldtier_from, range_to AS _coldtier_to, run AS _coldtier_sealed
    FROM `main`.`cold`.`rollup_metrics_hourly_ledger` WHERE entry = CAST(str_to_map(:survey)['entry'] AS BIGINT) AND act = 'sealed'
  ),
  archived AS (
    SELECT
      `bucket`, `device`, `avg_cpu`, `readings`, `_coldtier_run`, `_coldtier_row`,
      `_coldtier_generation`, `_coldtier_mark`,
      CASE
        WHEN coalesce(`_coldtier_run`, 0) <= _coldtier_sealed THEN 'sealed'
        WHEN `_coldtier_generation` = 1 AND `_coldtier_held` IS NOT TRUE THEN 'mirrored'
        ELSE 'held'
      END AS `_kind`
    FROM (
      SELECT * FROM `main`.`cold`.`rollup_metrics_hourly_archive` AS own
      SEMI JOIN (SELECT xxhash64(`bucket`, `device`) AS _coldtier_digest FROM pending) AS touched ON _coldtier_digest = xxhash64(`bucket`, `device`)
      WHERE TRUE
      AND (
        `bucket` IS NULL
        OR `bucket` BETWEEN CAST(split_part(str_to_map(:survey)['window_1'], '/', 1) AS TIMESTAMP) AND CAST(split_part(str_to_map(:survey)['window_1'], '/', 2) AS TIMESTAMP)
        OR `bucket` BETWEEN CAST(split_part(str_to_map(:survey)['window_2'], '/', 1) AS TIMESTAMP) AND CAST(split_part(str_to_map(:survey)['window_2'], '/', 2) AS TIMESTAMP)
        OR `bucket` BETWEEN CAST(split_part(str_to_map(:survey)['window_3'], '/', 1) AS TIMESTAMP) AND CAST(split_part(str_to_map(:survey)['window_3'], '/', 2) AS TIMESTAMP)
      )
    ) AS near
    LEFT JOIN sealed_ranges ON `bucket` >= _coldtier_from AND `bucket` < _coldtier_to
  ),
  of_keys AS (
    SELECT * FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history` AS own
    SEMI JOIN (SELECT xxhash64(`bucket`, `device`) AS _coldtier_digest FROM pending) AS touched ON _coldtier_digest = xxhash64(`bucket`, `device`)
    WHERE TRUE
    AND `_sort_by` <= CAST(str_to_map(:survey)['read_to'] AS BIGINT)
    AND (
      `bucket` IS NULL
      OR `bucket` BETWEEN CAST(split_part(str_to_map(:survey)['window_1'], '/', 1) AS TIMESTAMP) AND CAST(split_part(str_to_map(:survey)['window_1'], '/', 2) AS TIMESTAMP)
      OR `bucket` BETWEEN CAST(split_part(str_to_map(:survey)['window_2'], '/', 1) AS TIMESTAMP) AND CAST(split_part(str_to_map(:survey)['window_2'], '/', 2) AS TIMESTAMP)
      OR `bucket` BETWEEN CAST(split_part(str_to_map(:survey)['window_3'], '/', 1) AS TIMESTAMP) AND CAST(split_part(str_to_map(:survey)['window_3'], '/', 2) AS TIMESTAMP)
    )
  ),
  changes_of_count AS (
    SELECT
      `bucket`, `device`, `avg_cpu`, `readings`,
      `_pg_xid`,
      sum(CASE WHEN `_pg_change_type` IN ('insert', 'update_postimage') THEN 1 WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN -1 ELSE 0 END) AS `_net`,
      min(`_sort_by`) AS `_place`,
      bool_or(`_sort_by` > CAST(str_to_map(:survey)['applied_to'] AS BIGINT)) AS `_new`, bool_or(FALSE) AS `_kept`,
      max(`_sort_by`) AS `_position`,
      min(`_timestamp`) AS `_at`,
      min(`_pg_lsn`) AS `_lsn`
    FROM of_keys
    GROUP BY `bucket`, `device`, `avg_cpu`, `readings`, `_pg_xid`
  ),
  -- A write that arrived later and has a higher LSN, yet no higher _sort_by, shows that the counter restarted.
  epochs AS (
    SELECT *, count_if(`_restart`) OVER (PARTITION BY `bucket`, `device` ORDER BY `_at`, `_place`) AS `_epoch`
    FROM (
      SELECT
        *,
        coalesce(
          `_place` <= lag(`_place`) OVER (PARTITION BY `bucket`, `device` ORDER BY `_at`, `_place`)
          AND `_at` > lag(`_at`) OVER (PARTITION BY `bucket`, `device` ORDER BY `_at`, `_place`)
          AND `_lsn` > lag(`_lsn`) OVER (PARTITION BY `bucket`, `device` ORDER BY `_at`, `_place`),
          FALSE
        ) AS `_restart`
      FROM changes_of_count
    ) AS steps
  ),
  last_changes AS (
    SELECT *, row_number() OVER (PARTITION BY `bucket`, `device`, `avg_cpu`, `readings` ORDER BY `_epoch` DESC, `_place` DESC NULLS LAST, `_pg_xid` DESC) AS `_age`, bool_or(`_new` AND `_net` > 0) OVER (PARTITION BY `bucket`, `device`, `avg_cpu`, `readings`) AS `_raised`
    FROM epochs
    WHERE `_net` <> 0
  ),
  -- A row is alive if the last change raised its count. The values settle a tie between the live rows of a key.
  versions AS (
    SELECT
      `bucket`, `device`, `avg_cpu`, `readings`, `_raised`, `_position`, `_kept` AND row_number() OVER (
        PARTITION BY `bucket`, `device`
        ORDER BY `_net` > 0 DESC, `_epoch` DESC, `_place` DESC NULLS LAST, `_pg_xid` DESC, `avg_cpu` DESC NULLS LAST, `readings` DESC NULLS LAST
      ) = 1 AS `_kept`,
      `_net` > 0 AND row_number() OVER (
        PARTITION BY `bucket`, `device`
        ORDER BY `_net` > 0 DESC, `_epoch` DESC, `_place` DESC NULLS LAST, `_pg_xid` DESC, `avg_cpu` DESC NULLS LAST, `readings` DESC NULLS LAST
      ) = 1 AS `_wins`
    FROM last_changes
    WHERE `_age` = 1
  ),
  by_key AS (
    SELECT
      *,
      bool_or(`_kind` = 'sealed') OVER (PARTITION BY `bucket`, `device`) AS `_sealed`,
      bool_or(`_wins` OR `_raised`) OVER (PARTITION BY `bucket`, `device`) AS `_taken`,
      bool_or(`_kept`) OVER (PARTITION BY `bucket`, `device`) AS `_key_kept`,
      bool_or(`_kind` IN ('mirrored', 'held')) OVER (PARTITION BY `bucket`, `device`) AS `_archived`,
      bool_or(`_wins`) OVER (PARTITION BY `bucket`, `device`, `avg_cpu`, `readings`) AS `_winner`,
      bool_or(`_kind` = 'mirrored') OVER (PARTITION BY `bucket`, `device`, `avg_cpu`, `readings`) AS `_has`,
      row_number() OVER (PARTITION BY `bucket`, `device`, `avg_cpu`, `readings`, `_kind` ORDER BY `_coldtier_run`, `_coldtier_row`) AS `_nth`
    FROM (
      SELECT `bucket`, `device`, `avg_cpu`, `readings`, `_coldtier_run`, `_coldtier_row`, `_coldtier_generation`, `_kind`, FALSE AS `_wins`, FALSE AS `_kept`, FALSE AS `_raised` FROM archived
      UNION ALL
      SELECT `bucket`, `device`, `avg_cpu`, `readings`, NULL, NULL, NULL, CASE WHEN (`_wins` OR `_kept`) THEN 'new' ELSE 'other' END, `_wins`, `_kept`, `_raised` FROM versions
    ) AS both_sides
  ),
  sides AS (
    SELECT
      `bucket`, `device`, `avg_cpu`, `readings`, `_coldtier_run`, `_coldtier_row`, `_coldtier_generation`, `_kind`, CASE WHEN `_kind` IN ('new', 'other') THEN 1 END AS `_order`,
      CASE WHEN CASE WHEN `_kind` = 'mirrored' THEN `_sealed` OR `_winner` AND `_nth` = 1 ELSE `_wins` AND NOT `_sealed` END THEN 1 ELSE 0 END AS `_mirrored`,
      CASE
        WHEN `_kind` = 'held' THEN CASE WHEN `_sealed` OR NOT `_taken` THEN 1 ELSE 0 END
        WHEN `_sealed` THEN 0
        WHEN `_kind` = 'mirrored' THEN CASE WHEN `_key_kept` AND NOT `_taken` THEN 1 ELSE 0 END
        ELSE CASE WHEN `_kept` AND (`_taken` OR NOT `_archived`) THEN 1 ELSE 0 END
      END AS `_held`
    FROM by_key
    WHERE NOT (`_wins` AND `_has`)
  ),
  -- Among equal rows the archived ones come first, and then the events in their order.
  walked AS (
    SELECT
      *, count_if(`_kind` <> 'other') OVER in_turn AS `_copy`,
      sum(`_mirrored`) OVER in_turn AS `_mirrored_so_far`, sum(`_held`) OVER in_turn AS `_held_so_far`
    FROM sides
    ANTI JOIN sealed_ranges ON `_order` IS NOT NULL AND `bucket` >= _coldtier_from AND `bucket` < _coldtier_to
    WINDOW in_turn AS (
      PARTITION BY `bucket`, `device`, `avg_cpu`, `readings`
      ORDER BY `_order` NULLS FIRST, `_kind`, `_coldtier_run` NULLS LAST, `_coldtier_row` ROWS UNBOUNDED PRECEDING
    )
  ),
  -- A running count that stops at zero ends as the sum, less its lowest point. So a delete that finds no row is forgotten.
  counted AS (
    SELECT
      *, bool_or(`_kind` = 'sealed') OVER equal AS `_sealed`,
      sum(`_mirrored`) OVER equal - least(min(`_mirrored_so_far`) OVER equal, 0) AS `_copies`, count_if(`_kind` = 'mirrored') OVER equal AS `_had`,
      sum(`_held`) OVER equal - least(min(`_held_so_far`) OVER equal, 0) AS `_holds`, count_if(`_kind` = 'held') OVER equal AS `_had_held`
    FROM walked
    WINDOW equal AS (PARTITION BY `bucket`, `device`, `avg_cpu`, `readings`)
  ),
  changes AS (
    SELECT
      `bucket`, `device`, `avg_cpu`, `readings`, `_coldtier_run`, `_coldtier_row`,
      CASE WHEN `_copy` > `_holds` THEN FALSE WHEN `_kind` <> 'held' THEN TRUE END AS `_coldtier_held`,
      CASE WHEN `_copy` <= `_holds` AND `_kind` = 'held' THEN `_coldtier_generation` ELSE 1 END AS `_coldtier_generation`,
      CASE WHEN NOT `_order` IS NULL THEN 'add' WHEN _coldtier_stays THEN 'update' ELSE 'remove' END AS _coldtier_action
    FROM (SELECT *, CASE WHEN `_sealed` THEN `_order` IS NULL ELSE `_kind` <> 'other' AND `_copy` <= `_holds` + `_copies` END AS _coldtier_stays FROM counted) AS judged
    WHERE NOT `_sealed` AND (`_copies` <> `_had` OR `_holds` <> `_had_held`) AND (`_order` IS NULL OR _coldtier_stays)
  ),
  moved AS (
    SELECT count(*) AS _coldtier_news FROM (
      SELECT 1 FROM `main`.`cold`.`rollup_metrics_hourly_ledger` WHERE entry > CAST(str_to_map(:survey)['entry'] AS BIGINT)
      UNION ALL
      SELECT 1 FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log` WHERE outcome = 'done' AND ledger_entry = CAST(str_to_map(:survey)['entry'] AS BIGINT) AND entry > CAST(str_to_map(:survey)['logged'] AS BIGINT)
      UNION ALL
      SELECT 1 FROM `main`.`cold`.`rollup_metrics_hourly_archive` WHERE `_coldtier_mark` > CAST(str_to_map(:survey)['base'] AS BIGINT) + CAST(str_to_map(:survey)['applied_to'] AS BIGINT)
    ) AS later
  ),
  failures AS (
    SELECT 'rollup_metrics_hourly: ' || CASE reason
      WHEN 'REDEPLOYED' THEN 'This refresh was written for another definition or format of the archive than the deployed one.' || ' The archive is unchanged. Run `coldtier deploy-views rollup_metrics_hourly`. For a job, then run `coldtier deploy-jobs`, or `coldtier generate` and deploy the bundle. (REDEPLOYED)'
      WHEN 'HISTORY_CHANGED' THEN 'The history has been overwritten, or its columns have changed.' || ' The archive is unchanged. Run `coldtier deploy-views rollup_metrics_hourly` to migrate. Events that the archive has not seen can be drained only while Delta time travel reaches them: by default, for 7 days. (HISTORY_CHANGED)'
      WHEN 'UNREADABLE_EVENT' THEN 'The history has an event with an unknown change type, or without a position or a transaction id.' || ' The archive is unchanged. No event is ever skipped. Check that only the change feed writes to the history, and whether a newer coldtier knows such events. To leave it behind, have the feed write a new snapshot with `coldtier sync resnapshot rollup_metrics_hourly`. (UNREADABLE_EVENT)'
      WHEN 'REMOVALS' THEN coalesce(detail, 'The history removes more than the guard allows.') || ' The archive is unchanged. If the shadow was pruned to save space, keep the rows in the archive with `coldtier refresh rollup_metrics_hourly --keep-removed`. If they should go for good, run `coldtier refresh rollup_metrics_hourly --allow-removals`. (REMOVALS)'
      WHEN 'BEYOND_THE_JOB' THEN coalesce(detail, 'Events have come late or meet imported rows, or a keep or a recomputation is unfinished.') || ' The archive is unchanged. That is beyond the job\'s SQL. Run `coldtier refresh rollup_metrics_hourly`, or wait for a pass of maintain. (BEYOND_THE_JOB)'
      ELSE 'The ledger has lost entries that the archive depends on, or the refresh log is gone.' || ' The archive is unchanged. Run `coldtier deploy-views rollup_metrics_hourly` to mend it from the archive. No archived row is lost. (LOG_DAMAGED)'
    END AS failure
    FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log` WHERE outcome = 'stopped' AND started_at = CAST(str_to_map(:survey)['started_at'] AS TIMESTAMP)
    UNION ALL
    SELECT 'rollup_metrics_hourly: This task got no survey. The archive is unchanged. Run it together with the task that it depends on.' WHERE CAST(str_to_map(:survey)['applied_to'] AS BIGINT) + CAST(str_to_map(:survey)['base'] AS BIGINT) IS NULL
    UNION ALL
    SELECT CASE WHEN NOT (count(*) = CAST(str_to_map(:survey)['events_read'] AS BIGINT) AND coalesce(max(`_timestamp`) = CAST(str_to_map(:survey)['newest_at'] AS TIMESTAMP_NTZ), TRUE)) THEN 'The history changed during the refresh, which wrote nothing. Run it again.' END AS failure
    FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history`
    WHERE `_sort_by` > CAST(str_to_map(:survey)['read_from'] AS BIGINT)
    AND `_sort_by` <= CAST(str_to_map(:survey)['read_to'] AS BIGINT)
  )
  -- A slow run must not undo a later one.
  SELECT changes.*, monotonically_increasing_id() AS _coldtier_number FROM changes CROSS JOIN moved WHERE _coldtier_news = 0
  UNION ALL
  SELECT NULL, NULL, NULL, NULL, NULL, NULL,
  NULL, NULL, CAST(raise_error(failure) AS STRING), NULL
  FROM failures WHERE failure IS NOT NULL
) AS change
ON archive.`_coldtier_run` = change.`_coldtier_run` AND archive.`_coldtier_row` = change.`_coldtier_row`
AND archive.`bucket` <=> change.`bucket`
AND (
  archive.`bucket` IS NULL
  OR archive.`bucket` BETWEEN CAST(split_part(str_to_map(:survey)['window_1'], '/', 1) AS TIMESTAMP) AND CAST(split_part(str_to_map(:survey)['window_1'], '/', 2) AS TIMESTAMP)
  OR archive.`bucket` BETWEEN CAST(split_part(str_to_map(:survey)['window_2'], '/', 1) AS TIMESTAMP) AND CAST(split_part(str_to_map(:survey)['window_2'], '/', 2) AS TIMESTAMP)
  OR archive.`bucket` BETWEEN CAST(split_part(str_to_map(:survey)['window_3'], '/', 1) AS TIMESTAMP) AND CAST(split_part(str_to_map(:survey)['window_3'], '/', 2) AS TIMESTAMP)
)
WHEN MATCHED AND _coldtier_action = 'remove' THEN DELETE
WHEN MATCHED THEN UPDATE SET
  `_coldtier_generation` = change.`_coldtier_generation`,
  `_coldtier_held` = coalesce(change.`_coldtier_held`, archive.`_coldtier_held`),
  `_coldtier_mark` = CAST(str_to_map(:survey)['base'] AS BIGINT) + CAST(str_to_map(:survey)['read_to'] AS BIGINT)
WHEN NOT MATCHED AND _coldtier_action = 'add' THEN INSERT (
  `bucket`, `device`, `avg_cpu`, `readings`, `_coldtier_generation`, `_coldtier_held`,
  `_coldtier_row`, `_coldtier_run`, `_coldtier_mark`
) VALUES (
  change.`bucket`, change.`device`, change.`avg_cpu`, change.`readings`, change.`_coldtier_generation`, change.`_coldtier_held`,
  _coldtier_number, CAST(str_to_map(:survey)['run'] AS BIGINT), CAST(str_to_map(:survey)['base'] AS BIGINT) + CAST(str_to_map(:survey)['read_to'] AS BIGINT)
);

-- 4. Log the run.
INSERT INTO `main`.`cold`.`rollup_metrics_hourly_refresh_log` (
  entry, logged_at, runner, outcome, started_at, run,
  detail, events_read, events_seen, origin, newest_at, read_from,
  is_doubtful, may_remove, rows_added, rows_removed, rows_after, top_mark,
  generation, ledger_entry, reached, recomputes, found_edit
)
WITH
tally AS (
  SELECT count(*) AS rows_now, max(`_coldtier_mark`) AS mark_now, max(`_coldtier_run`) AS run_now FROM `main`.`cold`.`rollup_metrics_hourly_archive`
),
own AS (
  SELECT count(*) AS added FROM `main`.`cold`.`rollup_metrics_hourly_archive` WHERE `_coldtier_run` > CAST(str_to_map(:survey)['last_run'] AS BIGINT)
),
moved AS (
  SELECT count(*) AS _coldtier_news FROM (
    SELECT 1 FROM `main`.`cold`.`rollup_metrics_hourly_ledger` WHERE entry > CAST(str_to_map(:survey)['entry'] AS BIGINT)
    UNION ALL
    SELECT 1 FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log` WHERE outcome = 'done' AND ledger_entry = CAST(str_to_map(:survey)['entry'] AS BIGINT) AND entry > CAST(str_to_map(:survey)['logged'] AS BIGINT)
  ) AS later
),
head AS (
  SELECT coalesce(max(entry), 0) + 1 AS next_entry FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log`
)
SELECT
  next_entry, now(),
  'job',
  'done',
  CAST(str_to_map(:survey)['started_at'] AS TIMESTAMP),
  CAST(str_to_map(:survey)['run'] AS BIGINT),
  str_to_map(:survey)['detail'],
  CAST(str_to_map(:survey)['events_read'] AS BIGINT),
  CAST(str_to_map(:survey)['events_seen'] AS BIGINT),
  str_to_map(:survey)['origin'],
  str_to_map(:survey)['newest_at'],
  CAST(str_to_map(:survey)['read_from'] AS BIGINT),
  CAST(str_to_map(:survey)['is_doubtful'] AS BOOLEAN),
  CAST(str_to_map(:survey)['may_remove'] AS BOOLEAN),
  added,
  greatest(CAST(str_to_map(:survey)['rows_before'] AS BIGINT) + added - rows_now, 0),
  rows_now,
  mark_now,
  1,
  CAST(str_to_map(:survey)['entry'] AS BIGINT),
  CAST(str_to_map(:survey)['read_to'] AS BIGINT),
  FALSE,
  str_to_map(:survey)['detail'] IS NOT NULL
FROM head CROSS JOIN tally CROSS JOIN own CROSS JOIN moved
WHERE _coldtier_news = 0 AND coalesce(mark_now <= CAST(str_to_map(:survey)['base'] AS BIGINT) + CAST(str_to_map(:survey)['applied_to'] AS BIGINT) OR mark_now = CAST(str_to_map(:survey)['base'] AS BIGINT) + CAST(str_to_map(:survey)['read_to'] AS BIGINT), TRUE);
