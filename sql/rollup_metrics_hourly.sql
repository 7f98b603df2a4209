-- Written by coldtier: edits are overwritten.
-- 1. Survey: which events are new, and whether history and archive are still as the last run left them.
-- With nothing to do, this entry is the whole run, and the other statements write nothing.
INSERT INTO `main`.`cold`.`rollup_metrics_hourly_refresh_log` (
  `entry`, `logged_at`, `run`, `runner`, `outcome`, `started_at`,
  `events_read`, `rows_added`, `rows_removed`, `reason`, `detail`, `windows`,
  `format`, `revision`, `generation`, `keeps`, `origin`, `applied_to`,
  `read_to`, `events_seen`, `newest_at`, `follows`, `guard_from`, `first_xid`,
  `last_xid`, `first_lsn`, `late`, `resumed`, `rows_before`
)
WITH
basis AS (
  SELECT * FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log` WHERE outcome IN ('migrating', 'deployed', 'started', 'done') ORDER BY entry DESC LIMIT 1
),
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
  WHERE `_sort_by` > (SELECT CAST(`read_to` AS BIGINT) FROM basis LIMIT 1)
),
-- surplus: how many more events lie up to the cursor than did when it was set.
counted AS (
  SELECT
    arrived.*,
    (SELECT count(*) FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history`) - arrived.events - basis.`events_seen` AS surplus,
    basis.origin IS NOT NULL AND (
      SELECT 1 FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history` WHERE `_timestamp` = (SELECT CAST(`origin` AS TIMESTAMP_NTZ) FROM basis LIMIT 1) LIMIT 1
    ) IS NULL AS origin_gone
  FROM arrived CROSS JOIN basis
),
history_now AS (
  SELECT *, origin_gone OR surplus < 0 AS overwritten FROM counted
),
archive_now AS (
  SELECT *, concat_ws('/', archived, by_hand, newest) AS tally
  FROM (SELECT count(*) AS archived, max(`_coldtier_run`) AS newest FROM `main`.`cold`.`rollup_metrics_hourly_archive`) AS totals
  CROSS JOIN (SELECT count(*) AS by_hand FROM `main`.`cold`.`rollup_metrics_hourly_archive` WHERE `_coldtier_run` IS NULL) AS unowned
),
archive_columns AS (
  SELECT 'The archive was changed outside coldtier: its column ' || name || CASE WHEN lacking > 1 THEN ', and ' || CAST(lacking - 1 AS STRING) || ' more,' ELSE '' END || ' is gone or has another type.' AS fault
  FROM (
    SELECT min(name) AS name, count(*) AS lacking
    FROM (
      VALUES
        ('bucket', typeof(named_struct('bucket', CAST(NULL AS TIMESTAMP)))),
        ('device', typeof(named_struct('device', CAST(NULL AS STRING)))),
        ('avg_cpu', typeof(named_struct('avg_cpu', CAST(NULL AS DOUBLE)))),
        ('readings', typeof(named_struct('readings', CAST(NULL AS BIGINT))))
    ) AS wanted (name, type)
    CROSS JOIN (
      SELECT ',' || lower(substr(typeof(struct(*)), 8, length(typeof(struct(*))) - 8)) || ',' AS fields
      FROM (SELECT 1 AS _coldtier_) AS one LEFT JOIN (SELECT * FROM `main`.`cold`.`rollup_metrics_hourly_archive` LIMIT 0) AS empty ON TRUE
    ) AS found
    WHERE instr(fields, ',' || lower(substr(type, 8, length(type) - 8)) || ',') = 0
  ) AS wrong
),
state_entries AS (
  SELECT * FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log` WHERE outcome IN ('migrating', 'deployed', 'started', 'done') AND generation = 1
),
found AS (
  SELECT
    history_now.*,
    surplus > 0 AS late,
    basis.outcome = 'started' AND surplus = 0 AND (basis.runner <> 'job' OR basis.resumed) AS resumes,
    CASE WHEN basis.outcome <> 'started' AND basis.`windows` <> tally THEN
      'The archive was changed outside coldtier: it has ' || CAST(archived AS STRING) || ' row(s), and the last refresh left ' || split_part(basis.`windows`, '/', 1) || '.'
    END AS edit,
    basis.outcome = 'started' AND basis.rows_before <> archived AS in_doubt,
    basis.outcome <> 'started' AND basis.applied_to = basis.read_to AND events = 0 AND surplus = 0 AS is_level,
    tally,
    fault,
    CASE
      WHEN basis.outcome = 'migrating' THEN 'REDEPLOYED'
      WHEN split_part(split_part(basis.revision, '.', 1), '+', 1) <> 'cfb21d476344' THEN 'REDEPLOYED'
      WHEN overwritten THEN 'HISTORY_CHANGED'
      WHEN (SELECT typeof(struct(* EXCEPT (`_pg_change_type`, `_pg_lsn`, `_pg_xid`, `_timestamp`, `_sort_by`))) FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history` LIMIT 1) <> typeof(named_struct(
        'bucket', CAST(NULL AS TIMESTAMP), 'device', CAST(NULL AS STRING), 'avg_cpu', CAST(NULL AS DOUBLE), 'readings', CAST(NULL AS BIGINT)
      )) THEN 'HISTORY_CHANGED'
      WHEN basis.keeps AND coalesce(
        (SELECT count_if(kept IS NOT NULL) FROM state_entries) < CAST(nullif(split_part(basis.revision, '.', 2), '') AS BIGINT),
        (SELECT count_if(kept IS NOT NULL) FROM state_entries) = 0 OR (SELECT count_if(NOT keeps) FROM state_entries) = 0
      ) THEN 'LOG_DAMAGED'
      WHEN split_part(split_part(basis.revision, '.', 1), '+', 2) <> '' AND (
        (SELECT count(*) FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log` WHERE outcome = 'sealed') < CAST(nullif(split_part(split_part(basis.revision, '.', 1), '+', 2), '') AS BIGINT)
        OR coalesce((SELECT max(split_part(split_part(revision, '.', 1), '+', 2)) FROM (SELECT revision FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log` WHERE deployment IS NOT NULL ORDER BY entry DESC LIMIT 1) AS newest), '') <> split_part(split_part(basis.revision, '.', 1), '+', 2)
      ) THEN 'LOG_DAMAGED'
      WHEN fault IS NOT NULL THEN 'ARCHIVE_CHANGED'
    END AS obstacle
  FROM history_now CROSS JOIN archive_now CROSS JOIN archive_columns CROSS JOIN basis
),
survey AS (
  SELECT
    *,
    CASE WHEN obstacle IS NULL THEN edit WHEN obstacle = 'ARCHIVE_CHANGED' THEN fault END AS detail,
    is_level AND obstacle IS NULL AND edit IS NULL AS idle
  FROM found
),
failed AS (
  SELECT CASE WHEN lacking > 0 OR fault IS NOT NULL THEN raise_error('rollup_metrics_hourly: ' || CASE reason
    WHEN 'HISTORY_CHANGED' THEN coalesce(detail, 'The history has been overwritten, or its columns have changed.')
      || ' The archive is unchanged. Run `coldtier deploy-views rollup_metrics_hourly` to migrate. Events that the archive has not seen can be drained only while Delta time travel reaches them: by default, for 7 days. (HISTORY_CHANGED)'
    WHEN 'REDEPLOYED' THEN coalesce(detail, 'This refresh was written for another definition of the archive than the deployed one.')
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
  END) END AS failure
  FROM (SELECT coalesce(obstacle, 'HISTORY_CHANGED') AS reason, detail, fault FROM survey) AS stop
  CROSS JOIN (
    SELECT min(name) AS name, count(*) AS lacking
    FROM (
      VALUES
        ('bucket', typeof(named_struct('bucket', CAST(NULL AS TIMESTAMP)))),
        ('device', typeof(named_struct('device', CAST(NULL AS STRING)))),
        ('avg_cpu', typeof(named_struct('avg_cpu', CAST(NULL AS DOUBLE)))),
        ('readings', typeof(named_struct('readings', CAST(NULL AS BIGINT))))
    ) AS wanted (name, type)
    CROSS JOIN (
      SELECT ',' || lower(substr(typeof(struct(*)), 8, length(typeof(struct(*))) - 8)) || ',' AS fields
      FROM (SELECT 1 AS _coldtier_) AS one LEFT JOIN (SELECT * FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history` LIMIT 0) AS empty ON TRUE
    ) AS found
    WHERE instr(fields, ',' || lower(substr(type, 8, length(type) - 8)) || ',') = 0
  ) AS history_columns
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
  CASE WHEN idle THEN head.next_run WHEN resumes THEN basis.run END AS `run`,
  'job' AS `runner`,
  CASE WHEN idle THEN 'done' ELSE 'surveyed' END AS `outcome`,
  now() AS `started_at`,
  CASE WHEN idle THEN 0 END AS `events_read`,
  CASE WHEN idle THEN 0 END AS `rows_added`,
  CASE WHEN idle THEN 0 END AS `rows_removed`,
  coalesce((SELECT max(failure) FROM failed), obstacle) AS `reason`,
  survey.detail AS `detail`,
  CASE WHEN idle THEN tally WHEN (edit IS NOT NULL OR in_doubt) AND NOT survey.late THEN basis.applied_to ELSE '-9223372036854775807' END AS `windows`,
  basis.`format` AS `format`,
  basis.`revision` AS `revision`,
  basis.`generation` AS `generation`,
  basis.`keeps` AS `keeps`,
  coalesce(basis.origin, oldest_at) AS `origin`,
  CASE WHEN survey.late THEN '-9223372036854775807' ELSE basis.applied_to END AS `applied_to`,
  CASE WHEN resumes THEN basis.read_to ELSE coalesce(survey.read_to, basis.read_to) END AS `read_to`,
  basis.events_seen + CASE WHEN resumes THEN 0 ELSE events + surplus END AS `events_seen`,
  CASE WHEN resumes THEN basis.newest_at ELSE coalesce(survey.newest_at, basis.newest_at) END AS `newest_at`,
  basis.entry AS `follows`,
  CASE WHEN survey.late THEN '-9223372036854775807' ELSE basis.read_to END AS `guard_from`,
  CASE WHEN survey.late THEN -4294967296 WHEN removes > 0 THEN survey.first_xid END AS `first_xid`,
  CASE WHEN survey.late THEN 9223372036854775807 ELSE survey.last_xid END AS `last_xid`,
  CASE WHEN survey.late THEN 0 ELSE survey.first_lsn END AS `first_lsn`,
  survey.late AS `late`,
  resumes AS `resumed`,
  CASE WHEN resumes THEN basis.rows_before END AS `rows_before`
FROM survey CROSS JOIN head CROSS JOIN basis;

-- 2. Start: find where the new events lie, and let the guard look at what they remove.
INSERT INTO `main`.`cold`.`rollup_metrics_hourly_refresh_log` (
  `entry`, `logged_at`, `run`, `outcome`, `events_read`, `reason`,
  `detail`, `runner`, `started_at`, `format`, `revision`, `generation`,
  `origin`, `applied_to`, `read_to`, `events_seen`, `newest_at`, `keeps`,
  `resumed`, `appends`, `windows`, `removing`, `rows_before`
)
WITH
basis AS (
  SELECT * FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log` WHERE runner = 'job' ORDER BY entry DESC LIMIT 1
),
buckets AS (
  SELECT
    min(`bucket`) AS low,
    max(`bucket`) AS high,
    count(*) AS events,
    count_if(`_pg_change_type` IN ('delete', 'update_preimage')) AS removes,
    max(CASE
      WHEN `_sort_by` IS NULL OR `_pg_xid` IS NULL THEN 'no position or no transaction id'
      WHEN `_pg_change_type` IN ('insert', 'update_postimage') OR `_pg_change_type` IN ('delete', 'update_preimage') THEN NULL
      ELSE 'the unknown change type ' || coalesce(`_pg_change_type`, 'NULL')
    END) AS unreadable
  FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history`
  WHERE `_sort_by` IS NULL OR (
    `_sort_by` > (SELECT CAST(`applied_to` AS BIGINT) FROM basis LIMIT 1)
    AND `_sort_by` <= (SELECT CAST(`read_to` AS BIGINT) FROM basis LIMIT 1)
  )
  GROUP BY floor(unix_seconds(`bucket`) / 3600)
),
gaps AS (
  SELECT *, unix_seconds(low) - lag(unix_seconds(high)) OVER (ORDER BY low) AS gap FROM buckets
),
cuts AS (
  SELECT *, gap > 3600 AND row_number() OVER (ORDER BY gap DESC NULLS LAST) < 3 AS cut
  FROM gaps
),
ranges AS (
  SELECT min(low) AS low, max(high) AS high, sum(events) AS events, sum(removes) AS removes, max(unreadable) AS unreadable
  FROM (SELECT *, sum(CASE WHEN cut THEN 1 ELSE 0 END) OVER (ORDER BY low) AS part FROM cuts) AS parts
  GROUP BY part
),
work AS (
  SELECT
    sum(events) AS events, sum(removes) AS removes, max(unreadable) AS unreadable,
    nullif(array_join(collect_list(CAST(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(low) AS STRING) || 'Z' || '/' || CAST(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(high) AS STRING) || 'Z'), ','), '') AS windows
  FROM ranges
),
kept_items AS (
  SELECT CAST(split_part(item, ':', 1) AS BIGINT) AS xid, CAST(split_part(item, ':', 2) AS BIGINT) AS low, CAST(split_part(item, ':', 3) AS BIGINT) AS high, split_part(item, ':', 4) AS kind
  FROM (
    SELECT explode(split(kept, ',')) AS item, read_to
    FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log`
    WHERE kept IS NOT NULL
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
    `_sort_by` > (SELECT CAST(`guard_from` AS BIGINT) FROM basis LIMIT 1) AS is_new,
    CASE WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN 1 ELSE -1 END AS removal,
    CASE WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN `bucket` END AS removed_at,
    FALSE AS is_old
  FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history` AS e
  WHERE `_pg_xid` BETWEEN (SELECT `first_xid` FROM basis LIMIT 1) AND (SELECT `last_xid` FROM basis LIMIT 1)
  AND coalesce(`_pg_lsn` > (SELECT `first_lsn` FROM basis LIMIT 1) - 34359738368, TRUE)
  AND `_sort_by` <= (SELECT CAST(`read_to` AS BIGINT) FROM basis LIMIT 1)
  AND (
    NOT EXISTS (
      SELECT 1 FROM kept_transactions AS k
      WHERE k.xid = e.`_pg_xid` AND coalesce(e.`_pg_lsn`, 0) >= k.low AND coalesce(e.`_pg_lsn`, 0) <= k.high
        AND (e.`_pg_change_type` = 'delete' OR NOT k.net AND e.`_pg_change_type` IN ('delete', 'update_preimage'))
    )
    OR EXISTS (SELECT 1 FROM spared_deletes AS s WHERE s.xid = e.`_pg_xid` AND s.place = e.`_sort_by` AND e.`_pg_change_type` = 'delete')
  )
  AND NOT EXISTS (SELECT 1 FROM voided_events AS v WHERE v.place = coalesce(e.`_sort_by`, 0) AND v.print = xxhash64(e.`_pg_change_type`, isnull(e.`_pg_change_type`), e.`_pg_lsn`, isnull(e.`_pg_lsn`), e.`_pg_xid`, isnull(e.`_pg_xid`), e.`_timestamp`, isnull(e.`_timestamp`), e.`_sort_by`, isnull(e.`_sort_by`), e.`bucket`, isnull(e.`bucket`), e.`device`, isnull(e.`device`), e.`avg_cpu`, isnull(e.`avg_cpu`), e.`readings`, isnull(e.`readings`)))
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
      WHERE (SELECT `late` FROM basis LIMIT 1)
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
    CAST(NULL AS STRING) AS ignored,
    CASE
      WHEN removals > 10000 THEN 'The history removes ' || CAST(removals AS STRING) || ' row(s)' || coalesce(', dated ' || CAST(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(low) AS STRING) || 'Z' || ' to ' || CAST(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(high) AS STRING) || 'Z', '') || ', which is more than max_removed (10000).'
    END AS objection
  FROM removed
),
scanned AS (
  SELECT * FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history` WHERE `_sort_by` <= (SELECT CASE WHEN outcome = 'surveyed' AND `windows` <> '-9223372036854775807' THEN CAST(`windows` AS BIGINT) ELSE CAST('-9223372036854775807' AS BIGINT) END FROM basis LIMIT 1)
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
    NOT EXISTS (
      SELECT 1 FROM kept_transactions AS k
      WHERE k.xid = e.`_pg_xid` AND coalesce(e.`_pg_lsn`, 0) >= k.low AND coalesce(e.`_pg_lsn`, 0) <= k.high
        AND (e.`_pg_change_type` = 'delete' OR NOT k.net AND e.`_pg_change_type` IN ('delete', 'update_preimage'))
    )
    OR EXISTS (SELECT 1 FROM spared_deletes AS s WHERE s.xid = e.`_pg_xid` AND s.place = e.`_sort_by` AND e.`_pg_change_type` = 'delete')
  )
  AND NOT EXISTS (SELECT 1 FROM voided_events AS v WHERE v.place = coalesce(e.`_sort_by`, 0) AND v.print = xxhash64(e.`_pg_change_type`, isnull(e.`_pg_change_type`), e.`_pg_lsn`, isnull(e.`_pg_lsn`), e.`_pg_xid`, isnull(e.`_pg_xid`), e.`_timestamp`, isnull(e.`_timestamp`), e.`_sort_by`, isnull(e.`_sort_by`), e.`bucket`, isnull(e.`bucket`), e.`device`, isnull(e.`device`), e.`avg_cpu`, isnull(e.`avg_cpu`), e.`readings`, isnull(e.`readings`)))
  UNION ALL
  SELECT `_pg_change_type`, `_pg_lsn`, `_pg_xid`, `_timestamp`, `_sort_by`, `bucket`,
  `device`, `avg_cpu`, `readings`
  FROM kept_events
  WHERE `_pg_change_type` = 'delete' AND `_offset`
  UNION ALL
  SELECT `_pg_change_type`, `_pg_lsn`, `_pg_xid`, `_timestamp`, `_sort_by`, `bucket`,
  `device`, `avg_cpu`, `readings`
  FROM erased_events
  WHERE `_offset`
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
  AND (`_coldtier_run` IS NULL OR `_coldtier_run` >= (SELECT CASE WHEN outcome = 'surveyed' AND `windows` <> '-9223372036854775807' THEN 0 ELSE 9223372036854775807 END FROM basis LIMIT 1))
),
audited AS (
  SELECT
    greatest(sum(`_sign`), 0) - count(`_ours`) AS missing,
    count_if(`_ours`) - greatest(sum(`_sign`), 0) AS surplus
  FROM both_sides AS e
  ANTI JOIN (
    SELECT xxhash64(`bucket`, `device`) AS `_hash` FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history` WHERE `_sort_by` > (SELECT CASE WHEN outcome = 'surveyed' AND `windows` <> '-9223372036854775807' THEN CAST(`windows` AS BIGINT) ELSE CAST(read_to AS BIGINT) END FROM basis LIMIT 1)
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
    findings.*,
    CASE
      WHEN basis.reason IS NOT NULL THEN basis.reason
      WHEN basis.detail IS NOT NULL AND outruns_log THEN 'LOG_DAMAGED'
      WHEN missing > 0 THEN 'ARCHIVE_CHANGED'
      WHEN unreadable IS NOT NULL THEN 'UNREADABLE_EVENT'
      WHEN objection IS NOT NULL AND NOT (archived = 0 AND basis.guard_from = '-9223372036854775807' AND NOT basis.late) THEN 'REMOVALS'
    END AS obstacle
  FROM findings CROSS JOIN basis
),
verdict AS (
  SELECT
    judged.*,
    CASE
      WHEN basis.reason IS NOT NULL THEN basis.detail
      WHEN obstacle = 'ARCHIVE_CHANGED' THEN lack
      WHEN obstacle = 'UNREADABLE_EVENT' THEN oddity
      WHEN obstacle = 'REMOVALS' THEN objection
      WHEN obstacle IS NULL THEN nullif(concat_ws(' ', basis.detail, excess, oddity, objection, ignored), '')
    END AS explanation
  FROM judged CROSS JOIN basis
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
  coalesce(basis.run, head.next_run) AS `run`,
  CASE WHEN obstacle IS NULL AND head.state_entry = basis.`follows` THEN 'started' ELSE 'stopped' END AS `outcome`,
  coalesce(events, 0) AS `events_read`,
  CASE WHEN head.state_entry = basis.`follows` THEN obstacle ELSE 'OVERTAKEN' END AS `reason`,
  CASE WHEN head.state_entry = basis.`follows` THEN explanation END AS `detail`,
  basis.`runner` AS `runner`,
  basis.`started_at` AS `started_at`,
  basis.`format` AS `format`,
  basis.`revision` AS `revision`,
  basis.`generation` AS `generation`,
  basis.`origin` AS `origin`,
  basis.`applied_to` AS `applied_to`,
  basis.`read_to` AS `read_to`,
  basis.`events_seen` AS `events_seen`,
  basis.`newest_at` AS `newest_at`,
  basis.`keeps` AS `keeps`,
  basis.`resumed` AS `resumed`,
  removes = 0 AS `appends`,
  verdict.windows AS `windows`,
  verdict.items AS `removing`,
  coalesce(basis.rows_before, archived) AS `rows_before`
FROM verdict CROSS JOIN head CROSS JOIN basis WHERE basis.outcome <> 'done';

-- 3. Fail the task if the run has stopped.
WITH
basis AS (
  SELECT * FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log` WHERE runner = 'job' ORDER BY entry DESC LIMIT 1
)
SELECT CASE WHEN outcome = 'stopped' THEN raise_error('rollup_metrics_hourly: ' || CASE reason
  WHEN 'HISTORY_CHANGED' THEN coalesce(detail, 'The history has been overwritten, or its columns have changed.')
    || ' The archive is unchanged. Run `coldtier deploy-views rollup_metrics_hourly` to migrate. Events that the archive has not seen can be drained only while Delta time travel reaches them: by default, for 7 days. (HISTORY_CHANGED)'
  WHEN 'REDEPLOYED' THEN coalesce(detail, 'This refresh was written for another definition of the archive than the deployed one.')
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
END) END AS failure
FROM basis;

-- 4. Recompute the rows that the new events touch, and apply the difference in one commit.
MERGE INTO `main`.`cold`.`rollup_metrics_hourly_archive` AS archive
USING (
  WITH
  basis AS (
    SELECT * FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log` WHERE runner = 'job' ORDER BY entry DESC LIMIT 1
  ),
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
    WHERE `_sort_by` > (SELECT CAST(`read_to` AS BIGINT) FROM basis LIMIT 1)
  ),
  -- surplus: how many more events lie up to the cursor than did when it was set.
  counted AS (
    SELECT
      arrived.*,
      (SELECT count(*) FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history`) - arrived.events - basis.`events_seen` AS surplus,
      basis.origin IS NOT NULL AND (
        SELECT 1 FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history` WHERE `_timestamp` = (SELECT CAST(`origin` AS TIMESTAMP_NTZ) FROM basis LIMIT 1) LIMIT 1
      ) IS NULL AS origin_gone
    FROM arrived CROSS JOIN basis
  ),
  history_now AS (
    SELECT *, origin_gone OR surplus < 0 AS overwritten FROM counted
  ),
  -- The hash only narrows the search. Rows are compared by their values.
  touched AS (
    SELECT xxhash64(`bucket`, `device`) AS `_hash`
    FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history`
    WHERE `_sort_by` > (SELECT CAST(`applied_to` AS BIGINT) FROM basis LIMIT 1)
    AND `_sort_by` <= (SELECT CAST(`read_to` AS BIGINT) FROM basis LIMIT 1)
  ),
  kept_items AS (
    SELECT CAST(split_part(item, ':', 1) AS BIGINT) AS xid, CAST(split_part(item, ':', 2) AS BIGINT) AS low, CAST(split_part(item, ':', 3) AS BIGINT) AS high, split_part(item, ':', 4) AS kind
    FROM (
      SELECT explode(split(kept, ',')) AS item, read_to
      FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log`
      WHERE kept IS NOT NULL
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
    SELECT e.*
    FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history` AS e
    SEMI JOIN touched ON touched.`_hash` = xxhash64(e.`bucket`, e.`device`)
    WHERE `_sort_by` <= (SELECT CAST(`read_to` AS BIGINT) FROM basis LIMIT 1)
    AND (
      `bucket` IS NULL
      OR `bucket` BETWEEN (SELECT CAST(nullif(split_part(split_part(windows, ',', 1), '/', 1), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
        AND (SELECT CAST(nullif(split_part(split_part(windows, ',', 1), '/', 2), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
      OR `bucket` BETWEEN (SELECT CAST(nullif(split_part(split_part(windows, ',', 2), '/', 1), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
        AND (SELECT CAST(nullif(split_part(split_part(windows, ',', 2), '/', 2), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
      OR `bucket` BETWEEN (SELECT CAST(nullif(split_part(split_part(windows, ',', 3), '/', 1), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
        AND (SELECT CAST(nullif(split_part(split_part(windows, ',', 3), '/', 2), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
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
      NOT EXISTS (
        SELECT 1 FROM kept_transactions AS k
        WHERE k.xid = e.`_pg_xid` AND coalesce(e.`_pg_lsn`, 0) >= k.low AND coalesce(e.`_pg_lsn`, 0) <= k.high
          AND (e.`_pg_change_type` = 'delete' OR NOT k.net AND e.`_pg_change_type` IN ('delete', 'update_preimage'))
      )
      OR EXISTS (SELECT 1 FROM spared_deletes AS s WHERE s.xid = e.`_pg_xid` AND s.place = e.`_sort_by` AND e.`_pg_change_type` = 'delete')
    )
    AND NOT EXISTS (SELECT 1 FROM voided_events AS v WHERE v.place = coalesce(e.`_sort_by`, 0) AND v.print = xxhash64(e.`_pg_change_type`, isnull(e.`_pg_change_type`), e.`_pg_lsn`, isnull(e.`_pg_lsn`), e.`_pg_xid`, isnull(e.`_pg_xid`), e.`_timestamp`, isnull(e.`_timestamp`), e.`_sort_by`, isnull(e.`_sort_by`), e.`bucket`, isnull(e.`bucket`), e.`device`, isnull(e.`device`), e.`avg_cpu`, isnull(e.`avg_cpu`), e.`readings`, isnull(e.`readings`)))
    UNION ALL
    SELECT `_pg_change_type`, `_pg_lsn`, `_pg_xid`, `_timestamp`, `_sort_by`, `bucket`,
    `device`, `avg_cpu`, `readings`
    FROM kept_events
    WHERE `_pg_change_type` = 'delete' AND `_offset`
    UNION ALL
    SELECT `_pg_change_type`, `_pg_lsn`, `_pg_xid`, `_timestamp`, `_sort_by`, `bucket`,
    `device`, `avg_cpu`, `readings`
    FROM erased_events
    WHERE `_offset`
  ),
  archived AS (
    SELECT e.*
    FROM `main`.`cold`.`rollup_metrics_hourly_archive` AS e
    SEMI JOIN touched ON touched.`_hash` = xxhash64(e.`bucket`, e.`device`)
    WHERE TRUE
    AND (
      `bucket` IS NULL
      OR `bucket` BETWEEN (SELECT CAST(nullif(split_part(split_part(windows, ',', 1), '/', 1), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
        AND (SELECT CAST(nullif(split_part(split_part(windows, ',', 1), '/', 2), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
      OR `bucket` BETWEEN (SELECT CAST(nullif(split_part(split_part(windows, ',', 2), '/', 1), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
        AND (SELECT CAST(nullif(split_part(split_part(windows, ',', 2), '/', 2), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
      OR `bucket` BETWEEN (SELECT CAST(nullif(split_part(split_part(windows, ',', 3), '/', 1), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
        AND (SELECT CAST(nullif(split_part(split_part(windows, ',', 3), '/', 2), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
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
  -- Ids for new rows. Equal rows share one of 1,024 groups, so the next step needs no shuffle of its own.
  numbered AS (
    SELECT *, `_group` * 1000000000000 + row_number() OVER (PARTITION BY `_group` ORDER BY `bucket`, `device`, `avg_cpu`, `readings`) AS `_number`
    FROM (SELECT *, CAST(xxhash64(`bucket`) & 1023 AS BIGINT) AS `_group` FROM both_sides) AS grouped
  ),
  -- Among equal rows the archived ones come first, then the inserts. As many stay as the history has copies.
  lined_up AS (
    SELECT
      *,
      sum(`_sign`) OVER (
        PARTITION BY `_group`, `bucket`, `device`, `avg_cpu`, `readings`
        ORDER BY CASE WHEN `_coldtier_generation` = 1 THEN 2 ELSE `_sign` END DESC, `_coldtier_run` NULLS FIRST, `_coldtier_row`
        ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
      ) AS `_copies`,
      max(`_removed_at`) OVER (
        PARTITION BY `_group`, `bucket`, `device`
      ) AS `_released`,
      row_number() OVER (
        PARTITION BY `_group`, `bucket`, `device`, `avg_cpu`, `readings`
        ORDER BY CASE WHEN `_coldtier_generation` = 1 THEN 2 ELSE `_sign` END DESC, `_coldtier_run` NULLS FIRST, `_coldtier_row`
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
    coalesce(`_coldtier_run`, (SELECT `run` FROM basis LIMIT 1)) AS `_coldtier_run`,
    coalesce(`_coldtier_row`, `_number`) AS `_coldtier_row`,
    `_action`
  FROM changes
  -- A slow run must not bring back what a later one removed.
  WHERE (SELECT `outcome` FROM basis LIMIT 1) = 'started'
  AND (SELECT `run` FROM basis LIMIT 1) = (SELECT max(run) FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log` WHERE outcome IN ('migrating', 'deployed', 'started', 'done') AND run >= (SELECT `run` FROM basis LIMIT 1))
  UNION ALL
  -- This row matches none and adds none. To learn that, the MERGE has to check the history.
  SELECT
    NULL, NULL, NULL, NULL, NULL, NULL,
    CASE WHEN overwritten OR surplus <> 0 THEN CAST(raise_error('The history changed during the refresh, which wrote nothing. Run it again.') AS STRING) END
  FROM history_now
) AS change
ON archive.`_coldtier_run` = change.`_coldtier_run` AND archive.`_coldtier_row` = change.`_coldtier_row`
AND archive.`bucket` <=> change.`bucket`
WHEN MATCHED AND change.`_action` = 'remove' THEN DELETE
WHEN NOT MATCHED AND change.`_action` = 'add' THEN INSERT (
  `bucket`, `device`, `avg_cpu`, `readings`, `_coldtier_run`, `_coldtier_row`,
  `_coldtier_generation`
) VALUES (
  change.`bucket`, change.`device`, change.`avg_cpu`, change.`readings`, change.`_coldtier_run`, change.`_coldtier_row`,
  1
);

-- 5. Move the cursor, if the MERGE has been through.
INSERT INTO `main`.`cold`.`rollup_metrics_hourly_refresh_log` (
  `entry`, `logged_at`, `run`, `runner`, `started_at`, `events_read`,
  `detail`, `format`, `revision`, `generation`, `origin`, `applied_to`,
  `read_to`, `events_seen`, `newest_at`, `keeps`, `outcome`, `rows_added`,
  `rows_removed`, `windows`
)
WITH
basis AS (
  SELECT * FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log` WHERE runner = 'job' ORDER BY entry DESC LIMIT 1
),
archive_now AS (
  SELECT *, concat_ws('/', archived, by_hand, newest) AS tally
  FROM (SELECT count(*) AS archived, max(`_coldtier_run`) AS newest FROM `main`.`cold`.`rollup_metrics_hourly_archive`) AS totals
  CROSS JOIN (SELECT count(*) AS by_hand FROM `main`.`cold`.`rollup_metrics_hourly_archive` WHERE `_coldtier_run` IS NULL) AS unowned
),
own AS (
  SELECT count(*) AS added FROM `main`.`cold`.`rollup_metrics_hourly_archive` WHERE `_coldtier_run` = (SELECT `run` FROM basis LIMIT 1)
),
-- The hash only narrows the search. Rows are compared by their values.
touched AS (
  SELECT xxhash64(`bucket`, `device`) AS `_hash`
  FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history`
  WHERE `_sort_by` > (SELECT CAST(CASE WHEN added > 0 THEN read_to ELSE applied_to END AS BIGINT) FROM basis CROSS JOIN own LIMIT 1)
  AND `_sort_by` <= (SELECT CAST(`read_to` AS BIGINT) FROM basis LIMIT 1)
),
kept_items AS (
  SELECT CAST(split_part(item, ':', 1) AS BIGINT) AS xid, CAST(split_part(item, ':', 2) AS BIGINT) AS low, CAST(split_part(item, ':', 3) AS BIGINT) AS high, split_part(item, ':', 4) AS kind
  FROM (
    SELECT explode(split(kept, ',')) AS item, read_to
    FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log`
    WHERE kept IS NOT NULL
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
  SELECT e.*
  FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history` AS e
  SEMI JOIN touched ON touched.`_hash` = xxhash64(e.`bucket`, e.`device`)
  WHERE `_sort_by` <= (SELECT CAST(`read_to` AS BIGINT) FROM basis LIMIT 1)
  AND (
    `bucket` IS NULL
    OR `bucket` BETWEEN (SELECT CAST(nullif(split_part(split_part(windows, ',', 1), '/', 1), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
      AND (SELECT CAST(nullif(split_part(split_part(windows, ',', 1), '/', 2), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
    OR `bucket` BETWEEN (SELECT CAST(nullif(split_part(split_part(windows, ',', 2), '/', 1), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
      AND (SELECT CAST(nullif(split_part(split_part(windows, ',', 2), '/', 2), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
    OR `bucket` BETWEEN (SELECT CAST(nullif(split_part(split_part(windows, ',', 3), '/', 1), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
      AND (SELECT CAST(nullif(split_part(split_part(windows, ',', 3), '/', 2), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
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
    NOT EXISTS (
      SELECT 1 FROM kept_transactions AS k
      WHERE k.xid = e.`_pg_xid` AND coalesce(e.`_pg_lsn`, 0) >= k.low AND coalesce(e.`_pg_lsn`, 0) <= k.high
        AND (e.`_pg_change_type` = 'delete' OR NOT k.net AND e.`_pg_change_type` IN ('delete', 'update_preimage'))
    )
    OR EXISTS (SELECT 1 FROM spared_deletes AS s WHERE s.xid = e.`_pg_xid` AND s.place = e.`_sort_by` AND e.`_pg_change_type` = 'delete')
  )
  AND NOT EXISTS (SELECT 1 FROM voided_events AS v WHERE v.place = coalesce(e.`_sort_by`, 0) AND v.print = xxhash64(e.`_pg_change_type`, isnull(e.`_pg_change_type`), e.`_pg_lsn`, isnull(e.`_pg_lsn`), e.`_pg_xid`, isnull(e.`_pg_xid`), e.`_timestamp`, isnull(e.`_timestamp`), e.`_sort_by`, isnull(e.`_sort_by`), e.`bucket`, isnull(e.`bucket`), e.`device`, isnull(e.`device`), e.`avg_cpu`, isnull(e.`avg_cpu`), e.`readings`, isnull(e.`readings`)))
  UNION ALL
  SELECT `_pg_change_type`, `_pg_lsn`, `_pg_xid`, `_timestamp`, `_sort_by`, `bucket`,
  `device`, `avg_cpu`, `readings`
  FROM kept_events
  WHERE `_pg_change_type` = 'delete' AND `_offset`
  UNION ALL
  SELECT `_pg_change_type`, `_pg_lsn`, `_pg_xid`, `_timestamp`, `_sort_by`, `bucket`,
  `device`, `avg_cpu`, `readings`
  FROM erased_events
  WHERE `_offset`
),
archived AS (
  SELECT e.*
  FROM `main`.`cold`.`rollup_metrics_hourly_archive` AS e
  SEMI JOIN touched ON touched.`_hash` = xxhash64(e.`bucket`, e.`device`)
  WHERE TRUE
  AND (
    `bucket` IS NULL
    OR `bucket` BETWEEN (SELECT CAST(nullif(split_part(split_part(windows, ',', 1), '/', 1), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
      AND (SELECT CAST(nullif(split_part(split_part(windows, ',', 1), '/', 2), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
    OR `bucket` BETWEEN (SELECT CAST(nullif(split_part(split_part(windows, ',', 2), '/', 1), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
      AND (SELECT CAST(nullif(split_part(split_part(windows, ',', 2), '/', 2), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
    OR `bucket` BETWEEN (SELECT CAST(nullif(split_part(split_part(windows, ',', 3), '/', 1), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
      AND (SELECT CAST(nullif(split_part(split_part(windows, ',', 3), '/', 2), '') AS TIMESTAMP) FROM basis WHERE outcome = 'started' LIMIT 1)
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
-- Ids for new rows. Equal rows share one of 1,024 groups, so the next step needs no shuffle of its own.
numbered AS (
  SELECT *, `_group` * 1000000000000 + row_number() OVER (PARTITION BY `_group` ORDER BY `bucket`, `device`, `avg_cpu`, `readings`) AS `_number`
  FROM (SELECT *, CAST(xxhash64(`bucket`) & 1023 AS BIGINT) AS `_group` FROM both_sides) AS grouped
),
-- Among equal rows the archived ones come first, then the inserts. As many stay as the history has copies.
lined_up AS (
  SELECT
    *,
    sum(`_sign`) OVER (
      PARTITION BY `_group`, `bucket`, `device`, `avg_cpu`, `readings`
      ORDER BY CASE WHEN `_coldtier_generation` = 1 THEN 2 ELSE `_sign` END DESC, `_coldtier_run` NULLS FIRST, `_coldtier_row`
      ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
    ) AS `_copies`,
    max(`_removed_at`) OVER (
      PARTITION BY `_group`, `bucket`, `device`
    ) AS `_released`,
    row_number() OVER (
      PARTITION BY `_group`, `bucket`, `device`, `avg_cpu`, `readings`
      ORDER BY CASE WHEN `_coldtier_generation` = 1 THEN 2 ELSE `_sign` END DESC, `_coldtier_run` NULLS FIRST, `_coldtier_row`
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
WHERE basis.outcome = 'started' AND head.state_run = basis.run AND coalesce(head.done_run, 0) < basis.run
  AND (added > 0 OR (SELECT count(*) FROM changes) = 0);

-- 6. Now and then, trim old runs from the log.
MERGE INTO `main`.`cold`.`rollup_metrics_hourly_refresh_log`
USING (
  WITH
  records AS (
    SELECT entry, run, outcome, generation, row_number() OVER (ORDER BY entry DESC) AS age
    FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log`
    WHERE outcome IN ('surveyed', 'started', 'done', 'stopped', 'failed') AND kept IS NULL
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
) AS trimmed
ON entry = spent_entry
AND outcome IN ('surveyed', 'started', 'done', 'stopped', 'failed') AND kept IS NULL
AND NOT (outcome = 'started' AND instr(coalesce(detail, ''), 'The archive was changed outside coldtier') > 0)
AND NOT (outcome = 'started' AND removing IS NOT NULL AND generation >= 1)
WHEN MATCHED THEN DELETE;
