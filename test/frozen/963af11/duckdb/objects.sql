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
COMMENT ON TABLE "lake"."cold"."metrics_refresh_log" IS '{"coldtier.format":"1","coldtier.table":"metrics"}';
COMMIT;

BEGIN;
CREATE TABLE "lake"."cold"."metrics_archive" (
  "time" TIMESTAMP WITH TIME ZONE,
  "device" VARCHAR,
  "value" DOUBLE,
  "level" INTEGER,
  "note" VARCHAR,
  "_coldtier_run" BIGINT,
  "_coldtier_row" BIGINT,
  "_coldtier_generation" INTEGER,
  "_coldtier_offered" BIGINT,
  "_coldtier_offered_in" INTEGER
);
COMMENT ON TABLE "lake"."cold"."metrics_archive" IS '{"coldtier.format":"1","coldtier.table":"metrics"}';
COMMIT;

BEGIN;
CREATE VIEW "lake"."cold"."metrics_current" AS WITH
removed AS (
  SELECT "time", hash("time", "device", "value", "level", "note") AS "_hash", count(*) AS "_removals"
  FROM "lake"."cdf"."lb__shadow_metrics_history"
  WHERE "_pg_change_type" IN ('delete', 'update_preimage')
  GROUP BY ALL
),
-- This join matches nothing. It makes Spark learn the size of `removed` before it reads the events, so that it
-- broadcasts few removals and shuffles the history only for many. A hint on the joins below would fail for many.
events AS (
  SELECT /*+ BROADCAST(r) */ e.*
  FROM "lake"."cdf"."lb__shadow_metrics_history" AS e
  ANTI JOIN removed AS r ON r."time" = e."time" AND r."_removals" < 0
),
contested AS (
  SELECT "time", "device", "value", "level", "note", CASE WHEN "_pg_change_type" IN ('insert', 'update_postimage') THEN 1 WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN -1 ELSE 0 END AS "_sign"
  FROM events AS e
  SEMI JOIN removed AS r ON r."time" = e."time" AND r."_hash" = hash(e."time", e."device", e."value", e."level", e."note") AND r."_removals" > 0
  UNION ALL
  SELECT "time", "device", "value", "level", "note", CASE WHEN "_pg_change_type" IN ('insert', 'update_postimage') THEN 1 WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN -1 ELSE 0 END AS "_sign"
  FROM "lake"."cdf"."lb__shadow_metrics_history"
  WHERE "time" IS NULL
),
counted AS (
  SELECT
    *,
    sum("_sign") OVER (PARTITION BY "time", "device", "value", "level", "note") AS "_copies",
    row_number() OVER (PARTITION BY "time", "device", "value", "level", "note" ORDER BY "_sign" DESC) AS "_copy"
  FROM contested
)
SELECT "time", "device", "value", "level", "note"
FROM events AS e
ANTI JOIN removed AS r ON r."time" = e."time" AND r."_hash" = hash(e."time", e."device", e."value", e."level", e."note") AND r."_removals" > 0
WHERE "_pg_change_type" IN ('insert', 'update_postimage') AND "time" IS NOT NULL
UNION ALL
SELECT "time", "device", "value", "level", "note"
FROM counted
WHERE "_copy" <= "_copies";
COMMENT ON VIEW "lake"."cold"."metrics_current" IS '{"coldtier.format":"1","coldtier.table":"metrics","coldtier.revision":"31349f5643a6"}';
COMMIT;

ALTER TABLE "lake"."cold"."metrics_archive" RENAME COLUMN "level" TO "level__v1";

ALTER TABLE "lake"."cold"."metrics_archive" ADD COLUMN "level" VARCHAR;

