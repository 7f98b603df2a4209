CREATE SCHEMA IF NOT EXISTS "lake"."cold";

BEGIN;
CREATE TABLE "lake"."cold"."metrics_refresh_log" (
  "entry" BIGINT,
  "run" BIGINT,
  "runner" VARCHAR,
  "outcome" VARCHAR,
  "started_at" TIMESTAMP WITH TIME ZONE,
  "logged_at" TIMESTAMP WITH TIME ZONE,
  "events_read" BIGINT,
  "rows_added" BIGINT,
  "rows_removed" BIGINT,
  "reason" VARCHAR,
  "detail" VARCHAR,
  "format" INTEGER,
  "revision" VARCHAR,
  "generation" INTEGER,
  "origin" VARCHAR,
  "applied_to" VARCHAR,
  "read_to" VARCHAR,
  "events_seen" BIGINT,
  "newest_at" VARCHAR,
  "keeps" BOOLEAN,
  "follows" BIGINT,
  "guard_from" VARCHAR,
  "first_xid" BIGINT,
  "last_xid" BIGINT,
  "first_lsn" BIGINT,
  "late" BOOLEAN,
  "resumed" BOOLEAN,
  "rows_before" BIGINT,
  "appends" BOOLEAN,
  "windows" VARCHAR,
  "removing" VARCHAR,
  "kept" VARCHAR,
  "deployment" VARCHAR
);
COMMENT ON TABLE "lake"."cold"."metrics_refresh_log" IS '{"coldtier.format":"1","coldtier.table":"metrics","coldtier.id":"6d657472696373","coldtier.comments":"51ff8d29","coldtier.described":"bf4b1f2b.4f53cda1","comment":"Bookkeeping, not data: what each refresh of metrics_archive did, and the rules that protect its rows. Delete nothing from it. Maintained by coldtier."}';
COMMIT;

BEGIN;
CREATE TABLE "lake"."cold"."metrics_archive" (
  "time" TIMESTAMP WITH TIME ZONE,
  "device" VARCHAR,
  "value" DOUBLE,
  "_coldtier_run" BIGINT,
  "_coldtier_row" BIGINT,
  "_coldtier_generation" INTEGER,
  "_coldtier_offered" BIGINT,
  "_coldtier_offered_in" INTEGER
);
COMMENT ON TABLE "lake"."cold"."metrics_archive" IS '{"coldtier.format":"1","coldtier.table":"metrics","coldtier.id":"6d657472696373","coldtier.comments":"fc567ce3,4dc44802,970ccee5,851c0ee8,2723db2f,03e666a7","coldtier.described":"5c2f5a56.4f53cda1","comment":"The durable copy of metrics as of its last refresh, and the only copy of its cold rows. For every row, query metrics_all. Maintained by coldtier."}';
COMMENT ON COLUMN "lake"."cold"."metrics_archive"."_coldtier_generation" IS 'Bookkeeping, not data: which of the table''s histories last held the row. Maintained by coldtier.';
COMMENT ON COLUMN "lake"."cold"."metrics_archive"."_coldtier_run" IS 'Bookkeeping, not data: the refresh that added the row. Maintained by coldtier.';
COMMENT ON COLUMN "lake"."cold"."metrics_archive"."_coldtier_row" IS 'Bookkeeping, not data: the row''s number within that refresh. Maintained by coldtier.';
COMMENT ON COLUMN "lake"."cold"."metrics_archive"."_coldtier_offered" IS 'Bookkeeping, not data: how many equal inserts an inherited row has been held against. Maintained by coldtier.';
COMMENT ON COLUMN "lake"."cold"."metrics_archive"."_coldtier_offered_in" IS 'Bookkeeping, not data: the history that made those inserts. Maintained by coldtier.';
COMMENT ON COLUMN "lake"."cold"."metrics_archive"."time" IS '';
COMMENT ON COLUMN "lake"."cold"."metrics_archive"."device" IS '';
COMMENT ON COLUMN "lake"."cold"."metrics_archive"."value" IS '';
COMMIT;

BEGIN;
CREATE TABLE "lake"."cold"."levels_refresh_log" (
  "entry" BIGINT,
  "run" BIGINT,
  "runner" VARCHAR,
  "outcome" VARCHAR,
  "started_at" TIMESTAMP WITH TIME ZONE,
  "logged_at" TIMESTAMP WITH TIME ZONE,
  "events_read" BIGINT,
  "rows_added" BIGINT,
  "rows_removed" BIGINT,
  "reason" VARCHAR,
  "detail" VARCHAR,
  "format" INTEGER,
  "revision" VARCHAR,
  "generation" INTEGER,
  "origin" VARCHAR,
  "applied_to" VARCHAR,
  "read_to" VARCHAR,
  "events_seen" BIGINT,
  "newest_at" VARCHAR,
  "keeps" BOOLEAN,
  "follows" BIGINT,
  "guard_from" VARCHAR,
  "first_xid" BIGINT,
  "last_xid" BIGINT,
  "first_lsn" BIGINT,
  "late" BOOLEAN,
  "resumed" BOOLEAN,
  "rows_before" BIGINT,
  "appends" BOOLEAN,
  "windows" VARCHAR,
  "removing" VARCHAR,
  "kept" VARCHAR,
  "deployment" VARCHAR
);
COMMENT ON TABLE "lake"."cold"."levels_refresh_log" IS '{"coldtier.format":"1","coldtier.table":"levels","coldtier.id":"6c6576656c73","coldtier.comments":"93609e02","coldtier.described":"a94ec80c.4f53cda1","comment":"Bookkeeping, not data: what each refresh of levels_archive did, and the rules that protect its rows. Delete nothing from it. Maintained by coldtier."}';
COMMIT;

BEGIN;
CREATE TABLE "lake"."cold"."levels_archive" (
  "time" TIMESTAMP WITH TIME ZONE,
  "device" VARCHAR,
  "value" DOUBLE,
  "_coldtier_run" BIGINT,
  "_coldtier_row" BIGINT,
  "_coldtier_generation" INTEGER,
  "_coldtier_offered" BIGINT,
  "_coldtier_offered_in" INTEGER
);
COMMENT ON TABLE "lake"."cold"."levels_archive" IS '{"coldtier.format":"1","coldtier.table":"levels","coldtier.id":"6c6576656c73","coldtier.comments":"d44296e0,4dc44802,970ccee5,851c0ee8,2723db2f,03e666a7","coldtier.described":"da3b9ca3.4f53cda1","comment":"The durable copy of levels as of its last refresh, and the only copy of its cold rows. For every row, query levels_all. Maintained by coldtier."}';
COMMENT ON COLUMN "lake"."cold"."levels_archive"."_coldtier_generation" IS 'Bookkeeping, not data: which of the table''s histories last held the row. Maintained by coldtier.';
COMMENT ON COLUMN "lake"."cold"."levels_archive"."_coldtier_run" IS 'Bookkeeping, not data: the refresh that added the row. Maintained by coldtier.';
COMMENT ON COLUMN "lake"."cold"."levels_archive"."_coldtier_row" IS 'Bookkeeping, not data: the row''s number within that refresh. Maintained by coldtier.';
COMMENT ON COLUMN "lake"."cold"."levels_archive"."_coldtier_offered" IS 'Bookkeeping, not data: how many equal inserts an inherited row has been held against. Maintained by coldtier.';
COMMENT ON COLUMN "lake"."cold"."levels_archive"."_coldtier_offered_in" IS 'Bookkeeping, not data: the history that made those inserts. Maintained by coldtier.';
COMMENT ON COLUMN "lake"."cold"."levels_archive"."time" IS '';
COMMENT ON COLUMN "lake"."cold"."levels_archive"."device" IS '';
COMMENT ON COLUMN "lake"."cold"."levels_archive"."value" IS '';
COMMIT;

