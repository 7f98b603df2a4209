-- Which leases go, and whether the archive still holds their rows.

-- The ChronoTables that have leases or staging tables. `asked` is {table, all, from, to}, each optional.
CREATE OR REPLACE FUNCTION coldtier.leased_tables(asked jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT coalesce(jsonb_agg(jsonb_build_object('table', table_name, 'parent', parent::oid::int8) ORDER BY table_name), '[]')
  FROM (SELECT table_name, parent FROM coldtier.lease UNION SELECT table_name, parent FROM coldtier.staging) AS used
  WHERE asked ->> 'table' IS NULL
    OR lower(asked ->> 'table') IN (table_name, (SELECT lower(relname::text COLLATE "default") FROM pg_class WHERE oid = parent))
$$;

-- A table's leases, with the action `evict` or `keep`. With a range, a lease goes only if all its rows lie within.
CREATE OR REPLACE FUNCTION coldtier.due(source jsonb, asked jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  parent regclass := (source ->> 'parent')::oid;
  named tstzrange := CASE WHEN asked ?| '{from, to}' THEN coldtier.range_of(asked) END;
  chunks jsonb;
BEGIN
  SELECT coalesce(jsonb_agg(coldtier.span_of(bounds) || jsonb_build_object(
    'lease', id, 'selections', selections, 'partial', coldtier.is_partial(bounds, selections), 'leasedRows', row_count,
    'expiresAt', coldtier.iso(expires_at), 'action', action, 'reason', reason) ORDER BY bounds), '[]')
  INTO chunks
  FROM coldtier.live_leases(parent),
    LATERAL (SELECT range_agg(coldtier.range_of(each)) FROM jsonb_array_elements(selections) AS each) AS selected (held),
    LATERAL (
      SELECT action, reason FROM (VALUES
        (1, NOT held <@ named, 'keep', 'reaches outside the range'),
        (2, expires_at <= now(), 'evict', 'the lease has ended'),
        (3, named IS NOT NULL OR asked -> 'all' = 'true', 'evict', 'asked for'),
        (4, true, 'keep', 'the lease has not ended')
      ) AS rules (place, applies, action, reason)
      WHERE applies ORDER BY place LIMIT 1) AS decision
  WHERE named IS NULL OR held && named;

  IF chunks @> '[{"action": "evict"}]' OR coldtier.leftovers(source) <> '[]' THEN PERFORM coldtier.require_owner(parent); END IF;
  RETURN chunks;
END $$;

CREATE OR REPLACE FUNCTION coldtier.with_filters(source jsonb, chunks jsonb) RETURNS jsonb LANGUAGE sql AS $$
  SELECT jsonb_agg(CASE WHEN chunk ->> 'action' = 'keep' THEN chunk
    ELSE chunk || jsonb_build_object(
      'filter', coldtier.filter(source, coldtier.present_selections(source, lease)),
      'splitAdvice', coldtier.split_advice(source, source -> 'leftBehind')) END ORDER BY place)
  FROM jsonb_array_elements(chunks) WITH ORDINALITY AS each (chunk, place)
  JOIN coldtier.live_leases() AS lease ON id = chunk ->> 'lease'
$$;

-- An unchanged checksum lets a lease go, and fewer rows keep it. Otherwise rows may only have been added,
-- so the mover stages the archive's rows, and `check_stage` compares the two tables.
CREATE OR REPLACE FUNCTION coldtier.plan_eviction(surveyed jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT jsonb_agg(chunk || CASE
    WHEN chunk ->> 'action' = 'keep' OR (chunk ->> 'checksum', archived) = (checksum, row_count) THEN '{}'
    WHEN archived < row_count THEN jsonb_build_object(
      'action', 'keep', 'reason', 'the archive lacks rows', 'problem', coldtier.unarchived(lease, chunk, row_count - archived))
    ELSE '{"action": "compare", "loads": true}'
  END ORDER BY place)
  FROM jsonb_array_elements(surveyed) WITH ORDINALITY AS each (chunk, place)
  LEFT JOIN coldtier.lease ON id = chunk ->> 'lease',
  LATERAL (SELECT (chunk ->> 'rows')::int8) AS counted (archived)
$$;
