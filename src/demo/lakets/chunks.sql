-- ChronoTables and their chunks.

-- The range's end is inclusive, and a chunk whose row says `dropped` gets its partition back and keeps that status.
CREATE FUNCTION lakets._ensure_partitions(
  p_chronotable_id int, p_past_count int DEFAULT 1, p_future_count int DEFAULT 3,
  p_range_start timestamptz DEFAULT NULL, p_range_end timestamptz DEFAULT NULL
) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
  entry lakets._chronotable_registry;
  low timestamptz;
  chunk text;
  claimed int := 0;
BEGIN
  SELECT * INTO STRICT entry FROM lakets._chronotable_registry WHERE id = p_chronotable_id;
  low := lakets._floor(entry.chunk_interval, coalesce(p_range_start, now() - p_past_count * entry.chunk_interval));
  WHILE low <= coalesce(p_range_end, now() + p_future_count * entry.chunk_interval) LOOP
    IF NOT EXISTS (
      SELECT FROM lakets._chunk_metadata WHERE chronotable_id = entry.id AND range_start = low AND status <> 'dropped'
    ) THEN
      chunk := entry.table_name || to_char(low AT TIME ZONE 'UTC', '_YYYYMMDD_HH24MISS');
      EXECUTE format(
        'CREATE TABLE IF NOT EXISTS %1$I.%2$I PARTITION OF %1$I.%3$I FOR VALUES FROM (%4$L) TO (%5$L)',
        entry.schema_name, chunk, entry.table_name, low, low + entry.chunk_interval);
      INSERT INTO lakets._chunk_metadata (chronotable_id, chunk_name, range_start, range_end)
      VALUES (entry.id, entry.schema_name || '.' || chunk, low, low + entry.chunk_interval)
      ON CONFLICT DO NOTHING;
      claimed := claimed + 1;
    END IF;
    low := low + entry.chunk_interval;
  END LOOP;
  RETURN claimed;
END $$;

-- Keeps names, types, lengths, defaults and NOT NULL. Keys, checks, generated expressions and precision are lost.
CREATE FUNCTION lakets.create_chronotable(
  p_table_name text, p_time_column text, p_chunk_interval interval DEFAULT '7 days',
  p_schema_name text DEFAULT 'public', p_if_not_exists boolean DEFAULT false
) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
  parent text := format('%I.%I', p_schema_name, p_table_name);
  columns text;
  new_id int;
  oldest timestamptz;
  newest timestamptz;
BEGIN
  SELECT id INTO new_id FROM lakets._chronotable_registry WHERE schema_name = p_schema_name AND table_name = p_table_name;
  IF FOUND AND p_if_not_exists THEN RETURN new_id; END IF;
  INSERT INTO lakets._chronotable_registry (schema_name, table_name, time_column, chunk_interval)
  VALUES (p_schema_name, p_table_name, p_time_column, p_chunk_interval) RETURNING id INTO new_id;

  SELECT string_agg(concat_ws(' ',
    quote_ident(attname),
    format_type(atttypid, CASE WHEN atttypid IN ('varchar'::regtype, 'bpchar'::regtype) THEN atttypmod ELSE -1 END),
    CASE WHEN attnotnull THEN 'NOT NULL' END,
    CASE WHEN attgenerated = '' THEN 'DEFAULT ' || pg_get_expr(adbin, adrelid) END), ', ' ORDER BY attnum)
  INTO columns
  FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
  WHERE attrelid = parent::regclass AND attnum > 0 AND NOT attisdropped;

  EXECUTE format('SELECT min(%1$I), max(%1$I) FROM %2$s', p_time_column, parent) INTO oldest, newest;
  EXECUTE format('ALTER TABLE %s RENAME TO _lakets_unpartitioned', parent);
  EXECUTE format('CREATE TABLE %s (%s) PARTITION BY RANGE (%I)', parent, columns, p_time_column);
  IF oldest IS NOT NULL THEN PERFORM lakets._ensure_partitions(new_id, 0, 0, oldest, newest); END IF;
  PERFORM lakets._ensure_partitions(new_id);
  EXECUTE format('INSERT INTO %s SELECT * FROM %I._lakets_unpartitioned', parent, p_schema_name);
  EXECUTE format('DROP TABLE %I._lakets_unpartitioned', p_schema_name);
  EXECUTE format('CREATE INDEX ON %s (%I DESC)', parent, p_time_column);
  RETURN new_id;
