-- The coldtier schema: leases, and every decision of a re-heat or an eviction.
--
-- The CLI and the Spark job only carry rows and call these functions, passing JSON from one to the next. Every
-- function runs with its caller's rights, in a session whose zone is UTC. Running this script again is harmless.

-- IF NOT EXISTS would ask for CREATE on the database even where the schema is there.
DO $$ BEGIN IF to_regnamespace('coldtier') IS NULL THEN CREATE SCHEMA coldtier; END IF; END $$;

-- One row for each re-heated chunk.
CREATE TABLE IF NOT EXISTS coldtier.lease (
  id text PRIMARY KEY,
  table_name text NOT NULL,
  parent regclass NOT NULL,
  relation regclass NOT NULL,
  bounds tstzrange NOT NULL,
  -- What was asked for: [{from, to, match}]. The partition holds the rows that any of them selects.
  -- Here each matched column has an empty list: its values are in coldtier.lease_match.
  selections jsonb NOT NULL,
  -- The columns that came from the archive, in order, as they were called at the last load or renewal.
  columns text[] NOT NULL,
  row_count bigint NOT NULL,
  checksum text NOT NULL,
  archive_version bigint,
  loaded_at timestamptz NOT NULL DEFAULT now(),
  loaded_by name NOT NULL DEFAULT current_user,
  expires_at timestamptz NOT NULL
);

-- One row for each table that is being loaded, or that an interrupted run left behind.
CREATE TABLE IF NOT EXISTS coldtier.staging (
  id text PRIMARY KEY,
  table_name text NOT NULL,
  parent regclass NOT NULL,
  relation regclass NOT NULL,
  is_checked boolean NOT NULL DEFAULT false
);

-- Anyone may read both. Only the owners of a ChronoTable may write its rows.
CREATE OR REPLACE FUNCTION coldtier.may_manage(parent regclass) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT NOT EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = parent AND NOT pg_has_role(relowner, 'USAGE'))
$$;

-- A trigger, since row security would stop pg_dump. Like a policy, it passes over others' rows and refuses new ones.
CREATE OR REPLACE FUNCTION coldtier.owners_write() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  IF NOT coldtier.may_manage(TG_RELID) THEN
    IF NOT coldtier.may_manage(OLD.parent) THEN RETURN NULL; END IF;
    IF NOT coldtier.may_manage(NEW.parent) THEN
      RAISE insufficient_privilege USING MESSAGE = format('only the owners of %s can change its leases', NEW.parent);
    END IF;
  END IF;
  RETURN CASE TG_OP WHEN 'DELETE' THEN OLD ELSE NEW END;
END $$;

DO $$
DECLARE
  ledger regclass;
