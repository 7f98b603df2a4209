-- Cuts a requested range into chunks. What is hot is read from Postgres' catalog, since LakeTS' own can be wrong.

-- The ranges of the partitions that coldtier did not attach.
CREATE OR REPLACE FUNCTION coldtier.hot_ranges(parent regclass) RETURNS SETOF tstzrange LANGUAGE sql STABLE AS $$
  SELECT tstzrange(bound[1]::timestamptz, bound[2]::timestamptz)
  FROM pg_inherits JOIN pg_class ON oid = inhrelid,
    regexp_match(pg_get_expr(relpartbound, 0), $re$FROM \((?:'(.*)'|MINVALUE)\) TO \((?:'(.*)'|MAXVALUE)\)$re$) AS bound
  WHERE inhparent = parent AND bound IS NOT NULL AND inhrelid NOT IN (SELECT relation FROM coldtier.live_leases(parent))
$$;

CREATE OR REPLACE FUNCTION coldtier.limit_chunks(amount numeric) RETURNS void LANGUAGE sql AS $$
  SELECT coldtier.fail('usage', 'TOO_MANY_CHUNKS',
    format('The range spans %s chunks, and one re-heat takes at most 10,000.', to_char(amount, 'FM999,999,999,999')),
    'Narrow the range, or re-heat it in several runs.')
  WHERE amount > 10000
$$;

-- `kind` is cold, hot or future. `extent` holds the archive's first and last time within `asked`.
CREATE OR REPLACE FUNCTION coldtier.cut(source jsonb, asked tstzrange, extent tstzrange)
RETURNS TABLE (kind text, bounds tstzrange, lease coldtier.lease) LANGUAGE plpgsql AS $$
DECLARE
  parent regclass := (source ->> 'parent')::oid;
  time_type text := source -> 'time' ->> 'base';
  step interval := make_interval(secs => (source ->> 'chunkSeconds')::float8);
  hot tstzrange[] := ARRAY(SELECT coldtier.hot_ranges(parent));
  known tstzrange[] := ARRAY(
    SELECT coldtier.snap(tstzrange(range_start, range_end), time_type) FROM lakets._chunk_metadata
    WHERE chronotable_id = (source ->> 'registryId')::int ORDER BY range_end - range_start, range_start);
  -- LakeTS creates the chunks after the newest one that has ended, and fails if another table is in the way.
  past tstzrange := tstzrange(NULL, coalesce((SELECT max(upper(r)) FROM unnest(known) AS r WHERE upper(r) <= now()), '-infinity'));
  free tstzmultirange := tstzmultirange(tstzrange(NULL, NULL)) - tstzmultirange(VARIADIC hot)
    - tstzmultirange(VARIADIC ARRAY(SELECT l.bounds FROM coldtier.live_leases(parent) AS l));
  chunk tstzrange;
BEGIN
  RETURN QUERY SELECT 'hot', r * asked, NULL::coldtier.lease FROM unnest(hot) AS r WHERE r && asked;
  RETURN QUERY SELECT 'cold', l.bounds, l FROM coldtier.live_leases(parent) AS l WHERE l.bounds && asked;
  RETURN QUERY SELECT 'future', r, NULL::coldtier.lease FROM unnest(free * multirange(asked) - multirange(past)) AS r;
  free := free * multirange(past);

  -- After a change of interval LakeTS' chunks can overlap. The narrower ones go first.
  PERFORM coldtier.limit_chunks(count(*)) FROM unnest(known) AS r WHERE r && asked AND r && free;
  FOR chunk IN SELECT r FROM unnest(known) AS r WHERE r && asked LOOP
    RETURN QUERY SELECT 'cold', r, NULL::coldtier.lease FROM unnest(free * multirange(chunk)) AS r WHERE r && asked;
    free := free - multirange(chunk);
  END LOOP;

  -- Where the archive has rows and LakeTS remembers no chunk, the present interval cuts them.
  free := free - tstzmultirange(VARIADIC known);
  PERFORM coldtier.limit_chunks(sum(ceil(extract(epoch FROM upper(gap) - lower(gap)) / extract(epoch FROM step))))
  FROM unnest(free * multirange(extent)) AS gap;
  RETURN QUERY
    SELECT DISTINCT 'cold', r, NULL::coldtier.lease
    FROM unnest(free * multirange(extent)) AS gap,
      generate_series(date_bin(step, lower(gap), '2000-01-01Z'), upper(gap), step) AS low,
      unnest(free * multirange(coldtier.snap(tstzrange(low, low + step), time_type))) AS r
    WHERE r && gap;
END $$;

CREATE OR REPLACE FUNCTION coldtier.covers(wide jsonb, narrow jsonb) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT coldtier.range_of(wide) @> coldtier.range_of(narrow) AND NOT EXISTS (
    SELECT FROM jsonb_each(wide -> 'match') WHERE NOT coalesce(value @> (narrow -> 'match' -> key), false))
$$;

CREATE OR REPLACE FUNCTION coldtier.add_selection(selections jsonb, added jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT CASE WHEN bool_or(coldtier.covers(held, added)) THEN selections
    ELSE coalesce(jsonb_agg(held) FILTER (WHERE NOT coldtier.covers(added, held)), '[]') || added END
  FROM jsonb_array_elements(selections) AS held
$$;

-- The chunks of a request, in order. The mover counts the rows of those that have a `filter`.
-- `times` lists the archive's first and last time within the request, as text.
CREATE OR REPLACE FUNCTION coldtier.chunks(source jsonb, request jsonb, times jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  asked tstzrange := coldtier.range_of(request);
  extent tstzrange := (
    SELECT CASE WHEN count(t) = 0 THEN 'empty' ELSE tstzrange(min(t::timestamptz), max(t::timestamptz), '[]') END
    FROM jsonb_array_elements_text(times) AS t);
  chunks jsonb;
BEGIN
  SELECT coalesce(jsonb_agg(coldtier.span_of(bounds) || jsonb_build_object('kind', kind) || CASE kind
    WHEN 'cold' THEN jsonb_build_object(
      'lease', (lease).id, 'selections', selections, 'filter', coldtier.filter(source, selections),
      'partial', coldtier.is_partial(bounds, selections))
    ELSE '{}' END ORDER BY bounds), '[]')
  INTO chunks
  FROM coldtier.cut(source, asked, extent),
    coldtier.add_selection(
      (lease).selections, coldtier.span_of(bounds * asked) || jsonb_build_object('match', request -> 'match')) AS selections;
  PERFORM coldtier.limit_chunks(count(*)) FROM jsonb_array_elements(chunks) AS chunk WHERE chunk ? 'filter';
  RETURN chunks;
END $$;
