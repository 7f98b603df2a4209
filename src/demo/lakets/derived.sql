-- What LakeTS derives from a ChronoTable: the last-value cache and RollUps.

-- The cache is `_lvc_<table>`. The last insert wins, however old its time, and one with a NULL key fails.
CREATE FUNCTION lakets.enable_lvc(
  p_table_name text, p_key_columns text[], p_value_columns text[], p_schema_name text DEFAULT 'public'
) RETURNS void LANGUAGE plpgsql AS $lvc$
DECLARE
  entry lakets._chronotable_registry := lakets._registered(p_table_name, p_schema_name);
  cache text := format('%I.%I', p_schema_name, '_lvc_' || p_table_name);
  keys text := lakets._each('%I', p_key_columns);
BEGIN
  EXECUTE format(
    'CREATE TABLE %s AS SELECT %s, now() AS last_updated FROM %I.%I WITH NO DATA',
    cache, lakets._each('%I', p_key_columns || p_value_columns), p_schema_name, p_table_name);
  EXECUTE format('ALTER TABLE %s ADD PRIMARY KEY (%s)', cache, keys);
  EXECUTE format('CREATE FUNCTION lakets._cache_%s() RETURNS trigger LANGUAGE plpgsql AS %L', entry.id, format($$
    BEGIN
      IF TG_TABLE_SCHEMA = %L THEN INSERT INTO %s VALUES (%s, now()) ON CONFLICT (%s) DO UPDATE SET %s; END IF;
      RETURN NULL;
    END $$,
    p_schema_name, cache, lakets._each('NEW.%I', p_key_columns || p_value_columns), keys,
    lakets._each('%1$I = excluded.%1$I', p_value_columns || 'last_updated'::text)));
  EXECUTE format(
    'CREATE TRIGGER trg_lakets_lvc AFTER INSERT ON %I.%I FOR EACH ROW EXECUTE FUNCTION lakets._cache_%s()',
    p_schema_name, p_table_name, entry.id);
  INSERT INTO lakets._lvc_registry (chronotable_id, cache_table_name, key_columns, value_columns)
  VALUES (entry.id, '_lvc_' || p_table_name, p_key_columns, p_value_columns);
END $lvc$;

-- Includes the range's end, and passes over buckets that start in a dropped chunk.
CREATE FUNCTION lakets.invalidate_rollup_range(p_name text, p_from timestamptz, p_to timestamptz) RETURNS int
LANGUAGE sql AS $$
  WITH dirtied AS (
    INSERT INTO lakets._rollup_invalidation_log (rollup_id, bucket_start)
    SELECT entry.id, bucket
    FROM lakets._rollup_registry AS entry,
      generate_series(lakets._floor(bucket_interval, p_from), p_to, bucket_interval) AS bucket
    WHERE name = p_name AND NOT EXISTS (
      SELECT FROM lakets._chunk_metadata
      WHERE chronotable_id = source_chronotable_id AND status = 'dropped' AND bucket >= range_start AND bucket < range_end)
    ON CONFLICT (rollup_id, bucket_start) DO UPDATE SET invalidated_at = now() RETURNING 1)
  SELECT count(*)::int FROM dirtied
$$;

CREATE FUNCTION lakets._invalidate_row() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO lakets._rollup_invalidation_log (rollup_id, bucket_start)
  SELECT DISTINCT id, lakets._floor(bucket_interval, (image ->> source_time_column)::timestamptz)
  FROM lakets._rollup_registry, unnest(ARRAY[to_jsonb(OLD), to_jsonb(NEW)]) AS image
  WHERE source_chronotable_id = TG_ARGV[0]::int AND image IS NOT NULL
  ON CONFLICT (rollup_id, bucket_start) DO UPDATE SET invalidated_at = now();
  RETURN NULL;
END $$;

CREATE FUNCTION lakets._invalidate_inserted() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
  entry lakets._chronotable_registry;
  oldest timestamptz;
  newest timestamptz;
BEGIN
  SELECT * INTO entry FROM lakets._chronotable_registry WHERE (schema_name, table_name) = (TG_TABLE_SCHEMA, TG_TABLE_NAME);
  IF NOT FOUND THEN RETURN NULL; END IF;
  EXECUTE format('SELECT min(%1$I), max(%1$I) FROM written', entry.time_column) INTO oldest, newest;
  PERFORM lakets.invalidate_rollup_range(name, oldest, newest)
  FROM lakets._rollup_registry WHERE source_chronotable_id = entry.id;
  RETURN NULL;
