-- 1. Survey: which events are new, and whether this is still the history that the archive was built from.
INSERT INTO "lake"."frozen_cold"."metrics_refresh_log" (
  "entry", "logged_at", "run", "runner", "outcome", "started_at",
  "reason", "format", "revision", "generation", "keeps", "origin",
  "applied_to", "read_to", "events_seen", "newest_at", "follows", "guard_from",
  "first_xid", "last_xid", "first_lsn", "late", "resumed", "rows_before"
)
WITH
basis AS (
  SELECT * FROM "lake"."frozen_cold"."metrics_refresh_log" WHERE outcome IN ('migrating', 'deployed', 'started', 'done') ORDER BY entry DESC LIMIT 1
),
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
  FROM "lake"."frozen_cdf"."lb__shadow_metrics_history_1"
  WHERE "_sort_by" > (SELECT CAST("read_to" AS BIGINT) FROM basis LIMIT 1)
),
-- surplus: how many more events lie up to the cursor than did when it was set.
counted AS (
  SELECT
    arrived.*,
    (SELECT count(*) FROM "lake"."frozen_cdf"."lb__shadow_metrics_history_1") - arrived.events - basis."events_seen" AS surplus,
    basis."origin" IS NOT NULL AND (
      SELECT 1 FROM "lake"."frozen_cdf"."lb__shadow_metrics_history_1" WHERE "_timestamp" = (SELECT CAST("origin" AS TIMESTAMP) FROM basis LIMIT 1) LIMIT 1
    ) IS NULL AS origin_gone
  FROM arrived CROSS JOIN basis
),
history_now AS (
  SELECT *, origin_gone OR surplus < 0 AS overwritten FROM counted
),
survey AS (
  SELECT
    history_now.*,
    surplus > 0 AS late,
    basis."outcome" = 'started' AND surplus = 0 AND (basis."runner" <> 'job' OR basis."resumed") AS resumes,
    CASE
      WHEN basis."outcome" = 'migrating' OR basis."revision" <> '7c47b3bafb3c' THEN 'REDEPLOYED'
      WHEN overwritten THEN 'HISTORY_CHANGED'
      WHEN (SELECT typeof(struct_pack(*COLUMNS(* EXCLUDE ("_pg_change_type", "_pg_lsn", "_pg_xid", "_timestamp", "_sort_by")))) FROM "lake"."frozen_cdf"."lb__shadow_metrics_history_1" LIMIT 1) <> typeof(struct_pack("time" := CAST(NULL AS TIMESTAMP WITH TIME ZONE), "device" := CAST(NULL AS VARCHAR), "value" := CAST(NULL AS DOUBLE), "level" := CAST(NULL AS VARCHAR))) THEN 'HISTORY_CHANGED'
    END AS obstacle
  FROM history_now CROSS JOIN basis
),
head AS (
  SELECT
    coalesce(max(entry), 0) + 1 AS next_entry,
    coalesce(max(run), 0) + 1 AS next_run,
    max(CASE WHEN outcome IN ('migrating', 'deployed', 'started', 'done') THEN entry END) AS state_entry,
    max(CASE WHEN outcome IN ('migrating', 'deployed', 'started', 'done') THEN run END) AS state_run,
    max(CASE WHEN outcome = 'done' THEN run END) AS done_run
  FROM "lake"."frozen_cold"."metrics_refresh_log"
)
SELECT
  head.next_entry AS "entry",
  now() AS "logged_at",
  CASE WHEN resumes THEN basis."run" END AS "run",
  'job' AS "runner",
  'surveyed' AS "outcome",
  now() AS "started_at",
  obstacle AS "reason",
  basis."format" AS "format",
  basis."revision" AS "revision",
  basis."generation" AS "generation",
  basis."keeps" AS "keeps",
  coalesce(basis."origin", oldest_at) AS "origin",
  CASE WHEN survey.late THEN '-9223372036854775807' ELSE basis."applied_to" END AS "applied_to",
  CASE WHEN resumes THEN basis."read_to" ELSE coalesce(survey.read_to, basis."read_to") END AS "read_to",
  basis."events_seen" + CASE WHEN resumes THEN 0 ELSE events + surplus END AS "events_seen",
  CASE WHEN resumes THEN basis."newest_at" ELSE coalesce(survey.newest_at, basis."newest_at") END AS "newest_at",
  basis."entry" AS "follows",
  CASE WHEN survey.late THEN '-9223372036854775807' ELSE basis."read_to" END AS "guard_from",
  CASE WHEN survey.late THEN -4294967296 ELSE CASE WHEN removes > 0 THEN survey.first_xid END END AS "first_xid",
  CASE WHEN survey.late THEN 9223372036854775807 ELSE survey.last_xid END AS "last_xid",
  CASE WHEN survey.late THEN 0 ELSE survey.first_lsn END AS "first_lsn",
  survey.late AS "late",
  resumes AS "resumed",
  CASE WHEN resumes THEN basis."rows_before" END AS "rows_before"
