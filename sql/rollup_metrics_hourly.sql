-- Written by coldtier: edits are overwritten.
-- 1. Now and then, trim old runs from the log. The parameter is the result of the survey task.
MERGE INTO `main`.`cold`.`rollup_metrics_hourly_refresh_log`
USING (
  WITH
  records AS (
    SELECT entry, run, outcome, generation, row_number() OVER (ORDER BY entry DESC) AS age
    FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log`
    WHERE outcome IN ('surveyed', 'started', 'done', 'stopped', 'failed') AND kept IS NULL AND NOT runner LIKE 'edit-%'
    AND NOT (outcome = 'started' AND instr(coalesce(detail, ''), 'The archive was changed outside coldtier') > 0)
    AND NOT (outcome = 'started' AND removing IS NOT NULL AND generation >= 1)
  ),
  finished AS (
    SELECT generation, max(run) AS last_run FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log` WHERE outcome = 'done' AND NOT runner LIKE 'edit-%' GROUP BY generation
  ),
  -- The last finished run on each history stays however old it is, and so does any state after it.
  spent AS (
    SELECT entry FROM records LEFT JOIN finished USING (generation)
    WHERE age > 2000 AND NOT (outcome IN ('migrating', 'deployed', 'started', 'done') AND run >= coalesce(last_run, 0))
  )
  SELECT spent_entry FROM (SELECT entry AS spent_entry, count(*) OVER () AS how_many FROM spent) AS counted
  WHERE how_many >= 200
  AND CAST(str_to_map(:survey)['trims'] AS BOOLEAN)
) AS trimmed
ON entry = spent_entry
AND outcome IN ('surveyed', 'started', 'done', 'stopped', 'failed') AND kept IS NULL AND NOT runner LIKE 'edit-%'
AND NOT (outcome = 'started' AND instr(coalesce(detail, ''), 'The archive was changed outside coldtier') > 0)
AND NOT (outcome = 'started' AND removing IS NOT NULL AND generation >= 1)
WHEN MATCHED THEN DELETE;

