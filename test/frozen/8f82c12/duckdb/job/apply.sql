-- 1. Now and then, trim old runs from the log. The parameter is the result of the survey task.
MERGE INTO "lake"."cold"."metrics_refresh_log"
USING (
  WITH
  records AS (
    SELECT entry, run, outcome, generation, row_number() OVER (ORDER BY entry DESC) AS age
    FROM "lake"."cold"."metrics_refresh_log"
    WHERE outcome IN ('surveyed', 'started', 'done', 'stopped', 'failed') AND kept IS NULL AND NOT runner LIKE 'edit-%'
    AND NOT (outcome = 'started' AND instr(coalesce(detail, ''), 'The archive was changed outside coldtier') > 0)
    AND NOT (outcome = 'started' AND removing IS NOT NULL AND generation >= 2)
  ),
  finished AS (
    SELECT generation, max(run) AS last_run FROM "lake"."cold"."metrics_refresh_log" WHERE outcome = 'done' AND NOT runner LIKE 'edit-%' GROUP BY generation
  ),
  -- The last finished run on each history stays however old it is, and so does any state after it.
  spent AS (
    SELECT entry FROM records LEFT JOIN finished USING (generation)
    WHERE age > 2000 AND NOT (outcome IN ('migrating', 'deployed', 'started', 'done') AND run >= coalesce(last_run, 0))
  )
  SELECT spent_entry FROM (SELECT entry AS spent_entry, count(*) OVER () AS how_many FROM spent) AS counted
  WHERE how_many >= 200
  AND CAST(nullif(regexp_extract((:survey), '(^|,)trims:([^,]*)', 2), '') AS BOOLEAN)
) AS trimmed
ON entry = spent_entry
AND outcome IN ('surveyed', 'started', 'done', 'stopped', 'failed') AND kept IS NULL AND NOT runner LIKE 'edit-%'
AND NOT (outcome = 'started' AND instr(coalesce(detail, ''), 'The archive was changed outside coldtier') > 0)
AND NOT (outcome = 'started' AND removing IS NOT NULL AND generation >= 2)
WHEN MATCHED THEN DELETE;

