-- Decides what happens to each chunk, once the mover has added the archive's `rows`, `checksum` and `textBytes` to it,
-- and as `probed` the count for each of the source's probes.

-- Fewer rows in the archive keep a lease as it is. With as many or more, `check_stage` compares them before a reload.
CREATE OR REPLACE FUNCTION coldtier.decide(chunk jsonb, lease coldtier.lease, OUT action text, OUT reason text)
LANGUAGE sql STABLE AS $$
  SELECT action, reason FROM (VALUES
    (1, chunk ->> 'kind' = 'hot', 'skip', 'still hot, so it is left alone'),
    (2, chunk ->> 'kind' = 'future', 'skip', 'past the newest chunk that has ended'),
    (3, chunk -> 'rows' = '0' AND lease.id IS NULL, 'skip', 'the archive has no such rows'),
    (4, chunk ->> 'kind' = 'late', 'skip', 'a late partition covers it'),
    (5, chunk ->> 'replaces' IS NOT NULL, 'load', 'replaces a late partition'),
    (6, lease.id IS NULL, 'load', 'cold'),
    (7, chunk -> 'keepsRows' = 'true', 'renew', 'the archive lacks rows'),
    (8, chunk -> 'rows' = '0', 'evict', 'the archive no longer has these rows'),
    (9, NOT coldtier.is_attached(lease.relation), 'reload', 'an interrupted run left it detached'),
    (10, (chunk ->> 'checksum', (chunk ->> 'rows')::int8) = (lease.checksum, lease.row_count), 'renew', 'already re-heated'),
    (11, chunk -> 'widens' = 'true', 'reload', 'adds rows to an earlier re-heat'),
    (12, true, 'reload', 'the archive has changed since')
  ) AS rules (place, applies, action, reason)
  WHERE applies ORDER BY place LIMIT 1
$$;

CREATE OR REPLACE FUNCTION coldtier.plan(source jsonb, request jsonb, surveyed jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  -- A row's header and pointer, and an entry in each index.
  overhead int := 16 + 28 * (SELECT count(*) FROM pg_index WHERE indrelid = (source ->> 'parent')::oid);
  chunks jsonb;
  held tstzmultirange;
  whole tstzmultirange;
  matched tstzrange;
BEGIN
  SELECT coalesce(jsonb_agg(planned || CASE
    WHEN chunk -> 'keepsRows' = 'true' THEN jsonb_build_object(
      'problem', coldtier.unarchived(lease, planned, lease.row_count - (chunk ->> 'rows')::int8))
    WHEN chunk ->> 'kind' = 'late' THEN
      jsonb_strip_nulls(jsonb_build_object('rows', 0, 'problem', coldtier.late_problem(source, planned)))
    ELSE '{}' END ORDER BY place), '[]')
  INTO chunks
  FROM jsonb_array_elements(surveyed) WITH ORDINALITY AS each (counted, place)
  LEFT JOIN coldtier.lease ON lease.id = counted ->> 'lease',
  LATERAL (SELECT counted || jsonb_build_object(
    'keepSeconds', request -> 'keepSeconds', 'force', request -> 'force',
    'keepsRows', (counted ->> 'rows')::int8 < lease.row_count AND request -> 'force' IS DISTINCT FROM 'true',
    'splitAdvice', coldtier.split_advice(source, source -> 'leftBehind'))) AS weighed (chunk),
  coldtier.decide(chunk, lease),
  LATERAL (SELECT chunk || jsonb_build_object(
    'action', action, 'reason', reason, 'loads', action IN ('load', 'reload'),
    'estimatedBytes', (chunk ->> 'textBytes')::int8 + (chunk ->> 'rows')::int8 * overhead,
    'expiresAt', CASE WHEN action IN ('load', 'reload', 'renew') THEN
      coldtier.iso(greatest(lease.expires_at, now() + make_interval(secs => (request ->> 'keepSeconds')::float8))) END
  )) AS decided (planned);

  SELECT range_agg(span), range_agg(span) FILTER (WHERE selection -> 'match' = '{}'),
    range_merge(range_agg(span) FILTER (WHERE selection -> 'match' <> '{}' AND chunk -> 'partial' = 'true'))
  INTO held, whole, matched
  FROM jsonb_array_elements(chunks) AS chunk, jsonb_array_elements(chunk -> 'selections') AS selection,
    coldtier.range_of(selection) AS span
  WHERE chunk ->> 'expiresAt' IS NOT NULL;

  RETURN jsonb_build_object('chunks', chunks, 'warnings', (source -> 'warnings') || to_jsonb(ARRAY(
    SELECT format('From %s to %s, queries will see only the matched rows, with no sign that others exist.',
      coldtier.iso(lower(matched)), coldtier.iso(upper(matched)))
    WHERE matched IS NOT NULL
    UNION ALL
    SELECT probe ->> 'warning' FROM jsonb_array_elements(source -> 'probes') WITH ORDINALITY AS each (probe, place)
    WHERE EXISTS (
      SELECT FROM jsonb_array_elements(chunks) AS chunk
      WHERE chunk ->> 'expiresAt' IS NOT NULL AND chunk -> 'probed' -> (place::int - 1) IS DISTINCT FROM '0')
    UNION ALL
    SELECT coldtier.rollup_warnings(source, held)
    UNION ALL
    SELECT coldtier.dirty_warnings(source, held, whole)
    UNION ALL
    SELECT coldtier.feed_warnings(source, chunks))),
    -- True of every new lease, so it is shown to people and kept out of the result.
    'notes', ARRAY(
      SELECT format('While the lease lasts, an UPDATE or DELETE on %s that reaches these rows fails as a whole. '
        'Give such statements a filter on %I.', source ->> 'parentName', source ->> 'timeColumn')
      WHERE chunks @> '[{"action": "load"}]'));
END $$;