BEGIN;
CREATE OR REPLACE VIEW "lake"."cold"."metrics_current" AS WITH
removed AS (
  SELECT "time", hash("time", "device", "value", "level") AS "_hash", count(*) AS "_removals"
  FROM "lake"."cdf"."lb__shadow_metrics_history_1"
  WHERE "_pg_change_type" IN ('delete', 'update_preimage')
  GROUP BY ALL
),
-- This join matches nothing. It makes Spark learn the size of `removed` before it reads the events, so that it
-- broadcasts few removals and shuffles the history only for many. A hint on the joins below would fail for many.
events AS (
  SELECT /*+ BROADCAST(r) */ e.*
  FROM "lake"."cdf"."lb__shadow_metrics_history_1" AS e
  ANTI JOIN removed AS r ON r."time" = e."time" AND r."_removals" < 0
),
contested AS (
  SELECT "time", "device", "value", "level", CASE WHEN "_pg_change_type" IN ('insert', 'update_postimage') THEN 1 WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN -1 ELSE 0 END AS "_sign"
  FROM events AS e
  SEMI JOIN removed AS r ON r."time" = e."time" AND r."_hash" = hash(e."time", e."device", e."value", e."level") AND r."_removals" > 0
  UNION ALL
  SELECT "time", "device", "value", "level", CASE WHEN "_pg_change_type" IN ('insert', 'update_postimage') THEN 1 WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN -1 ELSE 0 END AS "_sign"
  FROM "lake"."cdf"."lb__shadow_metrics_history_1"
  WHERE "time" IS NULL
),
counted AS (
  SELECT
    *,
    sum("_sign") OVER (PARTITION BY "time", "device", "value", "level") AS "_copies",
    row_number() OVER (PARTITION BY "time", "device", "value", "level" ORDER BY "_sign" DESC) AS "_copy"
  FROM contested
)
SELECT "time", "device", "value", "level"
FROM events AS e
ANTI JOIN removed AS r ON r."time" = e."time" AND r."_hash" = hash(e."time", e."device", e."value", e."level") AND r."_removals" > 0
WHERE "_pg_change_type" IN ('insert', 'update_postimage') AND "time" IS NOT NULL
UNION ALL
SELECT "time", "device", "value", "level"
FROM counted
WHERE "_copy" <= "_copies";
COMMENT ON VIEW "lake"."cold"."metrics_current" IS '{"coldtier.format":"1","coldtier.table":"metrics","coldtier.revision":"273e0d468df0"}';
COMMIT;

BEGIN;
CREATE TABLE "lake"."cold"."rollup_metrics_hourly_refresh_log" (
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
COMMENT ON TABLE "lake"."cold"."rollup_metrics_hourly_refresh_log" IS '{"coldtier.format":"1","coldtier.table":"rollup_metrics_hourly"}';
COMMIT;

BEGIN;
CREATE TABLE "lake"."cold"."rollup_metrics_hourly_archive" (
  "bucket" TIMESTAMP WITH TIME ZONE,
  "device" VARCHAR,
  "n" BIGINT,
  "_coldtier_run" BIGINT,
  "_coldtier_row" BIGINT,
  "_coldtier_generation" INTEGER,
  "_coldtier_offered" BIGINT,
  "_coldtier_offered_in" INTEGER
);
COMMENT ON TABLE "lake"."cold"."rollup_metrics_hourly_archive" IS '{"coldtier.format":"1","coldtier.table":"rollup_metrics_hourly"}';
COMMIT;

BEGIN;
CREATE VIEW "lake"."cold"."rollup_metrics_hourly_current" AS WITH
changes_of_count AS (
  SELECT
    "bucket", "device", "n",
    "_pg_xid",
    sum(CASE WHEN "_pg_change_type" IN ('insert', 'update_postimage') THEN 1 WHEN "_pg_change_type" IN ('delete', 'update_preimage') THEN -1 ELSE 0 END) AS "_net",
    min("_sort_by") AS "_place"
  FROM "lake"."cdf"."lb__shadow_rollup_metrics_hourly_history"
  GROUP BY "bucket", "device", "n", "_pg_xid"
),
last_changes AS (
  SELECT *, row_number() OVER (PARTITION BY "bucket", "device", "n" ORDER BY "_place" DESC NULLS LAST, "_pg_xid" DESC) AS "_age"
  FROM changes_of_count
  WHERE "_net" <> 0
),
-- A row is alive if the last change raised its count. The values settle a tie between a key's live rows.
versions AS (
  SELECT
    "bucket", "device", "n",
    "_net" > 0 AND row_number() OVER (
      PARTITION BY "bucket", "device"
      ORDER BY "_net" > 0 DESC, "_place" DESC NULLS LAST, "_pg_xid" DESC, "n" DESC NULLS LAST
    ) = 1 AS "_wins"
  FROM last_changes
  WHERE "_age" = 1
)
SELECT "bucket", "device", "n"
FROM versions
WHERE "_wins";
COMMENT ON VIEW "lake"."cold"."rollup_metrics_hourly_current" IS '{"coldtier.format":"1","coldtier.table":"rollup_metrics_hourly","coldtier.revision":"ae1bb880c36b"}';
COMMIT;