END $$;

-- The index on the tags is not unique.
CREATE FUNCTION lakets.create_metric_table(
  p_table_name text, p_tag_columns text[], p_field_columns text[], p_chunk_interval interval DEFAULT '1 day',
  p_schema_name text DEFAULT 'public'
) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
  parent text := format('%I.%I', p_schema_name, p_table_name);
  new_id int;
BEGIN
  EXECUTE format(
    'CREATE TABLE %s (time timestamptz NOT NULL, %s, %s)',
    parent, lakets._each('%I text NOT NULL', p_tag_columns), lakets._each('%I float8', p_field_columns));
  new_id := lakets.create_chronotable(p_table_name, 'time', p_chunk_interval, p_schema_name);
  EXECUTE format(
    'CREATE INDEX %I ON %s (%s, time DESC)', 'idx_' || p_table_name || '_series', parent, lakets._each('%I', p_tag_columns));
  RETURN new_id;
END $$;

-- The shadow survives, rows and all.
CREATE FUNCTION lakets.drop_chronotable(p_table_name text, p_schema_name text DEFAULT 'public') RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  entry int := (lakets._registered(p_table_name, p_schema_name)).id;
BEGIN
  EXECUTE format('DROP TABLE IF EXISTS %I.%I CASCADE', p_schema_name, p_table_name);
  DELETE FROM lakets._chronotable_registry WHERE id = entry;
END $$;

CREATE FUNCTION lakets.set_chunk_interval(p_table_name text, p_chunk_interval interval, p_schema_name text DEFAULT 'public')
RETURNS void LANGUAGE sql AS $$
  UPDATE lakets._chronotable_registry SET chunk_interval = p_chunk_interval
  WHERE id = (lakets._registered(p_table_name, p_schema_name)).id
$$;

CREATE FUNCTION lakets.show_chunks(
  p_table_name text, p_older_than interval DEFAULT NULL, p_newer_than interval DEFAULT NULL,
  p_schema_name text DEFAULT 'public'
) RETURNS TABLE (chunk_name text, range_start timestamptz, range_end timestamptz, status text) LANGUAGE sql AS $$
  SELECT chunk_name, range_start, range_end, status FROM lakets._chunk_metadata
  WHERE chronotable_id = (lakets._registered(p_table_name, p_schema_name)).id AND status <> 'dropped'
    AND (p_older_than IS NULL OR range_end <= now() - p_older_than)
    AND (p_newer_than IS NULL OR range_start >= now() - p_newer_than)
  ORDER BY range_start
$$;

-- Goes by the name in the metadata, and only warns when the drop fails.
CREATE FUNCTION lakets._drop_chunk(chunk lakets._chunk_metadata, p_schema_name text) RETURNS int LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('DROP TABLE IF EXISTS %I.%I', p_schema_name, substr(chunk.chunk_name, length(p_schema_name) + 2));
  UPDATE lakets._chunk_metadata SET status = 'dropped' WHERE id = chunk.id;
  RETURN 1;
EXCEPTION WHEN OTHERS THEN
  RAISE WARNING 'could not drop %: %', chunk.chunk_name, SQLERRM;
  RETURN 0;
END $$;

-- No gate, and `tiered` chunks are passed over.
CREATE FUNCTION lakets.drop_chunks(p_table_name text, p_older_than interval, p_schema_name text DEFAULT 'public')
RETURNS int LANGUAGE sql AS $$
  SELECT coalesce(sum(lakets._drop_chunk(chunk, p_schema_name)), 0)::int FROM lakets._chunk_metadata AS chunk
  WHERE chronotable_id = (lakets._registered(p_table_name, p_schema_name)).id
    AND status = 'active' AND range_end <= now() - p_older_than
$$;
