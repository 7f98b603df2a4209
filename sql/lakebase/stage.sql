-- Staging tables. Each step is a transaction of its own, and the long ones hold no lock on the ChronoTable.

CREATE OR REPLACE FUNCTION coldtier.create_staging(source jsonb, persistence text, columns text, condition text)
RETURNS coldtier.staging LANGUAGE plpgsql AS $$
DECLARE
  parent pg_class := (SELECT c FROM pg_class AS c WHERE oid = (source ->> 'parent')::oid);
  id text := right(gen_random_uuid()::text, 12);
  -- LakeTS' triggers look a partition up under its own schema, so it must share the parent's.
  relation text := format('%s.%I', parent.relnamespace::regnamespace, format('coldtier_%s_%s', id, parent.relname)::name);
  created coldtier.staging;
BEGIN
  EXECUTE format('CREATE %s TABLE %s (%s, CONSTRAINT %I CHECK (%s))', persistence, relation, columns, 'coldtier_' || id, condition);
  -- The ChronoTable's owner must be able to alter and evict it, whichever of its members loaded it.
  IF pg_has_role(parent.relowner, 'SET') AND has_schema_privilege(parent.relowner, parent.relnamespace, 'CREATE') THEN
    EXECUTE format('ALTER TABLE %s OWNER TO %s', relation, parent.relowner::regrole);
  END IF;
  INSERT INTO coldtier.staging VALUES (id, source ->> 'table', parent.oid, relation::regclass) RETURNING * INTO created;
  RETURN created;
END $$;