BEGIN;
CREATE VIEW "lake"."cold"."levels_current" AS WITH
changes_of_count AS (
  SELECT
    "time", "device", "value",
    "_pg_xid",
    sum(CASE WHEN "_pg_change_type" IN ('insert', 'update_postimage') THEN 1 WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN -1 ELSE 0 END) AS "_net",
    min("_sort_by") AS "_place",
    min("_timestamp") AS "_at",
    min("_pg_lsn") AS "_lsn"
  FROM "lake"."cdf"."lb__shadow_levels_history"
  GROUP BY "time", "device", "value", "_pg_xid"
),
-- A write that arrived later and has a higher LSN, yet no higher _sort_by, shows that the counter restarted.
epochs AS (
  SELECT *, count_if("_restart") OVER (PARTITION BY "time", "device" ORDER BY "_at", "_place") AS "_epoch"
  FROM (
    SELECT
      *,
      coalesce(
        "_place" <= lag("_place") OVER (PARTITION BY "time", "device" ORDER BY "_at", "_place")
        AND "_at" > lag("_at") OVER (PARTITION BY "time", "device" ORDER BY "_at", "_place")
        AND "_lsn" > lag("_lsn") OVER (PARTITION BY "time", "device" ORDER BY "_at", "_place"),
        FALSE
      ) AS "_restart"
    FROM changes_of_count
  ) AS steps
),
last_changes AS (
  SELECT *, row_number() OVER (PARTITION BY "time", "device", "value" ORDER BY "_epoch" DESC, "_place" DESC NULLS LAST, "_pg_xid" DESC) AS "_age"
  FROM epochs
  WHERE "_net" <> 0
),
-- A row is alive if the last change raised its count. The values settle a tie between the live rows of a key.
versions AS (
  SELECT
    "time", "device", "value",
    "_net" > 0 AND row_number() OVER (
      PARTITION BY "time", "device"
      ORDER BY "_net" > 0 DESC, "_epoch" DESC, "_place" DESC NULLS LAST, "_pg_xid" DESC, "value" DESC NULLS LAST
    ) = 1 AS "_wins"
  FROM last_changes
  WHERE "_age" = 1
)
SELECT "time", "device", "value"
FROM versions
WHERE "_wins";
COMMENT ON VIEW "lake"."cold"."levels_current" IS '{"coldtier.comments":"b1315a5c","coldtier.described":"05dc6a28.4f53cda1","coldtier.format":"1","coldtier.table":"levels","coldtier.id":"6c6576656c73","coldtier.revision":"8e2fa426cf8d","comment":"A mirror of what Postgres is syncing of levels. It loses the cold rows once they are pruned or sync is restarted. For every row, query levels_all. Maintained by coldtier."}';
COMMENT ON COLUMN "lake"."cold"."levels_current"."time" IS '';
COMMENT ON COLUMN "lake"."cold"."levels_current"."device" IS '';
COMMENT ON COLUMN "lake"."cold"."levels_current"."value" IS '';
COMMIT;