-- 2. Start: let the guard look at what the new events remove.
-- If another writer has come between the two tasks, this and the later statements write nothing.
INSERT INTO "lake"."cold"."metrics_refresh_log" (
  "entry", "logged_at", "runner", "outcome", "reason", "detail",
  "rows_added", "rows_removed", "run", "events_read", "started_at", "format",
  "revision", "generation", "origin", "applied_to", "read_to", "events_seen",
  "newest_at", "keeps", "resumed", "appends", "windows", "removing",
  "rows_before"
)
WITH
work AS (
  SELECT
    count(*) AS "events",
    count_if("_pg_change_type" IN ('delete', 'update_preimage')) AS "removes",
    max(CASE
      WHEN "_sort_by" IS NULL OR "_pg_xid" IS NULL THEN 'no position or no transaction id'
      WHEN "_pg_change_type" IN ('insert', 'update_postimage') OR "_pg_change_type" IN ('delete', 'update_preimage') THEN NULL
      ELSE 'the unknown change type ' || coalesce("_pg_change_type", 'NULL')
    END) AS "unreadable",
    CAST(min("time") AS VARCHAR) || '/' || CAST(max("time") AS VARCHAR) AS windows
  FROM "lake"."cdf"."lb__shadow_metrics_history"
  WHERE "_sort_by" IS NULL OR (
    "_sort_by" > CAST(nullif(regexp_extract((:survey), '(^|,)applied_to:([^,]*)', 2), '') AS BIGINT)
    AND "_sort_by" <= CAST(nullif(regexp_extract((:survey), '(^|,)read_to:([^,]*)', 2), '') AS BIGINT)
  )
),
kept_items AS (
  SELECT CAST(split_part(item, ':', 1) AS BIGINT) AS xid, CAST(split_part(item, ':', 2) AS BIGINT) AS low, CAST(split_part(item, ':', 3) AS BIGINT) AS high, split_part(item, ':', 4) AS kind
  FROM (
    SELECT unnest(string_split(kept, ',')) AS item, read_to
    FROM "lake"."cold"."metrics_refresh_log"
    WHERE CAST(nullif(regexp_extract((:survey), '(^|,)keeps:([^,]*)', 2), '') AS BOOLEAN)
    AND kept IS NOT NULL
    AND outcome IN ('migrating', 'deployed', 'started', 'done') AND generation = 2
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
sealed_ranges AS (
  SELECT
    TRY_CAST(split_part(item, '/', 1) AS TIMESTAMP WITH TIME ZONE) AS _coldtier_from,
    TRY_CAST(split_part(item, '/', 2) AS TIMESTAMP WITH TIME ZONE) AS _coldtier_to,
    TRY_CAST(split_part(item, '/', 3) AS BIGINT) AS _coldtier_sealed_at,
    split_part(item, '/', 3) = 'expired' AS _coldtier_expired,
    TRY_CAST(split_part(item, '/', 4) AS BIGINT) AS _coldtier_restored_at
  FROM (
    SELECT unnest(string_split(detail, ',')) AS item
    FROM (SELECT detail FROM "lake"."cold"."metrics_refresh_log" WHERE deployment IS NOT NULL ORDER BY entry DESC LIMIT 1) AS newest
    WHERE CAST(nullif(regexp_extract((:survey), '(^|,)seals:([^,]*)', 2), '') AS BOOLEAN)
  ) AS items
),
-- A transaction counts whole, with the part of it that an earlier run applied.
transacted AS (
  SELECT
    "_pg_xid" AS xid,
    coalesce("_pg_lsn", 0) AS lsn,
    "_sort_by" > CAST(nullif(regexp_extract((:survey), '(^|,)guard_from:([^,]*)', 2), '') AS BIGINT) AS is_new,
    CASE WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN 1 ELSE -1 END AS removal,
    CASE WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN "time" END AS removed_at,
    hash("time", "device", "reading") AS digest,
    FALSE AS is_old
  FROM "lake"."cdf"."lb__shadow_metrics_history" AS e
  ANTI JOIN sealed_ranges ON "time" >= _coldtier_from AND "time" < _coldtier_to AND _coldtier_expired
  WHERE "_pg_xid" BETWEEN CAST(nullif(regexp_extract((:survey), '(^|,)first_xid:([^,]*)', 2), '') AS BIGINT) AND CAST(nullif(regexp_extract((:survey), '(^|,)last_xid:([^,]*)', 2), '') AS BIGINT)
  AND coalesce("_pg_lsn" > CAST(nullif(regexp_extract((:survey), '(^|,)first_lsn:([^,]*)', 2), '') AS BIGINT) - 34359738368, TRUE)
  AND "_sort_by" <= CAST(nullif(regexp_extract((:survey), '(^|,)read_to:([^,]*)', 2), '') AS BIGINT)
  AND (
    NOT CAST(nullif(regexp_extract((:survey), '(^|,)keeps:([^,]*)', 2), '') AS BOOLEAN)
    OR (
      NOT EXISTS (
        SELECT 1 FROM kept_transactions AS k
        WHERE k.xid = e."_pg_xid" AND coalesce(e."_pg_lsn", 0) >= k.low AND coalesce(e."_pg_lsn", 0) <= k.high
          AND (e."_pg_change_type" = 'delete' OR NOT k.net AND e."_pg_change_type" IN ('delete', 'update_preimage'))
      )
      OR EXISTS (SELECT 1 FROM spared_deletes AS s WHERE s.xid = e."_pg_xid" AND s.place = e."_sort_by" AND e."_pg_change_type" = 'delete')
    )
    AND NOT EXISTS (SELECT 1 FROM voided_events AS v WHERE v.place = coalesce(e."_sort_by", 0) AND v.print = CAST(md5_number_lower(CAST(row(e."_pg_change_type", e."_pg_lsn", e."_pg_xid", e."_timestamp", e."_sort_by", e."time", e."device", e."reading") AS VARCHAR)) >> 1 AS BIGINT))
  )
),
sealed_span AS (
  SELECT min(removed_at) AS low, max(removed_at) AS high FROM transacted JOIN sealed_ranges ON removed_at >= _coldtier_from AND removed_at < _coldtier_to
),
sealed_rows AS (
  SELECT hash("time", "device", "reading") AS digest
  FROM "lake"."cold"."metrics_archive"
  JOIN sealed_ranges ON "time" >= _coldtier_from AND "time" < _coldtier_to
  WHERE "time" BETWEEN (SELECT low FROM sealed_span LIMIT 1) AND (SELECT high FROM sealed_span LIMIT 1)
  GROUP BY 1
  HAVING bool_and(coalesce(coalesce("_coldtier_run", 0) <= _coldtier_sealed_at, FALSE))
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
      SELECT unnest(string_split(removing, ',')) AS item, read_to
      FROM "lake"."cold"."metrics_refresh_log"
      WHERE CAST(nullif(regexp_extract((:survey), '(^|,)late:([^,]*)', 2), '') AS BOOLEAN)
      AND outcome IN ('migrating', 'deployed', 'started', 'done') AND generation = 2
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
    string_agg(item, ',') AS items
  FROM removing
),
guard AS (
  SELECT
    items,
    (
      SELECT 'The seals ignore ' || CAST(nullif(count(*), 0) AS VARCHAR) || ' delete(s).'
      FROM marked_events WHERE is_sealed AND is_new AND removal = 1
    ) AS ignored,
    CASE
      WHEN removals > 1 THEN 'The history removes ' || CAST(removals AS VARCHAR) || ' row(s)' || coalesce(', dated ' || CAST(low AS VARCHAR) || ' to ' || CAST(high AS VARCHAR), '') || ', which is more than max_removed (1).'
    END AS objection
  FROM removed
),
scanned AS (
  SELECT e.*
  FROM (
    SELECT * FROM "lake"."cdf"."lb__shadow_metrics_history" WHERE "_sort_by" <= CAST(nullif(regexp_extract((:survey), '(^|,)windows:([^,]*)', 2), '') AS BIGINT)
    AND nullif(regexp_extract((:survey), '(^|,)windows:([^,]*)', 2), '') <> '-9223372036854775807'
  ) AS e
  ANTI JOIN sealed_ranges ON "time" >= _coldtier_from AND "time" < _coldtier_to AND _coldtier_expired
),
kept_events AS (
  SELECT
    *,
    row_number() OVER (PARTITION BY "time", "device", "reading", "_pg_xid", "_pg_change_type" ORDER BY "_sort_by")
      <= sum(CASE WHEN "_pg_change_type" = 'delete' THEN 0 ELSE CASE WHEN "_pg_change_type" IN ('insert', 'update_postimage') THEN 1 WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN -1 ELSE 0 END END) OVER (PARTITION BY "time", "device", "reading", "_pg_xid") AS "_offset"
  FROM scanned AS e
  WHERE EXISTS (
    SELECT 1 FROM kept_transactions AS k
    WHERE k.xid = e."_pg_xid" AND coalesce(e."_pg_lsn", 0) >= k.low AND coalesce(e."_pg_lsn", 0) <= k.high
      AND k.net
  )
    AND NOT EXISTS (SELECT 1 FROM spared_deletes AS s WHERE s.xid = e."_pg_xid" AND s.place = e."_sort_by" AND e."_pg_change_type" = 'delete')
    AND NOT EXISTS (SELECT 1 FROM voided_events AS v WHERE v.place = coalesce(e."_sort_by", 0) AND v.print = CAST(md5_number_lower(CAST(row(e."_pg_change_type", e."_pg_lsn", e."_pg_xid", e."_timestamp", e."_sort_by", e."time", e."device", e."reading") AS VARCHAR)) >> 1 AS BIGINT))
),
-- An erasing delete counts only if it has no voided insert. Then that insert was on its way, and it cancels that.
erased_events AS (
  SELECT
    *,
    NOT "_void"
      AND row_number() OVER (PARTITION BY "time", "device", "reading", "_void" ORDER BY "_sort_by")
        > sum(CASE WHEN "_void" THEN CASE WHEN "_pg_change_type" IN ('insert', 'update_postimage') THEN 1 WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN -1 ELSE 0 END ELSE 0 END) OVER (PARTITION BY "time", "device", "reading") AS "_offset"
  FROM (
    SELECT e.*, v.print IS NOT NULL AS "_void"
    FROM scanned AS e
    SEMI JOIN (SELECT xid FROM kept_items WHERE kind IN ('void', 'erasing')) AS t ON t.xid = e."_pg_xid"
    LEFT JOIN (SELECT DISTINCT place, print FROM voided_events) AS v ON v.place = coalesce(e."_sort_by", 0) AND v.print = CAST(md5_number_lower(CAST(row(e."_pg_change_type", e."_pg_lsn", e."_pg_xid", e."_timestamp", e."_sort_by", e."time", e."device", e."reading") AS VARCHAR)) >> 1 AS BIGINT)
  ) AS e
  WHERE "_void" OR e."_pg_change_type" IN ('delete', 'update_preimage') AND EXISTS (
    SELECT 1 FROM kept_transactions AS k
    WHERE k.xid = e."_pg_xid" AND coalesce(e."_pg_lsn", 0) >= k.low AND coalesce(e."_pg_lsn", 0) <= k.high
      AND k.erases
  )
),
events AS (
  SELECT "_pg_change_type", "_pg_lsn", "_pg_xid", "_timestamp", "_sort_by", "time",
  "device", "reading"
  FROM scanned AS e
  WHERE (
    NOT CAST(nullif(regexp_extract((:survey), '(^|,)keeps:([^,]*)', 2), '') AS BOOLEAN)
    OR (
      NOT EXISTS (
        SELECT 1 FROM kept_transactions AS k
        WHERE k.xid = e."_pg_xid" AND coalesce(e."_pg_lsn", 0) >= k.low AND coalesce(e."_pg_lsn", 0) <= k.high
          AND (e."_pg_change_type" = 'delete' OR NOT k.net AND e."_pg_change_type" IN ('delete', 'update_preimage'))
      )
      OR EXISTS (SELECT 1 FROM spared_deletes AS s WHERE s.xid = e."_pg_xid" AND s.place = e."_sort_by" AND e."_pg_change_type" = 'delete')
    )
    AND NOT EXISTS (SELECT 1 FROM voided_events AS v WHERE v.place = coalesce(e."_sort_by", 0) AND v.print = CAST(md5_number_lower(CAST(row(e."_pg_change_type", e."_pg_lsn", e."_pg_xid", e."_timestamp", e."_sort_by", e."time", e."device", e."reading") AS VARCHAR)) >> 1 AS BIGINT))
  )
  UNION ALL
  SELECT "_pg_change_type", "_pg_lsn", "_pg_xid", "_timestamp", "_sort_by", "time",
  "device", "reading"
  FROM kept_events
  WHERE "_pg_change_type" = 'delete' AND "_offset" AND CAST(nullif(regexp_extract((:survey), '(^|,)keeps:([^,]*)', 2), '') AS BOOLEAN)
  UNION ALL
  SELECT "_pg_change_type", "_pg_lsn", "_pg_xid", "_timestamp", "_sort_by", "time",
  "device", "reading"
  FROM erased_events
  WHERE "_offset" AND CAST(nullif(regexp_extract((:survey), '(^|,)keeps:([^,]*)', 2), '') AS BOOLEAN)
),
both_sides AS (
  SELECT "time", "device", "reading", CASE WHEN "_pg_change_type" IN ('insert', 'update_postimage') THEN 1 WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN -1 ELSE 0 END AS "_sign", CAST(NULL AS BOOLEAN) AS "_ours"
  FROM events
  UNION ALL
  SELECT "time", "device", "reading", 0, "_coldtier_generation" IS NOT NULL
  FROM "lake"."cold"."metrics_archive"
  WHERE coalesce("_coldtier_generation" = 2, TRUE)
  AND nullif(regexp_extract((:survey), '(^|,)windows:([^,]*)', 2), '') <> '-9223372036854775807'
),
audited AS (
  SELECT
    greatest(sum("_sign"), 0) - count("_ours") AS missing,
    count_if("_ours") - greatest(sum("_sign"), 0) AS surplus
  FROM both_sides AS e
  ANTI JOIN (
    SELECT hash("time", "device", "reading") AS "_hash" FROM "lake"."cdf"."lb__shadow_metrics_history" WHERE "_sort_by" > CAST(nullif(regexp_extract((:survey), '(^|,)windows:([^,]*)', 2), '') AS BIGINT)
    AND nullif(regexp_extract((:survey), '(^|,)windows:([^,]*)', 2), '') <> '-9223372036854775807'
  ) AS touched ON touched."_hash" = hash(e."time", e."device", e."reading")
  ANTI JOIN sealed_ranges ON e."time" >= _coldtier_from AND e."time" < _coldtier_to AND _coldtier_restored_at IS NULL
  GROUP BY "time", "device", "reading"
),
audit AS (
  SELECT coalesce(sum(greatest(missing, 0)), 0) AS missing, coalesce(sum(greatest(surplus, 0)), 0) AS surplus FROM audited
),
archive_now AS (
  SELECT count(*) AS archived, max("_coldtier_run") AS newest FROM "lake"."cold"."metrics_archive"
),
findings AS (
  SELECT
    work.*,
    guard.*,
    archived,
    missing,
    newest > (SELECT max(run) FROM "lake"."cold"."metrics_refresh_log" WHERE outcome IN ('migrating', 'deployed', 'started', 'done')) AS outruns_log,
    'The archive was changed outside coldtier: it lacks ' || CAST(missing AS VARCHAR) || ' row(s) that the history holds.' AS lack,
    CASE WHEN surplus > 0 THEN 'The history does not account for ' || CAST(surplus AS VARCHAR) || ' of its rows.' END AS excess,
    'The history has an event with ' || unreadable || '.' AS oddity
  FROM work CROSS JOIN guard CROSS JOIN audit CROSS JOIN archive_now
),
judged AS (
  SELECT
    *,
    CASE
      WHEN split_part(split_part(nullif(regexp_extract((:survey), '(^|,)revision:([^,]*)', 2), ''), '.', 1), '+', 1) <> '1fe25094e51c' THEN 'REDEPLOYED'
      WHEN nullif(regexp_extract((:survey), '(^|,)reason:([^,]*)', 2), '') = 'REDEPLOYED' THEN 'REDEPLOYED'
      WHEN nullif(regexp_extract((:survey), '(^|,)origin:([^,]*)', 2), '') IS NOT NULL AND (
        SELECT 1 FROM "lake"."cdf"."lb__shadow_metrics_history" WHERE "_timestamp" = CAST(nullif(regexp_extract((:survey), '(^|,)origin:([^,]*)', 2), '') AS TIMESTAMP) LIMIT 1
      ) IS NULL THEN 'HISTORY_CHANGED'
      WHEN nullif(regexp_extract((:survey), '(^|,)reason:([^,]*)', 2), '') IS NOT NULL THEN nullif(regexp_extract((:survey), '(^|,)reason:([^,]*)', 2), '')
      WHEN nullif(regexp_extract((:survey), '(^|,)rows_left:([^,]*)', 2), '') IS NOT NULL AND outruns_log THEN 'LOG_DAMAGED'
      WHEN missing > 0 THEN 'ARCHIVE_CHANGED'
      WHEN unreadable IS NOT NULL THEN 'UNREADABLE_EVENT'
      WHEN objection IS NOT NULL AND NOT (archived = 0 AND nullif(regexp_extract((:survey), '(^|,)guard_from:([^,]*)', 2), '') = '-9223372036854775807' AND NOT CAST(nullif(regexp_extract((:survey), '(^|,)late:([^,]*)', 2), '') AS BOOLEAN)) THEN 'REMOVALS'
    END AS obstacle
  FROM findings
),
verdict AS (
  SELECT
    *,
    obstacle IS NULL AND CAST(nullif(regexp_extract((:survey), '(^|,)idle:([^,]*)', 2), '') AS BOOLEAN) AS idle,
    CASE
      WHEN obstacle = 'ARCHIVE_CHANGED' THEN lack
      WHEN obstacle = 'UNREADABLE_EVENT' THEN oddity
      WHEN obstacle = 'REMOVALS' THEN objection
      WHEN obstacle IS NULL THEN nullif(concat_ws(' ', 'The archive was changed outside coldtier: it has ' || nullif(regexp_extract((:survey), '(^|,)rows_found:([^,]*)', 2), '') || ' row(s), and the last refresh left ' || nullif(regexp_extract((:survey), '(^|,)rows_left:([^,]*)', 2), '') || '.', excess, oddity, objection, ignored), '')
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
  FROM "lake"."cold"."metrics_refresh_log"
)
SELECT
  head.next_entry AS "entry",
  now() AS "logged_at",
  'job' AS "runner",
  CASE WHEN idle THEN 'done' WHEN obstacle IS NULL THEN 'started' ELSE 'stopped' END AS "outcome",
  obstacle AS "reason",
  explanation AS "detail",
  CASE WHEN idle THEN 0 END AS "rows_added",
  CASE WHEN idle THEN 0 END AS "rows_removed",
  CAST(nullif(regexp_extract((:survey), '(^|,)run:([^,]*)', 2), '') AS BIGINT) AS "run",
  coalesce(events, 0) AS "events_read",
  CAST(nullif(regexp_extract((:survey), '(^|,)started_at:([^,]*)', 2), '') AS TIMESTAMP WITH TIME ZONE) AS "started_at",
  CAST(nullif(regexp_extract((:survey), '(^|,)format:([^,]*)', 2), '') AS INTEGER) AS "format",
  nullif(regexp_extract((:survey), '(^|,)revision:([^,]*)', 2), '') AS "revision",
  CAST(nullif(regexp_extract((:survey), '(^|,)generation:([^,]*)', 2), '') AS INTEGER) AS "generation",
  nullif(regexp_extract((:survey), '(^|,)origin:([^,]*)', 2), '') AS "origin",
  nullif(regexp_extract((:survey), '(^|,)applied_to:([^,]*)', 2), '') AS "applied_to",
  nullif(regexp_extract((:survey), '(^|,)read_to:([^,]*)', 2), '') AS "read_to",
  CAST(nullif(regexp_extract((:survey), '(^|,)events_seen:([^,]*)', 2), '') AS BIGINT) AS "events_seen",
  nullif(regexp_extract((:survey), '(^|,)newest_at:([^,]*)', 2), '') AS "newest_at",
  CAST(nullif(regexp_extract((:survey), '(^|,)keeps:([^,]*)', 2), '') AS BOOLEAN) AS "keeps",
  CAST(nullif(regexp_extract((:survey), '(^|,)resumed:([^,]*)', 2), '') AS BOOLEAN) AS "resumed",
  removes = 0 AS "appends",
  CASE WHEN idle THEN nullif(regexp_extract((:survey), '(^|,)tally:([^,]*)', 2), '') ELSE verdict.windows END AS "windows",
  verdict.items AS "removing",
  coalesce(CAST(nullif(regexp_extract((:survey), '(^|,)rows_before:([^,]*)', 2), '') AS BIGINT), archived) AS "rows_before"
FROM verdict CROSS JOIN head WHERE head.state_entry = CAST(nullif(regexp_extract((:survey), '(^|,)follows:([^,]*)', 2), '') AS BIGINT);

-- 3. Fail the task if the run has stopped.
WITH
basis AS (
  SELECT * FROM "lake"."cold"."metrics_refresh_log" WHERE outcome IN ('migrating', 'deployed', 'started', 'done') OR runner = 'job' AND started_at = CAST(nullif(regexp_extract((:survey), '(^|,)started_at:([^,]*)', 2), '') AS TIMESTAMP WITH TIME ZONE) ORDER BY entry DESC LIMIT 1
)
SELECT CASE
  WHEN CAST(nullif(regexp_extract((:survey), '(^|,)follows:([^,]*)', 2), '') AS BIGINT) IS NULL THEN error('metrics: This task got no survey. The archive is unchanged. Run it together with the task that it depends on.')
  WHEN outcome = 'stopped' THEN error('metrics: ' || CASE reason
    WHEN 'HISTORY_CHANGED' THEN coalesce(detail, 'The history has been overwritten, or its columns have changed.')
      || ' The archive is unchanged. Run `coldtier deploy-views metrics` to migrate. Events that the archive has not seen can be drained only while Delta time travel reaches them: by default, for 7 days. (HISTORY_CHANGED)'
    WHEN 'REDEPLOYED' THEN coalesce(detail, 'This refresh was written for another definition of the archive than the deployed one.')
      || ' The archive is unchanged. Run `coldtier deploy-views metrics`. For a job, then run `coldtier deploy-jobs`, or `coldtier generate` and deploy the bundle. (REDEPLOYED)'
    WHEN 'UNREADABLE_EVENT' THEN coalesce(detail, 'The history has an event that cannot be read.')
      || ' The archive is unchanged. No event is ever skipped. Check that only the change feed writes to the history, and whether a newer coldtier knows such events. To leave it behind, have the feed write a new snapshot with `coldtier sync resnapshot metrics`. (UNREADABLE_EVENT)'
    WHEN 'REMOVALS' THEN coalesce(detail, 'The history removes more than the guard allows.')
      || ' The archive is unchanged. If the shadow was pruned to save space, keep the rows in the archive with `coldtier refresh metrics --keep-removed`. If they should go for good, run `coldtier refresh metrics --allow-removals`. (REMOVALS)'
    WHEN 'ARCHIVE_CHANGED' THEN coalesce(detail, 'The archive was changed outside coldtier.')
      || ' The archive is unchanged. Undo that change with RESTORE TABLE, which also brings back rows that only the archive had. Or put back what the history holds with `coldtier refresh metrics --full`. (ARCHIVE_CHANGED)'
    WHEN 'LOG_DAMAGED' THEN coalesce(detail, 'The refresh log has lost entries that the archive depends on.')
      || ' The archive is unchanged. Run `coldtier deploy-views metrics` to mend it from the archive. No archived row is lost. (LOG_DAMAGED)'
    WHEN 'OVERTAKEN' THEN coalesce(detail, 'Another refresh started at the same moment.')
      || ' The archive is unchanged. Run it again. (OVERTAKEN)'
  END)
END AS failure
FROM basis;

-- 4. Recompute the rows that the new events touch, and apply the difference in one commit.
MERGE INTO "lake"."cold"."metrics_archive" AS archive
USING (
  WITH
  arrived AS (
    SELECT
      count(*) AS events,
      count_if("_pg_change_type" IN ('delete', 'update_preimage')) AS removes,
      CAST(max("_sort_by") AS VARCHAR) AS read_to,
      CAST(min("_timestamp") AS VARCHAR) AS oldest_at,
      CAST(max("_timestamp") AS VARCHAR) AS newest_at,
      min("_pg_xid") AS first_xid,
      max("_pg_xid") AS last_xid,
      min("_pg_lsn") AS first_lsn
    FROM "lake"."cdf"."lb__shadow_metrics_history"
    WHERE "_sort_by" > CAST(nullif(regexp_extract((:survey), '(^|,)read_to:([^,]*)', 2), '') AS BIGINT)
  ),
  -- surplus: how many more events lie up to the cursor than did when it was set.
  counted AS (
    SELECT
      arrived.*,
      (SELECT count(*) FROM "lake"."cdf"."lb__shadow_metrics_history") - arrived.events - CAST(nullif(regexp_extract((:survey), '(^|,)events_seen:([^,]*)', 2), '') AS BIGINT) AS surplus,
      nullif(regexp_extract((:survey), '(^|,)origin:([^,]*)', 2), '') IS NOT NULL AND (
        SELECT 1 FROM "lake"."cdf"."lb__shadow_metrics_history" WHERE "_timestamp" = CAST(nullif(regexp_extract((:survey), '(^|,)origin:([^,]*)', 2), '') AS TIMESTAMP) LIMIT 1
      ) IS NULL AS origin_gone
    FROM arrived
  ),
  history_now AS (
    SELECT *, origin_gone OR surplus < 0 AS overwritten FROM counted
  ),
  -- The hash only narrows the search. Rows are compared by their values.
  touched AS (
    SELECT hash("time", "device", "reading") AS "_hash"
    FROM "lake"."cdf"."lb__shadow_metrics_history"
    WHERE "_sort_by" > CAST(nullif(regexp_extract((:survey), '(^|,)applied_to:([^,]*)', 2), '') AS BIGINT)
    AND "_sort_by" <= CAST(nullif(regexp_extract((:survey), '(^|,)read_to:([^,]*)', 2), '') AS BIGINT)
  ),
  kept_items AS (
    SELECT CAST(split_part(item, ':', 1) AS BIGINT) AS xid, CAST(split_part(item, ':', 2) AS BIGINT) AS low, CAST(split_part(item, ':', 3) AS BIGINT) AS high, split_part(item, ':', 4) AS kind
    FROM (
      SELECT unnest(string_split(kept, ',')) AS item, read_to
      FROM "lake"."cold"."metrics_refresh_log"
      WHERE CAST(nullif(regexp_extract((:survey), '(^|,)keeps:([^,]*)', 2), '') AS BOOLEAN)
      AND kept IS NOT NULL
      AND outcome IN ('migrating', 'deployed', 'started', 'done') AND generation = 2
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
  sealed_ranges AS (
    SELECT
      TRY_CAST(split_part(item, '/', 1) AS TIMESTAMP WITH TIME ZONE) AS _coldtier_from,
      TRY_CAST(split_part(item, '/', 2) AS TIMESTAMP WITH TIME ZONE) AS _coldtier_to,
      TRY_CAST(split_part(item, '/', 3) AS BIGINT) AS _coldtier_sealed_at,
      split_part(item, '/', 3) = 'expired' AS _coldtier_expired,
      TRY_CAST(split_part(item, '/', 4) AS BIGINT) AS _coldtier_restored_at
    FROM (
      SELECT unnest(string_split(detail, ',')) AS item
      FROM (SELECT detail FROM "lake"."cold"."metrics_refresh_log" WHERE deployment IS NOT NULL ORDER BY entry DESC LIMIT 1) AS newest
      WHERE CAST(nullif(regexp_extract((:survey), '(^|,)seals:([^,]*)', 2), '') AS BOOLEAN)
    ) AS items
  ),
  scanned AS (
    SELECT e.*
    FROM (
      SELECT * FROM "lake"."cdf"."lb__shadow_metrics_history"
      WHERE "_sort_by" > CAST(nullif(regexp_extract((:survey), '(^|,)applied_to:([^,]*)', 2), '') AS BIGINT)
      AND "_sort_by" <= CAST(nullif(regexp_extract((:survey), '(^|,)read_to:([^,]*)', 2), '') AS BIGINT)
      UNION ALL
      SELECT e.*
      FROM "lake"."cdf"."lb__shadow_metrics_history" AS e
      SEMI JOIN touched ON touched."_hash" = hash(e."time", e."device", e."reading")
      WHERE "_sort_by" <= CAST(nullif(regexp_extract((:survey), '(^|,)applied_to:([^,]*)', 2), '') AS BIGINT)
      AND (
        CAST(nullif(regexp_extract((:survey), '(^|,)late:([^,]*)', 2), '') AS BOOLEAN)
        OR "time" IS NULL
        OR "time" BETWEEN CAST(nullif(regexp_extract((:survey), '(^|,)from_1:([^,]*)', 2), '') AS TIMESTAMP WITH TIME ZONE)
          AND CAST(nullif(regexp_extract((:survey), '(^|,)to_1:([^,]*)', 2), '') AS TIMESTAMP WITH TIME ZONE)
        OR "time" BETWEEN CAST(nullif(regexp_extract((:survey), '(^|,)from_2:([^,]*)', 2), '') AS TIMESTAMP WITH TIME ZONE)
          AND CAST(nullif(regexp_extract((:survey), '(^|,)to_2:([^,]*)', 2), '') AS TIMESTAMP WITH TIME ZONE)
        OR "time" BETWEEN CAST(nullif(regexp_extract((:survey), '(^|,)from_3:([^,]*)', 2), '') AS TIMESTAMP WITH TIME ZONE)
          AND CAST(nullif(regexp_extract((:survey), '(^|,)to_3:([^,]*)', 2), '') AS TIMESTAMP WITH TIME ZONE)
      )
    ) AS e
    ANTI JOIN sealed_ranges ON "time" >= _coldtier_from AND "time" < _coldtier_to AND _coldtier_expired
  ),
  kept_events AS (
    SELECT
      *,
      row_number() OVER (PARTITION BY "time", "device", "reading", "_pg_xid", "_pg_change_type" ORDER BY "_sort_by")
        <= sum(CASE WHEN "_pg_change_type" = 'delete' THEN 0 ELSE CASE WHEN "_pg_change_type" IN ('insert', 'update_postimage') THEN 1 WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN -1 ELSE 0 END END) OVER (PARTITION BY "time", "device", "reading", "_pg_xid") AS "_offset"
    FROM scanned AS e
    WHERE EXISTS (
      SELECT 1 FROM kept_transactions AS k
      WHERE k.xid = e."_pg_xid" AND coalesce(e."_pg_lsn", 0) >= k.low AND coalesce(e."_pg_lsn", 0) <= k.high
        AND k.net
    )
      AND NOT EXISTS (SELECT 1 FROM spared_deletes AS s WHERE s.xid = e."_pg_xid" AND s.place = e."_sort_by" AND e."_pg_change_type" = 'delete')
      AND NOT EXISTS (SELECT 1 FROM voided_events AS v WHERE v.place = coalesce(e."_sort_by", 0) AND v.print = CAST(md5_number_lower(CAST(row(e."_pg_change_type", e."_pg_lsn", e."_pg_xid", e."_timestamp", e."_sort_by", e."time", e."device", e."reading") AS VARCHAR)) >> 1 AS BIGINT))
  ),
  -- An erasing delete counts only if it has no voided insert. Then that insert was on its way, and it cancels that.
  erased_events AS (
    SELECT
      *,
      NOT "_void"
        AND row_number() OVER (PARTITION BY "time", "device", "reading", "_void" ORDER BY "_sort_by")
          > sum(CASE WHEN "_void" THEN CASE WHEN "_pg_change_type" IN ('insert', 'update_postimage') THEN 1 WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN -1 ELSE 0 END ELSE 0 END) OVER (PARTITION BY "time", "device", "reading") AS "_offset"
    FROM (
      SELECT e.*, v.print IS NOT NULL AS "_void"
      FROM scanned AS e
      SEMI JOIN (SELECT xid FROM kept_items WHERE kind IN ('void', 'erasing')) AS t ON t.xid = e."_pg_xid"
      LEFT JOIN (SELECT DISTINCT place, print FROM voided_events) AS v ON v.place = coalesce(e."_sort_by", 0) AND v.print = CAST(md5_number_lower(CAST(row(e."_pg_change_type", e."_pg_lsn", e."_pg_xid", e."_timestamp", e."_sort_by", e."time", e."device", e."reading") AS VARCHAR)) >> 1 AS BIGINT)
    ) AS e
    WHERE "_void" OR e."_pg_change_type" IN ('delete', 'update_preimage') AND EXISTS (
      SELECT 1 FROM kept_transactions AS k
      WHERE k.xid = e."_pg_xid" AND coalesce(e."_pg_lsn", 0) >= k.low AND coalesce(e."_pg_lsn", 0) <= k.high
        AND k.erases
    )
  ),
  events AS (
    SELECT "_pg_change_type", "_pg_lsn", "_pg_xid", "_timestamp", "_sort_by", "time",
    "device", "reading"
    FROM scanned AS e
    WHERE (
      NOT CAST(nullif(regexp_extract((:survey), '(^|,)keeps:([^,]*)', 2), '') AS BOOLEAN)
      OR (
        NOT EXISTS (
          SELECT 1 FROM kept_transactions AS k
          WHERE k.xid = e."_pg_xid" AND coalesce(e."_pg_lsn", 0) >= k.low AND coalesce(e."_pg_lsn", 0) <= k.high
            AND (e."_pg_change_type" = 'delete' OR NOT k.net AND e."_pg_change_type" IN ('delete', 'update_preimage'))
        )
        OR EXISTS (SELECT 1 FROM spared_deletes AS s WHERE s.xid = e."_pg_xid" AND s.place = e."_sort_by" AND e."_pg_change_type" = 'delete')
      )
      AND NOT EXISTS (SELECT 1 FROM voided_events AS v WHERE v.place = coalesce(e."_sort_by", 0) AND v.print = CAST(md5_number_lower(CAST(row(e."_pg_change_type", e."_pg_lsn", e."_pg_xid", e."_timestamp", e."_sort_by", e."time", e."device", e."reading") AS VARCHAR)) >> 1 AS BIGINT))
    )
    UNION ALL
    SELECT "_pg_change_type", "_pg_lsn", "_pg_xid", "_timestamp", "_sort_by", "time",
    "device", "reading"
    FROM kept_events
    WHERE "_pg_change_type" = 'delete' AND "_offset" AND CAST(nullif(regexp_extract((:survey), '(^|,)keeps:([^,]*)', 2), '') AS BOOLEAN)
    UNION ALL
    SELECT "_pg_change_type", "_pg_lsn", "_pg_xid", "_timestamp", "_sort_by", "time",
    "device", "reading"
    FROM erased_events
    WHERE "_offset" AND CAST(nullif(regexp_extract((:survey), '(^|,)keeps:([^,]*)', 2), '') AS BOOLEAN)
  ),
  archived AS (
    SELECT e.*
    FROM "lake"."cold"."metrics_archive" AS e
    SEMI JOIN touched ON touched."_hash" = hash(e."time", e."device", e."reading")
    WHERE TRUE
    AND (
      CAST(nullif(regexp_extract((:survey), '(^|,)late:([^,]*)', 2), '') AS BOOLEAN)
      OR "time" IS NULL
      OR "time" BETWEEN CAST(nullif(regexp_extract((:survey), '(^|,)from_1:([^,]*)', 2), '') AS TIMESTAMP WITH TIME ZONE)
        AND CAST(nullif(regexp_extract((:survey), '(^|,)to_1:([^,]*)', 2), '') AS TIMESTAMP WITH TIME ZONE)
      OR "time" BETWEEN CAST(nullif(regexp_extract((:survey), '(^|,)from_2:([^,]*)', 2), '') AS TIMESTAMP WITH TIME ZONE)
        AND CAST(nullif(regexp_extract((:survey), '(^|,)to_2:([^,]*)', 2), '') AS TIMESTAMP WITH TIME ZONE)
      OR "time" BETWEEN CAST(nullif(regexp_extract((:survey), '(^|,)from_3:([^,]*)', 2), '') AS TIMESTAMP WITH TIME ZONE)
        AND CAST(nullif(regexp_extract((:survey), '(^|,)to_3:([^,]*)', 2), '') AS TIMESTAMP WITH TIME ZONE)
    )
  ),
  both_sides AS (
    SELECT
      "time", "device", "reading",
      0 AS "_sign", coalesce("_coldtier_generation", 2) AS "_coldtier_generation", "_coldtier_run", "_coldtier_row", 0 AS "_offers", CASE WHEN "_coldtier_offered_in" = 2 THEN "_coldtier_offered" ELSE 0 END AS "_coldtier_offered", coalesce(coalesce("_coldtier_run", 0) <= _coldtier_sealed_at, FALSE) AS "_sealed",
      greatest(CASE WHEN "_coldtier_generation" IS NULL THEN coalesce("_coldtier_offered", 9223372036854775807) END, _coldtier_restored_at) AS "_until", CAST(NULL AS BIGINT) AS "_removed_at"
    FROM archived
    LEFT JOIN sealed_ranges ON "time" >= _coldtier_from AND "time" < _coldtier_to
    UNION ALL
    SELECT
      "time", "device", "reading",
      CASE WHEN "_pg_change_type" IN ('insert', 'update_postimage') THEN 1 WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN -1 ELSE 0 END, CAST(NULL AS INTEGER), NULL, NULL, CASE WHEN "_pg_change_type" IN ('insert', 'update_postimage') THEN 1 ELSE 0 END, 0, FALSE,
      NULL, CASE WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN "_sort_by" END
    FROM events
  ),
  -- Ids for new rows. Equal rows share one of 1,024 groups, so the next step needs no shuffle or sort of its own.
  numbered AS (
    SELECT
      *,
      0 + "_group" * 1000000000000
        + row_number() OVER (PARTITION BY "_group" ORDER BY "time", "device", "reading", "_rank" DESC, "_coldtier_run" NULLS FIRST, "_coldtier_row") AS "_number"
    FROM (
      SELECT *, CASE WHEN "_coldtier_generation" = 2 THEN 2 ELSE "_sign" END AS "_rank", CAST(hash("time") & 1023 AS BIGINT) AS "_group"
      FROM both_sides
    ) AS grouped
  ),
  -- Among equal rows the archived ones come first, then the inserts. As many stay as the history has copies.
  lined_up AS (
    SELECT
      *,
      sum("_sign") OVER (
        PARTITION BY "_group", "time", "device", "reading"
        ORDER BY "_rank" DESC, "_coldtier_run" NULLS FIRST, "_coldtier_row"
        ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
      ) AS "_copies",
      max("_removed_at") OVER (
        PARTITION BY "_group", "time", "device", "reading"
        ORDER BY "_rank" DESC, "_coldtier_run" NULLS FIRST, "_coldtier_row"
        ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
      ) AS "_released",
      row_number() OVER (
        PARTITION BY "_group", "time", "device", "reading"
        ORDER BY "_rank" DESC, "_coldtier_run" NULLS FIRST, "_coldtier_row"
      ) AS "_copy"
    FROM numbered
  ),
  compared AS (
    SELECT
      "time", "device", "reading", "_coldtier_generation", "_coldtier_run", "_coldtier_row",
      "_number", "_sealed", "_coldtier_offered", "_offers", 0 AS "_taken",
      CASE
        WHEN "_coldtier_generation" = 2 AND "_copy" > "_copies" AND NOT coalesce(coalesce("_released", "_until") <= "_until", FALSE) AND NOT "_sealed" THEN 'remove'
        WHEN "_sign" = 1 AND "_copy" <= "_copies" THEN 'add'
      END AS "_action"
    FROM lined_up
  ),
  -- Each insert takes over one inherited row that is equal in the columns common to both.
  "offered_1" AS (
    SELECT
      *,
      sum("_offers") OVER (PARTITION BY "time", "device", "reading") AS "_inserts",
      "_coldtier_generation" BETWEEN 1 AND 1 AND row_number() OVER (PARTITION BY "time", "device", "reading", "_coldtier_generation" BETWEEN 1 AND 1 ORDER BY "_coldtier_run", "_coldtier_row")
        <= sum("_offers" - "_taken") OVER (PARTITION BY "time", "device", "reading") - "_coldtier_offered" AS "_takes"
    FROM compared
  ),
  "queued_1" AS (
    SELECT *, row_number() OVER (PARTITION BY "time", "device", "reading", "_role" ORDER BY "_coldtier_run", "_coldtier_row", "time", "device", "reading") AS "_slot"
    FROM (
      SELECT *, CASE WHEN "_takes" OR "_coldtier_generation" BETWEEN 1 AND 1 AND "_sealed" THEN 'old' WHEN "_action" = 'add' THEN 'new' END AS "_role"
      FROM "offered_1"
    ) AS roles
  ),
  "paired_1" AS (
    SELECT
      *,
      count("_role") OVER (PARTITION BY "time", "device", "reading", "_slot") = 2 AS "_paired",
      max(CASE WHEN "_role" = 'old' THEN "_coldtier_run" END) OVER (PARTITION BY "time", "device", "reading", "_slot") AS "_old_run",
      max(CASE WHEN "_role" = 'old' THEN "_coldtier_row" END) OVER (PARTITION BY "time", "device", "reading", "_slot") AS "_old_row"
    FROM "queued_1"
  ),
  "settled_1" AS (
    SELECT
      "time", "device", "reading", "_coldtier_generation", "_number", "_offers",
      "_sealed",
      CASE WHEN "_role" = 'new' AND "_paired" THEN "_old_run" ELSE "_coldtier_run" END AS "_coldtier_run",
      CASE WHEN "_role" = 'new' AND "_paired" THEN "_old_row" ELSE "_coldtier_row" END AS "_coldtier_row",
      CASE WHEN "_coldtier_generation" BETWEEN 1 AND 1 THEN "_inserts" ELSE "_coldtier_offered" END AS "_coldtier_offered",
      CASE WHEN "_takes" THEN 1 ELSE "_taken" END AS "_taken",
      CASE
        WHEN "_role" = 'new' AND "_paired" THEN 'adopt'
        WHEN "_role" = 'old' AND ("_paired" OR NOT "_sealed") THEN CASE WHEN "_paired" THEN 'yield' ELSE 'remove' END
        WHEN "_coldtier_generation" BETWEEN 1 AND 1 AND "_inserts" <> "_coldtier_offered" THEN 'recount'
        ELSE "_action"
      END AS "_action"
    FROM "paired_1"
  ),
  changes AS (
    SELECT * FROM "settled_1" WHERE "_action" <> 'yield'
  )
  SELECT
    "time", "device", "reading", "_coldtier_offered",
    coalesce("_coldtier_run", CAST(nullif(regexp_extract((:survey), '(^|,)run:([^,]*)', 2), '') AS BIGINT)) AS "_coldtier_run",
    coalesce("_coldtier_row", "_number") AS "_coldtier_row",
    "_action"
  FROM changes
  -- A slow run must not bring back what a later one removed.
  WHERE NOT CAST(nullif(regexp_extract((:survey), '(^|,)idle:([^,]*)', 2), '') AS BOOLEAN)
  AND (
    SELECT max(CASE WHEN outcome = 'started' AND runner = 'job'
    AND "run" = CAST(nullif(regexp_extract((:survey), '(^|,)run:([^,]*)', 2), '') AS BIGINT)
    AND "applied_to" = nullif(regexp_extract((:survey), '(^|,)applied_to:([^,]*)', 2), '')
    AND "read_to" = nullif(regexp_extract((:survey), '(^|,)read_to:([^,]*)', 2), '')
    AND "events_seen" = CAST(nullif(regexp_extract((:survey), '(^|,)events_seen:([^,]*)', 2), '') AS BIGINT) THEN run END) = max(run)
    FROM "lake"."cold"."metrics_refresh_log"
    WHERE outcome IN ('migrating', 'deployed', 'started', 'done') AND run >= CAST(nullif(regexp_extract((:survey), '(^|,)run:([^,]*)', 2), '') AS BIGINT)
  )
  UNION ALL
  -- This row matches none and adds none. To learn that, the MERGE has to check the history.
  SELECT
    NULL, NULL, NULL, NULL, NULL, NULL,
    CASE WHEN overwritten OR surplus <> 0 THEN CAST(error('The history changed during the refresh, which wrote nothing. Run it again.') AS VARCHAR) END
  FROM history_now
  WHERE NOT CAST(nullif(regexp_extract((:survey), '(^|,)idle:([^,]*)', 2), '') AS BOOLEAN)
) AS change
ON archive."_coldtier_run" = change."_coldtier_run" AND archive."_coldtier_row" = change."_coldtier_row"
AND archive."time" IS NOT DISTINCT FROM change."time"
AND (
  CAST(nullif(regexp_extract((:survey), '(^|,)late:([^,]*)', 2), '') AS BOOLEAN)
  OR archive."time" IS NULL
  OR archive."time" BETWEEN CAST(nullif(regexp_extract((:survey), '(^|,)from_1:([^,]*)', 2), '') AS TIMESTAMP WITH TIME ZONE)
    AND CAST(nullif(regexp_extract((:survey), '(^|,)to_1:([^,]*)', 2), '') AS TIMESTAMP WITH TIME ZONE)
  OR archive."time" BETWEEN CAST(nullif(regexp_extract((:survey), '(^|,)from_2:([^,]*)', 2), '') AS TIMESTAMP WITH TIME ZONE)
    AND CAST(nullif(regexp_extract((:survey), '(^|,)to_2:([^,]*)', 2), '') AS TIMESTAMP WITH TIME ZONE)
  OR archive."time" BETWEEN CAST(nullif(regexp_extract((:survey), '(^|,)from_3:([^,]*)', 2), '') AS TIMESTAMP WITH TIME ZONE)
    AND CAST(nullif(regexp_extract((:survey), '(^|,)to_3:([^,]*)', 2), '') AS TIMESTAMP WITH TIME ZONE)
)
WHEN MATCHED AND change."_action" = 'remove' THEN DELETE
WHEN MATCHED AND change."_action" = 'adopt' THEN UPDATE SET
  "time" = change."time",
  "device" = change."device",
  "reading" = change."reading",
  "_coldtier_generation" = 2
WHEN MATCHED AND change."_action" = 'recount' THEN UPDATE SET
  "_coldtier_offered" = change."_coldtier_offered",
  "_coldtier_offered_in" = 2
WHEN NOT MATCHED AND change."_action" = 'add' THEN INSERT (
  "time", "device", "reading", "_coldtier_run", "_coldtier_row", "_coldtier_generation"
) VALUES (
  change."time", change."device", change."reading", change."_coldtier_run", change."_coldtier_row", 2
);

-- 5. Move the cursor.
INSERT INTO "lake"."cold"."metrics_refresh_log" (
  "entry", "logged_at", "run", "runner", "started_at", "events_read",
  "detail", "format", "revision", "generation", "origin", "applied_to",
  "read_to", "events_seen", "newest_at", "keeps", "outcome", "rows_added",
  "rows_removed", "windows"
)
WITH
basis AS (
  SELECT * FROM "lake"."cold"."metrics_refresh_log" WHERE outcome = 'started' AND runner = 'job'
  AND "run" = CAST(nullif(regexp_extract((:survey), '(^|,)run:([^,]*)', 2), '') AS BIGINT)
  AND "applied_to" = nullif(regexp_extract((:survey), '(^|,)applied_to:([^,]*)', 2), '')
  AND "read_to" = nullif(regexp_extract((:survey), '(^|,)read_to:([^,]*)', 2), '')
  AND "events_seen" = CAST(nullif(regexp_extract((:survey), '(^|,)events_seen:([^,]*)', 2), '') AS BIGINT) ORDER BY entry DESC LIMIT 1
),
archive_now AS (
  SELECT *, concat_ws('/', archived, by_hand, newest) AS tally
  FROM (SELECT count(*) AS archived, max("_coldtier_run") AS newest FROM "lake"."cold"."metrics_archive") AS totals
  CROSS JOIN (SELECT count(*) AS by_hand FROM "lake"."cold"."metrics_archive" WHERE "_coldtier_run" IS NULL) AS unowned
),
own AS (
  SELECT count(*) AS added FROM "lake"."cold"."metrics_archive" WHERE "_coldtier_run" = CAST(nullif(regexp_extract((:survey), '(^|,)run:([^,]*)', 2), '') AS BIGINT)
),
head AS (
  SELECT
    coalesce(max(entry), 0) + 1 AS next_entry,
    coalesce(max(run), 0) + 1 AS next_run,
    max(CASE WHEN outcome IN ('migrating', 'deployed', 'started', 'done') THEN entry END) AS state_entry,
    max(CASE WHEN outcome IN ('migrating', 'deployed', 'started', 'done') THEN run END) AS state_run,
    max(CASE WHEN outcome = 'done' THEN run END) AS done_run
  FROM "lake"."cold"."metrics_refresh_log"
)
SELECT
  head.next_entry AS "entry",
  now() AS "logged_at",
  basis."run" AS "run",
  basis."runner" AS "runner",
  basis."started_at" AS "started_at",
  basis."events_read" AS "events_read",
  basis."detail" AS "detail",
  basis."format" AS "format",
  basis."revision" AS "revision",
  basis."generation" AS "generation",
  basis."origin" AS "origin",
  basis."read_to" AS "applied_to",
  basis."read_to" AS "read_to",
  basis."events_seen" AS "events_seen",
  basis."newest_at" AS "newest_at",
  basis."keeps" AS "keeps",
  'done' AS "outcome",
  added AS "rows_added",
  basis.rows_before + added - archived AS "rows_removed",
  tally AS "windows"
FROM head CROSS JOIN archive_now CROSS JOIN own CROSS JOIN basis
WHERE NOT CAST(nullif(regexp_extract((:survey), '(^|,)idle:([^,]*)', 2), '') AS BOOLEAN)
  AND head.state_run = basis.run AND coalesce(head.done_run, 0) < basis.run;
