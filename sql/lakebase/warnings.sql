-- What a plan warns of: RollUps that a lease can mislead, and writes that have not reached the archive.

CREATE OR REPLACE FUNCTION coldtier.bucket_at(moment timestamptz, width interval, origin timestamptz) RETURNS tstzrange
LANGUAGE sql STABLE AS $$
  SELECT tstzrange(low, low + width)
  FROM (SELECT extract(year FROM width) * 12 + extract(month FROM width)) AS of_width (months),
    LATERAL (SELECT (extract(year FROM moment) - extract(year FROM origin)) * 12
      + extract(month FROM moment) - extract(month FROM origin)) AS since_origin (elapsed),
    LATERAL (SELECT CASE WHEN months = 0 THEN date_bin(width, moment, origin)
      ELSE origin + floor(elapsed / months)::int * width END) AS bucket (low)
$$;

-- A write to a hot chunk makes LakeTS recompute the whole bucket, from whatever is in Postgres at that moment.
CREATE OR REPLACE FUNCTION coldtier.rollup_warnings(source jsonb, held tstzmultirange) RETURNS SETOF text
LANGUAGE plpgsql AS $$
DECLARE
  hot tstzmultirange := (SELECT range_agg(bounds) FROM coldtier.partitions((source ->> 'parent')::oid));
  entry record;
  origin timestamptz;
BEGIN
  FOR entry IN
    SELECT * FROM lakets._rollup_registry WHERE source_chronotable_id = (source ->> 'registryId')::int ORDER BY name
  LOOP
    -- Only the RollUp's own rows tell where its buckets start.
    BEGIN
      EXECUTE format('SELECT %I FROM public.%I LIMIT 1', entry.bucket_column, entry.rollup_table) INTO origin;
    EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception OR lock_not_available THEN
      origin := NULL;
    END;
    RETURN QUERY
      SELECT DISTINCT format(
        'The RollUp %s has a bucket, from %s to %s, that spans both this range and a hot chunk. '
        'If LakeTS recomputes it during the lease, it counts the re-heated rows too.',
        entry.name, coldtier.iso(lower(bucket)), coldtier.iso(upper(bucket)))
      FROM unnest(held) AS span, unnest(ARRAY[lower(span), upper(span) - interval '1 microsecond']) AS edge,
        coldtier.bucket_at(edge, entry.bucket_interval, coalesce(origin, '2000-01-01Z')) AS bucket
      WHERE bucket && hot;
  END LOOP;
END $$;

-- `held` is what the leases will cover, and `whole` the part of it that no match narrows.
CREATE OR REPLACE FUNCTION coldtier.dirty_warnings(source jsonb, held tstzmultirange, whole tstzmultirange) RETURNS SETOF text
LANGUAGE plpgsql AS $$
DECLARE
  hot tstzmultirange := (SELECT range_agg(bounds) FROM coldtier.partitions((source ->> 'parent')::oid));
BEGIN
  RETURN QUERY
    SELECT format(
      'The RollUp %s awaits a refresh from %s to %s, of which this brings back only some rows. It would be recomputed '
      'from those. Re-heat all of that range, or keep its present values with: '
      'DELETE FROM lakets._rollup_invalidation_log WHERE id IN (%s);',
      name, coldtier.iso(min(lower(bucket))), coldtier.iso(max(upper(bucket))), string_agg(entry.id::text, ', ' ORDER BY entry.id))
    FROM lakets._rollup_registry AS rollup JOIN lakets._rollup_invalidation_log AS entry ON rollup_id = rollup.id,
      tstzrange(bucket_start, bucket_start + bucket_interval) AS bucket
    WHERE source_chronotable_id = (source ->> 'registryId')::int AND bucket && held
      AND NOT bucket <@ (coalesce(whole, '{}') + coalesce(hot, '{}'))
    GROUP BY name ORDER BY name;
EXCEPTION WHEN insufficient_privilege THEN
  RETURN NEXT 'Cannot tell whether a RollUp awaits a refresh in this range: ' || SQLERRM;
END $$;

-- LakeTS' stamps tell whether the feed has passed a chunk's last write. Where they cannot, the shadow's rows are counted.
CREATE OR REPLACE FUNCTION coldtier.feed_warnings(source jsonb, chunks jsonb) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
  entry record;
  shadow regclass;
  committed pg_lsn;
  cold tstzmultirange;
  counted tstzmultirange;
  archived int8;
  mirrored int8;
  advice text := format('Once it has caught up, which %s shows, re-heat again.', coldtier.command('status', source ->> 'table'));
BEGIN
  SELECT * INTO entry FROM lakets._chronotable_registry WHERE id = (source ->> 'registryId')::int;
  shadow := to_regclass('lakets_cdf.' || quote_ident(entry.shadow_table_name));
  SELECT range_agg(coldtier.range_of(chunk)), range_agg(spans), sum((chunk ->> 'rows')::int8) FILTER (WHERE spans IS NOT NULL)
  INTO cold, counted, archived
  FROM jsonb_array_elements(chunks) AS chunk, LATERAL (
    SELECT CASE WHEN bool_and(selection -> 'match' = '{}') THEN range_agg(coldtier.range_of(selection)) END
    FROM jsonb_array_elements(chunk -> 'selections') AS selection) AS unmatched (spans)
  WHERE chunk ->> 'kind' = 'cold';
  IF shadow IS NULL OR cold IS NULL THEN RETURN; END IF;

  BEGIN
    SELECT committed_lsn INTO committed FROM wal2delta.tables WHERE table_oid = shadow;
  EXCEPTION WHEN undefined_table OR invalid_schema_name OR insufficient_privilege THEN
    committed := NULL;
  END;
  IF EXISTS (
    SELECT FROM lakets._chunk_metadata
    WHERE chronotable_id = entry.id AND tstzrange(range_start, range_end) && cold AND last_write_lsn > committed)
  THEN
    RETURN NEXT 'The feed has not passed the last write in this range, so the archive may lack it. ' || advice;
  ELSIF counted IS NOT NULL AND (committed IS NULL OR NOT EXISTS (
    SELECT FROM pg_trigger WHERE tgrelid = (source ->> 'parent')::oid AND tgname ~ '^trg_lakets_tier_lsn' AND tgenabled <> 'D'))
  THEN
    EXECUTE format(
      'SELECT count(%1$s) FROM %2$s AS held
       WHERE %3$I >= lower($1) AND %3$I < upper($1) AND CASE WHEN %3$I < upper($1) THEN %3$I::timestamptz <@ $1 END',
      CASE WHEN source -> 'keyed' = 'true' THEN 'DISTINCT ROW(held.*)::text' ELSE '*' END, shadow, source ->> 'timeColumn')
    INTO mirrored USING counted;
    IF mirrored > archived THEN
      RETURN NEXT format('The feed seems to be behind: the shadow has %s rows in this range, and the archive %s. %s',
        mirrored, archived, advice);
    END IF;
  END IF;
EXCEPTION WHEN insufficient_privilege OR undefined_column OR lock_not_available THEN
  RETURN NEXT 'Cannot tell whether the feed is behind in this range: ' || SQLERRM;
END $$;