BEGIN;
CREATE OR REPLACE VIEW "lake"."cold"."levels_all" AS WITH
history AS (
  SELECT * FROM "lake"."cdf"."lb__shadow_levels_history"
),
archive AS (
  SELECT * FROM "lake"."cold"."levels_archive"
),
refresh_log AS (
  SELECT * FROM "lake"."cold"."levels_refresh_log"
),
-- The join adds no row. It lets the view compile after the history has lost a column.
feed AS (
  SELECT
    "_pg_change_type", "_pg_lsn", "_pg_xid", "_timestamp", "_sort_by",
    TRY_CAST("time" AS TIMESTAMP WITH TIME ZONE) AS "time", TRY_CAST("device" AS VARCHAR) AS "device", TRY_CAST("value" AS DOUBLE) AS "value"
  FROM history
  NATURAL LEFT JOIN (
    SELECT NULL AS "_pg_change_type", NULL AS "_pg_lsn", NULL AS "_pg_xid", NULL AS "_timestamp", NULL AS "_sort_by", NULL AS "time",
    NULL AS "device", NULL AS "value"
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
  CROSS JOIN (SELECT count(*) AS archived, max("_coldtier_run") AS newest FROM archive) AS totals
  WHERE applied_to = read_to AND applied = lowest_since AND (
    run <= newest
    OR split_part("windows", '/', 1) = CAST(archived AS VARCHAR) AND split_part("windows", '/', 3) = coalesce(CAST(newest AS VARCHAR), '')
  )
  ORDER BY entry DESC LIMIT 1
),
-- Nearly always at or before that entry, and so a place to start reading.
lately AS (
  SELECT coalesce(min(applied), CAST('-9223372036854775807' AS BIGINT)) AS applied
  FROM (SELECT applied FROM states WHERE outcome = 'done' AND rows_added > 0 ORDER BY entry DESC LIMIT 2) AS runs
),
waiting AS (
  SELECT /*+ BROADCAST(reached) */ list(DISTINCT slot) AS slots, count(place) AS events, max(events_seen) AS events_seen
  FROM (
    SELECT "_sort_by" AS place, coalesce(CAST(CAST(floor(epoch("time") / 64) AS BIGINT) & 1048575 AS BIGINT), 0) + CASE WHEN "time" >= CAST('2024-03-01T01:00:00.000Z' AS TIMESTAMP WITH TIME ZONE) THEN 0 ELSE 1048576 END AS slot
    FROM feed
    WHERE "_sort_by" > CAST('1' AS BIGINT)
    AND "_sort_by" > (SELECT applied FROM lately LIMIT 1)
    UNION ALL
    SELECT NULL, NULL
  ) AS newer
  JOIN reached ON coalesce(place > applied, TRUE)
),
-- If these are not all the events that the archive may lack, every slot is recomputed.
touched AS (
  SELECT unnest(CASE coalesce(sign(total - events - events_seen), 1) WHEN 0 THEN slots WHEN 1 THEN generate_series(0 * events, 2097151) END) AS _coldtier_slot
  FROM waiting CROSS JOIN (SELECT count(*) AS total FROM history) AS whole
),
touched_old AS (
  SELECT * FROM touched WHERE _coldtier_slot >= 1048576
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
    FROM (SELECT detail FROM refresh_log WHERE deployment IS NOT NULL ORDER BY entry DESC LIMIT 1) AS newest
  ) AS items
),
events AS (
  SELECT e.*
  FROM (
    SELECT /*+ BROADCAST(touched) */ * FROM feed
    SEMI JOIN touched ON _coldtier_slot = coalesce(CAST(CAST(floor(epoch("time") / 64) AS BIGINT) & 1048575 AS BIGINT), 0) + CASE WHEN "time" >= CAST('2024-03-01T01:00:00.000Z' AS TIMESTAMP WITH TIME ZONE) THEN 0 ELSE 1048576 END
    WHERE "_sort_by" IS NOT NULL
    AND "time" >= CAST('2024-03-01T01:00:00.000Z' AS TIMESTAMP WITH TIME ZONE)
    UNION ALL
    SELECT /*+ BROADCAST(touched_old) */ * FROM feed
    SEMI JOIN touched_old ON _coldtier_slot = coalesce(CAST(CAST(floor(epoch("time") / 64) AS BIGINT) & 1048575 AS BIGINT), 0) + CASE WHEN "time" >= CAST('2024-03-01T01:00:00.000Z' AS TIMESTAMP WITH TIME ZONE) THEN 0 ELSE 1048576 END
    WHERE "_sort_by" IS NOT NULL
    AND (NOT "time" >= CAST('2024-03-01T01:00:00.000Z' AS TIMESTAMP WITH TIME ZONE) OR "time" IS NULL)
  ) AS e
  ANTI JOIN sealed_ranges ON "time" >= _coldtier_from AND "time" < _coldtier_to AND _coldtier_expired
),
archived AS (
  SELECT /*+ BROADCAST(touched) */ * FROM archive
  SEMI JOIN touched ON _coldtier_slot = coalesce(CAST(CAST(floor(epoch("time") / 64) AS BIGINT) & 1048575 AS BIGINT), 0) + CASE WHEN "time" >= CAST('2024-03-01T01:00:00.000Z' AS TIMESTAMP WITH TIME ZONE) THEN 0 ELSE 1048576 END
  WHERE TRUE
  AND "time" >= CAST('2024-03-01T01:00:00.000Z' AS TIMESTAMP WITH TIME ZONE)
  UNION ALL
  SELECT /*+ BROADCAST(touched_old) */ * FROM archive
  SEMI JOIN touched_old ON _coldtier_slot = coalesce(CAST(CAST(floor(epoch("time") / 64) AS BIGINT) & 1048575 AS BIGINT), 0) + CASE WHEN "time" >= CAST('2024-03-01T01:00:00.000Z' AS TIMESTAMP WITH TIME ZONE) THEN 0 ELSE 1048576 END
  WHERE TRUE
  AND (NOT "time" >= CAST('2024-03-01T01:00:00.000Z' AS TIMESTAMP WITH TIME ZONE) OR "time" IS NULL)
),
changes_of_count AS (
  SELECT
    "time", "device", "value",
    "_pg_xid",
    sum(CASE WHEN "_pg_change_type" IN ('insert', 'update_postimage') THEN 1 WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN -1 ELSE 0 END) AS "_net",
    min("_sort_by") AS "_place",
    min("_sort_by") AS "_position",
    min("_timestamp") AS "_at",
    min("_pg_lsn") AS "_lsn"
  FROM events
  GROUP BY "time", "device", "value", "_pg_xid"
),
-- A write that arrived later and has a higher LSN, yet no higher _sort_by, shows that the counter restarted.
epochs AS (
  SELECT *, count_if("_restart") OVER (PARTITION BY "time", "device" ORDER BY "_at", "_place") AS "_epoch"
  FROM (
    SELECT
      *,
      coalesce(
        "_place" <= lag("_place") OVER (PARTITION BY "time", "device" ORDER BY "_at", "_place")
        AND "_at" > lag("_at") OVER (PARTITION BY "time", "device" ORDER BY "_at", "_place")
        AND "_lsn" > lag("_lsn") OVER (PARTITION BY "time", "device" ORDER BY "_at", "_place"),
        FALSE
      ) AS "_restart"
    FROM changes_of_count
  ) AS steps
),
last_changes AS (
  SELECT *, row_number() OVER (PARTITION BY "time", "device", "value" ORDER BY "_epoch" DESC, "_place" DESC NULLS LAST, "_pg_xid" DESC) AS "_age"
  FROM epochs
  WHERE "_net" <> 0
),
-- A row is alive if the last change raised its count. The values settle a tie between the live rows of a key.
versions AS (
  SELECT
    "time", "device", "value", "_position",
    "_net" > 0 AND row_number() OVER (
      PARTITION BY "time", "device"
      ORDER BY "_net" > 0 DESC, "_epoch" DESC, "_place" DESC NULLS LAST, "_pg_xid" DESC, "value" DESC NULLS LAST
    ) = 1 AS "_wins"
  FROM last_changes
  WHERE "_age" = 1
),
both_sides AS (
  SELECT
    "time", "device", "value",
    0 AS "_sign", coalesce("_coldtier_generation", 1) AS "_coldtier_generation", "_coldtier_run", "_coldtier_row", coalesce(coalesce("_coldtier_run", 0) <= _coldtier_sealed_at, FALSE) AS "_sealed",
    greatest(CASE WHEN "_coldtier_generation" IS NULL THEN coalesce("_coldtier_offered", 9223372036854775807) END, _coldtier_restored_at) AS "_until", CAST(NULL AS BIGINT) AS "_removed_at"
  FROM archived
  LEFT JOIN sealed_ranges ON "time" >= _coldtier_from AND "time" < _coldtier_to
  UNION ALL
  SELECT
    "time", "device", "value",
    CASE WHEN "_wins" THEN 1 ELSE 0 END, CAST(NULL AS INTEGER), NULL, NULL, FALSE,
    NULL, CASE WHEN "_wins" THEN 9223372036854775807 ELSE "_position" END
  FROM versions
),
-- Among equal rows the archived ones come first, then the inserts. As many stay as the history has copies.
lined_up AS (
  SELECT
    *,
    sum("_sign") OVER (
      PARTITION BY "time", "device", "value"
      ORDER BY "_rank" DESC, "_coldtier_run" NULLS FIRST, "_coldtier_row"
      ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
    ) AS "_copies",
    max("_removed_at") OVER (
      PARTITION BY "time", "device"
    ) AS "_released",
    row_number() OVER (
      PARTITION BY "time", "device", "value"
      ORDER BY "_rank" DESC, "_coldtier_run" NULLS FIRST, "_coldtier_row"
    ) AS "_copy"
  FROM (SELECT *, CASE WHEN "_coldtier_generation" = 1 THEN 2 ELSE "_sign" END AS "_rank" FROM both_sides) AS ranked
),
compared AS (
  SELECT
    "time", "device", "value", "_coldtier_generation", "_coldtier_run", "_coldtier_row",
    "_sealed",
    CASE
      WHEN "_coldtier_generation" = 1 AND "_copy" > "_copies" AND NOT coalesce(coalesce("_released", "_until") <= "_until", FALSE) AND NOT "_sealed" THEN 'remove'
      WHEN "_sign" = 1 AND "_copy" <= "_copies" THEN 'add'
    END AS "_action"
  FROM lined_up
),
-- A sealed row wins its key.
by_key AS (
  SELECT *, bool_or("_sealed") OVER (PARTITION BY "time", "device") AS "_held"
  FROM compared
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
    count_if("_pg_change_type" IN ('delete', 'update_preimage')) AS removes,
    count(CASE WHEN "_pg_xid" IS NOT NULL AND ("_pg_change_type" IN ('insert', 'update_postimage') OR "_pg_change_type" IN ('delete', 'update_preimage')) THEN NULL ELSE 1 END) AS unreadable,
    min("_pg_xid") AS first_xid,
    max("_pg_xid") AS last_xid,
    min("_pg_lsn") AS first_lsn
  FROM feed
  WHERE "_sort_by" > CAST('1' AS BIGINT)
  AND "_sort_by" > (SELECT read_to FROM head LIMIT 1)
),
arrival AS (
  SELECT *, total - events - events_seen AS surplus
  FROM arrived CROSS JOIN head CROSS JOIN (SELECT count(*) AS total FROM history) AS whole
),
guarding AS (
  SELECT
    CASE WHEN surplus > 0 THEN CAST('-9223372036854775807' AS BIGINT) ELSE read_to END AS "_coldtier_guard_from",
    CASE WHEN surplus > 0 THEN CAST('-4294967296' AS BIGINT) ELSE first_xid END AS "_coldtier_first_xid",
    CASE WHEN surplus > 0 THEN CAST('9223372036854775807' AS BIGINT) ELSE last_xid END AS "_coldtier_last_xid",
    CASE WHEN surplus > 0 THEN CAST('0' AS BIGINT) ELSE first_lsn END AS "_coldtier_first_lsn"
  FROM arrival
  WHERE surplus > 0 OR surplus = 0 AND removes > 0
),
feed_to_guard AS (
  SELECT /*+ BROADCAST(guarding) */ * FROM feed CROSS JOIN guarding WHERE "_sort_by" > CAST('1' AS BIGINT)
  UNION ALL
  SELECT /*+ BROADCAST(guarding) */ * FROM feed CROSS JOIN guarding WHERE NOT "_sort_by" > CAST('1' AS BIGINT) AND "_coldtier_first_xid" <= CAST('0' AS BIGINT)
),
-- A transaction counts whole, with the part of it that an earlier run applied.
transacted AS (
  SELECT
    "_pg_xid" AS xid,
    coalesce("_pg_lsn", 0) AS lsn,
    "_sort_by" > "_coldtier_guard_from" AS is_new,
    CASE WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN 1 ELSE -1 END AS removal,
    CASE WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN "time" END AS removed_at,
    hash("time", "device") AS digest,
    FALSE AS is_old
  FROM feed_to_guard AS e
  ANTI JOIN sealed_ranges ON "time" >= _coldtier_from AND "time" < _coldtier_to AND _coldtier_expired
  WHERE "_pg_xid" BETWEEN "_coldtier_first_xid" AND "_coldtier_last_xid"
  AND coalesce("_pg_lsn" > "_coldtier_first_lsn" - 34359738368, TRUE)
  AND "_sort_by" <= "_sort_by"
),
sealed_span AS (
  SELECT min(removed_at) AS low, max(removed_at) AS high FROM transacted JOIN sealed_ranges ON removed_at >= _coldtier_from AND removed_at < _coldtier_to
),
sealed_rows AS (
  SELECT hash("time", "device") AS digest
  FROM archive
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
      WHEN removals > 10000 THEN 'The history removes ' || CAST(removals AS VARCHAR) || ' row(s)' || coalesce(', dated ' || CAST(low AS VARCHAR) || ' to ' || CAST(high AS VARCHAR), '') || ', which is more than max_removed (10000).'
    END AS objection
  FROM removed
),
outlook AS (
  SELECT
    objection IS NOT NULL AS _coldtier_objects,
    coalesce(
      outcome <> 'migrating' AND split_part(split_part(revision, '.', 1), '+', 1) = 'b5d9add47e91'
      AND surplus >= 0 AND unreadable = 0
      AND coalesce((SELECT max("_coldtier_run") FROM archive), 0) <= run
      AND (
        SELECT typeof(struct_pack(*COLUMNS(* EXCLUDE ("_pg_change_type", "_pg_lsn", "_pg_xid", "_timestamp", "_sort_by"))))
        FROM history
        WHERE "_timestamp" = CAST('2027-01-03 01:49:16.73' AS TIMESTAMP)
        LIMIT 1
      ) = typeof(struct_pack("time" := CAST(NULL AS TIMESTAMP WITH TIME ZONE), "device" := CAST(NULL AS VARCHAR), "value" := CAST(NULL AS DOUBLE)))
      AND NOT keeps
      AND NOT (split_part(split_part(revision, '.', 1), '+', 2) <> '' AND (
        (SELECT count(CASE WHEN outcome = 'sealed' THEN 1 END) FROM refresh_log) < CAST(nullif(split_part(split_part(revision, '.', 1), '+', 2), '') AS BIGINT)
        OR coalesce((SELECT split_part(split_part(max_by(revision, CASE WHEN deployment IS NOT NULL THEN entry END), '.', 1), '+', 2) FROM refresh_log), '') <> split_part(split_part(revision, '.', 1), '+', 2)
      )),
      FALSE
    ) AS _coldtier_goes
  FROM guard LEFT JOIN arrival ON TRUE
)
SELECT /*+ BROADCAST(touched) */ "time", "device", "value"
FROM archive
ANTI JOIN touched ON _coldtier_slot = coalesce(CAST(CAST(floor(epoch("time") / 64) AS BIGINT) & 1048575 AS BIGINT), 0) + CASE WHEN "time" >= CAST('2024-03-01T01:00:00.000Z' AS TIMESTAMP WITH TIME ZONE) THEN 0 ELSE 1048576 END
UNION ALL
SELECT /*+ BROADCAST(outlook) */ "time", "device", "value"
FROM by_key CROSS JOIN outlook
WHERE CASE
  WHEN NOT _coldtier_goes THEN "_coldtier_generation" IS NOT NULL
  WHEN NOT "_coldtier_generation" IS NOT NULL THEN "_action" IS NOT NULL AND NOT ("_action" = 'add' AND "_held")
  WHEN "_action" = 'remove' THEN _coldtier_objects
  ELSE "_action" IS DISTINCT FROM 'yield'
