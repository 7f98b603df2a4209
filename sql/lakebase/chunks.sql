-- Cuts a requested range into chunks. What is hot is read from Postgres' catalog, since LakeTS' own can be wrong.

DROP FUNCTION IF EXISTS coldtier.hot_ranges(regclass), coldtier.cut(jsonb, tstzrange, tstzrange);

CREATE OR REPLACE FUNCTION coldtier.limit_chunks(amount numeric) RETURNS void LANGUAGE sql AS $$
  SELECT coldtier.fail('usage', 'TOO_MANY_CHUNKS',
    format('The range spans %s chunks, and one re-heat takes at most 10,000.', to_char(amount, 'FM999,999,999,999')),
    'Narrow the range, or re-heat it in several runs.')
  WHERE amount > 10000
$$;

-- `kind` is cold, hot, late or future. `extent` holds the archive's first and last time within `asked`.
-- With `replace_late`, a late partition is one cold chunk, which `replaces` it.
CREATE OR REPLACE FUNCTION coldtier.cut(source jsonb, asked tstzrange, extent tstzrange, replace_late boolean)
RETURNS TABLE (kind text, bounds tstzrange, lease coldtier.lease, replaces regclass) LANGUAGE plpgsql AS $$
DECLARE
  parent regclass := (source ->> 'parent')::oid;
  time_type text := source -> 'time' ->> 'base';
  step interval := make_interval(secs => (source ->> 'chunkSeconds')::float8);
  hot tstzrange[] := ARRAY(SELECT p.bounds FROM coldtier.partitions(parent) AS p);
  dropped tstzmultirange;
  horizon timestamptz;
  known tstzrange[] := ARRAY(
    SELECT r.bounds FROM coldtier.recorded_chunks(source) AS r ORDER BY upper(r.bounds) - lower(r.bounds), r.bounds);
  -- LakeTS creates the chunks after the newest one that has ended, and fails if another table is in the way.
  past tstzrange := tstzrange(NULL, coalesce((SELECT max(upper(r)) FROM unnest(known) AS r WHERE upper(r) <= now()), '-infinity'));
  free tstzmultirange := tstzmultirange(tstzrange(NULL, NULL)) - tstzmultirange(VARIADIC hot)
    - tstzmultirange(VARIADIC ARRAY(SELECT l.bounds FROM coldtier.live_leases(parent) AS l));
  chunk tstzrange;
BEGIN
  SELECT * INTO dropped, horizon FROM coldtier.dropped(source);
  FOR replaces, chunk IN SELECT * FROM coldtier.partitions(parent) AS p WHERE p.bounds && asked LOOP
    IF replace_late AND upper(chunk) <= horizon AND chunk * asked && dropped THEN
      RETURN QUERY SELECT 'cold', coldtier.closed_bounds(source, replaces, chunk, least(lower(dropped), lower(extent))),
        NULL::coldtier.lease, replaces;
    ELSE
      RETURN QUERY
        SELECT 'late', r, NULL::coldtier.lease, NULL::regclass FROM unnest(multirange(chunk * asked) * dropped) AS r
        UNION ALL
        SELECT 'hot', r, NULL, NULL FROM unnest(multirange(chunk * asked) - dropped) AS r;
    END IF;
  END LOOP;
  RETURN QUERY SELECT 'cold', l.bounds, l, NULL::regclass FROM coldtier.live_leases(parent) AS l WHERE l.bounds && asked;
  RETURN QUERY SELECT 'future', r, NULL::coldtier.lease, NULL::regclass FROM unnest(free * multirange(asked) - multirange(past)) AS r;
  free := free * multirange(past);

  -- After a change of interval LakeTS' chunks can overlap. The narrower ones go first.
  PERFORM coldtier.limit_chunks(count(*)) FROM unnest(known) AS r WHERE r && asked AND r && free;
  FOR chunk IN SELECT r FROM unnest(known) AS r WHERE r && asked LOOP
    RETURN QUERY SELECT 'cold', r, NULL::coldtier.lease, NULL::regclass FROM unnest(free * multirange(chunk)) AS r WHERE r && asked;
    free := free - multirange(chunk);
  END LOOP;

  -- Where the archive has rows and LakeTS remembers no chunk, the present interval cuts them.
  free := free - tstzmultirange(VARIADIC known);
  PERFORM coldtier.limit_chunks(sum(ceil(extract(epoch FROM upper(gap) - lower(gap)) / extract(epoch FROM step))))
  FROM unnest(free * multirange(extent)) AS gap;
  RETURN QUERY
    SELECT DISTINCT 'cold', r, NULL::coldtier.lease, NULL::regclass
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
  SELECT coalesce(jsonb_agg(coldtier.span_of(bounds) || jsonb_build_object('kind', kind, 'asked', part) || CASE kind
    WHEN 'cold' THEN jsonb_build_object(
      'lease', (lease).id, 'replaces', replaces::oid::int8, 'selections', selections, 'widens', selections <> held,
      'filter', coldtier.filter(source, selections), 'partial', coldtier.is_partial(bounds, selections))
    WHEN 'late' THEN jsonb_build_object('filter', coldtier.time_filter(source, bounds))
    ELSE '{}' END ORDER BY bounds), '[]')
  INTO chunks
  FROM coldtier.cut(source, asked, extent, request -> 'replaceLate' = 'true'),
    LATERAL (SELECT coldtier.span_of(bounds * asked) || jsonb_build_object('match', request -> 'match')) AS asking (part),
    -- Late rows may lie anywhere in their partition, so the lease that replaces it holds all of its range.
    LATERAL (SELECT CASE WHEN replaces IS NULL THEN coldtier.present_selections(source, lease)
      ELSE jsonb_build_array(coldtier.span_of(bounds) || '{"match": {}}') END) AS holding (held),
    coldtier.add_selection(held, part) AS selections;
  PERFORM coldtier.limit_chunks(count(*)) FROM jsonb_array_elements(chunks) AS chunk WHERE chunk ? 'filter';
  RETURN chunks;
END $$;