BEGIN
  FOR ledger IN
    SELECT oid FROM pg_class WHERE oid IN ('coldtier.lease'::regclass, 'coldtier.staging'::regclass)
      AND (relrowsecurity OR NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = pg_class.oid AND tgname = 'owners_write'))
  LOOP
    -- Revision 1 had policies.
    EXECUTE format('ALTER TABLE %s DISABLE ROW LEVEL SECURITY', ledger);
    EXECUTE format('DROP POLICY IF EXISTS anyone_reads ON %1$s; DROP POLICY IF EXISTS owners_write ON %1$s', ledger);
    EXECUTE format('CREATE OR REPLACE TRIGGER owners_write BEFORE INSERT OR UPDATE OR DELETE ON %s
      FOR EACH ROW EXECUTE FUNCTION coldtier.owners_write()', ledger);
    EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO PUBLIC', ledger);
  END LOOP;
END $$;

GRANT USAGE ON SCHEMA coldtier TO PUBLIC;

CREATE OR REPLACE FUNCTION coldtier.iso(moment timestamptz) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT regexp_replace(to_char(moment AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US'), '\.0+$', '') || 'Z'
$$;

CREATE OR REPLACE FUNCTION coldtier.range_of(span jsonb) RETURNS tstzrange LANGUAGE sql STABLE AS $$
  SELECT tstzrange((span ->> 'from')::timestamptz, (span ->> 'to')::timestamptz)
$$;

CREATE OR REPLACE FUNCTION coldtier.span_of(bounds tstzrange) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT jsonb_build_object('from', coldtier.iso(lower(bounds)), 'to', coldtier.iso(upper(bounds)))
$$;

CREATE OR REPLACE FUNCTION coldtier.name_of(relation regclass) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class WHERE oid = relation
$$;

-- A name or an OID can pass to another table. Only a table that coldtier made has the constraint named for its id.
CREATE OR REPLACE FUNCTION coldtier.is_ours(relation regclass, id text, parent regclass) RETURNS boolean
LANGUAGE sql STABLE AS $$
  SELECT EXISTS (SELECT FROM pg_constraint WHERE conrelid = relation AND conname = 'coldtier_' || id)
    AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = relation AND inhparent <> parent)
$$;

CREATE OR REPLACE FUNCTION coldtier.is_attached(relation regclass) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = relation AND NOT inhdetachpending)
$$;

CREATE OR REPLACE FUNCTION coldtier.is_partial(bounds tstzrange, selections jsonb) RETURNS boolean
LANGUAGE sql STABLE AS $$
  SELECT NOT coalesce(range_agg(coldtier.range_of(selection)) @> bounds, false)
  FROM jsonb_array_elements(selections) AS selection WHERE selection -> 'match' = '{}'
$$;

-- The whole selections of the leases that match on values. Only the view reaches them, and only for the ChronoTable's
-- owners. It grants no UPDATE, since ON CONFLICT DO UPDATE would get at the rows that it hides.
DO $$
DECLARE
  schema_owner regrole := (SELECT relowner FROM pg_class WHERE oid = 'coldtier.lease'::regclass);
  statement text;
BEGIN
  IF to_regclass('coldtier.lease_match') IS NOT NULL THEN RETURN; END IF;
  CREATE TABLE coldtier.private_match (
    id text REFERENCES coldtier.lease ON DELETE CASCADE,
    parent regclass,
    selections jsonb NOT NULL,
    PRIMARY KEY (id, parent)
  );
  CREATE VIEW coldtier.lease_match WITH (security_barrier) AS
    SELECT * FROM coldtier.private_match
    WHERE EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = parent AND pg_catalog.pg_has_role(relowner, 'USAGE'))
    WITH CHECK OPTION;
  EXECUTE format('ALTER TABLE coldtier.private_match OWNER TO %1$s; ALTER VIEW coldtier.lease_match OWNER TO %1$s', schema_owner);
  -- Default privileges may have opened them.
  FOR statement IN
    SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', oid::regclass, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
    FROM pg_class, aclexplode(relacl)
    WHERE oid IN ('coldtier.private_match'::regclass, 'coldtier.lease_match'::regclass) AND grantee <> relowner
  LOOP
    EXECUTE statement;
  END LOOP;
  GRANT SELECT, INSERT, DELETE ON coldtier.lease_match TO PUBLIC;
END $$;

CREATE OR REPLACE FUNCTION coldtier.without_values(selections jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
  SELECT jsonb_agg(selection || jsonb_build_object('match', (
    SELECT coalesce(jsonb_object_agg(name, '[]'::jsonb), '{}') FROM jsonb_object_keys(selection -> 'match') AS name)) ORDER BY place)
  FROM jsonb_array_elements(selections) WITH ORDINALITY AS each (selection, place)
$$;

-- Before revision 7 the values were in the lease.
WITH moved AS (
  INSERT INTO coldtier.private_match
  SELECT id, parent, selections FROM coldtier.lease WHERE selections <> coldtier.without_values(selections)
  ON CONFLICT (id, parent) DO UPDATE SET selections = excluded.selections
  RETURNING id
)
UPDATE coldtier.lease SET selections = coldtier.without_values(selections) WHERE id IN (TABLE moved);

CREATE OR REPLACE FUNCTION coldtier.record_values(lease_id text, whole jsonb) RETURNS void LANGUAGE sql AS $$
  DELETE FROM coldtier.lease_match WHERE id = lease_id;
  INSERT INTO coldtier.lease_match SELECT id, parent, whole FROM coldtier.lease WHERE id = lease_id AND selections <> whole;
$$;

-- The leases whose table still exists. For its owners, their selections have the values.
CREATE OR REPLACE FUNCTION coldtier.live_leases(of_parent regclass DEFAULT NULL) RETURNS SETOF coldtier.lease
LANGUAGE sql STABLE AS $$
  SELECT id, table_name, parent, relation, bounds, coalesce(lease_match.selections, lease.selections),
    columns, row_count, checksum, archive_version, loaded_at, loaded_by, expires_at
  FROM coldtier.lease LEFT JOIN coldtier.lease_match USING (id, parent)
  WHERE parent = coalesce(of_parent, parent) AND coldtier.is_ours(relation, id, parent)
$$;

CREATE OR REPLACE FUNCTION coldtier.leases() RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT coalesce(jsonb_agg(coldtier.span_of(bounds) || jsonb_build_object(
    'table', table_name,
    'partition', coldtier.name_of(relation),
    'rows', row_count,
    'partial', coldtier.is_partial(bounds, selections),
    'attached', coldtier.is_attached(relation),
    'expiresAt', coldtier.iso(expires_at),
    'ended', expires_at <= now()) ORDER BY table_name, bounds), '[]')
  FROM coldtier.live_leases()
$$;