END;
COMMENT ON VIEW "lake"."cold"."levels_all" IS '{"coldtier.comments":"fa6f945b","coldtier.described":"","coldtier.format":"1","coldtier.table":"levels","coldtier.id":"6c6576656c73","coldtier.written_for":"{\"revision\":\"b5d9add47e91\",\"rules\":{\"keeps\":false,\"seals\":false},\"bound\":{\"origin\":\"2027-01-03 01:49:16.73\",\"position\":\"1\",\"xid\":\"0\",\"time\":\"2024-03-01T01:00:00.000Z\",\"events\":2,\"arrivedAt\":\"2027-01-03 01:49:16.73\"}}","coldtier.revision":"","comment":"Every row of levels, hot and cold, up to the last change that the feed has delivered. This is the one to query. Maintained by coldtier.","coldtier.set_aside":"5b5d"}';
COMMIT;

COMMENT ON VIEW "lake"."cold"."levels_all" IS '{"coldtier.comments":"fa6f945b","coldtier.described":"","coldtier.format":"1","coldtier.table":"levels","coldtier.id":"6c6576656c73","coldtier.written_for":"{\"revision\":\"b5d9add47e91\",\"rules\":{\"keeps\":false,\"seals\":true},\"bound\":{\"origin\":\"2027-01-03 01:49:16.73\",\"position\":\"1\",\"xid\":\"0\",\"time\":\"2024-03-01T01:00:00.000Z\",\"events\":2,\"arrivedAt\":\"2027-01-03 01:49:16.73\"}}","coldtier.revision":"1e9acd8c098f","comment":"Every row of levels, hot and cold, up to the last change that the feed has delivered. This is the one to query. Maintained by coldtier.","coldtier.set_aside":"5b5d"}';

COMMENT ON VIEW "lake"."cold"."levels_all" IS '{"coldtier.comments":"fa6f945b","coldtier.described":"426e550e.4f53cda1","coldtier.format":"1","coldtier.table":"levels","coldtier.id":"6c6576656c73","coldtier.written_for":"{\"revision\":\"b5d9add47e91\",\"rules\":{\"keeps\":false,\"seals\":true},\"bound\":{\"origin\":\"2027-01-03 01:49:16.73\",\"position\":\"1\",\"xid\":\"0\",\"time\":\"2024-03-01T01:00:00.000Z\",\"events\":2,\"arrivedAt\":\"2027-01-03 01:49:16.73\"}}","coldtier.revision":"1e9acd8c098f","comment":"Every row of levels, hot and cold, up to the last change that the feed has delivered. This is the one to query. Maintained by coldtier.","coldtier.set_aside":""}';

COMMENT ON TABLE "lake"."cold"."metrics_archive" IS '{"coldtier.format":"1","coldtier.table":"metrics","coldtier.id":"6d657472696373","coldtier.comments":"fc567ce3,4dc44802,970ccee5,851c0ee8,2723db2f,03e666a7","coldtier.described":"5c2f5a56.4f53cda1","comment":"The durable copy of metrics as of its last refresh, and the only copy of its cold rows. For every row, query metrics_all. Maintained by coldtier.","coldtier.sealed":"1920-01-01T00:00:00.000000Z/1920-01-02T00:00:00.000000Z/3,2024-03-01T00:00:00.000000Z/2024-03-02T00:00:00.000000Z/3"}';

