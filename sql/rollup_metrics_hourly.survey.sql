-- Written by coldtier: edits are overwritten.
-- 1. Which events are new, where they lie, and whether history and archive are still as the last run left them.
WITH
state AS (
  SELECT * FROM `main`.`cold`.`rollup_metrics_hourly_ledger` WHERE fact = 'state' ORDER BY entry DESC LIMIT 1
),
progress AS (
  SELECT entry AS ledger_entry, 0 AS logged, run, generation, origin, reached, events_seen, newest_at, rows_after, top_mark, is_doubtful, recomputes FROM state
  UNION ALL
  SELECT ledger_entry, entry, run, generation, origin, reached, events_seen, newest_at, rows_after, top_mark, is_doubtful, recomputes FROM `main`.`cold`.`rollup_metrics_hourly_refresh_log` WHERE outcome = 'done'
  ORDER BY ledger_entry DESC, logged DESC LIMIT 1
),
tally AS (
  SELECT count(*) AS rows_now, max(`_coldtier_mark`) AS mark_now, max(`_coldtier_run`) AS run_now FROM `main`.`cold`.`rollup_metrics_hourly_archive`
),
standing AS (
  SELECT
    *, coalesce(gained, 0) = 0 AND has_mark AS is_as_left,
    greatest(mark_now - base, lowest_cursor, CASE WHEN coalesce(gained, 0) BETWEEN 0 AND imports AND has_mark THEN reached END) AS applied_to
  FROM (
    SELECT *, rows_now - rows_after AS gained, rows_after IS NULL OR top_mark <=> mark_now AS has_mark
    FROM (SELECT entry, logged_at, act, revision, base, lowest_cursor FROM state) AS deployed CROSS JOIN progress CROSS JOIN tally
    CROSS JOIN (SELECT count(*) AS imports FROM `main`.`cold`.`rollup_metrics_hourly_archive` WHERE `_coldtier_run` IS NULL) AS unnumbered
  ) AS both_sides
),
-- Spark works a step out again for each use, unless it may vary.
outset AS (
  SELECT *, random() AS once FROM standing
),
waiting AS (
  SELECT
    CAST(NULL AS TIMESTAMP) AS `bucket`, TRY_CAST(`bucket` AS TIMESTAMP) AS _coldtier_axis,
    `_sort_by` AS _coldtier_at, `_pg_xid` AS _coldtier_xid, `_pg_lsn` AS _coldtier_lsn, `_timestamp` AS _coldtier_arrived,
    CASE WHEN `_pg_change_type` IN ('insert', 'update_postimage') THEN 1 WHEN `_pg_change_type` IN ('delete', 'update_preimage') THEN -1 ELSE 0 END AS _coldtier_sign,
    FALSE AS _coldtier_old
  FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history`
  WHERE `_sort_by` > (SELECT least(applied_to, reached) FROM outset LIMIT 1) OR `_sort_by` IS NULL
),
-- By hour and transaction. If no part has a net below zero, the guard has nothing to weigh.
parts AS (
  SELECT
    floor(unix_seconds(_coldtier_axis) / 3600) AS bucket, min(_coldtier_axis) AS low, max(_coldtier_axis) AS high,
    count(_coldtier_at) AS events, count_if(coalesce(_coldtier_at > _coldtier_reached, TRUE)) AS uncounted, count_if(_coldtier_at > _coldtier_reached) AS arrived, count_if(_coldtier_sign < 0) AS removes, sum(_coldtier_sign) AS net, count_if(_coldtier_sign = 0 OR _coldtier_at + _coldtier_xid IS NULL) AS odd,
    max(_coldtier_at) AS last_position, min(_coldtier_arrived) AS first_at, max(_coldtier_arrived) AS last_at, min(nullif(_coldtier_xid, 0)) AS first_xid, max(nullif(_coldtier_xid, 0)) AS last_xid, min(_coldtier_lsn) AS first_lsn
  FROM waiting CROSS JOIN (SELECT reached AS _coldtier_reached, least(applied_to, reached) AS _coldtier_from FROM outset) AS behind
  WHERE coalesce(_coldtier_at > _coldtier_from, TRUE)
  GROUP BY 1, _coldtier_xid, _coldtier_old
),
gaps AS (
  SELECT min(low) AS low, max(high) AS high, bucket - lag(bucket) OVER (ORDER BY bucket) AS gap,
    sum(events) AS events, sum(uncounted) AS uncounted, sum(arrived) AS arrived, sum(removes) AS removes, min(net) AS net, sum(odd) AS odd,
    max(last_position) AS last_position, min(first_at) AS first_at, max(last_at) AS last_at, min(first_xid) AS first_xid, max(last_xid) AS last_xid, min(first_lsn) AS first_lsn
  FROM parts GROUP BY bucket
),
cuts AS (
  SELECT *, gap > 2 AND row_number() OVER (ORDER BY gap DESC, low) < 3 AS cut FROM gaps
),
spans AS (
  SELECT *, min(low) OVER (PARTITION BY part) AS first_low, max(high) OVER (PARTITION BY part) AS last_high
  FROM (SELECT *, count_if(coalesce(cut, FALSE)) OVER (ORDER BY low) AS part FROM cuts) AS numbered
),
work AS (
  SELECT nullif(array_join(collect_list(CASE WHEN low = first_low THEN CAST(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(low) AS STRING) || 'Z' || '/' || CAST(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(last_high) AS STRING) || 'Z' END), ','), '') AS windows,
    sum(events) AS events, sum(uncounted) AS uncounted, sum(arrived) AS arrived, sum(removes) AS removes, min(net) AS net, sum(odd) AS odd,
    max(last_position) AS last_position, min(first_at) AS first_at, max(last_at) AS last_at, min(first_xid) AS first_xid, max(last_xid) AS last_xid, min(first_lsn) AS first_lsn
  FROM spans
),
history_shape AS (
  SELECT replace(fields, ',_coldtier_resnapshot:boolean', '') = typeof(named_struct('bucket', CAST(NULL AS TIMESTAMP), 'device', CAST(NULL AS STRING), 'avg_cpu', CAST(NULL AS DOUBLE), 'readings', CAST(NULL AS BIGINT))) AS history_fits
  FROM (SELECT typeof(struct(* EXCEPT (`_coldtier_`, `_pg_change_type`, `_pg_lsn`, `_pg_xid`, `_timestamp`, `_sort_by`))) AS fields FROM (SELECT 1 AS _coldtier_) AS one LEFT JOIN (SELECT * FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history` LIMIT 0) AS no_row ON TRUE) AS found
),
archive_shape AS (
  SELECT min(name) AS lacking
  FROM (
    VALUES
      ('bucket', typeof(named_struct('bucket', CAST(NULL AS TIMESTAMP)))),
      ('device', typeof(named_struct('device', CAST(NULL AS STRING)))),
      ('avg_cpu', typeof(named_struct('avg_cpu', CAST(NULL AS DOUBLE)))),
      ('readings', typeof(named_struct('readings', CAST(NULL AS BIGINT))))
  ) AS wanted (name, type)
  CROSS JOIN (SELECT typeof(struct(* EXCEPT (`_coldtier_`))) AS fields FROM (SELECT 1 AS _coldtier_) AS one LEFT JOIN (SELECT * FROM `main`.`cold`.`rollup_metrics_hourly_archive` LIMIT 0) AS no_row ON TRUE) AS found
  WHERE instr(',' || lower(substr(fields, 8, length(fields) - 8)) || ',', ',' || lower(substr(type, 8, length(type) - 8)) || ',') = 0
),
-- surplus: how many more events lie up to the cursor than did when it was set.
facts AS (
  SELECT
    *,
    (SELECT count(*) FROM `main`.`cdf`.`lb__shadow_rollup_metrics_hourly_history`) - coalesce(uncounted, 0) - events_seen AS surplus,
    TRUE AS has_origin,
    imports > 0 AS has_imports,
    rows_now < rows_after - coalesce(removes, 0) AS has_lost,
    rows_now > rows_after + CASE WHEN applied_to > reached THEN events ELSE 0 END AS has_gained
  FROM outset CROSS JOIN work CROSS JOIN history_shape CROSS JOIN archive_shape
),
survey AS (
  SELECT
    CASE
      WHEN ledger_entry > entry THEN 'LOG_DAMAGED'
      WHEN act = 'migrating' OR revision <> 'b16126037095' THEN 'REDEPLOYED'
      WHEN NOT (history_fits AND has_origin) OR surplus < 0 OR applied_to > greatest(reached, last_position) THEN 'HISTORY_CHANGED'
      WHEN lacking IS NOT NULL THEN 'ARCHIVE_CHANGED'
      WHEN odd > 0 THEN 'UNREADABLE_EVENT'
      WHEN surplus > 0 OR recomputes OR has_lost THEN 'BEYOND_THE_JOB'
    END AS reason,
    CASE
      WHEN lacking IS NOT NULL THEN 'The archive was changed outside coldtier: its column ' || lacking || ' is gone or has another type.'
      WHEN has_lost OR has_gained THEN 'The archive was changed outside coldtier: it has ' || CAST(rows_now AS STRING) || ' row(s) where the last refresh left ' || CAST(rows_after AS STRING) || '.'
    END AS detail,
    history_fits AND lacking IS NULL AS fits, revision, now() AS started_at, entry, logged, base,
    run AS last_run, greatest(run, run_now) + 1 AS run,
    least(applied_to, reached) AS read_from, applied_to, greatest(applied_to, reached, last_position) AS read_to,
    coalesce(events, 0) AS events_read, events_seen + surplus + coalesce(arrived, 0) AS events_seen,
    coalesce(origin, CAST(first_at AS STRING)) AS origin, coalesce(CAST(last_at AS STRING), newest_at) AS newest_at,
    CASE WHEN has_lost OR has_gained OR rows_after IS NULL THEN rows_now ELSE rows_after END AS rows_before,
    is_doubtful OR has_imports OR NOT is_as_left AS is_doubtful, coalesce(net < 0, FALSE) AS may_remove, has_imports, first_xid, last_xid, first_lsn,
    windows, removes, surplus > 0 AS is_late, recomputes
  FROM facts
)
SELECT CASE WHEN fits THEN concat_ws(
  ',',
  'reason:' || reason, 'detail:' || detail, 'revision:' || revision, 'started_at:' || CAST(TIMESTAMP_NTZ '1970-01-01' + INTERVAL '0.000001' SECOND * unix_micros(started_at) AS STRING) || 'Z', 'entry:' || entry, 'logged:' || logged,
  'last_run:' || last_run, 'run:' || run, 'base:' || base, 'read_from:' || read_from, 'applied_to:' || applied_to, 'read_to:' || read_to,
  'events_read:' || events_read, 'events_seen:' || events_seen, 'origin:' || origin, 'newest_at:' || newest_at, 'rows_before:' || rows_before, 'is_doubtful:' || is_doubtful,
  'may_remove:' || may_remove, 'has_imports:' || has_imports, 'first_xid:' || first_xid, 'last_xid:' || last_xid, 'first_lsn:' || first_lsn,
  'window_1:' || split_part(repeat(windows || ',', 3), ',', 1),
  'window_2:' || split_part(repeat(windows || ',', 3), ',', 2),
  'window_3:' || split_part(repeat(windows || ',', 3), ',', 3)
) ELSE raise_error('rollup_metrics_hourly: ' || CASE reason
  WHEN 'REDEPLOYED' THEN 'This refresh was written for another definition or format of the archive than the deployed one.' || ' The archive is unchanged. Run `coldtier deploy-views rollup_metrics_hourly`. For a job, then run `coldtier deploy-jobs`, or `coldtier generate` and deploy the bundle. (REDEPLOYED)'
  WHEN 'HISTORY_CHANGED' THEN 'The history has been overwritten, or its columns have changed.' || ' The archive is unchanged. Run `coldtier deploy-views rollup_metrics_hourly` to migrate. Events that the archive has not seen can be drained only while Delta time travel reaches them: by default, for 7 days. (HISTORY_CHANGED)'
  WHEN 'ARCHIVE_CHANGED' THEN coalesce(detail, 'The archive was changed outside coldtier.') || ' The archive is unchanged. Undo that change with RESTORE TABLE, which also brings back rows that only the archive had. Or put back what the history holds with `coldtier refresh rollup_metrics_hourly --full`. (ARCHIVE_CHANGED)'
  ELSE 'The ledger has lost entries that the archive depends on, or the refresh log is gone.' || ' The archive is unchanged. Run `coldtier deploy-views rollup_metrics_hourly` to mend it from the archive. No archived row is lost. (LOG_DAMAGED)'
END) END AS survey
FROM (SELECT 1 AS one) AS always LEFT JOIN survey ON TRUE;