FROM survey CROSS JOIN head CROSS JOIN basis;

-- 2. Start: find where the new events lie, and let the guard look at what they remove.
INSERT INTO "lake"."frozen_cold"."metrics_refresh_log" (
  "entry", "logged_at", "run", "outcome", "events_read", "reason",
  "detail", "runner", "started_at", "format", "revision", "generation",
  "origin", "applied_to", "read_to", "events_seen", "newest_at", "keeps",
  "resumed", "rows_before", "appends", "windows", "removing"
)
WITH
basis AS (
  SELECT * FROM "lake"."frozen_cold"."metrics_refresh_log" WHERE runner = 'job' ORDER BY entry DESC LIMIT 1
),
buckets AS (
  SELECT
    min("time") AS low,
    max("time") AS high,
    count(*) AS events,
    count_if("_pg_change_type" IN ('delete', 'update_preimage')) AS removes,
    max(CASE
      WHEN "_sort_by" IS NULL OR "_pg_xid" IS NULL THEN 'no position or no transaction id'
      WHEN "_pg_change_type" IN ('insert', 'update_postimage') OR "_pg_change_type" IN ('delete', 'update_preimage') THEN NULL
      ELSE 'the unknown change type ' || coalesce("_pg_change_type", 'NULL')
    END) AS unreadable
  FROM "lake"."frozen_cdf"."lb__shadow_metrics_history_1"
  WHERE "_sort_by" IS NULL OR (
    "_sort_by" > (SELECT CAST("applied_to" AS BIGINT) FROM basis LIMIT 1)
    AND "_sort_by" <= (SELECT CAST("read_to" AS BIGINT) FROM basis LIMIT 1)
  )
  GROUP BY floor(epoch("time") / 3600)
),
gaps AS (
  SELECT *, epoch(low) - lag(epoch(high)) OVER (ORDER BY low) AS gap FROM buckets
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
    string_agg(CAST(low AS VARCHAR) || '/' || CAST(high AS VARCHAR), ',') AS windows
  FROM ranges
),
kept_transactions AS (
  SELECT CAST(split_part(item, ':', 1) AS BIGINT) AS xid, CAST(split_part(item, ':', 2) AS BIGINT) AS lsn
  FROM (
    SELECT unnest(string_split(kept, ',')) AS item
    FROM "lake"."frozen_cold"."metrics_refresh_log"
    WHERE kept IS NOT NULL AND outcome = 'started' AND generation = 2
  ) AS items
),
-- A transaction counts whole, with the part of it that an earlier run applied.
guarded_events AS (
  SELECT
    "_pg_xid" AS xid,
    coalesce("_pg_lsn", 0) AS lsn,
    "_sort_by" > (SELECT CAST("guard_from" AS BIGINT) FROM basis LIMIT 1) AS is_new,
    CASE WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN 1 ELSE -1 END AS removal,
    CASE WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN "time" END AS removed_at,
    FALSE AS is_old
  FROM "lake"."frozen_cdf"."lb__shadow_metrics_history_1" AS e
  WHERE "_pg_xid" BETWEEN (SELECT "first_xid" FROM basis LIMIT 1) AND (SELECT "last_xid" FROM basis LIMIT 1)
  AND coalesce("_pg_lsn" > (SELECT "first_lsn" FROM basis LIMIT 1) - 34359738368, TRUE)
  AND "_sort_by" <= (SELECT CAST("read_to" AS BIGINT) FROM basis LIMIT 1)
  AND NOT EXISTS (
    SELECT 1 FROM kept_transactions AS k
    WHERE k.xid = e."_pg_xid" AND e."_pg_change_type" IN ('delete', 'update_preimage') AND abs(k.lsn - coalesce(e."_pg_lsn", 0)) < 34359738368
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
removed AS (
  SELECT
    sum(removals) AS removals,
    min(low) AS low,
    max(high) AS high,
    sum(old_removals) AS old_removals,
    min(CASE WHEN old_removals > 0 THEN low END) AS old_low,
    max(CASE WHEN old_removals > 0 THEN old_high END) AS old_high,
    string_agg(item, ',') AS removing,
    string_agg(CASE WHEN old_removals > 0 THEN item END, ',') AS removing_old
  FROM transactions AS t
  WHERE removals + old_removals > 0
  AND NOT EXISTS (
    SELECT 1 FROM (
      SELECT unnest(string_split(removing, ',')) AS item
      FROM "lake"."frozen_cold"."metrics_refresh_log"
      WHERE (SELECT "late" FROM basis LIMIT 1) AND outcome = 'started' AND generation = 2
    ) AS passed
    WHERE passed.item = t.item
  )
),
guard AS (
  SELECT
    removing,
    CASE WHEN removals > 2 THEN removing ELSE removing_old END AS offending,
    CASE
      WHEN removals > 2 THEN 'The history removes ' || CAST(removals AS VARCHAR) || ' row(s)' || coalesce(', dated ' || CAST(low AS VARCHAR) || ' to ' || CAST(high AS VARCHAR), '') || ', which is more than max_removed (2).'
    END AS objection
  FROM removed
),
archive_now AS (
  SELECT count(*) AS archived FROM "lake"."frozen_cold"."metrics_archive"
),
-- The guard only warns at the first refresh of an empty archive.
verdict AS (
  SELECT
    work.*,
    guard.*,
    archived,
    CASE
      WHEN basis."reason" IS NOT NULL THEN basis."reason"
      WHEN unreadable IS NOT NULL THEN 'UNREADABLE_EVENT'
      WHEN objection IS NOT NULL AND NOT (archived = 0 AND basis."guard_from" = '-9223372036854775807' AND NOT basis."late") THEN 'REMOVALS'
    END AS obstacle
  FROM work CROSS JOIN guard CROSS JOIN archive_now CROSS JOIN basis
),
head AS (
  SELECT
    coalesce(max(entry), 0) + 1 AS next_entry,
    coalesce(max(run), 0) + 1 AS next_run,
    max(CASE WHEN outcome IN ('migrating', 'deployed', 'started', 'done') THEN entry END) AS state_entry,
    max(CASE WHEN outcome IN ('migrating', 'deployed', 'started', 'done') THEN run END) AS state_run,
    max(CASE WHEN outcome = 'done' THEN run END) AS done_run
  FROM "lake"."frozen_cold"."metrics_refresh_log"
)
SELECT
  head.next_entry AS "entry",
  now() AS "logged_at",
  coalesce(basis."run", head.next_run) AS "run",
  CASE WHEN obstacle IS NULL AND head.state_entry = basis."follows" THEN 'started' ELSE 'stopped' END AS "outcome",
  coalesce(events, 0) AS "events_read",
  CASE WHEN head.state_entry = basis."follows" THEN obstacle ELSE 'OVERTAKEN' END AS "reason",
  CASE WHEN basis."reason" IS NULL THEN coalesce('The history has an event with ' || unreadable || '.', objection) END AS "detail",
  basis."runner" AS "runner",
  basis."started_at" AS "started_at",
  basis."format" AS "format",
  basis."revision" AS "revision",
  basis."generation" AS "generation",
  basis."origin" AS "origin",
  basis."applied_to" AS "applied_to",
  basis."read_to" AS "read_to",
  basis."events_seen" AS "events_seen",
  basis."newest_at" AS "newest_at",
  basis."keeps" AS "keeps",
  basis."resumed" AS "resumed",
  coalesce(basis."rows_before", archived) AS "rows_before",
  removes = 0 AS "appends",
  verdict.windows AS "windows",
  verdict.removing AS "removing"
FROM verdict CROSS JOIN head CROSS JOIN basis;

-- 3. Fail the task if the run has stopped.
WITH
basis AS (
  SELECT * FROM "lake"."frozen_cold"."metrics_refresh_log" WHERE runner = 'job' ORDER BY entry DESC LIMIT 1
)
SELECT CASE WHEN outcome = 'stopped' THEN error('metrics: ' || CASE reason
  WHEN 'HISTORY_CHANGED' THEN coalesce(detail, 'The history has been overwritten, or its columns have changed.')
    || ' The archive is unchanged. Run `coldtier deploy-views` to migrate. Events that the archive has not seen can be drained only while Delta time travel reaches them: by default, for 7 days.'
  WHEN 'REDEPLOYED' THEN coalesce(detail, 'This refresh was written for another definition of the archive than the deployed one.')
    || ' The archive is unchanged. Run `coldtier deploy-views`. For a job, then run `coldtier deploy-jobs`, or `coldtier generate` and deploy the bundle.'
  WHEN 'UNREADABLE_EVENT' THEN coalesce(detail, 'The history has an event that cannot be read.')
    || ' The archive is unchanged. No event is ever skipped. Check that only the change feed writes to the history, and whether a newer coldtier knows such events.'
  WHEN 'REMOVALS' THEN coalesce(detail, 'The history removes more than the guard allows.')
    || ' The archive is unchanged. If these rows should go, run `coldtier refresh --allow-removals`. If the shadow was pruned to save space, run `coldtier refresh --keep-removed` to keep them in the archive.'
  WHEN 'OVERTAKEN' THEN coalesce(detail, 'Another refresh started at the same moment.')
    || ' The archive is unchanged. Run it again.'
END) END AS failure
FROM basis;

-- 4. Recompute the rows that the new events touch, and apply the difference in one commit.
MERGE INTO "lake"."frozen_cold"."metrics_archive" AS archive
USING (
  WITH
  basis AS (
    SELECT * FROM "lake"."frozen_cold"."metrics_refresh_log" WHERE runner = 'job' ORDER BY entry DESC LIMIT 1
  ),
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
    FROM "lake"."frozen_cdf"."lb__shadow_metrics_history_1"
    WHERE "_sort_by" > (SELECT CAST("read_to" AS BIGINT) FROM basis LIMIT 1)
  ),
  -- surplus: how many more events lie up to the cursor than did when it was set.
  counted AS (
    SELECT
      arrived.*,
      (SELECT count(*) FROM "lake"."frozen_cdf"."lb__shadow_metrics_history_1") - arrived.events - basis."events_seen" AS surplus,
      basis."origin" IS NOT NULL AND (
        SELECT 1 FROM "lake"."frozen_cdf"."lb__shadow_metrics_history_1" WHERE "_timestamp" = (SELECT CAST("origin" AS TIMESTAMP) FROM basis LIMIT 1) LIMIT 1
      ) IS NULL AS origin_gone
    FROM arrived CROSS JOIN basis
  ),
  history_now AS (
    SELECT *, origin_gone OR surplus < 0 AS overwritten FROM counted
  ),
  -- The hash only narrows the search. Rows are compared by their values.
  touched AS (
    SELECT hash("time", "device", "value") AS "_hash"
    FROM "lake"."frozen_cdf"."lb__shadow_metrics_history_1"
    WHERE "_sort_by" > (SELECT CAST("applied_to" AS BIGINT) FROM basis LIMIT 1)
    AND "_sort_by" <= (SELECT CAST("read_to" AS BIGINT) FROM basis LIMIT 1)
  ),
  kept_transactions AS (
    SELECT CAST(split_part(item, ':', 1) AS BIGINT) AS xid, CAST(split_part(item, ':', 2) AS BIGINT) AS lsn
    FROM (
      SELECT unnest(string_split(kept, ',')) AS item
      FROM "lake"."frozen_cold"."metrics_refresh_log"
      WHERE kept IS NOT NULL AND outcome = 'started' AND generation = 2
    ) AS items
  ),
  events AS (
    SELECT e.*
    FROM "lake"."frozen_cdf"."lb__shadow_metrics_history_1" AS e
    SEMI JOIN touched ON touched."_hash" = hash(e."time", e."device", e."value")
    WHERE "_sort_by" <= (SELECT CAST("read_to" AS BIGINT) FROM basis LIMIT 1)
    AND NOT EXISTS (
      SELECT 1 FROM kept_transactions AS k
      WHERE k.xid = e."_pg_xid" AND e."_pg_change_type" IN ('delete', 'update_preimage') AND abs(k.lsn - coalesce(e."_pg_lsn", 0)) < 34359738368
    )
    AND (
      "time" IS NULL
      OR "time" BETWEEN (SELECT CAST(nullif(split_part(split_part(windows, ',', 1), '/', 1), '') AS TIMESTAMP WITH TIME ZONE) FROM basis LIMIT 1)
        AND (SELECT CAST(nullif(split_part(split_part(windows, ',', 1), '/', 2), '') AS TIMESTAMP WITH TIME ZONE) FROM basis LIMIT 1)
      OR "time" BETWEEN (SELECT CAST(nullif(split_part(split_part(windows, ',', 2), '/', 1), '') AS TIMESTAMP WITH TIME ZONE) FROM basis LIMIT 1)
        AND (SELECT CAST(nullif(split_part(split_part(windows, ',', 2), '/', 2), '') AS TIMESTAMP WITH TIME ZONE) FROM basis LIMIT 1)
      OR "time" BETWEEN (SELECT CAST(nullif(split_part(split_part(windows, ',', 3), '/', 1), '') AS TIMESTAMP WITH TIME ZONE) FROM basis LIMIT 1)
        AND (SELECT CAST(nullif(split_part(split_part(windows, ',', 3), '/', 2), '') AS TIMESTAMP WITH TIME ZONE) FROM basis LIMIT 1)
    )
  ),
  archived AS (
    SELECT e.*
    FROM "lake"."frozen_cold"."metrics_archive" AS e
    SEMI JOIN touched ON touched."_hash" = hash(e."time", e."device", e."value")
    WHERE "_coldtier_generation" IS NOT NULL
    AND (
      "time" IS NULL
      OR "time" BETWEEN (SELECT CAST(nullif(split_part(split_part(windows, ',', 1), '/', 1), '') AS TIMESTAMP WITH TIME ZONE) FROM basis LIMIT 1)
        AND (SELECT CAST(nullif(split_part(split_part(windows, ',', 1), '/', 2), '') AS TIMESTAMP WITH TIME ZONE) FROM basis LIMIT 1)
      OR "time" BETWEEN (SELECT CAST(nullif(split_part(split_part(windows, ',', 2), '/', 1), '') AS TIMESTAMP WITH TIME ZONE) FROM basis LIMIT 1)
        AND (SELECT CAST(nullif(split_part(split_part(windows, ',', 2), '/', 2), '') AS TIMESTAMP WITH TIME ZONE) FROM basis LIMIT 1)
      OR "time" BETWEEN (SELECT CAST(nullif(split_part(split_part(windows, ',', 3), '/', 1), '') AS TIMESTAMP WITH TIME ZONE) FROM basis LIMIT 1)
        AND (SELECT CAST(nullif(split_part(split_part(windows, ',', 3), '/', 2), '') AS TIMESTAMP WITH TIME ZONE) FROM basis LIMIT 1)
    )
  ),
  both_sides AS (
    SELECT
      "time", "device", "value", "level",
      0 AS "_sign", "_coldtier_generation", "_coldtier_run", "_coldtier_row", 0 AS "_offers", CASE WHEN "_coldtier_offered_in" = 2 THEN "_coldtier_offered" ELSE 0 END AS "_coldtier_offered"
    FROM archived
    UNION ALL
    SELECT
      "time", "device", "value", "level",
      CASE WHEN "_pg_change_type" IN ('insert', 'update_postimage') THEN 1 WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN -1 ELSE 0 END, CAST(NULL AS INTEGER), NULL, NULL, CASE WHEN "_pg_change_type" IN ('insert', 'update_postimage') THEN 1 ELSE 0 END, 0
    FROM events
  ),
  -- Ids for new rows. Equal rows share one of 1,024 groups, so the next step needs no shuffle of its own.
  numbered AS (
    SELECT *, "_group" * 1000000000000 + row_number() OVER (PARTITION BY "_group" ORDER BY "time", "device", "value", "level") AS "_number"
    FROM (SELECT *, CAST(hash("time") & 1023 AS BIGINT) AS "_group" FROM both_sides) AS grouped
  ),
  -- Among equal rows the archived ones come first, then the inserts. As many stay as the history has copies.
  lined_up AS (
    SELECT
      *,
      sum("_sign") OVER (
        PARTITION BY "_group", "time", "device", "value", "level"
        ORDER BY CASE WHEN "_coldtier_generation" = 2 THEN 2 ELSE "_sign" END DESC, "_coldtier_run", "_coldtier_row"
        ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
      ) AS "_copies",
      row_number() OVER (
        PARTITION BY "_group", "time", "device", "value", "level"
        ORDER BY CASE WHEN "_coldtier_generation" = 2 THEN 2 ELSE "_sign" END DESC, "_coldtier_run", "_coldtier_row"
      ) AS "_copy"
    FROM numbered
  ),
  compared AS (
    SELECT
      "time", "device", "value", "level", "_coldtier_generation", "_coldtier_run",
      "_coldtier_row", "_number", "_coldtier_offered", "_offers", 0 AS "_taken",
      CASE
        WHEN "_coldtier_generation" = 2 AND "_copy" > "_copies" THEN 'remove'
        WHEN "_sign" = 1 AND "_copy" <= "_copies" THEN 'add'
      END AS "_action"
    FROM lined_up
  ),
  -- Each insert takes over one inherited row that is equal in the columns common to both.
  "offered_1" AS (
    SELECT
      *,
      sum("_offers") OVER (PARTITION BY "time", "device", "value") AS "_inserts",
      "_coldtier_generation" BETWEEN 1 AND 1 AND row_number() OVER (PARTITION BY "time", "device", "value", "_coldtier_generation" BETWEEN 1 AND 1 ORDER BY "_coldtier_run", "_coldtier_row")
        <= sum("_offers" - "_taken") OVER (PARTITION BY "time", "device", "value") - "_coldtier_offered" AS "_takes"
    FROM compared
  ),
  "queued_1" AS (
    SELECT *, row_number() OVER (PARTITION BY "time", "device", "value", "_role" ORDER BY "_coldtier_run", "_coldtier_row", "time", "device", "value", "level") AS "_slot"
    FROM (
      SELECT *, CASE WHEN "_takes" THEN 'old' WHEN "_action" = 'add' THEN 'new' END AS "_role"
      FROM "offered_1"
    ) AS roles
  ),
  "paired_1" AS (
    SELECT
      *,
      count("_role") OVER (PARTITION BY "time", "device", "value", "_slot") = 2 AS "_paired",
      max(CASE WHEN "_takes" THEN "_coldtier_run" END) OVER (PARTITION BY "time", "device", "value", "_slot") AS "_old_run",
      max(CASE WHEN "_takes" THEN "_coldtier_row" END) OVER (PARTITION BY "time", "device", "value", "_slot") AS "_old_row"
    FROM "queued_1"
  ),
  "settled_1" AS (
    SELECT
      "time", "device", "value", "level", "_coldtier_generation", "_number",
      "_offers",
      CASE WHEN "_role" = 'new' AND "_paired" THEN "_old_run" ELSE "_coldtier_run" END AS "_coldtier_run",
      CASE WHEN "_role" = 'new' AND "_paired" THEN "_old_row" ELSE "_coldtier_row" END AS "_coldtier_row",
      CASE WHEN "_coldtier_generation" BETWEEN 1 AND 1 THEN "_inserts" ELSE "_coldtier_offered" END AS "_coldtier_offered",
      CASE WHEN "_takes" THEN 1 ELSE "_taken" END AS "_taken",
      CASE
        WHEN "_role" = 'new' AND "_paired" THEN 'adopt'
        WHEN "_takes" THEN CASE WHEN NOT "_paired" THEN 'remove' END
        WHEN "_coldtier_generation" BETWEEN 1 AND 1 AND "_inserts" <> "_coldtier_offered" THEN 'recount'
        ELSE "_action"
      END AS "_action"
    FROM "paired_1"
  ),
  changes AS (
    SELECT * FROM "settled_1" WHERE "_action" IS NOT NULL
  )
  SELECT
    "time", "device", "value", "level", "_coldtier_offered",
    coalesce("_coldtier_run", (SELECT "run" FROM basis LIMIT 1)) AS "_coldtier_run",
    coalesce("_coldtier_row", "_number") AS "_coldtier_row",
    "_action"
  FROM changes
  -- A slow run must not bring back what a later one removed.
  WHERE (SELECT "outcome" FROM basis LIMIT 1) = 'started'
  AND (SELECT "run" FROM basis LIMIT 1) = (SELECT max(run) FROM "lake"."frozen_cold"."metrics_refresh_log" WHERE outcome IN ('migrating', 'deployed', 'started', 'done') AND run >= (SELECT "run" FROM basis LIMIT 1))
  UNION ALL
  -- This row matches none and adds none. To learn that, the MERGE has to check the history.
  SELECT
    NULL, NULL, NULL, NULL, NULL, NULL,
    NULL,
    CASE WHEN overwritten OR surplus <> 0 THEN CAST(error('The history changed during the refresh, which wrote nothing. Run it again.') AS VARCHAR) END
  FROM history_now
) AS change
ON archive."_coldtier_run" = change."_coldtier_run" AND archive."_coldtier_row" = change."_coldtier_row"
AND archive."time" IS NOT DISTINCT FROM change."time"
WHEN MATCHED AND change."_action" = 'remove' THEN DELETE
WHEN MATCHED AND change."_action" = 'adopt' THEN UPDATE SET
  "time" = change."time",
  "device" = change."device",
  "value" = change."value",
  "level" = change."level",
  "_coldtier_generation" = 2
WHEN MATCHED AND change."_action" = 'recount' THEN UPDATE SET
  "_coldtier_offered" = change."_coldtier_offered",
  "_coldtier_offered_in" = 2
WHEN NOT MATCHED AND change."_action" = 'add' THEN INSERT (
  "time", "device", "value", "level", "_coldtier_run", "_coldtier_row",
  "_coldtier_generation"
) VALUES (
  change."time", change."device", change."value", change."level", change."_coldtier_run", change."_coldtier_row",
  2
);

-- 5. Move the cursor.
INSERT INTO "lake"."frozen_cold"."metrics_refresh_log" (
  "entry", "logged_at", "run", "runner", "started_at", "events_read",
  "format", "revision", "generation", "origin", "applied_to", "read_to",
  "events_seen", "newest_at", "keeps", "outcome", "rows_added", "rows_removed"
)
WITH
basis AS (
  SELECT * FROM "lake"."frozen_cold"."metrics_refresh_log" WHERE runner = 'job' ORDER BY entry DESC LIMIT 1
),
archive_now AS (
  SELECT count(*) AS added, (SELECT count(*) FROM "lake"."frozen_cold"."metrics_archive") AS archived
  FROM "lake"."frozen_cold"."metrics_archive"
  WHERE "_coldtier_run" = (SELECT "run" FROM basis LIMIT 1)
),
head AS (
  SELECT
    coalesce(max(entry), 0) + 1 AS next_entry,
    coalesce(max(run), 0) + 1 AS next_run,
    max(CASE WHEN outcome IN ('migrating', 'deployed', 'started', 'done') THEN entry END) AS state_entry,
    max(CASE WHEN outcome IN ('migrating', 'deployed', 'started', 'done') THEN run END) AS state_run,
    max(CASE WHEN outcome = 'done' THEN run END) AS done_run
  FROM "lake"."frozen_cold"."metrics_refresh_log"
)
SELECT
  head.next_entry AS "entry",
  now() AS "logged_at",
  basis."run" AS "run",
  basis."runner" AS "runner",
  basis."started_at" AS "started_at",
  basis."events_read" AS "events_read",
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
  basis."rows_before" + added - archived AS "rows_removed"
FROM head CROSS JOIN archive_now CROSS JOIN basis
WHERE basis."outcome" = 'started' AND head.state_run = basis."run" AND coalesce(head.done_run, 0) < basis."run";
