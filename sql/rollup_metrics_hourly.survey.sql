-- Written by coldtier: edits are overwritten.
-- Which events are new, where they lie, and whether history and archive are still as the last run left them.
WITH
basis AS (
  SELECT * FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log` WHERE outcome IN ('migrating', 'deployed', 'started', 'done') ORDER BY entry DESC LIMIT 1
),
buckets AS (
  SELECT
    min(_coldtier_place) AS low,
    max(_coldtier_place) AS high,
    count_if(`_sort_by` > _coldtier_cursor) AS `arrived`,
    count_if(`_sort_by` > _coldtier_cursor AND `_pg_change_type` IN ('delete', 'update_preimage')) AS `removes`,
    max(CASE WHEN `_sort_by` > _coldtier_cursor THEN `_sort_by` END) AS `last_position`,
    min(CASE WHEN `_sort_by` > _coldtier_cursor THEN `_timestamp` END) AS `first_at`,
    max(CASE WHEN `_sort_by` > _coldtier_cursor THEN `_timestamp` END) AS `last_at`,
    min(CASE WHEN `_sort_by` > _coldtier_cursor THEN `_pg_xid` END) AS `low_xid`,
    max(CASE WHEN `_sort_by` > _coldtier_cursor THEN `_pg_xid` END) AS `high_xid`,
    min(CASE WHEN `_sort_by` > _coldtier_cursor THEN `_pg_lsn` END) AS `low_lsn`
  FROM (
    SELECT `_pg_change_type`, `_sort_by`, `_pg_xid`, `_pg_lsn`, `_timestamp`, CAST(NULL AS TIMESTAMP) AS `bucket`, TRY_CAST(`bucket` AS TIMESTAMP) AS _coldtier_place
    FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history`
    WHERE `_sort_by` > (SELECT CAST(`applied_to` AS BIGINT) FROM basis LIMIT 1)
  ) AS unapplied
  CROSS JOIN (SELECT CAST(read_to AS BIGINT) AS _coldtier_cursor FROM basis) AS behind
  GROUP BY floor(unix_seconds(_coldtier_place) / 3600)
),
gaps AS (
  SELECT *, unix_seconds(low) - lag(unix_seconds(high)) OVER (ORDER BY low) AS gap FROM buckets
),
cuts AS (
  SELECT *, gap > 3600 AND row_number() OVER (ORDER BY gap DESC NULLS LAST) < 3 AS cut
  FROM gaps
),
ranges AS (
  SELECT
    min(low) AS low, max(high) AS high,
    sum(`arrived`) AS `arrived`, sum(`removes`) AS `removes`, max(`last_position`) AS `last_position`, min(`first_at`) AS `first_at`, max(`last_at`) AS `last_at`, min(`low_xid`) AS `low_xid`,
    max(`high_xid`) AS `high_xid`, min(`low_lsn`) AS `low_lsn`
  FROM (SELECT *, sum(CASE WHEN cut THEN 1 ELSE 0 END) OVER (ORDER BY low) AS part FROM cuts) AS parts
  GROUP BY part
),
work AS (
  SELECT
    sum(`arrived`) AS `arrived`, sum(`removes`) AS `removes`, max(`last_position`) AS `last_position`, min(`first_at`) AS `first_at`, max(`last_at`) AS `last_at`, min(`low_xid`) AS `low_xid`,
    max(`high_xid`) AS `high_xid`, min(`low_lsn`) AS `low_lsn`,
    nullif(array_join(collect_list(CAST(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(low) AS STRING) || 'Z' || '/' || CAST(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(high) AS STRING) || 'Z'), ','), '') AS windows
  FROM ranges
),
ledger AS (
  SELECT
    coalesce(max(run), 0) + 1 AS next_run,
    count(CASE WHEN outcome IN ('migrating', 'deployed', 'started', 'done') AND generation = 1 AND kept IS NOT NULL THEN 1 END) AS lists,
    count(CASE WHEN outcome IN ('migrating', 'deployed', 'started', 'done') AND generation = 1 AND NOT keeps THEN 1 END) AS before_keeps,
    count(CASE WHEN outcome = 'sealed' THEN 1 END) AS seals_found,
    split_part(split_part(max_by(revision, CASE WHEN deployment IS NOT NULL THEN entry END), '.', 1), '+', 2) AS seals_listed,
    count(CASE WHEN outcome IN ('surveyed', 'started', 'done', 'stopped', 'failed') AND kept IS NULL AND NOT runner LIKE 'edit-%'
    AND NOT (outcome = 'started' AND instr(coalesce(detail, ''), 'The archive was changed outside coldtier') > 0) AND removing IS NULL THEN 1 END) >= 2200 AS is_long
  FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log`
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
-- surplus: how many more events lie up to the cursor than did when it was set.
counted AS (
  SELECT
    basis.*,
    arrived, removes, last_position, first_at, last_at, low_xid, high_xid, low_lsn,
    work.windows AS spans,
    (SELECT count(*) FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history`) - coalesce(arrived, 0) - events_seen AS surplus
  FROM work CROSS JOIN basis
),
judged AS (
  SELECT
    *,
    outcome = 'started' AND surplus = 0 AND (runner <> 'job' OR resumed) AS resumes,
    CASE WHEN outcome <> 'started' AND basis.`windows` <> tally THEN split_part(basis.`windows`, '/', 1) END AS rows_left,
    surplus > 0 AS is_late,
    outcome = 'started' AND rows_before <> archived AS in_doubt,
    outcome <> 'started' AND applied_to = read_to AND last_position IS NULL AND surplus = 0 AS is_level,
    CASE
      WHEN outcome = 'migrating' THEN 'REDEPLOYED'
      WHEN left(basis.`revision`, 12) <> 'cfb21d476344' OR basis.`format` <> 5 THEN 'REDEPLOYED'
      WHEN surplus < 0 THEN 'HISTORY_CHANGED'
      WHEN (SELECT typeof(struct(* EXCEPT (`_pg_change_type`, `_pg_lsn`, `_pg_xid`, `_timestamp`, `_sort_by`))) FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history` LIMIT 1) <> typeof(named_struct(
        'bucket', CAST(NULL AS TIMESTAMP), 'device', CAST(NULL AS STRING), 'avg_cpu', CAST(NULL AS DOUBLE), 'readings', CAST(NULL AS BIGINT)
      )) THEN 'HISTORY_CHANGED'
      WHEN keeps AND coalesce(
        lists < CAST(nullif(split_part(basis.`revision`, '.', 2), '') AS BIGINT),
        lists = 0 OR before_keeps = 0
      ) THEN 'LOG_DAMAGED'
      WHEN split_part(split_part(basis.`revision`, '.', 1), '+', 2) <> '' AND (
        seals_found < CAST(nullif(split_part(split_part(basis.`revision`, '.', 1), '+', 2), '') AS BIGINT)
        OR coalesce(seals_listed, '') <> split_part(split_part(basis.`revision`, '.', 1), '+', 2)
      ) THEN 'LOG_DAMAGED'
      WHEN fault IS NOT NULL THEN 'ARCHIVE_CHANGED'
    END AS obstacle
  FROM counted AS basis CROSS JOIN ledger CROSS JOIN archive_now CROSS JOIN archive_columns
),
surveyed AS (
  SELECT
    max(coalesce(obstacle, 'HISTORY_CHANGED')) AS cause,
    max(CASE WHEN obstacle = 'ARCHIVE_CHANGED' THEN fault END) AS detail,
    bool_and(lacking = 0 AND fault IS NULL) AS fits,
    max(
      concat_ws(
        ',',
        'follows:' || CAST(entry AS STRING),
        'run:' || CAST(CASE WHEN resumes THEN run ELSE coalesce(next_run, run) END AS STRING),
        'started_at:' || CAST(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(now()) AS STRING) || 'Z',
        'reason:' || obstacle,
        'rows_found:' || CAST(archived AS STRING),
        'rows_left:' || rows_left,
        'format:' || CAST(`format` AS STRING),
        'revision:' || `revision`,
        'generation:' || CAST(`generation` AS STRING),
        'keeps:' || CAST(`keeps` AS STRING),
        'origin:' || coalesce(origin, CAST(first_at AS STRING)),
        'applied_to:' || CASE WHEN is_late THEN '-9223372036854775807' ELSE applied_to END,
        'read_to:' || CASE WHEN resumes THEN read_to ELSE coalesce(CAST(last_position AS STRING), read_to) END,
        'events_seen:' || CAST(CASE WHEN resumes THEN events_seen ELSE coalesce(events_seen + coalesce(arrived, 0) + surplus, events_seen) END AS STRING),
        'newest_at:' || CASE WHEN resumes THEN newest_at ELSE coalesce(CAST(last_at AS STRING), newest_at) END,
        'windows:' || CASE WHEN (rows_left IS NOT NULL OR in_doubt) AND NOT is_late THEN applied_to ELSE '-9223372036854775807' END,
        'guard_from:' || CASE WHEN is_late THEN '-9223372036854775807' ELSE read_to END,
        'first_xid:' || CAST(CASE WHEN is_late THEN -4294967296 ELSE CASE WHEN removes > 0 THEN low_xid END END AS STRING),
        'last_xid:' || CAST(CASE WHEN is_late THEN 9223372036854775807 ELSE high_xid END AS STRING),
        'first_lsn:' || CAST(CASE WHEN is_late THEN 0 ELSE low_lsn END AS STRING),
        'late:' || CAST(is_late AS STRING),
        'resumed:' || CAST(coalesce(resumes, FALSE) AS STRING),
        'rows_before:' || CAST(CASE WHEN resumes THEN rows_before END AS STRING),
        'from_1:' || split_part(split_part(repeat(spans || ',', 1), ',', 1), '/', 1),
        'to_1:' || split_part(split_part(repeat(spans || ',', 1), ',', 1), '/', 2),
        'from_2:' || split_part(split_part(repeat(spans || ',', 2), ',', 2), '/', 1),
        'to_2:' || split_part(split_part(repeat(spans || ',', 2), ',', 2), '/', 2),
        'from_3:' || split_part(split_part(repeat(spans || ',', 3), ',', 3), '/', 1),
        'to_3:' || split_part(split_part(repeat(spans || ',', 3), ',', 3), '/', 2),
        'idle:' || CAST((is_level AND obstacle IS NULL AND rows_left IS NULL) AS STRING),
        'tally:' || tally,
        'seals:' || CAST((split_part(split_part(revision, '.', 1), '+', 2) <> '') AS STRING),
        'trims:' || CAST(is_long AS STRING)
      )
    ) AS text
  FROM judged CROSS JOIN (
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
)
SELECT CASE WHEN fits THEN text ELSE raise_error('rollup_metrics_hourly: ' || CASE reason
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
END) END AS survey
FROM (SELECT *, coalesce(cause, 'LOG_DAMAGED') AS reason FROM surveyed) AS stop;
