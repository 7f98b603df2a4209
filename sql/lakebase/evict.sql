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
    ELSE chunk || jsonb_build_object('filter', coldtier.filter(source, chunk -> 'selections')) END ORDER BY place)
  FROM jsonb_array_elements(chunks) WITH ORDINALITY AS each (chunk, place)
$$;

CREATE OR REPLACE FUNCTION coldtier.unarchived(missing int8, leased int8) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
  SELECT jsonb_build_object(
    'kind', 'check', 'code', 'ARCHIVE_LACKS_ROWS',
    'message', format(
      'The archive no longer holds %s of the %s re-heated rows, so Postgres may have their only copy.', missing, leased),
    'hint', 'The lease was kept. Copy the rows out if you need them, then run `coldtier evict --force`.')
$$;

-- An unchanged checksum lets a lease go, and fewer rows keep it. Otherwise rows may only have been added,
-- so the mover stages the archive's rows, and `seal` compares the two tables.
CREATE OR REPLACE FUNCTION coldtier.plan_eviction(surveyed jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT jsonb_agg(chunk || CASE
    WHEN chunk ->> 'action' = 'keep' OR (chunk ->> 'checksum', archived) = (checksum, row_count) THEN '{}'
    WHEN archived < row_count THEN jsonb_build_object(
      'action', 'keep', 'reason', 'the archive lacks rows', 'problem', coldtier.unarchived(row_count - archived, row_count))
    ELSE '{"action": "compare", "loads": true}'
  END ORDER BY place)
  FROM jsonb_array_elements(surveyed) WITH ORDINALITY AS each (chunk, place)
  LEFT JOIN coldtier.lease ON id = chunk ->> 'lease',
  LATERAL (SELECT (chunk ->> 'rows')::int8) AS counted (archived)
$$;

CREATE OR REPLACE FUNCTION coldtier.require_archived(source jsonb, chunk jsonb, staged regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  held coldtier.lease := (SELECT l FROM coldtier.lease AS l WHERE id = chunk ->> 'lease');
  missing int8;
BEGIN
  EXECUTE format(
    'SELECT count(*) FROM (SELECT ROW(%1$s)::text FROM %2$s EXCEPT ALL SELECT ROW(%1$s)::text FROM %3$s) AS missing',
    (SELECT string_agg(quote_ident(own ->> 'name'), ', ') FROM jsonb_array_elements(source -> 'columns') AS own
     WHERE own ->> 'name' = ANY (held.columns)),
    held.relation, staged)
  INTO missing;
  PERFORM coldtier.fail(problem ->> 'kind', problem ->> 'code', problem ->> 'message', problem ->> 'hint')
  FROM coldtier.unarchived(missing, held.row_count) AS problem WHERE missing > 0;
END $$;