-- 2. Start: let the guard look at what the new events remove.
-- If another writer has come between the two tasks, this and the later statements write nothing.
INSERT INTO `main`.`cold`.`rollup_metrics_hourly_refresh_log` (
  `entry`, `logged_at`, `runner`, `outcome`, `reason`, `detail`,
  `rows_added`, `rows_removed`, `run`, `events_read`, `started_at`, `format`,
  `revision`, `generation`, `origin`, `applied_to`, `read_to`, `events_seen`,
  `newest_at`, `keeps`, `resumed`, `appends`, `windows`, `removing`,
  `rows_before`
)
WITH
work AS (
  SELECT
    count(*) AS `events`,
    count_if(`_pg_change_type` IN ('delete', 'update_preimage')) AS `removes`,
    max(CASE
      WHEN `_sort_by` IS NULL OR `_pg_xid` IS NULL THEN 'no position or no transaction id'
      WHEN `_pg_change_type` IN ('insert', 'update_postimage') OR `_pg_change_type` IN ('delete', 'update_preimage') THEN NULL
      ELSE 'the unknown change type ' || coalesce(`_pg_change_type`, 'NULL')
    END) AS `unreadable`,
    CAST(NULL AS STRING) AS windows
  FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history`
  WHERE `_sort_by` IS NULL OR (
    `_sort_by` > CAST(str_to_map(:survey)['applied_to'] AS BIGINT)
    AND `_sort_by` <= CAST(str_to_map(:survey)['read_to'] AS BIGINT)
  )
),
kept_items AS (
  SELECT CAST(split_part(item, ':', 1) AS BIGINT) AS xid, CAST(split_part(item, ':', 2) AS BIGINT) AS low, CAST(split_part(item, ':', 3) AS BIGINT) AS high, split_part(item, ':', 4) AS kind
  FROM (
    SELECT explode(split(kept, ',')) AS item, read_to
    FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log`
    WHERE CAST(str_to_map(:survey)['keeps'] AS BOOLEAN)
    AND kept IS NOT NULL
    AND outcome IN ('migrating', 'deployed', 'started', 'done') AND generation = 1
  ) AS items
),
kept_transactions AS (
  SELECT
    xid,
    low - 34359738368 AS low,
    CASE WHEN kind = 'net' THEN high ELSE low END + 34359738368 AS high,
    kind = 'net' AS net,
    kind = 'erasing' AS erases
  FROM kept_items
  WHERE kind NOT IN ('spared', 'void')
),
spared_deletes AS (
  SELECT xid, low AS place FROM kept_items WHERE kind = 'spared'
),
voided_events AS (
  SELECT low AS place, high AS print FROM kept_items WHERE kind = 'void'
),
-- A transaction counts whole, with the part of it that an earlier run applied.
guarded_events AS (
  SELECT
    `_pg_xid` AS xid,
    coalesce(`_pg_lsn`, 0) AS lsn,
    `_sort_by` > CAST(str_to_map(:survey)['guard_from'] AS BIGINT) AS is_new,
    CASE WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN 1 ELSE -1 END AS removal,
    CASE WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN `bucket` END AS removed_at,
    FALSE AS is_old
  FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history` AS e
  WHERE `_pg_xid` BETWEEN CAST(str_to_map(:survey)['first_xid'] AS BIGINT) AND CAST(str_to_map(:survey)['last_xid'] AS BIGINT)
  AND coalesce(`_pg_lsn` > CAST(str_to_map(:survey)['first_lsn'] AS BIGINT) - 34359738368, TRUE)
  AND `_sort_by` <= CAST(str_to_map(:survey)['read_to'] AS BIGINT)
  AND (
    NOT CAST(str_to_map(:survey)['keeps'] AS BOOLEAN)
    OR (
      NOT EXISTS (
        SELECT 1 FROM kept_transactions AS k
        WHERE k.xid = e.`_pg_xid` AND coalesce(e.`_pg_lsn`, 0) >= k.low AND coalesce(e.`_pg_lsn`, 0) <= k.high
          AND (e.`_pg_change_type` = 'delete' OR NOT k.net AND e.`_pg_change_type` IN ('delete', 'update_preimage'))
      )
      OR EXISTS (SELECT 1 FROM spared_deletes AS s WHERE s.xid = e.`_pg_xid` AND s.place = e.`_sort_by` AND e.`_pg_change_type` = 'delete')
    )
    AND NOT EXISTS (SELECT 1 FROM voided_events AS v WHERE v.place = coalesce(e.`_sort_by`, 0) AND v.print = xxhash64(e.`_pg_change_type`, isnull(e.`_pg_change_type`), e.`_pg_lsn`, isnull(e.`_pg_lsn`), e.`_pg_xid`, isnull(e.`_pg_xid`), e.`_timestamp`, isnull(e.`_timestamp`), e.`_sort_by`, isnull(e.`_sort_by`), e.`bucket`, isnull(e.`bucket`), e.`device`, isnull(e.`device`), e.`avg_cpu`, isnull(e.`avg_cpu`), e.`readings`, isnull(e.`readings`)))
  )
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
      FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log`
      WHERE CAST(str_to_map(:survey)['late'] AS BOOLEAN)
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
    CAST(NULL AS STRING) AS ignored,
    CASE
      WHEN removals > 10000 THEN 'The history removes ' || CAST(removals AS STRING) || ' row(s)' || coalesce(', dated ' || CAST(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(low) AS STRING) || 'Z' || ' to ' || CAST(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(high) AS STRING) || 'Z', '') || ', which is more than max_removed (10000).'
    END AS objection
  FROM removed
),
scanned AS (
  SELECT * FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history` WHERE `_sort_by` <= CAST(str_to_map(:survey)['windows'] AS BIGINT)
  AND str_to_map(:survey)['windows'] <> '-9223372036854775807'
),
kept_events AS (
  SELECT
    *,
    row_number() OVER (PARTITION BY `bucket`, `device`, `avg_cpu`, `readings`, `_pg_xid`, `_pg_change_type` ORDER BY `_sort_by`)
      <= sum(CASE WHEN `_pg_change_type` = 'delete' THEN 0 ELSE CASE WHEN `_pg_change_type` IN ('insert', 'update_postimage') THEN 1 WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN -1 ELSE 0 END END) OVER (PARTITION BY `bucket`, `device`, `avg_cpu`, `readings`, `_pg_xid`) AS `_offset`
  FROM scanned AS e
  WHERE EXISTS (
    SELECT 1 FROM kept_transactions AS k
    WHERE k.xid = e.`_pg_xid` AND coalesce(e.`_pg_lsn`, 0) >= k.low AND coalesce(e.`_pg_lsn`, 0) <= k.high
      AND k.net
  )
    AND NOT EXISTS (SELECT 1 FROM spared_deletes AS s WHERE s.xid = e.`_pg_xid` AND s.place = e.`_sort_by` AND e.`_pg_change_type` = 'delete')
    AND NOT EXISTS (SELECT 1 FROM voided_events AS v WHERE v.place = coalesce(e.`_sort_by`, 0) AND v.print = xxhash64(e.`_pg_change_type`, isnull(e.`_pg_change_type`), e.`_pg_lsn`, isnull(e.`_pg_lsn`), e.`_pg_xid`, isnull(e.`_pg_xid`), e.`_timestamp`, isnull(e.`_timestamp`), e.`_sort_by`, isnull(e.`_sort_by`), e.`bucket`, isnull(e.`bucket`), e.`device`, isnull(e.`device`), e.`avg_cpu`, isnull(e.`avg_cpu`), e.`readings`, isnull(e.`readings`)))
),
-- An erasing delete counts only if it has no voided insert. Then that insert was on its way, and it cancels that.
erased_events AS (
  SELECT
    *,
    NOT `_void`
      AND row_number() OVER (PARTITION BY `bucket`, `device`, `avg_cpu`, `readings`, `_void` ORDER BY `_sort_by`)
        > sum(CASE WHEN `_void` THEN CASE WHEN `_pg_change_type` IN ('insert', 'update_postimage') THEN 1 WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN -1 ELSE 0 END ELSE 0 END) OVER (PARTITION BY `bucket`, `device`, `avg_cpu`, `readings`) AS `_offset`
  FROM (
    SELECT e.*, v.print IS NOT NULL AS `_void`
    FROM scanned AS e
    SEMI JOIN (SELECT xid FROM kept_items WHERE kind IN ('void', 'erasing')) AS t ON t.xid = e.`_pg_xid`
    LEFT JOIN (SELECT DISTINCT place, print FROM voided_events) AS v ON v.place = coalesce(e.`_sort_by`, 0) AND v.print = xxhash64(e.`_pg_change_type`, isnull(e.`_pg_change_type`), e.`_pg_lsn`, isnull(e.`_pg_lsn`), e.`_pg_xid`, isnull(e.`_pg_xid`), e.`_timestamp`, isnull(e.`_timestamp`), e.`_sort_by`, isnull(e.`_sort_by`), e.`bucket`, isnull(e.`bucket`), e.`device`, isnull(e.`device`), e.`avg_cpu`, isnull(e.`avg_cpu`), e.`readings`, isnull(e.`readings`))
  ) AS e
  WHERE `_void` OR e.`_pg_change_type` IN ('delete', 'update_preimage') AND EXISTS (
    SELECT 1 FROM kept_transactions AS k
    WHERE k.xid = e.`_pg_xid` AND coalesce(e.`_pg_lsn`, 0) >= k.low AND coalesce(e.`_pg_lsn`, 0) <= k.high
      AND k.erases
  )
),
events AS (
  SELECT `_pg_change_type`, `_pg_lsn`, `_pg_xid`, `_timestamp`, `_sort_by`, `bucket`,
  `device`, `avg_cpu`, `readings`
  FROM scanned AS e
  WHERE (
    NOT CAST(str_to_map(:survey)['keeps'] AS BOOLEAN)
    OR (
      NOT EXISTS (
        SELECT 1 FROM kept_transactions AS k
        WHERE k.xid = e.`_pg_xid` AND coalesce(e.`_pg_lsn`, 0) >= k.low AND coalesce(e.`_pg_lsn`, 0) <= k.high
          AND (e.`_pg_change_type` = 'delete' OR NOT k.net AND e.`_pg_change_type` IN ('delete', 'update_preimage'))
      )
      OR EXISTS (SELECT 1 FROM spared_deletes AS s WHERE s.xid = e.`_pg_xid` AND s.place = e.`_sort_by` AND e.`_pg_change_type` = 'delete')
    )
    AND NOT EXISTS (SELECT 1 FROM voided_events AS v WHERE v.place = coalesce(e.`_sort_by`, 0) AND v.print = xxhash64(e.`_pg_change_type`, isnull(e.`_pg_change_type`), e.`_pg_lsn`, isnull(e.`_pg_lsn`), e.`_pg_xid`, isnull(e.`_pg_xid`), e.`_timestamp`, isnull(e.`_timestamp`), e.`_sort_by`, isnull(e.`_sort_by`), e.`bucket`, isnull(e.`bucket`), e.`device`, isnull(e.`device`), e.`avg_cpu`, isnull(e.`avg_cpu`), e.`readings`, isnull(e.`readings`)))
  )
  UNION ALL
  SELECT `_pg_change_type`, `_pg_lsn`, `_pg_xid`, `_timestamp`, `_sort_by`, `bucket`,
  `device`, `avg_cpu`, `readings`
  FROM kept_events
  WHERE `_pg_change_type` = 'delete' AND `_offset` AND CAST(str_to_map(:survey)['keeps'] AS BOOLEAN)
  UNION ALL
  SELECT `_pg_change_type`, `_pg_lsn`, `_pg_xid`, `_timestamp`, `_sort_by`, `bucket`,
  `device`, `avg_cpu`, `readings`
  FROM erased_events
  WHERE `_offset` AND CAST(str_to_map(:survey)['keeps'] AS BOOLEAN)
),
changes_of_count AS (
  SELECT
    `bucket`, `device`, `avg_cpu`, `readings`,
    `_pg_xid`,
    sum(CASE WHEN `_pg_change_type` IN ('insert', 'update_postimage') THEN 1 WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN -1 ELSE 0 END) AS `_net`,
    min(`_sort_by`) AS `_place`,
    min(`_timestamp`) AS `_at`,
    min(`_pg_lsn`) AS `_lsn`
  FROM events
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
  SELECT *, row_number() OVER (PARTITION BY `bucket`, `device`, `avg_cpu`, `readings` ORDER BY `_epoch` DESC, `_place` DESC NULLS LAST, `_pg_xid` DESC) AS `_age`
  FROM epochs
  WHERE `_net` <> 0
),
-- A row is alive if the last change raised its count. The values settle a tie between the live rows of a key.
versions AS (
  SELECT
    `bucket`, `device`, `avg_cpu`, `readings`,
    `_net` > 0 AND row_number() OVER (
      PARTITION BY `bucket`, `device`
      ORDER BY `_net` > 0 DESC, `_epoch` DESC, `_place` DESC NULLS LAST, `_pg_xid` DESC, `avg_cpu` DESC NULLS LAST, `readings` DESC NULLS LAST
    ) = 1 AS `_wins`
  FROM last_changes
  WHERE `_age` = 1
),
both_sides AS (
  SELECT `bucket`, `device`, `avg_cpu`, `readings`, CASE WHEN `_wins` THEN 1 ELSE 0 END AS `_sign`, CAST(NULL AS BOOLEAN) AS `_ours`
  FROM versions
  UNION ALL
  SELECT `bucket`, `device`, `avg_cpu`, `readings`, 0, `_coldtier_generation` IS NOT NULL
  FROM `main`.`cold`.`rollup_metrics_hourly_archive`
  WHERE coalesce(`_coldtier_generation` = 1, TRUE)
  AND str_to_map(:survey)['windows'] <> '-9223372036854775807'
),
audited AS (
  SELECT
    greatest(sum(`_sign`), 0) - count(`_ours`) AS missing,
    count_if(`_ours`) - greatest(sum(`_sign`), 0) AS surplus
  FROM both_sides AS e
  ANTI JOIN (
    SELECT xxhash64(`bucket`, `device`) AS `_hash` FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history` WHERE `_sort_by` > CAST(str_to_map(:survey)['windows'] AS BIGINT)
    AND str_to_map(:survey)['windows'] <> '-9223372036854775807'
  ) AS touched ON touched.`_hash` = xxhash64(e.`bucket`, e.`device`)
  GROUP BY `bucket`, `device`, `avg_cpu`, `readings`
),
audit AS (
  SELECT coalesce(sum(greatest(missing, 0)), 0) AS missing, coalesce(sum(greatest(surplus, 0)), 0) AS surplus FROM audited
),
archive_now AS (
  SELECT count(*) AS archived, max(`_coldtier_run`) AS newest FROM `main`.`cold`.`rollup_metrics_hourly_archive`
),
findings AS (
  SELECT
    work.*,
    guard.*,
    archived,
    missing,
    newest > (SELECT max(run) FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log` WHERE outcome IN ('migrating', 'deployed', 'started', 'done')) AS outruns_log,
    'The archive was changed outside coldtier: it lacks ' || CAST(missing AS STRING) || ' row(s) that the history holds.' AS lack,
    CASE WHEN surplus > 0 THEN 'The history does not account for ' || CAST(surplus AS STRING) || ' of its rows.' END AS excess,
    'The history has an event with ' || unreadable || '.' AS oddity
  FROM work CROSS JOIN guard CROSS JOIN audit CROSS JOIN archive_now
),
judged AS (
  SELECT
    *,
    CASE
      WHEN left(str_to_map(:survey)['revision'], 12) <> 'cfb21d476344' OR CAST(str_to_map(:survey)['format'] AS INT) <> 5 THEN 'REDEPLOYED'
      WHEN str_to_map(:survey)['reason'] = 'REDEPLOYED' THEN 'REDEPLOYED'
      WHEN str_to_map(:survey)['origin'] IS NOT NULL AND (
        SELECT 1 FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history` WHERE `_timestamp` = CAST(str_to_map(:survey)['origin'] AS TIMESTAMP_NTZ) LIMIT 1
      ) IS NULL THEN 'HISTORY_CHANGED'
      WHEN str_to_map(:survey)['reason'] IS NOT NULL THEN str_to_map(:survey)['reason']
      WHEN str_to_map(:survey)['rows_left'] IS NOT NULL AND outruns_log THEN 'LOG_DAMAGED'
      WHEN missing > 0 THEN 'ARCHIVE_CHANGED'
      WHEN unreadable IS NOT NULL THEN 'UNREADABLE_EVENT'
      WHEN removes_old OR objection IS NOT NULL AND NOT (archived = 0 AND str_to_map(:survey)['guard_from'] = '-9223372036854775807' AND NOT CAST(str_to_map(:survey)['late'] AS BOOLEAN)) THEN 'REMOVALS'
    END AS obstacle
  FROM findings
),
verdict AS (
  SELECT
    *,
    obstacle IS NULL AND CAST(str_to_map(:survey)['idle'] AS BOOLEAN) AS idle,
    CASE
      WHEN obstacle = 'ARCHIVE_CHANGED' THEN lack
      WHEN obstacle = 'UNREADABLE_EVENT' THEN oddity
      WHEN obstacle = 'REMOVALS' THEN objection
      WHEN obstacle IS NULL THEN nullif(concat_ws(' ', 'The archive was changed outside coldtier: it has ' || str_to_map(:survey)['rows_found'] || ' row(s), and the last refresh left ' || str_to_map(:survey)['rows_left'] || '.', excess, oddity, objection, ignored), '')
    END AS explanation
  FROM judged
),
head AS (
  SELECT
    coalesce(max(entry), 0) + 1 AS next_entry,
    coalesce(max(run), 0) + 1 AS next_run,
    max(CASE WHEN outcome IN ('migrating', 'deployed', 'started', 'done') THEN entry END) AS state_entry,
    max(CASE WHEN outcome IN ('migrating', 'deployed', 'started', 'done') THEN run END) AS state_run,
    max(CASE WHEN outcome = 'done' THEN run END) AS done_run
  FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log`
)
SELECT
  head.next_entry AS `entry`,
  now() AS `logged_at`,
  'job' AS `runner`,
  CASE WHEN idle THEN 'done' WHEN obstacle IS NULL THEN 'started' ELSE 'stopped' END AS `outcome`,
  obstacle AS `reason`,
  explanation AS `detail`,
  CASE WHEN idle THEN 0 END AS `rows_added`,
  CASE WHEN idle THEN 0 END AS `rows_removed`,
  CAST(str_to_map(:survey)['run'] AS BIGINT) AS `run`,
  coalesce(events, 0) AS `events_read`,
  CAST(str_to_map(:survey)['started_at'] AS TIMESTAMP) AS `started_at`,
  CAST(str_to_map(:survey)['format'] AS INT) AS `format`,
  str_to_map(:survey)['revision'] AS `revision`,
  CAST(str_to_map(:survey)['generation'] AS INT) AS `generation`,
  str_to_map(:survey)['origin'] AS `origin`,
  str_to_map(:survey)['applied_to'] AS `applied_to`,
  str_to_map(:survey)['read_to'] AS `read_to`,
  CAST(str_to_map(:survey)['events_seen'] AS BIGINT) AS `events_seen`,
  str_to_map(:survey)['newest_at'] AS `newest_at`,
  CAST(str_to_map(:survey)['keeps'] AS BOOLEAN) AS `keeps`,
  CAST(str_to_map(:survey)['resumed'] AS BOOLEAN) AS `resumed`,
  removes = 0 AS `appends`,
  CASE WHEN idle THEN str_to_map(:survey)['tally'] ELSE verdict.windows END AS `windows`,
  verdict.items AS `removing`,
  coalesce(CAST(str_to_map(:survey)['rows_before'] AS BIGINT), archived) AS `rows_before`
FROM verdict CROSS JOIN head WHERE head.state_entry = CAST(str_to_map(:survey)['follows'] AS BIGINT);

-- 3. Fail the task if the run has stopped.
WITH
basis AS (
  SELECT * FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log` WHERE outcome IN ('migrating', 'deployed', 'started', 'done') OR runner = 'job' AND started_at = CAST(str_to_map(:survey)['started_at'] AS TIMESTAMP) ORDER BY entry DESC LIMIT 1
)
SELECT CASE
  WHEN CAST(str_to_map(:survey)['follows'] AS BIGINT) IS NULL THEN raise_error('rollup_metrics_hourly: This task got no survey. The archive is unchanged. Run it together with the task that it depends on.')
  WHEN outcome = 'stopped' THEN raise_error('rollup_metrics_hourly: ' || CASE reason
    WHEN 'HISTORY_CHANGED' THEN coalesce(detail, 'The history has been overwritten, or its columns have changed.')
      || ' The archive is unchanged. Run `coldtier deploy-views rollup_metrics_hourly` to migrate. Events that the archive has not seen can be drained only while Delta time travel reaches them: by default, for 7 days. (HISTORY_CHANGED)'
    WHEN 'REDEPLOYED' THEN coalesce(detail, 'This refresh was written for another definition or format of the archive than the deployed one.')
      || ' The archive is unchanged. Run `coldtier deploy-views rollup_metrics_hourly`. For a job, then run `coldtier deploy-jobs`, or `coldtier generate` and deploy the bundle. (REDEPLOYED)'
    WHEN 'UNREADABLE_EVENT' THEN coalesce(detail, 'The history has an event that cannot be read.')
      || ' The archive is unchanged. No event is ever skipped. Check that only the change feed writes to the history, and whether a newer coldtier knows such events. To leave it behind, have the feed write a new snapshot with `coldtier sync resnapshot rollup_metrics_hourly`. (UNREADABLE_EVENT)'
    WHEN 'REMOVALS' THEN coalesce(detail, 'The history removes more than the guard allows.')
      || ' The archive is unchanged. If the shadow was pruned to save space, keep the rows in the archive with `coldtier refresh rollup_metrics_hourly --keep-removed`. If they should go for good, run `coldtier refresh rollup_metrics_hourly --allow-removals`. (REMOVALS)'
    WHEN 'ARCHIVE_CHANGED' THEN coalesce(detail, 'The archive was changed outside coldtier.')
      || ' The archive is unchanged. Undo that change with RESTORE TABLE, which also brings back rows that only the archive had. Or put back what the history holds with `coldtier refresh rollup_metrics_hourly --full`. (ARCHIVE_CHANGED)'
    WHEN 'LOG_DAMAGED' THEN coalesce(detail, 'The refresh log has lost entries that the archive depends on.')
      || ' The archive is unchanged. Run `coldtier deploy-views rollup_metrics_hourly` to mend it from the archive. No archived row is lost. (LOG_DAMAGED)'
    WHEN 'OVERTAKEN' THEN coalesce(detail, 'Another refresh started at the same moment.')
      || ' The archive is unchanged. Run it again. (OVERTAKEN)'
  END)