COMMENT ON TABLE "lake"."cold"."levels_archive" IS '{"coldtier.format":"1","coldtier.table":"levels","coldtier.id":"6c6576656c73","coldtier.comments":"d44296e0,4dc44802,970ccee5,851c0ee8,2723db2f,03e666a7","coldtier.described":"da3b9ca3.4f53cda1","comment":"The durable copy of levels as of its last refresh, and the only copy of its cold rows. For every row, query levels_all. Maintained by coldtier.","coldtier.sealed":"2024-03-01T00:00:00.000000Z/2024-03-02T00:00:00.000000Z/2"}';

COMMENT ON TABLE "lake"."cold"."metrics_archive" IS '{"coldtier.format":"1","coldtier.table":"metrics","coldtier.id":"6d657472696373","coldtier.comments":"fc567ce3,4dc44802,970ccee5,851c0ee8,2723db2f,03e666a7","coldtier.described":"5c2f5a56.4f53cda1","comment":"The durable copy of metrics as of its last refresh, and the only copy of its cold rows. For every row, query metrics_all. Maintained by coldtier.","coldtier.sealed":"2024-03-01T00:00:00.000000Z/2024-03-02T00:00:00.000000Z/3,1920-01-01T00:00:00.000000Z/1920-01-02T00:00:00.000000Z/expired"}';

ALTER TABLE "lake"."cold"."metrics_archive" RENAME COLUMN "value" TO "reading";

BEGIN;
CREATE OR REPLACE VIEW "lake"."cold"."metrics_current" AS WITH
recent AS (
  SELECT * FROM "lake"."cdf"."lb__shadow_metrics_history" WHERE NOT ("time" < CAST('2024-03-07T00:00:00.000Z' AS TIMESTAMP WITH TIME ZONE)) OR "time" IS NULL
),
mirrored AS (
  WITH
  removed AS (
    SELECT "time", hash("time", "device", "reading") AS "_hash", count(*) AS "_removals"
    FROM recent
    WHERE "_pg_change_type" IN ('delete', 'update_preimage')
    GROUP BY ALL
  ),
  -- This join matches nothing. It makes Spark learn the size of `removed` before it reads the events, so that it
  -- broadcasts few removals and shuffles the history only for many. A hint on the joins below would fail for many.
  events AS (
    SELECT /*+ BROADCAST(r) */ e.*
    FROM recent AS e
    ANTI JOIN removed AS r ON r."time" = e."time" AND r."_removals" < 0
  ),
  contested AS (
    SELECT "time", "device", "reading", CASE WHEN "_pg_change_type" IN ('insert', 'update_postimage') THEN 1 WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN -1 ELSE 0 END AS "_sign"
    FROM events AS e
    SEMI JOIN removed AS r ON r."time" = e."time" AND r."_hash" = hash(e."time", e."device", e."reading") AND r."_removals" > 0
    UNION ALL
    SELECT "time", "device", "reading", CASE WHEN "_pg_change_type" IN ('insert', 'update_postimage') THEN 1 WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN -1 ELSE 0 END AS "_sign"
    FROM recent
    WHERE "time" IS NULL
  ),
  counted AS (
    SELECT
      *,
      sum("_sign") OVER (PARTITION BY "time", "device", "reading") AS "_copies",
      row_number() OVER (PARTITION BY "time", "device", "reading" ORDER BY "_sign" DESC) AS "_copy"
    FROM contested
  )
  SELECT "time", "device", "reading"
  FROM events AS e
  ANTI JOIN removed AS r ON r."time" = e."time" AND r."_hash" = hash(e."time", e."device", e."reading") AND r."_removals" > 0
  WHERE "_pg_change_type" IN ('insert', 'update_postimage') AND "time" IS NOT NULL
  UNION ALL
  SELECT "time", "device", "reading"
  FROM counted
  WHERE "_copy" <= "_copies"
),
left_over AS (
  SELECT "time", "device", "reading", sum(CASE WHEN "_pg_change_type" IN ('insert', 'update_postimage') THEN 1 WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN -1 ELSE 0 END) AS "_copies"
  FROM "lake"."cdf"."lb__shadow_metrics_history"
  WHERE "time" < CAST('2024-03-07T00:00:00.000Z' AS TIMESTAMP WITH TIME ZONE)
  GROUP BY "time", "device", "reading"
)
SELECT "time", "device", "reading" FROM mirrored
UNION ALL
SELECT "time", "device", "reading" FROM (SELECT *, unnest(generate_series(1, CAST("_copies" AS BIGINT))) AS "_copy" FROM left_over WHERE "_copies" > 0) AS every_copy;
COMMENT ON VIEW "lake"."cold"."metrics_current" IS '{"coldtier.comments":"f6197a9b","coldtier.described":"","coldtier.format":"1","coldtier.table":"metrics","coldtier.id":"6d657472696373","coldtier.revision":"","comment":"A mirror of what Postgres is syncing of metrics. It loses the cold rows once they are pruned or sync is restarted. For every row, query metrics_all. Maintained by coldtier.","coldtier.set_aside":"5b5d"}';
COMMIT;

COMMENT ON VIEW "lake"."cold"."metrics_current" IS '{"coldtier.comments":"f6197a9b","coldtier.described":"","coldtier.format":"1","coldtier.table":"metrics","coldtier.id":"6d657472696373","coldtier.revision":"308929601f86","comment":"A mirror of what Postgres is syncing of metrics. It loses the cold rows once they are pruned or sync is restarted. For every row, query metrics_all. Maintained by coldtier.","coldtier.set_aside":"5b5d"}';

COMMENT ON VIEW "lake"."cold"."metrics_current" IS '{"coldtier.comments":"f6197a9b","coldtier.described":"ddc9885a.4f53cda1","coldtier.format":"1","coldtier.table":"metrics","coldtier.id":"6d657472696373","coldtier.revision":"308929601f86","comment":"A mirror of what Postgres is syncing of metrics. It loses the cold rows once they are pruned or sync is restarted. For every row, query metrics_all. Maintained by coldtier.","coldtier.set_aside":""}';

COMMENT ON TABLE "lake"."cold"."metrics_archive" IS '{"coldtier.format":"1","coldtier.table":"metrics","coldtier.id":"6d657472696373","coldtier.comments":"fc567ce3,4dc44802,970ccee5,851c0ee8,2723db2f,03e666a7","coldtier.described":"5c2f5a56.4f53cda1","comment":"The durable copy of metrics as of its last refresh, and the only copy of its cold rows. For every row, query metrics_all. Maintained by coldtier.","coldtier.sealed":"2020-01-01T00:00:00.000000Z/2020-01-02T00:00:00.000000Z/13,2024-03-01T00:00:00.000000Z/2024-03-02T00:00:00.000000Z/13,1920-01-01T00:00:00.000000Z/1920-01-02T00:00:00.000000Z/expired"}';

COMMENT ON TABLE "lake"."cold"."metrics_archive" IS '{"coldtier.format":"1","coldtier.table":"metrics","coldtier.id":"6d657472696373","coldtier.comments":"fc567ce3,4dc44802,970ccee5,851c0ee8,2723db2f,03e666a7","coldtier.described":"5c2f5a56.4f53cda1","comment":"The durable copy of metrics as of its last refresh, and the only copy of its cold rows. For every row, query metrics_all. Maintained by coldtier.","coldtier.sealed":"2020-01-01T00:00:00.000000Z/2020-01-02T00:00:00.000000Z/14,2024-03-01T00:00:00.000000Z/2024-03-04T00:00:00.000000Z/14,1920-01-01T00:00:00.000000Z/1920-01-02T00:00:00.000000Z/expired"}';

