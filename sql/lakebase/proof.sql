-- Before rows leave Postgres, the archive must be shown to hold them. The proof is by value, so it does not matter
-- which database feeds that archive: a branch can evict the leases that it inherited.

-- How many of a table's rows, taken in these columns, `staged` lacks.
CREATE OR REPLACE FUNCTION coldtier.missing_rows(relation regclass, staged regclass, columns text[]) RETURNS int8
LANGUAGE plpgsql SET row_security = off AS $$
DECLARE
  missing int8;
BEGIN
  EXECUTE format(
    'SELECT count(*) FROM (SELECT ROW(%1$s)::text FROM %2$s EXCEPT ALL SELECT ROW(%1$s)::text FROM %3$s) AS missing',
    (SELECT string_agg(quote_ident(name), ', ') FROM unnest(columns) AS name), relation, staged)
  INTO missing;
  RETURN missing;
END $$;

CREATE OR REPLACE FUNCTION coldtier.written_columns(relation regclass) RETURNS text[] LANGUAGE sql STABLE AS $$
  SELECT array_agg(attname::text COLLATE "default" ORDER BY attnum) FROM pg_attribute
  WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
$$;

-- The columns in which a lease has values from the archive, found by position and by every name that they have had.
CREATE OR REPLACE FUNCTION coldtier.valued_columns(source jsonb, held coldtier.lease) RETURNS text[]
LANGUAGE plpgsql SET row_security = off AS $$
DECLARE
  valued text[];
BEGIN
  EXECUTE format('SELECT array_remove(ARRAY[%s], NULL) FROM %s', (
    SELECT string_agg(format('CASE WHEN count(%1$I) > 0 THEN %1$L END', name), ', ')
    FROM (
      SELECT name FROM coldtier.lease_columns(held)
      UNION SELECT unnest(held.columns)
      UNION SELECT own ->> 'name' FROM jsonb_array_elements(source -> 'columns') AS own WHERE own -> 'names' ?| held.columns
    ) AS loaded
    WHERE name = ANY (coldtier.written_columns(held.relation))), held.relation)
  INTO valued;
  RETURN valued;
END $$;

DROP FUNCTION IF EXISTS coldtier.defaulted_columns(jsonb, regclass), coldtier.unarchived(int8, int8),
  coldtier.require_archived(jsonb, jsonb, regclass), coldtier.require_archived(jsonb, jsonb, regclass, regclass);

-- The NOT NULL columns that came after the `newest` generation of some rows. Those rows take the default, which may differ
-- from one load to the next. A column that may be a renamed one is not among them: a lease may have its real values.
CREATE OR REPLACE FUNCTION coldtier.defaulted_columns(source jsonb, newest int) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT to_jsonb(ARRAY(
    SELECT own -> 'name' FROM jsonb_array_elements(source -> 'columns') AS own
    WHERE own -> 'required' = 'true' AND (own -> 'origin' ->> 'since')::int > newest
      AND NOT source -> 'readings' @> jsonb_build_array(jsonb_build_object('name', own -> 'origin' -> 'name')) AND NOT EXISTS (
      SELECT FROM jsonb_array_elements(source -> 'leftBehind') AS spare WHERE spare -> 'until' = own -> 'origin' -> 'since')))
$$;

-- A chunk that has `asked` is a re-heat's, and any other an eviction's.
CREATE OR REPLACE FUNCTION coldtier.unarchived(held coldtier.lease, chunk jsonb, missing int8) RETURNS jsonb
LANGUAGE sql STABLE AS $$
  SELECT jsonb_build_object(
    'kind', 'check', 'code', 'ARCHIVE_LACKS_ROWS',
    'message', format(
      'The archive no longer holds %s of the %s re-heated rows, so Postgres may have their only copy.', missing, held.row_count),
    'hint', concat_ws(E'\n',
      format('The lease was kept%s. To save its rows, run in Postgres: CREATE TABLE %s.%I AS TABLE %s;',
        CASE WHEN chunk ? 'asked' THEN ', until ' || (chunk ->> 'expiresAt') END,
        relnamespace::regnamespace, 'saved_' || held.id, coldtier.name_of(held.relation)),
      chunk ->> 'splitAdvice',
      format('If the archive lost them by mistake, %s brings back those that the history still has.',
        coldtier.command('refresh', held.table_name, '--full')),
      format('If it was corrected on purpose, %s discards them.', CASE
        WHEN chunk ? 'asked' THEN coldtier.reheat_command(held.table_name, chunk, '--force')
        ELSE coldtier.command('evict', held.table_name, '--from', chunk ->> 'from', '--to', chunk ->> 'to', '--force') END)))
  FROM pg_class WHERE oid = held.relation
$$;

CREATE OR REPLACE FUNCTION coldtier.require_archived(source jsonb, chunk jsonb, staged regclass, newest int) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  held coldtier.lease := (SELECT l FROM coldtier.live_leases() AS l WHERE id = chunk ->> 'lease');
  defaulted jsonb;
  missing int8;
BEGIN
  IF held.id IS NULL THEN RETURN; END IF;
  defaulted := coldtier.defaulted_columns(source, newest);
  missing := coldtier.missing_rows(held.relation, staged, ARRAY(
    SELECT name FROM unnest(coldtier.valued_columns(source, held)) AS name WHERE NOT defaulted ? name));
  IF missing > 0 THEN PERFORM coldtier.fail_with(coldtier.unarchived(held, chunk, missing)); END IF;
END $$;