END $$;

-- The bucket is the query's first time column. The unique index spans every column, so it is no key.
CREATE FUNCTION lakets.create_rollup(
  p_name text, p_query text, p_bucket_interval interval, p_source_table text, p_source_schema text DEFAULT 'public'
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  entry lakets._chronotable_registry := lakets._registered(p_source_table, p_source_schema);
  target text := format('public.%I', '_rollup_' || p_name);
  bucket text;
  newest timestamptz;
BEGIN
  EXECUTE format('CREATE TABLE %s AS %s', target, p_query);
  EXECUTE format('CREATE UNIQUE INDEX ON %s (%s)', target, lakets._each('%I', ARRAY(
    SELECT attname::text FROM pg_attribute WHERE attrelid = target::regclass AND attnum > 0 ORDER BY attnum)));
  SELECT attname INTO bucket FROM pg_attribute WHERE attrelid = target::regclass AND attnum > 0
  ORDER BY atttypid IN ('timestamptz'::regtype, 'timestamp'::regtype) DESC, attnum LIMIT 1;
  EXECUTE format('SELECT max(%I) FROM %s', bucket, target) INTO newest;
  INSERT INTO lakets._rollup_registry (
    name, source_chronotable_id, rollup_table, bucket_interval, watermark, query_text, source_time_column, bucket_column,
    last_refreshed_at)
  VALUES (p_name, entry.id, '_rollup_' || p_name, p_bucket_interval, newest, p_query, entry.time_column, bucket, now());
END $$;

-- Until this is called, no write dirties a bucket. The triggers then serve every RollUp of the table.
CREATE FUNCTION lakets.enable_rollup_invalidation(p_rollup_name text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  entry lakets._chronotable_registry;
BEGIN
  SELECT * INTO STRICT entry FROM lakets._chronotable_registry
  WHERE id = (SELECT source_chronotable_id FROM lakets._rollup_registry WHERE name = p_rollup_name);
  EXECUTE format(
    'CREATE OR REPLACE TRIGGER trg_lakets_rollup_invalidation AFTER UPDATE OR DELETE ON %I.%I
     FOR EACH ROW EXECUTE FUNCTION lakets._invalidate_row(%s)', entry.schema_name, entry.table_name, entry.id);
  EXECUTE format(
    'CREATE OR REPLACE TRIGGER trg_lakets_rollup_bulk_invalidation AFTER INSERT ON %I.%I REFERENCING NEW TABLE AS written
     FOR EACH STATEMENT EXECUTE FUNCTION lakets._invalidate_inserted()', entry.schema_name, entry.table_name);
END $$;

-- Recomputes the last two buckets and the dirty ones from whatever rows are in Postgres now. Only the older ones leave
-- the log. Within `refresh_lag` of the last refresh it does nothing.
CREATE FUNCTION lakets.refresh_rollup(p_name text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  entry lakets._rollup_registry;
  recent timestamptz;
  stale text;
  newest timestamptz;
BEGIN
  SELECT * INTO STRICT entry FROM lakets._rollup_registry WHERE name = p_name FOR UPDATE;
  IF entry.last_refreshed_at + entry.refresh_lag > now() THEN RETURN false; END IF;
  recent := coalesce(entry.watermark - entry.bucket_interval, '-infinity');
  stale := format(
    '%1$I >= %2$L OR %1$I IN (SELECT bucket_start FROM lakets._rollup_invalidation_log WHERE rollup_id = %3$s)',
    entry.bucket_column, recent, entry.id);
  EXECUTE format('DELETE FROM public.%I WHERE %s', entry.rollup_table, stale);
  EXECUTE format('INSERT INTO public.%I SELECT * FROM (%s) AS fresh WHERE %s', entry.rollup_table, entry.query_text, stale);
  EXECUTE format('SELECT max(%I) FROM public.%I', entry.bucket_column, entry.rollup_table) INTO newest;
  DELETE FROM lakets._rollup_invalidation_log WHERE rollup_id = entry.id AND bucket_start < recent;
  UPDATE lakets._rollup_registry SET watermark = coalesce(newest, watermark), last_refreshed_at = now() WHERE id = entry.id;
  RETURN true;
END $$;