-- Creates a chunk's staging table, and beside it a table of text if `as_text` is true.
-- The mover writes `source.carried` into `columns` of `table`; a table of text takes the generation first.
CREATE OR REPLACE FUNCTION coldtier.stage(source jsonb, chunk jsonb, as_text jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  -- With this constraint, attaching needs no scan.
  staged coldtier.staging := coldtier.create_staging(source, '',
    format('LIKE %s INCLUDING DEFAULTS INCLUDING GENERATED INCLUDING STORAGE INCLUDING COMPRESSION %s',
      (source ->> 'parent')::oid::regclass, CASE WHEN chunk ->> 'action' <> 'compare' THEN 'INCLUDING CONSTRAINTS' END),
    format('%1$I IS NOT NULL AND %1$I >= %2$L AND %1$I < %3$L', source ->> 'timeColumn', chunk ->> 'from', chunk ->> 'to'));
  texts coldtier.staging;
  columns text[] := ARRAY(SELECT quote_ident(own ->> 'name') FROM jsonb_array_elements(source -> 'columns') AS own);
  statement text;
BEGIN
  -- A lease that cannot be reloaded stays for as long as was asked.
  UPDATE coldtier.lease SET expires_at = greatest(expires_at, (chunk ->> 'expiresAt')::timestamptz)
  WHERE id = chunk ->> 'lease' AND chunk ->> 'action' = 'reload';
  FOR statement IN SELECT removal FROM coldtier.unvalidated_checks(staged.parent, staged.relation) LOOP
    EXECUTE statement;
  END LOOP;
  IF as_text::boolean THEN
    columns := 'generation'::text || ARRAY(SELECT origin ->> 'slot' FROM jsonb_array_elements(source -> 'carried') AS origin);
    texts := coldtier.create_staging(source, 'UNLOGGED', array_to_string(columns, ' text, ') || ' text', 'true');
  END IF;
  RETURN jsonb_build_object(
    'id', staged.id, 'textsId', texts.id, 'columns', columns,
    'table', coldtier.name_of(coalesce(texts.relation, staged.relation)));
END $$;

-- The statements that give a staging table the parent's indexes. Reading their definitions locks the parent only briefly.
CREATE OR REPLACE FUNCTION coldtier.index_statements(parent regclass, staged regclass) RETURNS text[] LANGUAGE sql AS $$
  SELECT ARRAY(
    SELECT CASE WHEN c.oid IS NOT NULL THEN format('ALTER TABLE %s ADD %s', staged, pg_get_constraintdef(c.oid))
      ELSE format('%s ON %s %s', verb, staged, substr(
        pg_get_indexdef(indexrelid), length(format('%s %I ON ONLY %s ', verb, relname, coldtier.name_of(parent))) + 1))
      END
    FROM pg_index
    JOIN pg_class ON pg_class.oid = indexrelid
    LEFT JOIN pg_constraint AS c ON (conrelid, conindid) = (parent, indexrelid) AND contype IN ('p', 'u', 'x'),
    LATERAL (SELECT CASE WHEN indisunique THEN 'CREATE UNIQUE INDEX' ELSE 'CREATE INDEX' END) AS start (verb)
    WHERE indrelid = parent ORDER BY indexrelid)
$$;

-- Checks a loaded chunk against the archive's count and checksum, and that it has the rows that it is to replace.
-- Then makes it ready to attach.
CREATE OR REPLACE FUNCTION coldtier.check_stage(source jsonb, chunk jsonb, stage jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  staged regclass := (SELECT relation FROM coldtier.staging WHERE id = stage ->> 'id');
  parent regclass := (source ->> 'parent')::oid;
  place text := coalesce(current_setting('coldtier.place', true), '');
  statement text;
  detail text;
BEGIN
  stage := coldtier.check_arrival(source, chunk, stage, staged);
  IF chunk -> 'force' IS DISTINCT FROM 'true' THEN
    PERFORM coldtier.require_archived(source, chunk, staged, (stage ->> 'newest')::int);
  END IF;
  IF chunk ->> 'action' <> 'compare' THEN
    FOREACH statement IN ARRAY coldtier.index_statements(parent, staged)
      || ARRAY(SELECT addition FROM coldtier.unvalidated_checks(parent, staged))
    LOOP
      EXECUTE statement;
    END LOOP;
    EXECUTE format('ANALYZE %s', staged);
    EXECUTE format('CREATE TRIGGER coldtier_read_only BEFORE INSERT OR UPDATE OR DELETE ON %s
      FOR EACH ROW EXECUTE FUNCTION coldtier.refuse_write(%L)', staged, place);
    EXECUTE format('CREATE TRIGGER coldtier_no_truncate BEFORE TRUNCATE ON %s
      EXECUTE FUNCTION coldtier.refuse_write(%L)', staged, place);
    UPDATE coldtier.staging SET is_checked = true WHERE id = stage ->> 'id';
  END IF;
  PERFORM coldtier.drop_staging(s) FROM coldtier.staging AS s WHERE id = stage ->> 'textsId';
  RETURN stage;
EXCEPTION WHEN unique_violation OR exclusion_violation THEN
  GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
  PERFORM coldtier.fail('failed', 'VALUE_REFUSED',
    format('The archive has rows that a unique index of %s refuses. %s', source ->> 'parentName', left(detail, 400)),
    'Nothing of this chunk was attached, since Postgres exempts no chunk from such an index, however new. '
    'Leave those rows out with a narrower range or a match, or query the archive in the lakehouse.');
END $$;

CREATE OR REPLACE FUNCTION coldtier.drop_staging(staged coldtier.staging) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF coldtier.is_ours(staged.relation, staged.id, 0) THEN EXECUTE format('DROP TABLE %s', staged.relation); END IF;
  DELETE FROM coldtier.staging WHERE id = staged.id;
END $$;

-- Drops a table's staging tables, and forgets leases whose partition is gone. Returns the tables' names.
-- The caller holds the claim, so no other run is loading them.
-- A table with a foreign key locks the one that it points at as it goes, so the wait is short.
CREATE OR REPLACE FUNCTION coldtier.sweep(source jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  names jsonb := coldtier.leftovers(source);
  staged coldtier.staging;
BEGIN
  FOR staged IN SELECT * FROM coldtier.staging WHERE parent = (source ->> 'parent')::oid LOOP
    BEGIN
      PERFORM set_config('lock_timeout', CASE WHEN count(*) > 0 THEN '100ms' ELSE '5s' END, true)
      FROM pg_constraint WHERE conrelid = staged.relation AND contype = 'f';
      PERFORM coldtier.drop_staging(staged);
    EXCEPTION WHEN lock_not_available OR dependent_objects_still_exist THEN
      -- A killed job's executors can go on writing for a while. A later sweep gets the table.
      names := names - coldtier.name_of(staged.relation);
    END;
  END LOOP;
  DELETE FROM coldtier.lease WHERE parent = (source ->> 'parent')::oid AND NOT coldtier.is_ours(relation, id, parent);
  RETURN names;
END $$;

CREATE OR REPLACE FUNCTION coldtier.leftovers(source jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT coalesce(jsonb_agg(coldtier.name_of(relation) ORDER BY id), '[]') FROM coldtier.staging
  WHERE parent = (source ->> 'parent')::oid AND coldtier.is_ours(relation, id, 0)
$$;

-- Version 1 had it.
DROP FUNCTION IF EXISTS coldtier.seal(jsonb, jsonb, jsonb);