END AS failure
FROM basis;

-- 4. Recompute the rows that the new events touch, and apply the difference in one commit.
MERGE INTO `main`.`cold`.`rollup_metrics_hourly_archive` AS archive
USING (
  WITH
  arrived AS (
    SELECT
      count(*) AS events,
      count_if(`_pg_change_type` IN ('delete', 'update_preimage')) AS removes,
      CAST(max(`_sort_by`) AS STRING) AS read_to,
      CAST(min(`_timestamp`) AS STRING) AS oldest_at,
      CAST(max(`_timestamp`) AS STRING) AS newest_at,
      min(`_pg_xid`) AS first_xid,
      max(`_pg_xid`) AS last_xid,
      min(`_pg_lsn`) AS first_lsn
    FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history`
    WHERE `_sort_by` > CAST(str_to_map(:survey)['read_to'] AS BIGINT)
  ),
  -- surplus: how many more events lie up to the cursor than did when it was set.
  counted AS (
    SELECT
      arrived.*,
      (SELECT count(*) FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history`) - arrived.events - CAST(str_to_map(:survey)['events_seen'] AS BIGINT) AS surplus,
      str_to_map(:survey)['origin'] IS NOT NULL AND (
        SELECT 1 FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history` WHERE `_timestamp` = CAST(str_to_map(:survey)['origin'] AS TIMESTAMP_NTZ) LIMIT 1
      ) IS NULL AS origin_gone
    FROM arrived
  ),
  history_now AS (
    SELECT *, origin_gone OR surplus < 0 AS overwritten FROM counted
  ),
  -- The hash only narrows the search. Rows are compared by their values.
  touched AS (
    SELECT xxhash64(`bucket`, `device`) AS `_hash`
    FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history`
    WHERE `_sort_by` > CAST(str_to_map(:survey)['applied_to'] AS BIGINT)
    AND `_sort_by` <= CAST(str_to_map(:survey)['read_to'] AS BIGINT)
  ),
  kept_items AS (
    SELECT CAST(split_part(item, ':', 1) AS BIGINT) AS xid, CAST(split_part(item, ':', 2) AS BIGINT) AS low, CAST(split_part(item, ':', 3) AS BIGINT) AS high, split_part(item, ':', 4) AS kind
    FROM (
      SELECT explode(split(kept, ',')) AS item, read_to
      FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log`
      WHERE CAST(str_to_map(:survey)['keeps'] AS BOOLEAN)
      AND kept IS NOT NULL
      AND outcome IN ('migrating', 'deployed', 'started', 'done') AND generation = 1
    ) AS items
  ),
  kept_transactions AS (
    SELECT
      xid,
      low - 34359738368 AS low,
      CASE WHEN kind = 'net' THEN high ELSE low END + 34359738368 AS high,
      kind = 'net' AS net,
      kind = 'erasing' AS erases
    FROM kept_items
    WHERE kind NOT IN ('spared', 'void')
  ),
  spared_deletes AS (
    SELECT xid, low AS place FROM kept_items WHERE kind = 'spared'
  ),
  voided_events AS (
    SELECT low AS place, high AS print FROM kept_items WHERE kind = 'void'
  ),
  scanned AS (
    SELECT * FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history`
    WHERE `_sort_by` > CAST(str_to_map(:survey)['applied_to'] AS BIGINT)
    AND `_sort_by` <= CAST(str_to_map(:survey)['read_to'] AS BIGINT)
    UNION ALL
    SELECT e.*
    FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history` AS e
    SEMI JOIN touched ON touched.`_hash` = xxhash64(e.`bucket`, e.`device`)
    WHERE `_sort_by` <= CAST(str_to_map(:survey)['applied_to'] AS BIGINT)
    AND (
      CAST(str_to_map(:survey)['late'] AS BOOLEAN)
      OR `bucket` IS NULL
      OR `bucket` BETWEEN CAST(str_to_map(:survey)['from_1'] AS TIMESTAMP)
        AND CAST(str_to_map(:survey)['to_1'] AS TIMESTAMP)
      OR `bucket` BETWEEN CAST(str_to_map(:survey)['from_2'] AS TIMESTAMP)
        AND CAST(str_to_map(:survey)['to_2'] AS TIMESTAMP)
      OR `bucket` BETWEEN CAST(str_to_map(:survey)['from_3'] AS TIMESTAMP)
        AND CAST(str_to_map(:survey)['to_3'] AS TIMESTAMP)
    )
  ),
  kept_events AS (
    SELECT
      *,
      row_number() OVER (PARTITION BY `bucket`, `device`, `avg_cpu`, `readings`, `_pg_xid`, `_pg_change_type` ORDER BY `_sort_by`)
        <= sum(CASE WHEN `_pg_change_type` = 'delete' THEN 0 ELSE CASE WHEN `_pg_change_type` IN ('insert', 'update_postimage') THEN 1 WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN -1 ELSE 0 END END) OVER (PARTITION BY `bucket`, `device`, `avg_cpu`, `readings`, `_pg_xid`) AS `_offset`
    FROM scanned AS e
    WHERE EXISTS (
      SELECT 1 FROM kept_transactions AS k
      WHERE k.xid = e.`_pg_xid` AND coalesce(e.`_pg_lsn`, 0) >= k.low AND coalesce(e.`_pg_lsn`, 0) <= k.high
        AND k.net
    )
      AND NOT EXISTS (SELECT 1 FROM spared_deletes AS s WHERE s.xid = e.`_pg_xid` AND s.place = e.`_sort_by` AND e.`_pg_change_type` = 'delete')
      AND NOT EXISTS (SELECT 1 FROM voided_events AS v WHERE v.place = coalesce(e.`_sort_by`, 0) AND v.print = xxhash64(e.`_pg_change_type`, isnull(e.`_pg_change_type`), e.`_pg_lsn`, isnull(e.`_pg_lsn`), e.`_pg_xid`, isnull(e.`_pg_xid`), e.`_timestamp`, isnull(e.`_timestamp`), e.`_sort_by`, isnull(e.`_sort_by`), e.`bucket`, isnull(e.`bucket`), e.`device`, isnull(e.`device`), e.`avg_cpu`, isnull(e.`avg_cpu`), e.`readings`, isnull(e.`readings`)))
  ),
  -- An erasing delete counts only if it has no voided insert. Then that insert was on its way, and it cancels that.
  erased_events AS (
    SELECT
      *,
      NOT `_void`
        AND row_number() OVER (PARTITION BY `bucket`, `device`, `avg_cpu`, `readings`, `_void` ORDER BY `_sort_by`)
          > sum(CASE WHEN `_void` THEN CASE WHEN `_pg_change_type` IN ('insert', 'update_postimage') THEN 1 WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN -1 ELSE 0 END ELSE 0 END) OVER (PARTITION BY `bucket`, `device`, `avg_cpu`, `readings`) AS `_offset`
    FROM (
      SELECT e.*, v.print IS NOT NULL AS `_void`
      FROM scanned AS e
      SEMI JOIN (SELECT xid FROM kept_items WHERE kind IN ('void', 'erasing')) AS t ON t.xid = e.`_pg_xid`
      LEFT JOIN (SELECT DISTINCT place, print FROM voided_events) AS v ON v.place = coalesce(e.`_sort_by`, 0) AND v.print = xxhash64(e.`_pg_change_type`, isnull(e.`_pg_change_type`), e.`_pg_lsn`, isnull(e.`_pg_lsn`), e.`_pg_xid`, isnull(e.`_pg_xid`), e.`_timestamp`, isnull(e.`_timestamp`), e.`_sort_by`, isnull(e.`_sort_by`), e.`bucket`, isnull(e.`bucket`), e.`device`, isnull(e.`device`), e.`avg_cpu`, isnull(e.`avg_cpu`), e.`readings`, isnull(e.`readings`))
    ) AS e
    WHERE `_void` OR e.`_pg_change_type` IN ('delete', 'update_preimage') AND EXISTS (
      SELECT 1 FROM kept_transactions AS k
      WHERE k.xid = e.`_pg_xid` AND coalesce(e.`_pg_lsn`, 0) >= k.low AND coalesce(e.`_pg_lsn`, 0) <= k.high
        AND k.erases
    )
  ),
  events AS (
    SELECT `_pg_change_type`, `_pg_lsn`, `_pg_xid`, `_timestamp`, `_sort_by`, `bucket`,
    `device`, `avg_cpu`, `readings`
    FROM scanned AS e
    WHERE (
      NOT CAST(str_to_map(:survey)['keeps'] AS BOOLEAN)
      OR (
        NOT EXISTS (
          SELECT 1 FROM kept_transactions AS k
          WHERE k.xid = e.`_pg_xid` AND coalesce(e.`_pg_lsn`, 0) >= k.low AND coalesce(e.`_pg_lsn`, 0) <= k.high
            AND (e.`_pg_change_type` = 'delete' OR NOT k.net AND e.`_pg_change_type` IN ('delete', 'update_preimage'))
        )
        OR EXISTS (SELECT 1 FROM spared_deletes AS s WHERE s.xid = e.`_pg_xid` AND s.place = e.`_sort_by` AND e.`_pg_change_type` = 'delete')
      )
      AND NOT EXISTS (SELECT 1 FROM voided_events AS v WHERE v.place = coalesce(e.`_sort_by`, 0) AND v.print = xxhash64(e.`_pg_change_type`, isnull(e.`_pg_change_type`), e.`_pg_lsn`, isnull(e.`_pg_lsn`), e.`_pg_xid`, isnull(e.`_pg_xid`), e.`_timestamp`, isnull(e.`_timestamp`), e.`_sort_by`, isnull(e.`_sort_by`), e.`bucket`, isnull(e.`bucket`), e.`device`, isnull(e.`device`), e.`avg_cpu`, isnull(e.`avg_cpu`), e.`readings`, isnull(e.`readings`)))
    )
    UNION ALL
    SELECT `_pg_change_type`, `_pg_lsn`, `_pg_xid`, `_timestamp`, `_sort_by`, `bucket`,
    `device`, `avg_cpu`, `readings`
    FROM kept_events
    WHERE `_pg_change_type` = 'delete' AND `_offset` AND CAST(str_to_map(:survey)['keeps'] AS BOOLEAN)
    UNION ALL
    SELECT `_pg_change_type`, `_pg_lsn`, `_pg_xid`, `_timestamp`, `_sort_by`, `bucket`,
    `device`, `avg_cpu`, `readings`
    FROM erased_events
    WHERE `_offset` AND CAST(str_to_map(:survey)['keeps'] AS BOOLEAN)
  ),
  archived AS (
    SELECT e.*
    FROM `main`.`cold`.`rollup_metrics_hourly_archive` AS e
    SEMI JOIN touched ON touched.`_hash` = xxhash64(e.`bucket`, e.`device`)
    WHERE TRUE
    AND (
      CAST(str_to_map(:survey)['late'] AS BOOLEAN)
      OR `bucket` IS NULL
      OR `bucket` BETWEEN CAST(str_to_map(:survey)['from_1'] AS TIMESTAMP)
        AND CAST(str_to_map(:survey)['to_1'] AS TIMESTAMP)
      OR `bucket` BETWEEN CAST(str_to_map(:survey)['from_2'] AS TIMESTAMP)
        AND CAST(str_to_map(:survey)['to_2'] AS TIMESTAMP)
      OR `bucket` BETWEEN CAST(str_to_map(:survey)['from_3'] AS TIMESTAMP)
        AND CAST(str_to_map(:survey)['to_3'] AS TIMESTAMP)
    )
  ),
  changes_of_count AS (
    SELECT
      `bucket`, `device`, `avg_cpu`, `readings`,
      `_pg_xid`,
      sum(CASE WHEN `_pg_change_type` IN ('insert', 'update_postimage') THEN 1 WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN -1 ELSE 0 END) AS `_net`,
      min(`_sort_by`) AS `_place`,
      min(`_sort_by`) AS `_position`,
      min(`_timestamp`) AS `_at`,
      min(`_pg_lsn`) AS `_lsn`
    FROM events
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
    SELECT *, row_number() OVER (PARTITION BY `bucket`, `device`, `avg_cpu`, `readings` ORDER BY `_epoch` DESC, `_place` DESC NULLS LAST, `_pg_xid` DESC) AS `_age`
    FROM epochs
    WHERE `_net` <> 0
  ),
  -- A row is alive if the last change raised its count. The values settle a tie between the live rows of a key.
  versions AS (
    SELECT
      `bucket`, `device`, `avg_cpu`, `readings`, `_position`,
      `_net` > 0 AND row_number() OVER (
        PARTITION BY `bucket`, `device`
        ORDER BY `_net` > 0 DESC, `_epoch` DESC, `_place` DESC NULLS LAST, `_pg_xid` DESC, `avg_cpu` DESC NULLS LAST, `readings` DESC NULLS LAST
      ) = 1 AS `_wins`
    FROM last_changes
    WHERE `_age` = 1
  ),
  both_sides AS (
    SELECT
      `bucket`, `device`, `avg_cpu`, `readings`,
      0 AS `_sign`, coalesce(`_coldtier_generation`, 1) AS `_coldtier_generation`, `_coldtier_run`, `_coldtier_row`,
      CASE WHEN `_coldtier_generation` IS NULL THEN coalesce(`_coldtier_offered`, 9223372036854775807) END AS `_until`, CAST(NULL AS BIGINT) AS `_removed_at`
    FROM archived
    UNION ALL
    SELECT
      `bucket`, `device`, `avg_cpu`, `readings`,
      CASE WHEN `_wins` THEN 1 ELSE 0 END, CAST(NULL AS INT), NULL, NULL,
      NULL, CASE WHEN `_wins` THEN 9223372036854775807 ELSE `_position` END
    FROM versions
  ),
  -- Ids for new rows. Equal rows share one of 1,024 groups, so the next step needs no shuffle or sort of its own.
  numbered AS (
    SELECT
      *,
      0 + `_group` * 1000000000000
        + row_number() OVER (PARTITION BY `_group` ORDER BY `bucket`, `device`, `avg_cpu`, `readings`, `_rank` DESC, `_coldtier_run` NULLS FIRST, `_coldtier_row`) AS `_number`
    FROM (
      SELECT *, CASE WHEN `_coldtier_generation` = 1 THEN 2 ELSE `_sign` END AS `_rank`, CAST(xxhash64(`bucket`) & 1023 AS BIGINT) AS `_group`
      FROM both_sides
    ) AS grouped
  ),
  -- Among equal rows the archived ones come first, then the inserts. As many stay as the history has copies.
  lined_up AS (
    SELECT
      *,
      sum(`_sign`) OVER (
        PARTITION BY `_group`, `bucket`, `device`, `avg_cpu`, `readings`
        ORDER BY `_rank` DESC, `_coldtier_run` NULLS FIRST, `_coldtier_row`
        ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
      ) AS `_copies`,
      max(`_removed_at`) OVER (
        PARTITION BY `_group`, `bucket`, `device`
      ) AS `_released`,
      row_number() OVER (
        PARTITION BY `_group`, `bucket`, `device`, `avg_cpu`, `readings`
        ORDER BY `_rank` DESC, `_coldtier_run` NULLS FIRST, `_coldtier_row`
      ) AS `_copy`
    FROM numbered
  ),
  compared AS (
    SELECT
      `bucket`, `device`, `avg_cpu`, `readings`, `_coldtier_generation`, `_coldtier_run`,
      `_coldtier_row`, `_number`,
      CASE
        WHEN `_coldtier_generation` = 1 AND `_copy` > `_copies` AND NOT coalesce(coalesce(`_released`, `_until`) <= `_until`, FALSE) THEN 'remove'
        WHEN `_sign` = 1 AND `_copy` <= `_copies` THEN 'add'
      END AS `_action`
    FROM lined_up
  ),
  changes AS (
    SELECT * FROM compared WHERE `_action` IS NOT NULL
  )
  SELECT
    `bucket`, `device`, `avg_cpu`, `readings`,
    coalesce(`_coldtier_run`, CAST(str_to_map(:survey)['run'] AS BIGINT)) AS `_coldtier_run`,
    coalesce(`_coldtier_row`, `_number`) AS `_coldtier_row`,
    `_action`
  FROM changes
  -- A slow run must not bring back what a later one removed.
  WHERE NOT CAST(str_to_map(:survey)['idle'] AS BOOLEAN)
  AND (
    SELECT max(CASE WHEN outcome = 'started' AND runner = 'job'
    AND `run` = CAST(str_to_map(:survey)['run'] AS BIGINT)
    AND `applied_to` = str_to_map(:survey)['applied_to']
    AND `read_to` = str_to_map(:survey)['read_to']
    AND `events_seen` = CAST(str_to_map(:survey)['events_seen'] AS BIGINT) THEN run END) = max(run)
    FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log`
    WHERE outcome IN ('migrating', 'deployed', 'started', 'done') AND run >= CAST(str_to_map(:survey)['run'] AS BIGINT)
  )
  UNION ALL
  -- This row matches none and adds none. To learn that, the MERGE has to check the history.
  SELECT
    NULL, NULL, NULL, NULL, NULL, NULL,
    CASE WHEN overwritten OR surplus <> 0 THEN CAST(raise_error('The history changed during the refresh, which wrote nothing. Run it again.') AS STRING) END
  FROM history_now
  WHERE NOT CAST(str_to_map(:survey)['idle'] AS BOOLEAN)
) AS change
ON archive.`_coldtier_run` = change.`_coldtier_run` AND archive.`_coldtier_row` = change.`_coldtier_row`
AND archive.`bucket` <=> change.`bucket`
AND (
  CAST(str_to_map(:survey)['late'] AS BOOLEAN)
  OR archive.`bucket` IS NULL
  OR archive.`bucket` BETWEEN CAST(str_to_map(:survey)['from_1'] AS TIMESTAMP)
    AND CAST(str_to_map(:survey)['to_1'] AS TIMESTAMP)
  OR archive.`bucket` BETWEEN CAST(str_to_map(:survey)['from_2'] AS TIMESTAMP)
    AND CAST(str_to_map(:survey)['to_2'] AS TIMESTAMP)
  OR archive.`bucket` BETWEEN CAST(str_to_map(:survey)['from_3'] AS TIMESTAMP)
    AND CAST(str_to_map(:survey)['to_3'] AS TIMESTAMP)
)
WHEN MATCHED AND change.`_action` = 'remove' THEN DELETE
WHEN NOT MATCHED AND change.`_action` = 'add' THEN INSERT (
  `bucket`, `device`, `avg_cpu`, `readings`, `_coldtier_run`, `_coldtier_row`,
  `_coldtier_generation`
) VALUES (
  change.`bucket`, change.`device`, change.`avg_cpu`, change.`readings`, change.`_coldtier_run`, change.`_coldtier_row`,
  1
);

-- 5. Move the cursor.
INSERT INTO `main`.`cold`.`rollup_metrics_hourly_refresh_log` (
  `entry`, `logged_at`, `run`, `runner`, `started_at`, `events_read`,
  `detail`, `format`, `revision`, `generation`, `origin`, `applied_to`,
  `read_to`, `events_seen`, `newest_at`, `keeps`, `outcome`, `rows_added`,
  `rows_removed`, `windows`
)
WITH
basis AS (
  SELECT * FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log` WHERE outcome = 'started' AND runner = 'job'
  AND `run` = CAST(str_to_map(:survey)['run'] AS BIGINT)
  AND `applied_to` = str_to_map(:survey)['applied_to']
  AND `read_to` = str_to_map(:survey)['read_to']
  AND `events_seen` = CAST(str_to_map(:survey)['events_seen'] AS BIGINT) ORDER BY entry DESC LIMIT 1
),
archive_now AS (
  SELECT *, concat_ws('/', archived, by_hand, newest) AS tally
  FROM (SELECT count(*) AS archived, max(`_coldtier_run`) AS newest FROM `main`.`cold`.`rollup_metrics_hourly_archive`) AS totals
  CROSS JOIN (SELECT count(*) AS by_hand FROM `main`.`cold`.`rollup_metrics_hourly_archive` WHERE `_coldtier_run` IS NULL) AS unowned
),
own AS (
  SELECT count(*) AS added FROM `main`.`cold`.`rollup_metrics_hourly_archive` WHERE `_coldtier_run` = CAST(str_to_map(:survey)['run'] AS BIGINT)
),
head AS (
  SELECT
    coalesce(max(entry), 0) + 1 AS next_entry,
    coalesce(max(run), 0) + 1 AS next_run,
    max(CASE WHEN outcome IN ('migrating', 'deployed', 'started', 'done') THEN entry END) AS state_entry,
    max(CASE WHEN outcome IN ('migrating', 'deployed', 'started', 'done') THEN run END) AS state_run,
    max(CASE WHEN outcome = 'done' THEN run END) AS done_run
  FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log`
)
SELECT
  head.next_entry AS `entry`,
  now() AS `logged_at`,
  basis.`run` AS `run`,
  basis.`runner` AS `runner`,
  basis.`started_at` AS `started_at`,
  basis.`events_read` AS `events_read`,
  basis.`detail` AS `detail`,
  basis.`format` AS `format`,
  basis.`revision` AS `revision`,
  basis.`generation` AS `generation`,
  basis.`origin` AS `origin`,
  basis.`read_to` AS `applied_to`,
  basis.`read_to` AS `read_to`,
  basis.`events_seen` AS `events_seen`,
  basis.`newest_at` AS `newest_at`,
  basis.`keeps` AS `keeps`,
  'done' AS `outcome`,
  added AS `rows_added`,
  basis.rows_before + added - archived AS `rows_removed`,
  tally AS `windows`
FROM head CROSS JOIN archive_now CROSS JOIN own CROSS JOIN basis
WHERE NOT CAST(str_to_map(:survey)['idle'] AS BOOLEAN)
  AND head.state_run = basis.run AND coalesce(head.done_run, 0) < basis.run;