COMMENT ON TABLE "lake"."cold"."metrics_archive" IS '{"coldtier.format":"1","coldtier.table":"metrics","coldtier.id":"6d657472696373","coldtier.comments":"fc567ce3,4dc44802,970ccee5,851c0ee8,2723db2f,03e666a7","coldtier.described":"5c2f5a56.4f53cda1","comment":"The durable copy of metrics as of its last refresh, and the only copy of its cold rows. For every row, query metrics_all. Maintained by coldtier.","coldtier.sealed":"2020-01-01T00:00:00.000000Z/2020-01-02T00:00:00.000000Z/14,2024-03-01T00:00:00.000000Z/2024-03-03T00:00:00.000000Z/14,1920-01-01T00:00:00.000000Z/1920-01-02T00:00:00.000000Z/expired"}';

BEGIN;
CREATE OR REPLACE VIEW "lake"."cold"."metrics_all" AS WITH
history AS (
  SELECT * FROM "lake"."cdf"."lb__shadow_metrics_history"
),
archive AS (
  SELECT * FROM "lake"."cold"."metrics_archive"
),
refresh_log AS (
  SELECT * FROM "lake"."cold"."metrics_refresh_log"
),
-- The join adds no row. It lets the view compile after the history has lost a column.
feed AS (
  SELECT
    "_pg_change_type", "_pg_lsn", "_pg_xid", "_timestamp", "_sort_by",
    TRY_CAST("time" AS TIMESTAMP WITH TIME ZONE) AS "time", TRY_CAST("device" AS VARCHAR) AS "device", TRY_CAST("reading" AS DOUBLE) AS "reading"
  FROM history
  NATURAL LEFT JOIN (
    SELECT NULL AS "_pg_change_type", NULL AS "_pg_lsn", NULL AS "_pg_xid", NULL AS "_timestamp", NULL AS "_sort_by", NULL AS "time",
    NULL AS "device", NULL AS "reading"
    LIMIT 0
  ) AS blank
),
states AS (
  SELECT *, TRY_CAST(applied_to AS BIGINT) AS applied
  FROM refresh_log
  WHERE outcome IN ('migrating', 'deployed', 'started', 'done') AND generation = 2
),
-- The log may be read at a later instant than the archive. So the archive itself must show that it has come so far.
reached AS (
  SELECT applied, events_seen
  FROM (
    SELECT *, min(applied) OVER (ORDER BY entry DESC) AS lowest_since
    FROM (SELECT * FROM states ORDER BY entry DESC LIMIT 2000) AS newest_first
  ) AS entries
  CROSS JOIN (SELECT count(*) AS archived, max("_coldtier_run") AS newest FROM archive) AS totals
  WHERE applied_to = read_to AND applied = lowest_since AND (
    run <= newest
    OR split_part("windows", '/', 1) = CAST(archived AS VARCHAR) AND split_part("windows", '/', 3) = coalesce(CAST(newest AS VARCHAR), '')
  )
  ORDER BY entry DESC LIMIT 1
),
-- Nearly always at or before that entry, and so a place to start reading.
lately AS (
  SELECT coalesce(min(applied), CAST('-9223372036854775807' AS BIGINT)) AS applied
  FROM (SELECT applied FROM states WHERE outcome = 'done' AND rows_added > 0 ORDER BY entry DESC LIMIT 2) AS runs
),
waiting AS (
  SELECT /*+ BROADCAST(reached) */ list(DISTINCT slot) AS slots, count(place) AS events, max(events_seen) AS events_seen
  FROM (
    SELECT "_sort_by" AS place, coalesce(CAST(CAST(floor(epoch("time") / 64) AS BIGINT) & 1048575 AS BIGINT), 0) + CASE WHEN "time" >= CAST('2024-03-02T02:00:00.000Z' AS TIMESTAMP WITH TIME ZONE) THEN 0 ELSE 1048576 END AS slot
    FROM feed
    WHERE "_sort_by" > CAST('15' AS BIGINT)
    AND "_sort_by" > (SELECT applied FROM lately LIMIT 1)
    UNION ALL
    SELECT NULL, NULL
  ) AS newer
  JOIN reached ON coalesce(place > applied, TRUE)
),
-- If these are not all the events that the archive may lack, every slot is recomputed.
touched AS (
  SELECT unnest(CASE coalesce(sign(total - events - events_seen), 1) WHEN 0 THEN slots WHEN 1 THEN generate_series(0 * events, 2097151) END) AS _coldtier_slot
  FROM waiting CROSS JOIN (SELECT count(*) AS total FROM history) AS whole
),
touched_old AS (
  SELECT * FROM touched WHERE _coldtier_slot >= 1048576
),
kept_items AS (
  SELECT CAST(split_part(item, ':', 1) AS BIGINT) AS xid, CAST(split_part(item, ':', 2) AS BIGINT) AS low, CAST(split_part(item, ':', 3) AS BIGINT) AS high, split_part(item, ':', 4) AS kind
  FROM (
    SELECT unnest(string_split(kept, ',')) AS item, read_to
    FROM refresh_log
    WHERE kept IS NOT NULL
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
    FROM (SELECT detail FROM refresh_log WHERE deployment IS NOT NULL ORDER BY entry DESC LIMIT 1) AS newest
  ) AS items
),
scanned AS (
  SELECT e.*
  FROM (
    SELECT /*+ BROADCAST(touched) */ * FROM feed
    SEMI JOIN touched ON _coldtier_slot = coalesce(CAST(CAST(floor(epoch("time") / 64) AS BIGINT) & 1048575 AS BIGINT), 0) + CASE WHEN "time" >= CAST('2024-03-02T02:00:00.000Z' AS TIMESTAMP WITH TIME ZONE) THEN 0 ELSE 1048576 END
    WHERE "_sort_by" IS NOT NULL
    AND "time" >= CAST('2024-03-02T02:00:00.000Z' AS TIMESTAMP WITH TIME ZONE)
    UNION ALL
    SELECT /*+ BROADCAST(touched_old) */ * FROM feed
    SEMI JOIN touched_old ON _coldtier_slot = coalesce(CAST(CAST(floor(epoch("time") / 64) AS BIGINT) & 1048575 AS BIGINT), 0) + CASE WHEN "time" >= CAST('2024-03-02T02:00:00.000Z' AS TIMESTAMP WITH TIME ZONE) THEN 0 ELSE 1048576 END
    WHERE "_sort_by" IS NOT NULL
    AND (NOT "time" >= CAST('2024-03-02T02:00:00.000Z' AS TIMESTAMP WITH TIME ZONE) OR "time" IS NULL)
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
    NOT EXISTS (
      SELECT 1 FROM kept_transactions AS k
      WHERE k.xid = e."_pg_xid" AND coalesce(e."_pg_lsn", 0) >= k.low AND coalesce(e."_pg_lsn", 0) <= k.high
        AND (e."_pg_change_type" = 'delete' OR NOT k.net AND e."_pg_change_type" IN ('delete', 'update_preimage'))
    )
    OR EXISTS (SELECT 1 FROM spared_deletes AS s WHERE s.xid = e."_pg_xid" AND s.place = e."_sort_by" AND e."_pg_change_type" = 'delete')
  )
  AND NOT EXISTS (SELECT 1 FROM voided_events AS v WHERE v.place = coalesce(e."_sort_by", 0) AND v.print = CAST(md5_number_lower(CAST(row(e."_pg_change_type", e."_pg_lsn", e."_pg_xid", e."_timestamp", e."_sort_by", e."time", e."device", e."reading") AS VARCHAR)) >> 1 AS BIGINT))
  UNION ALL
  SELECT "_pg_change_type", "_pg_lsn", "_pg_xid", "_timestamp", "_sort_by", "time",
  "device", "reading"
  FROM kept_events
  WHERE "_pg_change_type" = 'delete' AND "_offset"
  UNION ALL
  SELECT "_pg_change_type", "_pg_lsn", "_pg_xid", "_timestamp", "_sort_by", "time",
  "device", "reading"
  FROM erased_events
  WHERE "_offset"
),
archived AS (
  SELECT /*+ BROADCAST(touched) */ * FROM archive
  SEMI JOIN touched ON _coldtier_slot = coalesce(CAST(CAST(floor(epoch("time") / 64) AS BIGINT) & 1048575 AS BIGINT), 0) + CASE WHEN "time" >= CAST('2024-03-02T02:00:00.000Z' AS TIMESTAMP WITH TIME ZONE) THEN 0 ELSE 1048576 END
  WHERE TRUE
  AND "time" >= CAST('2024-03-02T02:00:00.000Z' AS TIMESTAMP WITH TIME ZONE)
  UNION ALL
  SELECT /*+ BROADCAST(touched_old) */ * FROM archive
  SEMI JOIN touched_old ON _coldtier_slot = coalesce(CAST(CAST(floor(epoch("time") / 64) AS BIGINT) & 1048575 AS BIGINT), 0) + CASE WHEN "time" >= CAST('2024-03-02T02:00:00.000Z' AS TIMESTAMP WITH TIME ZONE) THEN 0 ELSE 1048576 END
  WHERE TRUE
  AND (NOT "time" >= CAST('2024-03-02T02:00:00.000Z' AS TIMESTAMP WITH TIME ZONE) OR "time" IS NULL)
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
-- Among equal rows the archived ones come first, then the inserts. As many stay as the history has copies.
lined_up AS (
  SELECT
    *,
    sum("_sign") OVER (
      PARTITION BY "time", "device", "reading"
      ORDER BY "_rank" DESC, "_coldtier_run" NULLS FIRST, "_coldtier_row"
      ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
    ) AS "_copies",
    max("_removed_at") OVER (
      PARTITION BY "time", "device", "reading"
      ORDER BY "_rank" DESC, "_coldtier_run" NULLS FIRST, "_coldtier_row"
      ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
    ) AS "_released",
    row_number() OVER (
      PARTITION BY "time", "device", "reading"
      ORDER BY "_rank" DESC, "_coldtier_run" NULLS FIRST, "_coldtier_row"
    ) AS "_copy"
  FROM (SELECT *, CASE WHEN "_coldtier_generation" = 2 THEN 2 ELSE "_sign" END AS "_rank" FROM both_sides) AS ranked
),
compared AS (
  SELECT
    "time", "device", "reading", "_coldtier_generation", "_coldtier_run", "_coldtier_row",
    "_sealed", "_coldtier_offered", "_offers", 0 AS "_taken",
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
    "time", "device", "reading", "_coldtier_generation", "_offers",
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
head AS (
  SELECT run, outcome, revision, keeps, origin, events_seen, TRY_CAST(read_to AS BIGINT) AS read_to
  FROM refresh_log
  WHERE outcome IN ('migrating', 'deployed', 'started', 'done')
  ORDER BY entry DESC LIMIT 1
),
arrived AS (
  SELECT
    count(*) AS events,
    count_if("_pg_change_type" IN ('delete', 'update_preimage')) AS removes,
    count(CASE WHEN "_pg_xid" IS NOT NULL AND ("_pg_change_type" IN ('insert', 'update_postimage') OR "_pg_change_type" IN ('delete', 'update_preimage')) THEN NULL ELSE 1 END) AS unreadable,
    min("_pg_xid") AS first_xid,
    max("_pg_xid") AS last_xid,
    min("_pg_lsn") AS first_lsn
  FROM feed
  WHERE "_sort_by" > CAST('15' AS BIGINT)
  AND "_sort_by" > (SELECT read_to FROM head LIMIT 1)
),
arrival AS (
  SELECT *, total - events - events_seen AS surplus
  FROM arrived CROSS JOIN head CROSS JOIN (SELECT count(*) AS total FROM history) AS whole
),
guarding AS (
  SELECT
    CASE WHEN surplus > 0 THEN CAST('-9223372036854775807' AS BIGINT) ELSE read_to END AS "_coldtier_guard_from",
    CASE WHEN surplus > 0 THEN CAST('-4294967296' AS BIGINT) ELSE first_xid END AS "_coldtier_first_xid",
    CASE WHEN surplus > 0 THEN CAST('9223372036854775807' AS BIGINT) ELSE last_xid END AS "_coldtier_last_xid",
    CASE WHEN surplus > 0 THEN CAST('0' AS BIGINT) ELSE first_lsn END AS "_coldtier_first_lsn"
  FROM arrival
  WHERE surplus > 0 OR surplus = 0 AND removes > 0
),
feed_to_guard AS (
  SELECT /*+ BROADCAST(guarding) */ * FROM feed CROSS JOIN guarding WHERE "_sort_by" > CAST('15' AS BIGINT)
  UNION ALL
  SELECT /*+ BROADCAST(guarding) */ * FROM feed CROSS JOIN guarding WHERE NOT "_sort_by" > CAST('15' AS BIGINT) AND "_coldtier_first_xid" <= CAST('0' AS BIGINT)
),
-- A transaction counts whole, with the part of it that an earlier run applied.
transacted AS (
  SELECT
    "_pg_xid" AS xid,
    coalesce("_pg_lsn", 0) AS lsn,
    "_sort_by" > "_coldtier_guard_from" AS is_new,
    CASE WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN 1 ELSE -1 END AS removal,
    CASE WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN "time" END AS removed_at,
    hash("time", "device", "reading") AS digest,
    FALSE AS is_old
  FROM feed_to_guard AS e
  ANTI JOIN sealed_ranges ON "time" >= _coldtier_from AND "time" < _coldtier_to AND _coldtier_expired
  WHERE "_pg_xid" BETWEEN "_coldtier_first_xid" AND "_coldtier_last_xid"
  AND coalesce("_pg_lsn" > "_coldtier_first_lsn" - 34359738368, TRUE)
  AND "_sort_by" <= "_sort_by"
  AND (
    NOT EXISTS (
      SELECT 1 FROM kept_transactions AS k
      WHERE k.xid = e."_pg_xid" AND coalesce(e."_pg_lsn", 0) >= k.low AND coalesce(e."_pg_lsn", 0) <= k.high
        AND (e."_pg_change_type" = 'delete' OR NOT k.net AND e."_pg_change_type" IN ('delete', 'update_preimage'))
    )
    OR EXISTS (SELECT 1 FROM spared_deletes AS s WHERE s.xid = e."_pg_xid" AND s.place = e."_sort_by" AND e."_pg_change_type" = 'delete')
  )
  AND NOT EXISTS (SELECT 1 FROM voided_events AS v WHERE v.place = coalesce(e."_sort_by", 0) AND v.print = CAST(md5_number_lower(CAST(row(e."_pg_change_type", e."_pg_lsn", e."_pg_xid", e."_timestamp", e."_sort_by", e."time", e."device", e."reading") AS VARCHAR)) >> 1 AS BIGINT))
),
sealed_span AS (
  SELECT min(removed_at) AS low, max(removed_at) AS high FROM transacted JOIN sealed_ranges ON removed_at >= _coldtier_from AND removed_at < _coldtier_to
),
sealed_rows AS (
  SELECT hash("time", "device", "reading") AS digest
  FROM archive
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
      FROM refresh_log
      WHERE (SELECT surplus > 0 FROM arrival LIMIT 1)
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
outlook AS (
  SELECT
    objection IS NOT NULL AS _coldtier_objects,
    coalesce(
      outcome <> 'migrating' AND split_part(split_part(revision, '.', 1), '+', 1) = '1fe25094e51c'
      AND surplus >= 0 AND unreadable = 0
      AND coalesce((SELECT max("_coldtier_run") FROM archive), 0) <= run
      AND (
        SELECT typeof(struct_pack(*COLUMNS(* EXCLUDE ("_pg_change_type", "_pg_lsn", "_pg_xid", "_timestamp", "_sort_by"))))
        FROM history
        WHERE "_timestamp" = CAST('2027-01-03 01:49:28.427' AS TIMESTAMP)
        LIMIT 1
      ) = typeof(struct_pack("time" := CAST(NULL AS TIMESTAMP WITH TIME ZONE), "device" := CAST(NULL AS VARCHAR), "reading" := CAST(NULL AS DOUBLE)))
      AND NOT (keeps AND coalesce(
        (SELECT count_if(kept IS NOT NULL) FROM refresh_log WHERE outcome IN ('migrating', 'deployed', 'started', 'done') AND generation = 2) < CAST(nullif(split_part(revision, '.', 2), '') AS BIGINT),
        (SELECT count_if(kept IS NOT NULL) FROM refresh_log WHERE outcome IN ('migrating', 'deployed', 'started', 'done') AND generation = 2) = 0 OR (SELECT count_if(NOT keeps) FROM refresh_log WHERE outcome IN ('migrating', 'deployed', 'started', 'done') AND generation = 2) = 0
      ))
      AND NOT (split_part(split_part(revision, '.', 1), '+', 2) <> '' AND (
        (SELECT count(CASE WHEN outcome = 'sealed' THEN 1 END) FROM refresh_log) < CAST(nullif(split_part(split_part(revision, '.', 1), '+', 2), '') AS BIGINT)
        OR coalesce((SELECT split_part(split_part(max_by(revision, CASE WHEN deployment IS NOT NULL THEN entry END), '.', 1), '+', 2) FROM refresh_log), '') <> split_part(split_part(revision, '.', 1), '+', 2)
      )),
      FALSE
    ) AS _coldtier_goes
  FROM guard LEFT JOIN arrival ON TRUE
)
SELECT /*+ BROADCAST(touched) */ "time", "device", "reading"
FROM archive
ANTI JOIN touched ON _coldtier_slot = coalesce(CAST(CAST(floor(epoch("time") / 64) AS BIGINT) & 1048575 AS BIGINT), 0) + CASE WHEN "time" >= CAST('2024-03-02T02:00:00.000Z' AS TIMESTAMP WITH TIME ZONE) THEN 0 ELSE 1048576 END
UNION ALL
SELECT /*+ BROADCAST(outlook) */ "time", "device", "reading"
FROM "settled_1" CROSS JOIN outlook
WHERE CASE
  WHEN NOT _coldtier_goes THEN "_coldtier_generation" IS NOT NULL
  WHEN NOT "_coldtier_generation" IS NOT NULL THEN "_action" <> 'yield'
  WHEN "_action" = 'remove' THEN _coldtier_objects
  ELSE "_action" IS DISTINCT FROM 'yield'
END;
COMMENT ON VIEW "lake"."cold"."metrics_all" IS '{"coldtier.comments":"c323ff03","coldtier.described":"","coldtier.format":"1","coldtier.table":"metrics","coldtier.id":"6d657472696373","coldtier.written_for":"{\"revision\":\"1fe25094e51c\",\"rules\":{\"keeps\":false,\"seals\":true},\"bound\":{\"origin\":\"2027-01-03 01:49:28.427\",\"position\":\"15\",\"xid\":\"0\",\"time\":\"2024-03-02T02:00:00.000Z\",\"events\":4,\"arrivedAt\":\"2027-01-03 01:49:28.427\"}}","coldtier.revision":"","comment":"Every row of metrics, hot and cold, up to the last change that the feed has delivered. This is the one to query. Maintained by coldtier.","coldtier.set_aside":"5b5d"}';
COMMIT;

COMMENT ON VIEW "lake"."cold"."metrics_all" IS '{"coldtier.comments":"c323ff03","coldtier.described":"","coldtier.format":"1","coldtier.table":"metrics","coldtier.id":"6d657472696373","coldtier.written_for":"{\"revision\":\"1fe25094e51c\",\"rules\":{\"keeps\":true,\"seals\":true},\"bound\":{\"origin\":\"2027-01-03 01:49:28.427\",\"position\":\"15\",\"xid\":\"0\",\"time\":\"2024-03-02T02:00:00.000Z\",\"events\":4,\"arrivedAt\":\"2027-01-03 01:49:28.427\"}}","coldtier.revision":"2d6da86eadbf","comment":"Every row of metrics, hot and cold, up to the last change that the feed has delivered. This is the one to query. Maintained by coldtier.","coldtier.set_aside":"5b5d"}';

COMMENT ON VIEW "lake"."cold"."metrics_all" IS '{"coldtier.comments":"c323ff03","coldtier.described":"37b9d633.4f53cda1","coldtier.format":"1","coldtier.table":"metrics","coldtier.id":"6d657472696373","coldtier.written_for":"{\"revision\":\"1fe25094e51c\",\"rules\":{\"keeps\":true,\"seals\":true},\"bound\":{\"origin\":\"2027-01-03 01:49:28.427\",\"position\":\"15\",\"xid\":\"0\",\"time\":\"2024-03-02T02:00:00.000Z\",\"events\":4,\"arrivedAt\":\"2027-01-03 01:49:28.427\"}}","coldtier.revision":"2d6da86eadbf","comment":"Every row of metrics, hot and cold, up to the last change that the feed has delivered. This is the one to query. Maintained by coldtier.","coldtier.set_aside":""}';

COMMENT ON TABLE "lake"."cold"."metrics_archive" IS '{"coldtier.format":"1","coldtier.table":"metrics","coldtier.id":"6d657472696373","coldtier.comments":"fc567ce3,4dc44802,970ccee5,851c0ee8,2723db2f,03e666a7","coldtier.described":"5c2f5a56.4f53cda1","comment":"The durable copy of metrics as of its last refresh, and the only copy of its cold rows. For every row, query metrics_all. Maintained by coldtier.","coldtier.sealed":"2020-01-01T00:00:00.000000Z/2020-01-02T00:00:00.000000Z/14,2024-03-01T00:00:00.000000Z/2024-03-03T00:00:00.000000Z/14,1920-01-01T00:00:00.000000Z/1920-01-02T00:00:00.000000Z/expired","coldtier.erased":"2/2027-01-03 01:49:28.427"}';

COMMENT ON TABLE "lake"."cold"."metrics_archive" IS '{"coldtier.format":"1","coldtier.table":"metrics","coldtier.id":"6d657472696373","coldtier.comments":"fc567ce3,4dc44802,970ccee5,851c0ee8,2723db2f,03e666a7","coldtier.described":"5c2f5a56.4f53cda1","comment":"The durable copy of metrics as of its last refresh, and the only copy of its cold rows. For every row, query metrics_all. Maintained by coldtier.","coldtier.sealed":"2020-01-01T00:00:00.000000Z/2020-01-02T00:00:00.000000Z/23,2024-03-01T00:00:00.000000Z/2024-03-03T00:00:00.000000Z/23,1920-01-01T00:00:00.000000Z/1920-01-02T00:00:00.000000Z/expired","coldtier.erased":"2/2027-01-03 01:49:28.427"}';
