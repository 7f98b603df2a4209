BEGIN;

-- Two installs at once take turns, and a saved script never undoes a later one.
DO $$
BEGIN
  PERFORM pg_advisory_xact_lock(hashtext('coldtier'), 0);
  IF to_regproc('coldtier.revision') IS NOT NULL AND to_regproc('coldtier.version') IS NOT NULL THEN
    IF (coldtier.version(), coldtier.revision()) > (1, 6) THEN
      RAISE 'the coldtier schema is newer than this script';
    END IF;
  END IF;
END $$;

-- A dump holds the lease table for as long as it runs, and readers would queue behind an upgrade that waits for it.
SET LOCAL lock_timeout = '5s';
SET LOCAL client_min_messages = warning;

-- The coldtier schema: leases, and every decision of a re-heat or an eviction.
--
-- The CLI and the Spark job only carry rows and call these functions, passing JSON from one to the next. Every
-- function runs with its caller's rights, in a session whose zone is UTC. Running this script again is harmless.
--
-- Deployed jobs outlive an upgrade. While coldtier.version() stays the same, a function that a mover calls keeps its
-- arguments, takes whatever an older mover sends, and protects rows without that mover's help.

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

-- The leases whose table still exists.
CREATE OR REPLACE FUNCTION coldtier.live_leases(of_parent regclass DEFAULT NULL) RETURNS SETOF coldtier.lease
LANGUAGE sql STABLE AS $$
  SELECT * FROM coldtier.lease WHERE parent = coalesce(of_parent, parent) AND coldtier.is_ours(relation, id, parent)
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

-- Errors, and the commands that they suggest.

-- `kind` is failed, usage or check, as in the CLI's exit codes.
CREATE OR REPLACE FUNCTION coldtier.fail(kind text, code text, cause text, next_step text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  RAISE EXCEPTION USING ERRCODE = 'CT000', MESSAGE = cause, DETAIL = kind || ' ' || code, HINT = next_step;
END $$;

-- The same for a problem that a plan can also hold as data. NULL is no problem.
CREATE OR REPLACE FUNCTION coldtier.fail_with(problem jsonb) RETURNS void LANGUAGE sql STRICT AS $$
  SELECT coldtier.fail(problem ->> 'kind', problem ->> 'code', problem ->> 'message', problem ->> 'hint')
$$;

CREATE OR REPLACE FUNCTION coldtier.shell_word(word text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE WHEN word ~ '^[[:alnum:]_./:=-]+$' THEN word ELSE $q$'$q$ || replace(word, $q$'$q$, $q$'\''$q$) || $q$'$q$ END
$$;

-- A command in backticks. The mover puts its --target, --config and --profile in the setting coldtier.place.
CREATE OR REPLACE FUNCTION coldtier.command(verb text, table_name text, VARIADIC flags text[] DEFAULT '{}') RETURNS text
LANGUAGE sql STABLE AS $$
  SELECT '`' || concat_ws(' ', 'coldtier', verb,
    CASE WHEN table_name !~ '^-' THEN coldtier.shell_word(table_name) END,
    (SELECT string_agg(coldtier.shell_word(flag), ' ') FROM unnest(flags) AS flag),
    nullif(current_setting('coldtier.place', true), ''),
    CASE WHEN table_name ~ '^-' THEN '-- ' || coldtier.shell_word(table_name) END) || '`'
$$;

-- Asks again for the part of a request that lies in a chunk, with one more flag.
CREATE OR REPLACE FUNCTION coldtier.reheat_command(table_name text, chunk jsonb, flag text) RETURNS text
LANGUAGE sql STABLE AS $$
  SELECT coldtier.command('reheat', table_name, VARIADIC
    ARRAY['--from', chunk #>> '{asked,from}', '--to', chunk #>> '{asked,to}', '--keep', CASE
      WHEN keep % 86400 = 0 THEN keep / 86400 || 'd' WHEN keep % 3600 = 0 THEN keep / 3600 || 'h' ELSE keep || 's' END]
    || ARRAY(
      SELECT format('--match=%s=%s', key, wanted)
      FROM jsonb_each(chunk #> '{asked,match}'), jsonb_array_elements_text(value) AS wanted)
    || flag)
  FROM CAST(chunk -> 'keepSeconds' AS int8) AS keep
$$;

CREATE OR REPLACE FUNCTION coldtier.rename_advice(table_name text, was text, name text) RETURNS text
LANGUAGE sql STABLE AS $$
  SELECT format('If %I was renamed to %I, add renamed: {%s: %s} to the settings of %s, and run %s.',
    was, name, to_json(was), to_json(name), table_name, coldtier.command('deploy-views', table_name))
$$;

-- Its argument is the coldtier.place of the run that loaded the rows.
CREATE OR REPLACE FUNCTION coldtier.refuse_write() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM set_config('coldtier.place', coalesce(TG_ARGV[0], ''), true);
  RAISE EXCEPTION USING
    ERRCODE = 'object_not_in_prerequisite_state',
    MESSAGE = format(
      'cannot %s rows in %I.%I: coldtier re-heated them from the archive, and they are read-only',
      lower(TG_OP), TG_TABLE_SCHEMA, TG_TABLE_NAME),
    DETAIL = 'A write would make LakeTS recompute its RollUps from the part of the data that is in Postgres.',
    HINT = format('Leave the re-heated range out of the statement%s.', (
      SELECT ', or remove it first with ' || coldtier.command(
        'evict', table_name, '--from', coldtier.iso(lower(bounds)), '--to', coldtier.iso(upper(bounds)))
      FROM coldtier.live_leases() WHERE relation = TG_RELID));
END $$;

-- Which of the archive's columns is which of the ChronoTable's, through renames and changes of type.

-- A lease's columns by position: the name that each had then, and the one that it has now. A partition's columns keep
-- their order through a dump and restore, and not their numbers.
CREATE OR REPLACE FUNCTION coldtier.lease_columns(held coldtier.lease) RETURNS TABLE (was text, name text)
LANGUAGE sql STABLE AS $$
  SELECT was, attname::text COLLATE "default"
  FROM unnest(held.columns) WITH ORDINALITY AS loaded (was, place)
  JOIN (
    SELECT attname, attisdropped, row_number() OVER (ORDER BY attnum) AS place
    FROM pg_attribute WHERE attrelid = held.relation AND attnum > 0 AND attgenerated = '') AS present USING (place)
  WHERE NOT attisdropped
$$;

CREATE OR REPLACE FUNCTION coldtier.column_numbers(relation oid) RETURNS TABLE (name text, number int, type oid)
LANGUAGE sql STABLE AS $$
  SELECT attname::text COLLATE "default", attnum, atttypid FROM pg_attribute
  WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped
$$;

-- Each of the ChronoTable's columns, with its name in the archive, which may not have been migrated yet. `is_new` says
-- that it is known to be an added column. Postgres knows of a rename in three ways:
--   the mirror writes by position, so a column that was renamed in the table alone still fills the shadow's
--   a column keeps its number in the shadow that the archive has recorded
--   a lease has the names that its columns had
CREATE OR REPLACE FUNCTION coldtier.archived_names(source jsonb, archive jsonb)
RETURNS TABLE (name text, archived text, is_new boolean, is_retyped boolean) LANGUAGE sql STABLE AS $$
  WITH shadow AS (
    SELECT pg_class.oid FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE nspname = 'lakets_cdf' AND relname = (source ->> 'shadowName')::name
  ), own AS (
    SELECT * FROM coldtier.column_numbers((source ->> 'parent')::oid)
  ), mirrored AS (
    SELECT columns.* FROM shadow, coldtier.column_numbers(shadow.oid) AS columns
  ), deployed AS (
    SELECT * FROM jsonb_to_recordset(archive #> '{definition,columns}') AS each (name text, formerly jsonb)
  ), recorded AS (
    SELECT * FROM jsonb_to_recordset(archive #> '{feeder,columns}') AS each (name text, number int, type text)
    WHERE archive #>> '{feeder,shadow}' = (SELECT oid::text FROM shadow) AND archive #>> '{feeder,database}' = current_database()
      AND (SELECT array_agg(name ORDER BY name) FROM deployed)
        = (SELECT array_agg(c ->> 'name' ORDER BY c ->> 'name') FROM jsonb_array_elements(archive #> '{feeder,columns}') AS c)
  ), traced AS (
    SELECT own.name, coalesce(twin.name, own.name) AS mirrored_as, recorded.name AS recorded_as,
      twin.name IS NOT NULL AND recorded.name IS NULL AND EXISTS (SELECT FROM recorded) AS is_new,
      regexp_replace(recorded.type, '\(.*?\)', '') <> format_type(twin.type, NULL) AS is_retyped
    FROM own
    LEFT JOIN mirrored AS twin ON twin.name = own.name OR (twin.number, twin.type) = (own.number, own.type)
      AND twin.name NOT IN (SELECT name FROM own) AND own.name NOT IN (SELECT name FROM mirrored)
    LEFT JOIN recorded ON recorded.number = twin.number
  ), unclaimed AS (
    SELECT * FROM deployed WHERE name NOT IN (SELECT recorded_as FROM traced WHERE recorded_as IS NOT NULL)
  )
  SELECT name, coalesce(
    recorded_as,
    (SELECT min(name) FROM unclaimed WHERE lower(name) = lower(mirrored_as)),
    -- A branch may be older than a rename.
    (SELECT min(name) FROM unclaimed WHERE NOT is_new AND formerly ? mirrored_as AND name NOT IN (SELECT mirrored_as FROM traced)),
    (SELECT min(was) FROM coldtier.live_leases((source ->> 'parent')::oid) AS held, coldtier.lease_columns(held) AS leased
     WHERE NOT is_new AND leased.name = traced.name AND leased.name <> ALL (held.columns)
       AND was IN (SELECT name FROM unclaimed EXCEPT SELECT mirrored_as FROM traced))), is_new, is_retyped
  FROM traced
$$;

-- The archive's columns that hold one column's values, newest first, each for the generations [since, until).
-- A retired column that left as its successor came was retyped, or moved by a drop and an add. One that was dropped, and
-- added again in a later migration, stays out.
CREATE OR REPLACE FUNCTION coldtier.origins(definition jsonb, column_name text, fields jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
  origin jsonb;
  origins jsonb := '[]';
  names jsonb := '[]';
BEGIN
  SELECT own INTO origin FROM jsonb_array_elements(definition -> 'columns') AS own WHERE own ->> 'name' = column_name;
  WHILE origin IS NOT NULL LOOP
    origins := origins || (origin || (fields -> split_part(origin ->> 'type', '(', 1))
      || jsonb_build_object('until', origins -> -1 -> 'since'));
    names := coalesce(origin -> 'formerly', '[]') || coalesce(origin -> 'was', origin -> 'name') || names;
    SELECT retired INTO origin
    FROM jsonb_array_elements(definition -> 'retired') AS retired, jsonb_array_elements_text(names) WITH ORDINALITY AS each (name, age)
    WHERE lower(retired ->> 'was') = lower(name) AND retired -> 'until' = origin -> 'since' AND retired -> 'since' < origin -> 'since'
    ORDER BY age LIMIT 1;
  END LOOP;
  RETURN origins;
END $$;

-- A lease's selections, with each matched column under its present name.
CREATE OR REPLACE FUNCTION coldtier.present_selections(source jsonb, held coldtier.lease) RETURNS jsonb
LANGUAGE sql STABLE AS $$
  SELECT jsonb_agg(selection || jsonb_build_object('match', (
    SELECT coalesce(jsonb_object_agg(coalesce((
      SELECT own ->> 'name' FROM jsonb_array_elements(source -> 'columns') AS own WHERE own -> 'names' ? key
      ORDER BY (key, own ->> 'name') IN (SELECT * FROM coldtier.lease_columns(held)) DESC, own ->> 'name' = key DESC
      LIMIT 1), key), value), '{}')
    FROM jsonb_each(selection -> 'match'))) ORDER BY place)
  FROM jsonb_array_elements(held.selections) WITH ORDINALITY AS each (selection, place)
$$;

-- The retired columns whose values a migration converted into the time column, which no row may lack.
CREATE OR REPLACE FUNCTION coldtier.former_times(source jsonb, definition jsonb) RETURNS SETOF jsonb LANGUAGE sql STABLE AS $$
  SELECT retired FROM jsonb_array_elements(definition -> 'retired') AS retired
  WHERE source -> 'time' -> 'names' ? (retired ->> 'was') AND retired -> 'since' >= source -> 'time' -> 'origins' -> 0 -> 'since'
$$;

-- The archive's columns that fill none of the ChronoTable's. A retired one has an `heir` if a column came as it left,
-- which is how an undeclared rename looks.
CREATE OR REPLACE FUNCTION coldtier.left_behind(source jsonb, definition jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT coalesce(jsonb_agg(spare || jsonb_build_object('heir', (
    SELECT own -> 'name' FROM jsonb_array_elements(source -> 'columns') AS own
    WHERE own -> 'origins' -> -1 -> 'since' = spare -> 'until'
      AND (own <> source -> 'time' OR spare ->> 'type' IN ('DATE', 'TIMESTAMP', 'TIMESTAMP_NTZ'))
    ORDER BY own -> 'origins' -> -1 -> 'type' = spare -> 'type' DESC, own = source -> 'time' DESC LIMIT 1))), '[]')
  FROM jsonb_array_elements((definition -> 'columns') || (definition -> 'retired')) AS spare
  WHERE NOT source -> 'carried' @> jsonb_build_array(jsonb_build_object('name', spare -> 'name'))
    AND spare NOT IN (SELECT coldtier.former_times(source, definition))
    AND NOT EXISTS (
      SELECT FROM pg_attribute
      WHERE attrelid = (source ->> 'parent')::oid AND attgenerated <> '' AND attname = spare ->> 'name')
$$;

-- How to mend the renames that may have split a column in two. NULL if there is none.
CREATE OR REPLACE FUNCTION coldtier.split_advice(source jsonb, spares jsonb) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT string_agg(coldtier.rename_advice(source ->> 'table', spare ->> 'was', spare ->> 'heir'), E'\n')
  FROM jsonb_array_elements(spares) AS spare WHERE spare ->> 'heir' IS NOT NULL
$$;

-- Warnings that apply only if a re-heated row has a value in `column`, and meets `filter`. The mover counts those rows.
CREATE OR REPLACE FUNCTION coldtier.probes(source jsonb, definition jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN to_jsonb(ARRAY(
    SELECT jsonb_build_object('column', spare -> 'name', 'warning', concat_ws(' ',
      format('The archive''s column %I has values that are left behind, since no column of %s takes them.',
        spare ->> 'name', source ->> 'parentName'),
      coldtier.split_advice(source, jsonb_build_array(spare))))
    FROM jsonb_array_elements(source -> 'leftBehind') AS spare
    UNION ALL
    SELECT jsonb_strip_nulls(jsonb_build_object(
      'column', origin -> 'name',
      'filter', CASE WHEN origin ->> 'until' IS NOT NULL THEN coldtier.within_origin(source, origin, '{}') END,
      'warning', format(
        'Values of %I come from the archive''s column %I, as they were before it was retyped or added again. '
        'They are cast to %s, and a USING expression is not repeated.', own ->> 'name', origin ->> 'name', own ->> 'type')))
    FROM jsonb_array_elements(source -> 'columns') AS own, LATERAL (
      SELECT jsonb_array_elements(own -> 'origins')
      UNION ALL SELECT coldtier.former_times(source, definition) WHERE own = source -> 'time') AS each (origin)
    WHERE origin ->> 'until' IS NOT NULL OR own -> 'retyped' = 'true'));
END $$;

-- Pairs an archive with its ChronoTable, column by column.

CREATE OR REPLACE FUNCTION coldtier.require_owner(parent regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  entry pg_class := (SELECT c FROM pg_class AS c WHERE oid = parent);
BEGIN
  IF NOT coldtier.may_manage(parent) THEN
    PERFORM coldtier.fail('failed', 'NOT_OWNER',
      format('The role %I does not own %s. Only its owner, %s, can attach or detach a chunk, whatever the grants.',
        current_user, coldtier.name_of(parent), entry.relowner::regrole),
      format('Connect as the owner, or have an administrator run: GRANT %s TO %I;', entry.relowner::regrole, current_user));
  ELSIF NOT has_schema_privilege(entry.relnamespace, 'CREATE') THEN
    PERFORM coldtier.fail('failed', 'LAKEBASE_DENIED',
      format('The role %I cannot create tables in the schema %s, where chunks are staged.',
        current_user, entry.relnamespace::regnamespace),
      format('Have the schema''s owner run: GRANT CREATE ON SCHEMA %s TO %I;', entry.relnamespace::regnamespace, current_user));
  END IF;
END $$;

-- LakeTS' registry keeps the name that the time column had when the table was made.
CREATE OR REPLACE FUNCTION coldtier.time_column(parent regclass) RETURNS name LANGUAGE sql STABLE AS $$
  SELECT attname FROM pg_partitioned_table JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0])
  WHERE partrelid = parent
$$;

-- The ChronoTable that feeds an archive, if this role can re-heat into it.
CREATE OR REPLACE FUNCTION coldtier.find_chronotable(definition jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  wanted text := definition ->> 'table';
  candidates jsonb;
  parent regclass;
BEGIN
  IF definition ->> 'kind' <> 'chronotable' THEN
    PERFORM coldtier.fail('usage', 'NOT_A_CHRONOTABLE',
      CASE definition ->> 'kind'
        WHEN 'rollup' THEN format('%s is a RollUp: it has no chunks, and retention drops none of its rows.', wanted)
        ELSE format('%s is a plain table: it has no chunks, and its archive holds what Postgres holds.', wanted)
      END,
      format('To load its archive into a new table, run %s.', coldtier.command('reheat', wanted, '--into', wanted || '_copy')));
  END IF;

  -- The history is named after the shadow, whose name Postgres cuts at 63 bytes and a rename leaves. A synced table comes first.
  SELECT jsonb_agg(jsonb_build_object(
    'registryId', id, 'parent', c.oid::int8, 'parentName', coldtier.name_of(c.oid),
    'shadowName', shadow, 'timeColumn', coldtier.time_column(c.oid),
    'chunkSeconds', extract(epoch FROM chunk_interval)))
  INTO candidates
  FROM lakets._chronotable_registry
  JOIN pg_namespace AS n ON n.nspname = schema_name::name
  JOIN pg_class AS c ON (c.relnamespace, c.relname, c.relkind) = (n.oid, table_name::name, 'p'),
  CAST(CASE WHEN sync_enabled AND starts_with(shadow_table_name, '_shadow_') THEN shadow_table_name ELSE '_shadow_' || table_name END AS name) AS shadow
  WHERE lower(shadow::text COLLATE "default") = '_shadow_' || lower(wanted)
    OR lower(table_name) = lower(wanted)
  GROUP BY coalesce(sync_enabled, false) ORDER BY coalesce(sync_enabled, false) DESC LIMIT 1;

  IF candidates IS NULL THEN
    PERFORM coldtier.fail('usage', 'NOT_A_CHRONOTABLE',
      format('LakeTS has no ChronoTable called %s in the database %s.', wanted, current_database()),
      'Check that `lakebase` in the configuration names the database that feeds this archive.');
  ELSIF jsonb_array_length(candidates) > 1 THEN
    PERFORM coldtier.fail('check', 'AMBIGUOUS_TABLE',
      format('%s and %s share one shadow, so the archive cannot tell their rows apart.',
        candidates -> 0 ->> 'parentName', candidates -> 1 ->> 'parentName'),
      format('Give each ChronoTable a name of its own. %s has the details.', coldtier.command('doctor', wanted)));
  END IF;

  parent := (candidates -> 0 ->> 'parent')::oid;
  PERFORM coldtier.require_owner(parent);
  RETURN candidates -> 0 || jsonb_build_object('table', wanted);
EXCEPTION WHEN undefined_table OR invalid_schema_name THEN
  PERFORM coldtier.fail('usage', 'LAKETS_MISSING',
    format('LakeTS is not installed in the database %s.', current_database()),
    'Check that `lakebase` in the configuration names the database that feeds this archive.');
END $$;

CREATE OR REPLACE FUNCTION coldtier.base_type(type_id oid) RETURNS oid LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN coalesce((SELECT coldtier.base_type(typbasetype) FROM pg_type WHERE oid = type_id AND typtype = 'd'), type_id);
END $$;

-- Whether a column takes a Delta type's values unchanged, so that the checksum can be taken from the column itself.
CREATE OR REPLACE FUNCTION coldtier.takes_unchanged(base oid, modifier int, origin jsonb) RETURNS boolean
LANGUAGE sql STABLE AS $$
  SELECT CASE origin ->> 'twin'
    WHEN 'text' THEN base IN ('text'::regtype, 'varchar'::regtype) OR (SELECT typtype = 'e' FROM pg_type WHERE oid = base)
    WHEN 'bytea' THEN base IN ('bytea'::regtype, 'uuid'::regtype)
    WHEN 'numeric' THEN replace(format_type(base, modifier), 'numeric', 'decimal') IN ('decimal', lower(origin ->> 'type'))
    WHEN 'timestamp' THEN base = 'timestamp'::regtype AND modifier IN (-1, 6)
    WHEN 'timestamptz' THEN base = 'timestamptz'::regtype AND modifier IN (-1, 6)
    ELSE base = (origin ->> 'twin')::regtype
  END
$$;

-- `archive` is {definition, version, columnNames, feeder, generationColumn, nul, fields, parses}, the first three read in that order.
-- `fields` has the Postgres half of the checksum for each Delta type, so both halves come from one release.
-- A mover that `parses` can have text copied into a column of any type, and starts again if it comes out respelled.
-- The result is the `source` that later steps take:
--   columns  the ChronoTable's columns that the archive fills, each with its origins and every name that it has had
--   carried  the archive's columns that the mover sends, in order
--   direct   whether all are `plain`, and can be copied as they are. If not, they go into a table of text and are converted from there.
CREATE OR REPLACE FUNCTION coldtier.describe(archive jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  source jsonb := coldtier.find_chronotable(archive -> 'definition');
  own record;
  origins jsonb;
  columns jsonb := '[]';
  carried jsonb := '[]';
  warnings jsonb := '[]';
  is_plain boolean;
  -- The first column that the archive lacks, and that may be a renamed one.
  suspect text;
  displaced text;
  unfilled text;
BEGIN
  -- Halfway through a migration, a name can stand for another column than the definition says.
  IF ARRAY(SELECT lower(name) FROM jsonb_array_elements_text(archive -> 'columnNames') AS name
           WHERE NOT starts_with(name, '_coldtier_') ORDER BY 1)
    <> ARRAY(SELECT lower(each ->> 'name')
             FROM jsonb_array_elements((archive #> '{definition,columns}') || (archive #> '{definition,retired}')) AS each ORDER BY 1)
  THEN
    PERFORM coldtier.fail('check', 'ARCHIVE_MIGRATING',
      'The archive''s columns are not the ones that were deployed: a migration is under way, or was cut short.',
      format('Run %s to finish it.', coldtier.command('deploy-views', source ->> 'table')));
  END IF;

  FOR own IN
    SELECT attname, attnotnull OR typnotnull AS is_required, coldtier.base_type(atttypid) AS base,
      CASE typtype WHEN 'd' THEN typtypmod ELSE atttypmod END AS modifier,
      format_type(atttypid, atttypmod) AS type, pg_get_expr(coalesce(adbin, typdefaultbin), 0) AS fallback,
      archived, is_new, is_retyped
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    JOIN coldtier.archived_names(source, archive) AS names ON names.name = attname::text COLLATE "default"
    WHERE attrelid = (source ->> 'parent')::oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
    ORDER BY attnum
  LOOP
    SELECT jsonb_agg(origin || jsonb_build_object(
      'slot', 'v' || jsonb_array_length(carried) + place, 'uuid', own.base = 'uuid'::regtype,
      'parsed', archive ? 'parses' AND origin ->> 'twin' = 'text' AND NOT coldtier.takes_unchanged(own.base, own.modifier, origin),
      'jsonb', archive ? 'parses' AND origin ->> 'twin' = 'text' AND own.base = 'jsonb'::regtype) ORDER BY place)
    INTO origins
    FROM jsonb_array_elements(coldtier.origins(archive -> 'definition', own.archived, archive -> 'fields'))
      WITH ORDINALITY AS each (origin, place);

    IF origins IS NULL THEN
      IF NOT own.is_new THEN suspect := coalesce(suspect, own.attname); END IF;
      IF own.attname = source ->> 'timeColumn' OR own.is_required AND own.fallback IS NULL THEN
        unfilled := coalesce(unfilled, own.attname);
      END IF;
      warnings := warnings || to_jsonb(format('The archive has no column %I, so it takes its default.', own.attname));
      CONTINUE;
    END IF;
    -- Postgres adds a column at the end. One that comes before an archived column has given its name to another.
    IF suspect IS NOT NULL THEN displaced := own.archived; END IF;

    is_plain := jsonb_array_length(origins) = 1 AND NOT (own.is_required AND (origins -> 0 ->> 'since')::int > 1)
      AND (origins -> 0 -> 'parsed' = 'true' OR coldtier.takes_unchanged(own.base, own.modifier, origins -> 0));
    carried := carried || origins;
    columns := columns || jsonb_build_object(
      'name', own.attname, 'type', own.type, 'base', format_type(own.base, -1), 'required', own.is_required,
      'default', own.fallback, 'origins', origins, 'plain', is_plain,
      'names', jsonb_build_array(own.attname, own.archived) || coalesce(origins -> 0 -> 'formerly', '[]'),
      'retyped', own.is_retyped OR origins -> 0 ->> 'twin' <> 'text' AND own.base <> (origins -> 0 ->> 'twin')::regtype
        AND NOT coldtier.takes_unchanged(own.base, own.modifier, origins -> 0));
    IF own.attname = source ->> 'timeColumn' THEN source := source || jsonb_build_object('time', columns -> -1); END IF;
  END LOOP;

  IF ARRAY(SELECT each -> 'names' ->> 1 FROM jsonb_array_elements(columns) AS each) <> ARRAY(
    SELECT each ->> 'name' FROM jsonb_array_elements(archive #> '{definition,columns}') AS each
    WHERE carried @> jsonb_build_array(jsonb_build_object('name', each -> 'name')))
  THEN
    warnings := warnings || to_jsonb(format(
      'The archive has its columns in another order, and they are paired by name. If any have swapped names, run %s and re-heat again.',
      coldtier.command('deploy-views', source ->> 'table')));
  END IF;

  source := source || (archive - '{definition, fields, columnNames, feeder}'::text[])
    || jsonb_build_object('columns', columns, 'carried', carried, 'direct', NOT columns @> '[{"plain": false}]', 'warnings', warnings)
    || jsonb_build_object('keyed', jsonb_typeof(archive #> '{definition,key}') = 'array');
  source := source || jsonb_build_object('leftBehind', coldtier.left_behind(source, archive -> 'definition'));

  displaced := coalesce(
    (SELECT spare ->> 'name' FROM jsonb_array_elements(source -> 'leftBehind') AS spare WHERE NOT spare ? 'was' LIMIT 1), displaced);
  IF suspect IS NOT NULL AND displaced IS NOT NULL THEN
    PERFORM coldtier.fail('check', CASE WHEN unfilled IS NULL THEN 'COLUMN_RENAMED' ELSE 'COLUMN_UNFILLED' END,
      format('The archive has no column %I, which may be its %I under a new name. A re-heat would leave those values out.',
        suspect, displaced),
      format(E'Run %s, so that the archive has the columns of %s.\n%s', coldtier.command('deploy-views', source ->> 'table'),
        source ->> 'parentName', coldtier.rename_advice(source ->> 'table', displaced, suspect)));
  ELSIF unfilled IS NOT NULL THEN
    PERFORM coldtier.fail('check', 'COLUMN_UNFILLED',
      format('The archive has no column %I, and %s needs a value for it.', unfilled, source ->> 'parentName'),
      format('If the column is new, give it a default for the older rows, and run %s.',
        coldtier.command('deploy-views', source ->> 'table')));
  END IF;
  RETURN source || jsonb_build_object('probes', coldtier.probes(source, archive -> 'definition'));
END $$;

-- Reads what was asked for, and turns it into a filter on the archive.
--
-- A filter is data, which each mover renders with its own quoting:
--   {any: [filters]} | {all: [filters]} | {column, type, test: ">=" | "<" | "in", values: [text]}

-- The patterns for durations and times are filled in from src/time.ts.
CREATE OR REPLACE FUNCTION coldtier.parse_duration(given text) RETURNS numeric LANGUAGE sql IMMUTABLE AS $$
  SELECT part[1]::numeric * ('{"s":1,"m":60,"h":3600,"d":86400,"w":604800}'::jsonb ->> left(part[2], 1))::int
  FROM regexp_match(lower(given), '^\s*(\d{1,9})\s*(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)\s*$') AS part
  WHERE given !~ '\d\s*M\s*$'
$$;

CREATE OR REPLACE FUNCTION coldtier.parse_time(given text, parameter text) RETURNS timestamptz LANGUAGE plpgsql AS $$
DECLARE
  plain text := regexp_replace(given, '^\s+|\s+$', '', 'g');
  ago numeric := CASE WHEN plain ~* '^now$' THEN 0 ELSE coldtier.parse_duration(regexp_replace(plain, '\s+ago$', '', 'i')) END;
  moment timestamptz;
BEGIN
  BEGIN
    IF ago IS NOT NULL THEN
      moment := now() - make_interval(secs => ago);
    ELSIF plain ~* '^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(?::([0-5]\d)(?:\.(\d{1,6}))?)? ?(?:Z|UTC|([+-](?:0\d|1[0-5]))(?::?([0-5]\d))?)?)?$' THEN
      moment := plain::timestamptz;
    END IF;
  EXCEPTION WHEN data_exception THEN
    moment := NULL;
  END;
  IF moment >= '0001-01-01Z' AND moment < '10000-01-01Z' THEN RETURN moment; END IF;
  PERFORM coldtier.fail('usage', 'BAD_TIME',
    format('%s %s is %s.', parameter, to_json(given), CASE WHEN plain ~ '^\d\d?[/.-]\d\d?[/.-]\d{2,4}(?!\w)' THEN 'ambiguous: day and month could be either way round' ELSE 'not a time' END),
    'Write a date (2026-03-04), an ISO time (2026-03-04T12:00, UTC unless it has a zone) or an age (90d).');
END $$;

-- A date counts as its midnight in UTC, so a range of dates starts and ends at the next one.
CREATE OR REPLACE FUNCTION coldtier.snap(bounds tstzrange, time_type text) RETURNS tstzrange LANGUAGE sql STABLE AS $$
  SELECT CASE WHEN time_type = 'date' THEN tstzrange(
    date_trunc('day', lower(bounds) + interval '23:59:59.999999', 'UTC'),
    date_trunc('day', upper(bounds) + interval '23:59:59.999999', 'UTC')) ELSE bounds END
$$;

-- A value as Postgres writes it, which is how the feed passed it on. NULL if the column cannot hold it unchanged.
CREATE OR REPLACE FUNCTION coldtier.normal_value(own jsonb, given text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  normal text;
BEGIN
  EXECUTE format('SELECT concat($1::%1$s) WHERE $1::%1$s = $1::%2$s', own ->> 'type', own ->> 'base') INTO normal USING given;
  RETURN normal;
EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN
  RETURN NULL;
END $$;

-- A value as text that the lakehouse casts to an origin's type. NULL if that type has no such value.
CREATE OR REPLACE FUNCTION coldtier.origin_value(origin jsonb, normal text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  converted text;
BEGIN
  IF origin ->> 'twin' = 'bytea' THEN RETURN encode(decode(regexp_replace(normal, '^\\x|-', '', 'g'), 'hex'), 'hex'); END IF;
  EXECUTE format('SELECT $1::%1$s::text WHERE $1::%1$s = $1::%2$s',
    coalesce('numeric' || substring(origin ->> 'type' FROM '\(\d+,\d+\)'), origin ->> 'twin'), origin ->> 'twin')
  INTO converted USING normal;
  RETURN CASE WHEN origin ->> 'twin' <> 'numeric' OR converted <> 'NaN' THEN converted END;
EXCEPTION WHEN data_exception THEN
  RETURN NULL;
END $$;

-- From [[column, value], …] to {column: [values]}, under the ChronoTable's names.
CREATE OR REPLACE FUNCTION coldtier.parse_match(source jsonb, pairs jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  pair jsonb;
  own jsonb;
  normal text;
  match jsonb := '{}';
BEGIN
  FOR pair IN SELECT DISTINCT jsonb_array_elements(pairs) ORDER BY 1 LOOP
    SELECT each INTO own FROM jsonb_array_elements(source -> 'columns') AS each WHERE lower(each ->> 'name') = lower(pair ->> 0);
    IF own IS NULL THEN
      PERFORM coldtier.fail('usage', 'BAD_MATCH',
        format('Cannot match on %s: it is not a column that the archive fills.', pair -> 0),
        'Write column=value, with one of: '
          || (SELECT string_agg(each ->> 'name', ', ') FROM jsonb_array_elements(source -> 'columns') AS each));
    END IF;
    BEGIN
      -- Equal JSON has many spellings, and the archive holds it as text.
      IF own ->> 'base' = 'jsonb' THEN RAISE undefined_function; END IF;
      normal := coldtier.normal_value(own, pair ->> 1);
    EXCEPTION WHEN undefined_function THEN
      PERFORM coldtier.fail('usage', 'BAD_MATCH',
        format('Cannot match on %I: the archive cannot compare values of type %s.', own ->> 'name', own ->> 'type'),
        'Match on another column, and filter on this one in Postgres.');
    END;
    IF normal IS NULL THEN
      PERFORM coldtier.fail('usage', 'BAD_MATCH',
        format('Cannot match %I to %s, which is no value of type %s.', own ->> 'name', pair -> 1, own ->> 'type'),
        'Write the value as Postgres prints it, without quotes.');
    END IF;
    match := jsonb_set(match, ARRAY[own ->> 'name'], coalesce(match -> (own ->> 'name'), '[]') || to_jsonb(normal));
  END LOOP;
  RETURN match;
END $$;

CREATE OR REPLACE FUNCTION coldtier.test(origin jsonb, test text, operands text[]) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT CASE WHEN cardinality(array_remove(operands, NULL)) = 0 THEN '{"any": []}' ELSE jsonb_build_object(
    'column', origin -> 'name', 'type', origin -> 'type', 'test', test, 'values', array_remove(operands, NULL)) END
$$;

-- Confines tests on a retired column to the rows from before its successor. Later ones may keep a stale value there.
CREATE OR REPLACE FUNCTION coldtier.within_origin(source jsonb, origin jsonb, tests jsonb[]) RETURNS jsonb
LANGUAGE sql STABLE AS $$
  SELECT jsonb_build_object('all', tests || ARRAY(
    SELECT coldtier.test(jsonb_build_object('name', source -> 'generationColumn', 'type', 'BIGINT'), '<', ARRAY[origin ->> 'until'])
    WHERE origin ->> 'until' IS NOT NULL))
$$;

CREATE OR REPLACE FUNCTION coldtier.time_filter(source jsonb, bounds tstzrange) RETURNS jsonb LANGUAGE sql AS $$
  SELECT jsonb_build_object('any', jsonb_agg(coldtier.within_origin(source, origin, ARRAY[
    coldtier.test(origin, '>=', ARRAY[coldtier.origin_value(origin, lower(snapped)::text)]),
    coldtier.test(origin, '<', ARRAY[coldtier.origin_value(origin, upper(snapped)::text)])])))
  FROM jsonb_array_elements(source -> 'time' -> 'origins') AS origin, coldtier.snap(bounds, origin ->> 'twin') AS snapped
$$;

-- A match on a column that has since been dropped no longer narrows anything.
CREATE OR REPLACE FUNCTION coldtier.filter(source jsonb, selections jsonb) RETURNS jsonb LANGUAGE sql AS $$
  SELECT jsonb_build_object('any', jsonb_agg(jsonb_build_object('all',
    coldtier.time_filter(source, coldtier.range_of(selection)) || ARRAY(
      SELECT jsonb_build_object('any', jsonb_agg(coldtier.within_origin(source, origin, ARRAY[
        coldtier.test(origin, 'in', ARRAY(
          SELECT coldtier.origin_value(origin, normal)
          FROM jsonb_array_elements_text(selection -> 'match' -> (own ->> 'name')) AS normal))])))
      FROM jsonb_array_elements(source -> 'columns') AS own, jsonb_array_elements(own -> 'origins') AS origin
      WHERE selection -> 'match' ? (own ->> 'name')
      GROUP BY own))))
  FROM jsonb_array_elements(selections) AS selection
$$;

-- `asked` is {from, to, keep, match: [[column, value], …]}, as text that a person typed, and may have force and replaceLate.
CREATE OR REPLACE FUNCTION coldtier.request(source jsonb, asked jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  low timestamptz := coldtier.parse_time(asked ->> 'from', 'from');
  high timestamptz := coldtier.parse_time(asked ->> 'to', 'to');
  keep numeric := coldtier.parse_duration(coalesce(nullif(asked ->> 'keep', ''), '7d'));
  split jsonb := (
    SELECT spare FROM jsonb_array_elements(source -> 'leftBehind') AS spare WHERE spare -> 'heir' = source -> 'timeColumn' LIMIT 1);
  bounds tstzrange;
BEGIN
  IF low < high THEN bounds := coldtier.snap(tstzrange(low, high), source -> 'time' ->> 'base'); END IF;
  IF bounds IS NULL OR isempty(bounds) THEN
    PERFORM coldtier.fail('usage', 'BAD_RANGE',
      format('No %s lies from %s up to %s.', source -> 'time' ->> 'base', coldtier.iso(low), coldtier.iso(high)),
      'A range includes its start and stops short of its end: one day is from 2026-03-04 to 2026-03-05.');
  ELSIF keep IS NULL OR keep NOT BETWEEN 1 AND 36500 * 86400::numeric THEN
    PERFORM coldtier.fail('usage', 'BAD_DURATION',
      format('Cannot keep the rows for %s.', asked -> 'keep'), 'Write a duration such as 12h, 7d or 2w, from 1s to 36500d.');
  ELSIF jsonb_array_length(asked -> 'match') > 1000 THEN
    PERFORM coldtier.fail('usage', 'BAD_MATCH', 'One re-heat can match at most 1,000 values.',
      'Re-heat the range without a match, or in several runs: each adds its rows to the last one''s.');
  ELSIF (SELECT partdefid <> 0 FROM pg_partitioned_table WHERE partrelid = (source ->> 'parent')::oid) THEN
    PERFORM coldtier.fail('check', 'DEFAULT_PARTITION',
      format('%s has a default partition, which Postgres would lock and scan for every chunk that is attached.',
        source ->> 'parentName'),
      'Move its rows into chunks and detach it. LakeTS does not use one.');
  ELSIF split IS NOT NULL THEN
    PERFORM coldtier.fail('check', 'COLUMN_RENAMED',
      format('The archive''s older rows have their time in %I and not in %I, so a re-heat would not find them.',
        split ->> 'name', source ->> 'timeColumn'),
      coldtier.split_advice(source, jsonb_build_array(split)));
  END IF;
  RETURN coldtier.span_of(bounds) || jsonb_build_object(
    'force', coalesce(asked -> 'force', 'false'), 'replaceLate', coalesce(asked -> 'replaceLate', 'false'),
    'keepSeconds', keep, 'match', coldtier.parse_match(source, asked -> 'match'), 'filter', coldtier.time_filter(source, bounds));
END $$;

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
    WHERE own -> 'required' = 'true' AND (own -> 'origins' -> -1 ->> 'since')::int > newest AND NOT EXISTS (
      SELECT FROM jsonb_array_elements(source -> 'leftBehind') AS spare WHERE spare -> 'until' = own -> 'origins' -> -1 -> 'since')))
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

-- Late partitions: those that were made over a range that retention had dropped, and so lack its cold rows.

-- The partitions that coldtier did not attach.
CREATE OR REPLACE FUNCTION coldtier.partitions(parent regclass) RETURNS TABLE (relation regclass, bounds tstzrange)
LANGUAGE sql STABLE AS $$
  SELECT inhrelid::regclass, tstzrange(bound[1]::timestamptz, bound[2]::timestamptz)
  FROM pg_inherits JOIN pg_class ON oid = inhrelid,
    regexp_match(pg_get_expr(relpartbound, 0), $re$FROM \((?:'(.*)'|MINVALUE)\) TO \((?:'(.*)'|MAXVALUE)\)$re$) AS bound
  WHERE inhparent = parent AND bound IS NOT NULL AND inhrelid NOT IN (SELECT relation FROM coldtier.live_leases(parent))
$$;

-- LakeTS' chunks, by the rules of src/lakebase/chunks.ts. One is gone if it was dropped, or its partition has given way
-- to a wider one. LakeTS bounds a date or a zoneless time in its own session's zone, which the nearest partition shows.
CREATE OR REPLACE FUNCTION coldtier.recorded_chunks(source jsonb) RETURNS TABLE (bounds tstzrange, is_gone boolean)
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_column
DECLARE
  parent regclass := (source ->> 'parent')::oid;
  time_type text := source -> 'time' ->> 'base';
  schema_name text := (SELECT nspname FROM pg_class JOIN pg_namespace AS n ON n.oid = relnamespace WHERE pg_class.oid = parent);
BEGIN
  RETURN QUERY
    WITH own AS MATERIALIZED (
      SELECT relation, bounds, relname FROM coldtier.partitions(parent) JOIN pg_class ON oid = relation
    ), named AS (
      SELECT DISTINCT ON (substr(chunk_name, length(schema_name) + 2)::name) id, substr(chunk_name, length(schema_name) + 2)::name AS relname
      FROM lakets._chunk_metadata WHERE chronotable_id = (source ->> 'registryId')::int
      ORDER BY substr(chunk_name, length(schema_name) + 2)::name, status = 'dropped', id DESC
    ), measured AS (
      SELECT range_start, range_end, status, own.relation IS NOT NULL AS has_own,
        CASE WHEN time_type <> 'timestamp with time zone' AND isfinite(lower(bounds)) AND isfinite(upper(bounds))
          AND lower(bounds) - range_start = upper(bounds) - range_end AND abs(extract(epoch FROM lower(bounds) - range_start)) < 86400
        THEN lower(bounds) - range_start END AS shift
      FROM lakets._chunk_metadata LEFT JOIN named USING (id) LEFT JOIN own USING (relname)
      WHERE chronotable_id = (source ->> 'registryId')::int
    ), shifted AS (
      SELECT status, has_own, range_start, range_end, coalesce(
        max(shift) OVER (PARTITION BY run), first_value(shift) OVER (ORDER BY shift IS NULL, range_start), '0') AS shift
      FROM (SELECT *, count(shift) OVER (ORDER BY range_start) AS run FROM measured) AS runs
    )
    SELECT tstzrange(low, high), status = 'dropped' OR NOT (has_own OR coalesce(upper(starting.bounds) <= high, false))
    FROM shifted
    CROSS JOIN LATERAL (SELECT date_trunc(unit, range_start + shift, 'UTC'), date_trunc(unit, range_end + shift, 'UTC')
      FROM CAST(CASE time_type WHEN 'date' THEN 'day' ELSE 'microseconds' END AS text) AS unit) AS ends (low, high)
    LEFT JOIN own AS starting ON lower(starting.bounds) = low
    WHERE low < high
    UNION ALL
    SELECT bounds, true FROM own WHERE obj_description(relation, 'pg_class') = 'coldtier: late rows of a dropped chunk';
END $$;

-- The ranges that have lost their rows, and the end of the last of them that has ended. Only a partition that ends by
-- that `horizon` may become a lease: a lease takes no writes, and is evicted.
CREATE OR REPLACE FUNCTION coldtier.dropped(source jsonb, OUT ranges tstzmultirange, OUT horizon timestamptz)
LANGUAGE sql STABLE AS $$
  SELECT coalesce(range_agg(bounds), '{}'), coalesce(max(upper(bounds)) FILTER (WHERE upper(bounds) <= now()), '-infinity')
  FROM coldtier.recorded_chunks(source) WHERE is_gone
$$;

-- The bounds of the lease that replaces a partition. An open start closes at the first row that either tier has.
CREATE OR REPLACE FUNCTION coldtier.closed_bounds(source jsonb, relation regclass, bounds tstzrange, earliest timestamptz)
RETURNS tstzrange LANGUAGE plpgsql AS $$
DECLARE
  first_row timestamptz;
BEGIN
  IF isfinite(lower(bounds)) THEN RETURN bounds; END IF;
  EXECUTE format('SELECT min(%1$I) FROM %2$s WHERE isfinite(%1$I)', source ->> 'timeColumn', relation) INTO first_row;
  RETURN tstzrange(least(first_row, earliest), upper(bounds));
END $$;

-- Cuts a partition in two at a time, and returns the new, earlier one. Detached, its rows move without any of LakeTS'
-- triggers. For a person to call: it locks the ChronoTable until it commits.
CREATE OR REPLACE FUNCTION coldtier.split_partition(relation regclass, moment timestamptz) RETURNS regclass
LANGUAGE plpgsql SET row_security = off SET TimeZone = 'UTC' SET DateStyle = 'ISO, YMD' AS $$
DECLARE
  parent regclass := (SELECT inhparent FROM pg_inherits WHERE inhrelid = relation);
  bounds tstzrange := (SELECT p.bounds FROM coldtier.partitions(parent) AS p WHERE p.relation = split_partition.relation);
  earlier text := (SELECT format('%s.%I', relnamespace::regnamespace, format('until_%s_%s',
    to_char(moment, 'YYYYMMDD_HH24MISS'), relname)::name) FROM pg_class WHERE oid = parent);
  attach CONSTANT text := 'ALTER TABLE %s ATTACH PARTITION %s FOR VALUES FROM (%s) TO (%s)';
BEGIN
  IF NOT coalesce(bounds @> moment AND lower(bounds) IS DISTINCT FROM moment, false) THEN
    PERFORM coldtier.fail('usage', 'BAD_RANGE', format('%s is no writable partition that spans %s.', relation, moment),
      'Name a partition of a ChronoTable, and a time within its bounds.');
  END IF;
  EXECUTE format('ALTER TABLE %s DETACH PARTITION %s', parent, relation);
  EXECUTE format('CREATE TABLE %s (LIKE %s INCLUDING DEFAULTS INCLUDING CONSTRAINTS INCLUDING GENERATED)', earlier, parent);
  EXECUTE format('WITH moved AS (DELETE FROM %1$s WHERE %2$I < %3$L RETURNING *) INSERT INTO %4$s (%5$s) SELECT %5$s FROM moved',
    relation, coldtier.time_column(parent), moment, earlier,
    (SELECT string_agg(quote_ident(name), ', ') FROM unnest(coldtier.written_columns(parent)) AS name));
  EXECUTE format(attach, parent, earlier, coalesce(quote_literal(lower(bounds)), 'MINVALUE'), quote_literal(moment));
  EXECUTE format(attach, parent, relation, quote_literal(moment), coalesce(quote_literal(upper(bounds)), 'MAXVALUE'));
  RETURN earlier::regclass;
END $$;

-- NULL if the archive has no rows in a late chunk, or just those that Postgres has.
CREATE OR REPLACE FUNCTION coldtier.late_problem(source jsonb, chunk jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  parent regclass := (source ->> 'parent')::oid;
  dropped record;
  within text := format(' WHERE %1$I >= %2$L AND %1$I < %3$L', source ->> 'timeColumn', chunk ->> 'from', chunk ->> 'to');
  late record;
  held int8;
  checksum text;
BEGIN
  IF chunk -> 'rows' = '0' THEN RETURN NULL; END IF;
  SELECT * INTO late FROM coldtier.partitions(parent) WHERE bounds && coldtier.range_of(chunk);
  BEGIN
    EXECUTE coldtier.checksum_query(source -> 'columns', parent::text || within, 'stored') INTO held, checksum;
  EXCEPTION WHEN data_exception OR cannot_coerce THEN
    EXECUTE format('SELECT count(*) FROM %s', parent) || within INTO held;
  END;
  IF (held, checksum) = ((chunk ->> 'rows')::int8, chunk ->> 'checksum') THEN RETURN NULL; END IF;
  SELECT * INTO dropped FROM coldtier.dropped(source);
  RETURN jsonb_build_object(
    'kind', 'check', 'code', 'LATE_PARTITION',
    'message', format(
      'The partition %s was made after retention dropped this range, and is in the way of its cold rows: the archive has %s, and Postgres %s.',
      coldtier.name_of(late.relation), chunk ->> 'rows', held),
    'hint', CASE WHEN lower(coldtier.range_of(chunk)) >= dropped.horizon
      THEN 'The range has not ended, and a lease would refuse its writes. Until then, query the archive in the lakehouse.'
      ELSE concat_ws(E'\n',
        CASE WHEN (upper(late.bounds) <= dropped.horizon) IS NOT TRUE THEN format(
          'It also covers later times. First cut it in two, which locks the table while rows move: SELECT coldtier.split_partition(%L, %L);',
          coldtier.name_of(late.relation), coldtier.iso(dropped.horizon)) END,
        format('%s replaces it with a lease of the cold and the late rows, if the archive holds every late one.',
          coldtier.reheat_command(source ->> 'table', chunk, '--replace-late'))) END);
END $$;

CREATE OR REPLACE FUNCTION coldtier.require_late_archived(source jsonb, late regclass, staged regclass) RETURNS void
LANGUAGE sql AS $$
  SELECT coldtier.fail('check', 'ARCHIVE_LACKS_ROWS',
    format('The archive lacks %s of the rows of the late partition %s, so that was kept.', missing, coldtier.name_of(late)),
    format('Run it again once the feed has delivered them. %s shows whether it can.', coldtier.command('doctor', source ->> 'table')))
  FROM coldtier.missing_rows(late, staged, coldtier.written_columns(late)) AS missing WHERE missing > 0
$$;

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
    -- An older job does not probe, and gets every warning.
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

-- The ChronoTable's constraints, and the foreign keys that point at it.

-- Postgres attaches only a table that meets the parent's valid constraints, so old rows that break a newer one can come
-- back only once it is NOT VALID. NULL where the constraint is not the parent's, such as a domain's.
-- Before Postgres 18, a partitioned table's foreign key cannot be NOT VALID.
CREATE OR REPLACE FUNCTION coldtier.loosening(parent regclass, constraint_name text, null_column text) RETURNS text
LANGUAGE sql STABLE AS $$
  SELECT format('To take these rows as they are, make the constraint apply to new rows only: ALTER TABLE %s %s NOT VALID;',
    coldtier.name_of(parent), change)
  FROM (
    SELECT format('DROP CONSTRAINT %1$I, ADD CONSTRAINT %1$I %2$s', conname, pg_get_constraintdef(oid))
    FROM pg_constraint WHERE conrelid = parent AND conname = constraint_name
      AND (contype = 'c' OR contype = 'f' AND current_setting('server_version_num')::int >= 180000)
    UNION ALL
    SELECT format('ALTER %1$I DROP NOT NULL, ADD CHECK (%1$I IS NOT NULL)', null_column) WHERE null_column <> ''
  ) AS changes (change)
$$;

-- LIKE copies a NOT VALID constraint as a valid one. It comes off the empty table, and goes back on the full one.
CREATE OR REPLACE FUNCTION coldtier.unvalidated_checks(parent regclass, staged regclass)
RETURNS TABLE (removal text, addition text) LANGUAGE sql STABLE AS $$
  SELECT format('ALTER TABLE %s DROP CONSTRAINT IF EXISTS %I', staged, conname),
    format('ALTER TABLE %1$s DROP CONSTRAINT IF EXISTS %2$I, ADD CONSTRAINT %2$I %3$s', staged, conname, pg_get_constraintdef(oid))
  FROM pg_constraint WHERE conrelid = parent AND contype IN ('c', 'n') AND NOT convalidated
$$;

-- Left to ATTACH, a foreign key is validated while writers to the table it points at are locked out. So the staging
-- table gets it first, and validates it in another transaction. Takes one such step, and says whether there was any.
CREATE OR REPLACE FUNCTION coldtier.prepare_foreign_key(parent regclass, staged regclass) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  statement text;
BEGIN
  SELECT CASE WHEN own.oid IS NULL
    THEN format('ALTER TABLE %s ADD CONSTRAINT %I %s NOT VALID', staged, wanted.conname, pg_get_constraintdef(wanted.oid))
    ELSE format('ALTER TABLE %s VALIDATE CONSTRAINT %I', staged, wanted.conname) END
  INTO statement
  FROM pg_constraint AS wanted LEFT JOIN pg_constraint AS own ON (own.conrelid, own.conname) = (staged, wanted.conname)
  WHERE wanted.conrelid = parent AND wanted.contype = 'f' AND wanted.conparentid = 0 AND wanted.confrelid <> parent
    AND staged IS NOT NULL AND (own.oid IS NULL OR wanted.convalidated AND NOT own.convalidated)
    AND (SELECT bool_and(has_column_privilege(wanted.confrelid, number, 'REFERENCES')) FROM unnest(wanted.confkey) AS number)
  ORDER BY wanted.oid LIMIT 1;
  IF FOUND THEN EXECUTE statement; END IF;
  RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION coldtier.refuse_orphans(parent regclass, constraint_name text, detail text) RETURNS void
LANGUAGE sql AS $$
  SELECT coldtier.fail('failed', 'VALUE_REFUSED',
    format('The archive has rows that the foreign key %I refuses, and Postgres attaches no chunk that breaks one. %s',
      constraint_name, left(detail, 400)),
    concat_ws(E'\n',
      format('Nothing of this chunk was attached. Put the missing rows back into %s, or leave out the rows that need them '
        'with a narrower range or a match. The archive itself can be queried in the lakehouse.', coldtier.name_of(confrelid)),
      coldtier.loosening(parent, constraint_name, NULL)))
  FROM pg_constraint WHERE conrelid = parent AND conname = constraint_name
$$;

CREATE OR REPLACE FUNCTION coldtier.keys_into(parent regclass) RETURNS SETOF pg_constraint LANGUAGE sql STABLE AS $$
  SELECT * FROM pg_constraint WHERE confrelid = parent AND contype = 'f' AND conparentid = 0
$$;

-- Postgres detaches no partition that rows point at. This says so before any lock is asked for.
CREATE OR REPLACE FUNCTION coldtier.require_unreferenced(parent regclass, relation regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  foreign_key pg_constraint;
  pointing text;
  amount int8;
BEGIN
  FOR foreign_key IN SELECT * FROM coldtier.keys_into(parent) WHERE has_table_privilege(conrelid, 'SELECT') LOOP
    SELECT format('FROM %s WHERE (%s) IN (SELECT %s FROM %s)',
      coldtier.name_of(foreign_key.conrelid), string_agg(quote_ident(theirs.name), ', '),
      string_agg(quote_ident(ours.name), ', '), coldtier.name_of(relation))
    INTO pointing
    FROM unnest(foreign_key.conkey, foreign_key.confkey) AS pair (their_number, our_number)
    JOIN coldtier.column_numbers(foreign_key.conrelid) AS theirs ON theirs.number = their_number
    JOIN coldtier.column_numbers(parent) AS ours ON ours.number = our_number;
    EXECUTE 'SELECT count(*) ' || pointing INTO amount;
    PERFORM coldtier.fail('check', 'ROWS_REFERENCED',
      format('The foreign key %I points at this chunk from %s of the rows of %s, so Postgres will not detach it.',
        foreign_key.conname, amount, coldtier.name_of(foreign_key.conrelid)),
      format('The chunk was kept. It can go once those rows point elsewhere or are gone. To list them: SELECT * %s;', pointing))
    WHERE amount > 0;
  END LOOP;
END $$;

-- A partition that a foreign key points at cannot be dropped while it is attached.
CREATE OR REPLACE FUNCTION coldtier.drop_partition(parent regclass, relation regclass) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF coldtier.is_attached(relation) AND EXISTS (SELECT FROM coldtier.keys_into(parent)) THEN
    EXECUTE format('ALTER TABLE %s DETACH PARTITION %s', parent, relation);
  END IF;
  EXECUTE format('DROP TABLE %s', relation);
END $$;

-- A reload that only adds rows can leave such a partition where it is. No trigger fires, so the rows leave no trace.
CREATE OR REPLACE FUNCTION coldtier.add_rows(relation regclass, staged regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  enabling text := (
    SELECT string_agg(format('ENABLE %s TRIGGER %I',
      CASE tgenabled WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' END, tgname), ', ')
    FROM pg_trigger WHERE tgrelid = relation AND NOT tgisinternal AND tgenabled <> 'D');
BEGIN
  SET CONSTRAINTS ALL IMMEDIATE;
  EXECUTE format('ALTER TABLE %s DISABLE TRIGGER USER', relation);
  EXECUTE format($add$
    INSERT INTO %1$s (%3$s) SELECT %3$s FROM %2$s WHERE ctid IN (
      SELECT place
      FROM (SELECT ctid, ROW(%3$s)::text, row_number() OVER (PARTITION BY ROW(%3$s)::text) FROM %2$s) AS wanted (place, line, copy)
      LEFT JOIN (SELECT ROW(%3$s)::text, count(*) FROM %1$s GROUP BY 1) AS held (line, copies) USING (line)
      WHERE copy > coalesce(copies, 0))$add$,
    relation, staged, (SELECT string_agg(quote_ident(name), ', ') FROM unnest(coldtier.written_columns(relation)) AS name));
  IF enabling IS NOT NULL THEN EXECUTE format('ALTER TABLE %s %s', relation, enabling); END IF;
END $$;

-- Fills a staging table from a table of text, whose columns are `generation` and a slot for each carried column.

-- An origin's text as a value of the column's type. The cast has no length: an explicit one would cut a long value,
-- where the assignment refuses it.
CREATE OR REPLACE FUNCTION coldtier.converted(own jsonb, origin jsonb) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT format(CASE
    WHEN twin = 'text'::regtype OR twin = base THEN '%1$I::%3$s'
    WHEN twin = 'bytea'::regtype AND base = 'uuid'::regtype THEN 'substr(%1$I, 3)::uuid'
    -- Sixteen bytes in a column that is now text were a uuid.
    WHEN twin = 'bytea'::regtype THEN '(CASE length(%1$I) WHEN 34 THEN substr(%1$I, 3)::uuid::text ELSE lower(%1$I) END)::%3$s'
    WHEN EXISTS (SELECT FROM pg_cast WHERE (castsource, casttarget) = (twin, base)) THEN '%1$I::%2$s::%3$s'
    ELSE '%1$I::%2$s::text::%3$s'
  END, origin ->> 'slot', twin, own ->> 'base')
  FROM to_regtype(origin ->> 'twin') AS twin, to_regtype(own ->> 'base') AS base
$$;

-- A column's value, from the origin that the row's generation had. A row inserted by hand has none, and counts as new.
CREATE OR REPLACE FUNCTION coldtier.filling(own jsonb) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT CASE WHEN count(*) = 1 AND min((origin ->> 'since')::int) = 1 THEN min(coldtier.converted(own, origin))
    ELSE format('CASE %s ELSE (%s)::%s END',
      string_agg(
        format('WHEN (generation::int < %s) IS NOT TRUE THEN %s', (origin ->> 'since')::int, coldtier.converted(own, origin)),
        ' ' ORDER BY place),
      coalesce(CASE WHEN own -> 'required' = 'true' THEN own ->> 'default' END, 'NULL'), own ->> 'base')
    END
  FROM jsonb_array_elements(own -> 'origins') WITH ORDINALITY AS each (origin, place)
$$;

DROP FUNCTION IF EXISTS coldtier.refuse_row(jsonb, regclass, tid, text, text);

-- Fails, naming a column and the row at `place`.
CREATE OR REPLACE FUNCTION coldtier.refuse_row(source jsonb, texts regclass, place tid, column_name text, cause text, mend text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  slots jsonb;
BEGIN
  EXECUTE format('SELECT to_jsonb(t) FROM %s AS t WHERE ctid = $1', texts) INTO slots USING place;
  PERFORM coldtier.fail('failed', 'VALUE_REFUSED',
    format('Postgres refuses %s (%s): %s.',
      coalesce('the column ' || quote_ident(nullif(column_name, '')) || ' of the row', 'the row'),
      (SELECT left(string_agg(format('%s=%s', origin ->> 'name', left(slots ->> (origin ->> 'slot'), 60)), ', '
        ORDER BY NOT source -> 'time' -> 'origins' @> jsonb_build_array(origin), n), 400)
       FROM jsonb_array_elements(source -> 'carried') WITH ORDINALITY AS each (origin, n)
       WHERE slots ->> (origin ->> 'slot') IS NOT NULL),
      left(cause, 300)),
    concat_ws(E'\n',
      'Nothing of this chunk was attached. Let the column take the value, or leave the row out with a narrower range or a match.',
      mend));
END $$;

-- Finds the first row that `insertion` fails on, by halving the range of ctids, and then its column.
CREATE OR REPLACE FUNCTION coldtier.explain_refusal(source jsonb, texts regclass, insertion text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  per_page CONSTANT int := 2048;
  low int8 := 0;
  high int8 := (pg_relation_size(texts) / current_setting('block_size')::int) * per_page;
  middle int8;
  place tid;
  own jsonb;
  is_valid boolean;
  cause text;
  column_name text;
  constraint_name text;
  mend text;
BEGIN
  WHILE high - low > 1 OR cause IS NULL AND high > low LOOP
    middle := (low + high + 1) / 2;
    BEGIN
      EXECUTE insertion || ' WHERE ctid >= $1 AND ctid < $2'
      USING format('(%s,%s)', low / per_page, low % per_page)::tid, format('(%s,%s)', middle / per_page, middle % per_page)::tid;
      low := middle;
    EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN
      GET STACKED DIAGNOSTICS cause = MESSAGE_TEXT, column_name = COLUMN_NAME, constraint_name = CONSTRAINT_NAME;
      mend := coldtier.loosening((source ->> 'parent')::oid, constraint_name, CASE SQLSTATE WHEN '23502' THEN column_name END);
      high := middle;
    END;
  END LOOP;
  place := format('(%s,%s)', low / per_page, low % per_page);

  FOR own IN SELECT jsonb_array_elements(source -> 'columns') LOOP
    EXIT WHEN column_name <> '';
    BEGIN
      EXECUTE format('SELECT pg_input_is_valid((%s)::text, $2) FROM %s WHERE ctid = $1', coldtier.filling(own), texts)
      INTO is_valid USING place, own ->> 'type';
    EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN
      is_valid := false;
    END;
    IF NOT is_valid THEN column_name := own ->> 'name'; END IF;
  END LOOP;
  PERFORM coldtier.refuse_row(source, texts, place, column_name, cause, mend);
END $$;

-- No Postgres text can hold a NUL, so the mover sends a marker in its place, and the checksum then fails.
CREATE OR REPLACE FUNCTION coldtier.explain_nul(source jsonb, texts regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  origin jsonb;
  place tid;
BEGIN
  FOR origin IN SELECT each FROM jsonb_array_elements(source -> 'carried') AS each WHERE each ->> 'twin' = 'text' LOOP
    EXECUTE format('SELECT ctid FROM %s WHERE strpos(%I, $1) > 0 LIMIT 1', texts, origin ->> 'slot')
    INTO place USING source ->> 'nul';
    IF place IS NOT NULL THEN
      PERFORM coldtier.refuse_row(
        source, texts, place, coalesce(origin ->> 'was', origin ->> 'name'), 'text cannot hold a NUL character', NULL);
    END IF;
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION coldtier.convert(source jsonb, texts regclass, staged regclass) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  insertion text := (
    SELECT format('INSERT INTO %s (%s) SELECT %s FROM %s',
      staged, string_agg(quote_ident(own ->> 'name'), ', '), string_agg(coldtier.filling(own), ', '), texts)
    FROM jsonb_array_elements(source -> 'columns') AS own);
BEGIN
  EXECUTE insertion;
EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN
  PERFORM coldtier.explain_refusal(source, texts, insertion);
END $$;

-- Checks that a staging table has the archive's rows.

DROP FUNCTION IF EXISTS coldtier.checksum_query(jsonb, regclass, boolean);

-- A query for the count and the checksum of some of the source's columns, in the `rows` of a FROM clause. The form is:
--   sent       a table of text, read as the archive's types
--   converted  the same, as the ChronoTable's types will give it back
--   stored     the ChronoTable's own columns
CREATE OR REPLACE FUNCTION coldtier.checksum_query(columns jsonb, rows text, form text) RETURNS text
LANGUAGE sql STABLE AS $$
  SELECT format(
    $sum$SELECT count(*), coalesce(sum(('0x' || md5(%s))::varchar(17)::int8), 0)::text FROM (SELECT %s FROM %s %s) AS arrived$sum$,
    coalesce(string_agg(format($field$coalesce(%s, '')$field$, format(origin ->> 'field', origin ->> 'slot')),
      $comma$ || ',' || $comma$ ORDER BY own_place, place), $none$''$none$),
    string_agg(format(
      -- The feed may leave out the space that jsonb puts after a comma or a colon, so neither side counts it.
      CASE WHEN origin -> 'jsonb' = 'true' THEN $loose$replace(replace(%s, ', ', ','), ': ', ':') AS %I$loose$ ELSE '%s AS %I' END,
      CASE
        WHEN form <> 'sent' AND origin -> 'parsed' = 'true' THEN format(
          -- The type's own output: a cast to text would trim char(n) and add a mask to inet.
          CASE WHEN own ->> 'base' ~ '^jsonb$|\[\]$' THEN '%s::text' ELSE 'CASE WHEN num_nulls(%1$s) = 0 THEN concat(%1$s) END' END,
          CASE form WHEN 'stored' THEN quote_ident(own ->> 'name') ELSE format('%I::%s', origin ->> 'slot', own ->> 'type') END)
        WHEN form <> 'stored' THEN format('%I::%s', origin ->> 'slot', origin ->> 'twin')
        WHEN origin ->> 'twin' = 'bytea' AND origin -> 'uuid' = 'true' THEN format('uuid_send(%I)', own ->> 'name')
        ELSE format('%I::%s', own ->> 'name', origin ->> 'twin')
      END, origin ->> 'slot'), ', '),
    rows,
    -- A field can name its value twice. This has each value worked out once.
    CASE WHEN bool_or(form <> 'stored' OR origin -> 'parsed' = 'true') THEN 'OFFSET 0' END)
  FROM jsonb_array_elements(columns) WITH ORDINALITY AS columns (own, own_place),
    jsonb_array_elements(own -> 'origins') WITH ORDINALITY AS origins (origin, place)
$$;

CREATE OR REPLACE FUNCTION coldtier.plain_columns(source jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
  SELECT jsonb_path_query_array(source, '$.columns[*] ? (@.plain == true)')
$$;

-- Moves what a table of text has so far into its staging table, and adds it to the stage's totals. A mover calls it
-- between the parts of a large chunk: Lakebase keeps unlogged tables on the compute's own disk, which is small.
-- At the last part the stage has the checksum that is `due`.
CREATE OR REPLACE FUNCTION coldtier.absorb(source jsonb, stage jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  texts regclass := (SELECT relation FROM coldtier.staging WHERE id = stage ->> 'textsId');
  arrived int8;
  sent numeric;
  converted numeric;
  newest int;
  nul jsonb := nullif(stage -> 'nul', 'null');
  message text;
  hint text;
BEGIN
  -- A writer that Spark has given up on may still be sending rows.
  EXECUTE format('LOCK %s', texts);
  PERFORM coldtier.convert(source, texts, (SELECT relation FROM coldtier.staging WHERE id = stage ->> 'id'));
  EXECUTE coldtier.checksum_query(source -> 'columns', texts::text, 'sent') INTO arrived, sent;
  IF source -> 'direct' = 'true' AND NOT source -> 'carried' @> '[{"parsed": true}]' THEN
    converted := sent;
  ELSE
    EXECUTE coldtier.checksum_query(coldtier.plain_columns(source), texts::text, 'converted') INTO arrived, converted;
  END IF;
  sent := sent + coalesce((stage ->> 'sent')::numeric, 0);
  EXECUTE format('SELECT max(coalesce(generation::int, 2147483647)) FROM %s', texts) INTO newest;
  -- Only the checksum tells the marker for a NUL from a text that looks like it, so this is kept until then.
  BEGIN
    IF nul IS NULL AND sent IS DISTINCT FROM (stage ->> 'due')::numeric THEN PERFORM coldtier.explain_nul(source, texts); END IF;
  EXCEPTION WHEN SQLSTATE 'CT000' THEN
    GET STACKED DIAGNOSTICS message = MESSAGE_TEXT, hint = PG_EXCEPTION_HINT;
    nul := jsonb_build_object('kind', 'failed', 'code', 'VALUE_REFUSED', 'message', message, 'hint', hint);
  END;
  EXECUTE format('TRUNCATE %s', texts);
  RETURN stage || jsonb_build_object(
    'rows', coalesce((stage ->> 'rows')::int8, 0) + arrived,
    'sent', sent::text,
    'converted', (coalesce((stage ->> 'converted')::numeric, 0) + converted)::text,
    'newest', greatest((stage ->> 'newest')::int, newest), 'nul', nul);
END $$;

CREATE OR REPLACE FUNCTION coldtier.require_checksum(chunk jsonb, arrived int8, is_same boolean) RETURNS void
LANGUAGE sql AS $$
  SELECT coldtier.fail('check', 'CHECKSUM_MISMATCH',
    CASE WHEN arrived = (chunk ->> 'rows')::int8 THEN 'The rows that reached Postgres do not have the archive''s checksum.'
      ELSE format('%s rows reached Postgres, and the archive has %s.', arrived, chunk ->> 'rows') END,
    'Nothing of this chunk was attached. Run it again.')
  WHERE (arrived = (chunk ->> 'rows')::int8 AND is_same) IS NOT TRUE
$$;

-- Holds the stored rows against the archive's count and checksum. Where they came through a table of text, the text must
-- have that checksum, and the stored rows the text's, in every plain column.
CREATE OR REPLACE FUNCTION coldtier.check_arrival(source jsonb, chunk jsonb, stage jsonb, staged regclass) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  expected text := chunk ->> 'checksum';
  arrived int8;
  stored text;
BEGIN
  IF stage ->> 'textsId' IS NOT NULL THEN
    stage := coldtier.absorb(source, stage || jsonb_build_object('due', expected));
    IF stage ->> 'sent' <> expected AND stage -> 'nul' <> 'null' THEN PERFORM coldtier.fail_with(stage -> 'nul'); END IF;
    PERFORM coldtier.require_checksum(chunk, (stage ->> 'rows')::int8, stage ->> 'sent' = expected);
    expected := stage ->> 'converted';
  END IF;
  EXECUTE coldtier.checksum_query(coldtier.plain_columns(source), staged::text, 'stored') INTO arrived, stored;
  PERFORM coldtier.require_checksum(chunk, arrived, stored = expected);
  RETURN stage;
END $$;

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
-- Then makes it ready to attach, or sets `addsRows` if its new rows are to go into the lease's own partition.
CREATE OR REPLACE FUNCTION coldtier.check_stage(source jsonb, chunk jsonb, stage jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  staged regclass := (SELECT relation FROM coldtier.staging WHERE id = stage ->> 'id');
  parent regclass := (source ->> 'parent')::oid;
  leased regclass := (SELECT relation FROM coldtier.live_leases(parent) WHERE id = chunk ->> 'lease');
  place text := coalesce(current_setting('coldtier.place', true), '');
  statement text;
  detail text;
BEGIN
  stage := coldtier.check_arrival(source, chunk, stage, staged);
  IF chunk -> 'force' IS DISTINCT FROM 'true' THEN
    PERFORM coldtier.require_archived(source, chunk, staged, (stage ->> 'newest')::int);
  END IF;
  IF chunk ->> 'action' <> 'compare' THEN
    IF coldtier.is_attached(leased) AND EXISTS (SELECT FROM coldtier.keys_into(parent)) THEN
      stage := stage || jsonb_build_object('addsRows', coldtier.missing_rows(leased, staged, coldtier.written_columns(parent)) = 0);
    END IF;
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

-- The name by which jobs from before revision 3 call it.
CREATE OR REPLACE FUNCTION coldtier.seal(source jsonb, chunk jsonb, stage jsonb) RETURNS jsonb
LANGUAGE sql AS 'SELECT coldtier.check_stage(source, chunk, stage)';

-- The steps that lock the ChronoTable.

-- Settings for a mover's session. The connection check ends the work of a client that was killed.
CREATE OR REPLACE FUNCTION coldtier.prepare_session() RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
  SET statement_timeout = 0;
  SET idle_session_timeout = 0;
  PERFORM set_config('transaction_timeout', '0', false) WHERE current_setting('transaction_timeout', true) IS NOT NULL;
  SET lock_timeout = '5s';
  SET client_min_messages = warning;
  -- A comparison that is made under a lock must see what was committed before it.
  SET default_transaction_isolation = 'read committed';
  BEGIN
    SET client_connection_check_interval = '1s';
  EXCEPTION WHEN invalid_parameter_value THEN
    -- Not every platform has it.
  END;
  RETURN 'true';
END $$;

-- One run at a time works on a ChronoTable. The claim ends with its session, so a killed run leaves none.
CREATE OR REPLACE FUNCTION coldtier.claim(source jsonb) RETURNS jsonb LANGUAGE sql AS $$
  SELECT to_jsonb(pg_try_advisory_lock(hashtext('coldtier'), (source ->> 'parent')::oid::int))
$$;

CREATE OR REPLACE FUNCTION coldtier.release(source jsonb) RETURNS jsonb LANGUAGE sql AS $$
  SELECT to_jsonb(pg_advisory_unlock(hashtext('coldtier'), (source ->> 'parent')::oid::int))
$$;

-- The transactions that hold a lock on a table, and the process of each.
CREATE OR REPLACE FUNCTION coldtier.lockers(of_relation regclass) RETURNS jsonb LANGUAGE sql AS $$
  SELECT coalesce(jsonb_object_agg(virtualtransaction, pid), '{}') FROM pg_locks
  WHERE relation = of_relation AND granted AND pid IS DISTINCT FROM pg_backend_pid()
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
$$;

-- LakeTS makes a dropped chunk again with CREATE TABLE IF NOT EXISTS. Under the chunk's own name a lease satisfies that,
-- and under any other it fails on the overlap. Retention drops by name too, so a name that a live chunk has is no good.
CREATE OR REPLACE FUNCTION coldtier.chunk_name(source jsonb, bounds tstzrange) RETURNS name LANGUAGE plpgsql AS $$
DECLARE
  free_name name;
BEGIN
  SELECT wanted INTO free_name
  FROM pg_class AS parent JOIN pg_namespace ON pg_namespace.oid = relnamespace, lakets._chunk_metadata,
    LATERAL (SELECT substr(chunk_name, length(nspname) + 2)::name) AS named (wanted)
  WHERE parent.oid = (source ->> 'parent')::oid AND chronotable_id = (source ->> 'registryId')::int
    AND status = 'dropped' AND range_start = lower(bounds) AND to_regtype(format('%I.%I', nspname, wanted)) IS NULL
    AND NOT EXISTS (
      SELECT FROM lakets._chunk_metadata AS other
      WHERE other.status <> 'dropped' AND substr(other.chunk_name, length(nspname) + 2)::name = wanted
        AND starts_with(other.chunk_name, nspname || '.'));
  RETURN free_name;
END $$;

CREATE OR REPLACE FUNCTION coldtier.column_names(source jsonb) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
  SELECT ARRAY(SELECT own ->> 'name' FROM jsonb_array_elements(source -> 'columns') AS own)
$$;

-- For a lease whose partition now holds just the chunk's rows.
CREATE OR REPLACE FUNCTION coldtier.restate(source jsonb, chunk jsonb) RETURNS void LANGUAGE sql AS $$
  UPDATE coldtier.lease SET selections = chunk -> 'selections', columns = coldtier.column_names(source),
    row_count = (chunk ->> 'rows')::int8, checksum = chunk ->> 'checksum', archive_version = (source ->> 'version')::int8
  WHERE id = chunk ->> 'lease'
$$;

CREATE OR REPLACE FUNCTION coldtier.attach(source jsonb, chunk jsonb, stage_id text, expires timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  staged coldtier.staging;
  final_name name := coldtier.chunk_name(source, coldtier.range_of(chunk));
BEGIN
  DELETE FROM coldtier.staging WHERE id = stage_id AND is_checked RETURNING * INTO STRICT staged;
  IF final_name IS NOT NULL THEN EXECUTE format('ALTER TABLE %s RENAME TO %I', staged.relation, final_name); END IF;
  EXECUTE format('ALTER TABLE %s ATTACH PARTITION %s FOR VALUES FROM (%L) TO (%L)',
    staged.parent, staged.relation, chunk ->> 'from', chunk ->> 'to');
  INSERT INTO coldtier.lease
    (id, table_name, parent, relation, bounds, selections, columns, row_count, checksum, archive_version, expires_at)
  VALUES (
    staged.id, staged.table_name, staged.parent, staged.relation, coldtier.range_of(chunk), chunk -> 'selections',
    coldtier.column_names(source), (chunk ->> 'rows')::int8, chunk ->> 'checksum', (source ->> 'version')::int8, expires);
END $$;

-- Takes a planned chunk one step towards its end. `state` starts as {stage, waitSeconds}. The mover passes each result
-- back in until it has `done`, and first runs its `statement`, if any, ignoring a lock timeout there:
-- DETACH … CONCURRENTLY cannot run in a function.
--
-- A reload swaps old for new in one transaction, so that readers never miss the chunk. That needs the parent's
-- exclusive lock, which is asked for only once the transactions that held the table have ended, and only for 100 ms.
-- Where the table is never free for that long, the old partition is detached concurrently first.
CREATE OR REPLACE FUNCTION coldtier.advance(source jsonb, chunk jsonb, state jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  old coldtier.lease := (SELECT l FROM coldtier.live_leases() AS l WHERE id = chunk ->> 'lease');
  parent regclass := coalesce(old.parent, (source ->> 'parent')::oid);
  late regclass := (SELECT inhrelid FROM pg_inherits WHERE inhrelid = (chunk ->> 'replaces')::oid AND inhparent = parent);
  staged coldtier.staging := (SELECT s FROM coldtier.staging AS s WHERE id = state -> 'stage' ->> 'id');
  is_leaving boolean := chunk ->> 'action' IN ('evict', 'compare');
  expires timestamptz := greatest(old.expires_at, now() + make_interval(secs => (chunk ->> 'keepSeconds')::float8));
  started timestamptz := coalesce((state ->> 'started')::timestamptz, now());
  timeouts int := coalesce((state ->> 'timeouts')::int, 0);
  lockers jsonb := coldtier.lockers(parent);
  is_held boolean := lockers ?| ARRAY(SELECT jsonb_object_keys(state -> 'lockers'));
  pending regclass;
  constraint_name text;
  detail text;
BEGIN
  IF chunk ->> 'action' = 'renew' THEN
    IF chunk -> 'keepsRows' IS DISTINCT FROM 'true' THEN PERFORM coldtier.restate(source, chunk); END IF;
    UPDATE coldtier.lease SET expires_at = expires WHERE id = old.id RETURNING expires_at INTO STRICT expires;
    RETURN jsonb_build_object('done', true, 'expiresAt', coldtier.iso(expires));
  END IF;

  state := state - 'statement' || jsonb_build_object('started', started, 'lockers', lockers);
  BEGIN
    -- Postgres allows one unfinished detach per table. Finishing it waits for old snapshots, and blocks no reader.
    SELECT relation INTO pending FROM coldtier.live_leases(parent) JOIN pg_inherits ON inhrelid = relation
    WHERE old.id IS NOT NULL AND inhdetachpending;
    IF pending IS NOT NULL THEN
      SET LOCAL lock_timeout = '2s';
      EXECUTE format('ALTER TABLE %s DETACH PARTITION %s FINALIZE', parent, pending);
      RETURN state;
    END IF;

    SET LOCAL lock_timeout = '100ms';
    IF state -> 'stage' -> 'addsRows' = 'true' THEN
      PERFORM coldtier.add_rows(old.relation, staged.relation);
      PERFORM coldtier.drop_staging(staged), coldtier.restate(source, chunk);
      UPDATE coldtier.lease SET expires_at = expires WHERE id = old.id;
      RETURN jsonb_build_object('done', true, 'expiresAt', coldtier.iso(expires));
    END IF;
    -- These steps read whole tables, so they hold no other lock and do not count as waiting.
    IF NOT is_leaving AND coldtier.prepare_foreign_key(parent, staged.relation) THEN RETURN state - 'started' - 'lockers'; END IF;
    IF NOT state ? 'unreferenced' AND coldtier.is_attached(coalesce(late, old.relation))
      AND EXISTS (SELECT FROM coldtier.keys_into(parent))
    THEN
      PERFORM coldtier.require_unreferenced(parent, coalesce(late, old.relation));
      RETURN state - 'started' - 'lockers' || '{"unreferenced": true}';
    END IF;

    IF late IS NOT NULL THEN
      IF is_held THEN RAISE lock_not_available; END IF;
      EXECUTE format('LOCK %s IN SHARE MODE', late);
      PERFORM coldtier.require_late_archived(source, late, staged.relation);
      PERFORM coldtier.drop_partition(parent, late);
    ELSIF coldtier.is_attached(old.relation) THEN
      IF is_held AND NOT is_leaving THEN
        RAISE lock_not_available;
      ELSIF (is_leaving OR timeouts >= 5) AND (SELECT partdefid = 0 FROM pg_partitioned_table WHERE partrelid = parent) THEN
        -- From here on any eviction finishes the job.
        UPDATE coldtier.lease SET expires_at = least(expires_at, now()) WHERE id = old.id AND is_leaving;
        IF state -> 'detaching' = 'true' THEN
          state := state - 'detaching';
          RAISE lock_not_available;
        END IF;
        RETURN state || jsonb_build_object(
          'detaching', true, 'statement', format('ALTER TABLE %s DETACH PARTITION %s CONCURRENTLY', parent, old.relation));
      END IF;
    END IF;

    IF old.id IS NOT NULL THEN PERFORM coldtier.drop_partition(parent, old.relation); END IF;
    DELETE FROM coldtier.lease WHERE id = chunk ->> 'lease';
    IF is_leaving THEN
      PERFORM coldtier.drop_staging(staged);
      RETURN '{"done": true}';
    END IF;
    PERFORM coldtier.attach(source, chunk, state -> 'stage' ->> 'id', expires);
    RETURN jsonb_build_object('done', true, 'expiresAt', coldtier.iso(expires));
  EXCEPTION WHEN foreign_key_violation THEN
    GET STACKED DIAGNOSTICS constraint_name = CONSTRAINT_NAME, detail = PG_EXCEPTION_DETAIL;
    IF NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = parent AND conname = constraint_name) THEN RAISE; END IF;
    PERFORM coldtier.refuse_orphans(parent, constraint_name, detail);
  WHEN lock_not_available OR deadlock_detected THEN
    IF clock_timestamp() > started + make_interval(secs => (state ->> 'waitSeconds')::float8) THEN
      PERFORM coldtier.fail('failed', 'LOCK_TIMEOUT',
        format('Other transactions kept %s%s busy for %s s%s.', parent,
          (SELECT ', or a table that shares a foreign key with it,' FROM pg_constraint
           WHERE contype = 'f' AND parent IN (conrelid, confrelid) LIMIT 1), state ->> 'waitSeconds',
          (SELECT ' (process ' || string_agg(DISTINCT value, ', ') || ')' FROM jsonb_each_text(lockers))),
        'Run it again once they have ended: pg_stat_activity shows them. Finished chunks are not loaded again.');
    END IF;
    PERFORM pg_sleep(0.2 + random() * 0.3);
    RETURN state || jsonb_build_object('timeouts', timeouts + (NOT is_held)::int);
  END;
END $$;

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
  JOIN coldtier.lease ON id = chunk ->> 'lease'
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

-- The gate: LakeTS may drop a chunk of a gated table only while it is cleared.
--
-- LakeTS drops a partition and marks its record `dropped` in one subtransaction, so a trigger on that record can undo
-- the drop. A chunk is first watched, then checked, then cleared; a write at any time after the first step shuts it.

CREATE TABLE IF NOT EXISTS coldtier.gate (
  chronotable_id int PRIMARY KEY,
  parent regclass NOT NULL,
  table_name text NOT NULL
);

-- One row for each chunk that has ended, until it is sealed.
CREATE TABLE IF NOT EXISTS coldtier.clearance (
  chunk_id int PRIMARY KEY,
  parent regclass NOT NULL,
  -- LakeTS' own last_write_lsn. Its record has none while the chunk is shut, so that retention asks for no lock.
  stamp pg_lsn,
  -- The partition and those beneath it, and how they and the table's columns were when the watch began.
  relations regclass[],
  storage text,
  columns text,
  watch uuid,
  -- The archive's count and checksum. NULL until it is cleared.
  proof jsonb,
  -- Why it is not, and since when it has been as it is.
  obstacle jsonb,
  since timestamptz NOT NULL DEFAULT now()
);

-- One row for each transaction that has written to a watched partition. No two writers touch the same row.
CREATE TABLE IF NOT EXISTS coldtier.write (
  relation regclass NOT NULL,
  xid xid8 NOT NULL,
  parent regclass NOT NULL,
  PRIMARY KEY (relation, xid)
);

-- The WAL position of each shadow's last prune, which the next one waits for the feed to pass.
CREATE TABLE IF NOT EXISTS coldtier.prune (
  parent regclass PRIMARY KEY,
  shadow regclass NOT NULL,
  lsn pg_lsn NOT NULL
);

DO $$
DECLARE
  ledger regclass;
BEGIN
  FOR ledger IN
    SELECT oid FROM pg_class WHERE oid = ANY ('{coldtier.gate, coldtier.clearance, coldtier.write, coldtier.prune}'::regclass[])
      AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = pg_class.oid AND tgname = 'owners_write')
  LOOP
    EXECUTE format('CREATE TRIGGER owners_write BEFORE INSERT OR UPDATE OR DELETE ON %s
      FOR EACH ROW EXECUTE FUNCTION coldtier.owners_write()', ledger);
    EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO PUBLIC', ledger);
    EXECUTE format('ALTER TABLE %s OWNER TO %s', ledger, (SELECT relowner::regrole FROM pg_class WHERE oid = 'coldtier.lease'::regclass));
  END LOOP;
END $$;

-- The functions that the application's writes set off run as the schema's owner, so that no writer needs a grant.
CREATE OR REPLACE FUNCTION coldtier.note_write() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  INSERT INTO coldtier.write VALUES (TG_RELID, pg_current_xact_id(), coalesce(pg_partition_root(TG_RELID), TG_RELID))
  ON CONFLICT DO NOTHING;
  RETURN NULL;
END $$;

-- Changes with any change of a column, even one that rewrites its values and keeps its type.
CREATE OR REPLACE FUNCTION coldtier.columns_version(parent regclass) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT md5(string_agg(xmin::text, ',' ORDER BY attnum)) FROM pg_catalog.pg_attribute WHERE attrelid = parent AND attnum > 0
$$;

-- Changes when a partition gains a part, or its watch is switched off, however briefly.
CREATE OR REPLACE FUNCTION coldtier.storage_version(relation regclass) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT md5(string_agg(concat_ws(':', relid::oid, watch.oid, watch.xmin), ',' ORDER BY relid::oid, watch.oid))
  FROM pg_partition_tree(relation) LEFT JOIN pg_trigger AS watch ON tgrelid = relid AND tgfoid = 'coldtier.note_write'::regproc
$$;

CREATE OR REPLACE FUNCTION coldtier.is_unwritten(own coldtier.clearance) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT NOT EXISTS (SELECT FROM coldtier.write WHERE relation = ANY (own.relations))
$$;

CREATE OR REPLACE FUNCTION coldtier.is_cleared(own coldtier.clearance) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT coalesce(own.proof IS NOT NULL AND own.columns = coldtier.columns_version(own.parent) AND coldtier.is_unwritten(own), false)
$$;

CREATE OR REPLACE FUNCTION coldtier.holds_exclusively(of_relation regclass) RETURNS boolean LANGUAGE sql AS $$
  SELECT EXISTS (
    SELECT FROM pg_catalog.pg_locks WHERE pid = pg_backend_pid() AND relation = of_relation AND mode = 'AccessExclusiveLock')
$$;

CREATE OR REPLACE FUNCTION coldtier.hold_chunk() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  gate coldtier.gate := (SELECT g FROM coldtier.gate AS g WHERE chronotable_id = OLD.chronotable_id);
  own coldtier.clearance := (SELECT c FROM coldtier.clearance AS c WHERE chunk_id = OLD.id);
BEGIN
  IF gate.parent IS NULL THEN RETURN NULL; END IF;
  -- An older snapshot would miss the latest writes.
  IF current_setting('transaction_isolation') NOT LIKE 'read %committed' THEN
    RAISE 'coldtier''s gate lets chunks of % go only at READ COMMITTED', gate.table_name;
  END IF;
  -- The lock shows that it was the watched partition that went, and not another of its name.
  IF coldtier.is_cleared(own) AND coldtier.holds_exclusively(own.relations[1]) THEN RETURN NULL; END IF;
  -- A record whose partition went long ago is only being tidied.
  IF NOT coldtier.holds_exclusively(gate.parent) AND NOT EXISTS (
    SELECT FROM pg_inherits JOIN pg_class ON oid = inhrelid
    WHERE inhparent = gate.parent AND relname = substr(OLD.chunk_name, strpos(OLD.chunk_name, '.') + 1)::name)
  THEN RETURN NULL; END IF;
  RAISE 'coldtier''s gate holds the chunk %: the archive is not yet proved to have its rows', OLD.chunk_name
  USING HINT = 'coldtier maintain clears chunks, and takes the gate away under `gate: false`.';
END $$;

CREATE OR REPLACE FUNCTION coldtier.hide_stamp() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  gated regclass := (SELECT parent FROM coldtier.gate WHERE chronotable_id = NEW.chronotable_id);
BEGIN
  IF gated IS NULL OR (SELECT coldtier.is_cleared(c) FROM coldtier.clearance AS c WHERE chunk_id = NEW.id) THEN RETURN NEW; END IF;
  INSERT INTO coldtier.clearance (chunk_id, parent, stamp) VALUES (NEW.id, gated, NEW.last_write_lsn)
  ON CONFLICT (chunk_id) DO UPDATE SET stamp = excluded.stamp;
  NEW.last_write_lsn := NULL;
  RETURN NEW;
END $$;

CREATE OR REPLACE FUNCTION coldtier.gate_works() RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT count(*) = 3 FROM pg_trigger
  WHERE tgrelid = to_regclass('lakets._chunk_metadata') AND tgenabled IN ('O', 'A')
    AND tgfoid IN ('coldtier.hold_chunk'::regproc, 'coldtier.hide_stamp'::regproc)
$$;

-- All gated tables share the triggers. The conditions keep them from running for a write to a current chunk.
CREATE OR REPLACE FUNCTION coldtier.install_gate(of_chronotable int, of_parent regclass, called text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF NOT coldtier.gate_works() THEN
    CREATE OR REPLACE TRIGGER coldtier_gate AFTER UPDATE OF status ON lakets._chunk_metadata FOR EACH ROW
    WHEN (NEW.status = 'dropped' AND OLD.status <> 'dropped') EXECUTE FUNCTION coldtier.hold_chunk();
    CREATE OR REPLACE TRIGGER coldtier_gate_delete AFTER DELETE ON lakets._chunk_metadata FOR EACH ROW
    WHEN (OLD.status <> 'dropped') EXECUTE FUNCTION coldtier.hold_chunk();
    CREATE OR REPLACE TRIGGER coldtier_gate_stamp BEFORE UPDATE OF last_write_lsn ON lakets._chunk_metadata FOR EACH ROW
    WHEN (NEW.range_end <= now() AND NEW.last_write_lsn IS NOT NULL AND NEW.status <> 'dropped') EXECUTE FUNCTION coldtier.hide_stamp();
  END IF;
  -- LakeTS may have been installed afresh, and numbers its chunks from 1 again.
  DELETE FROM coldtier.gate WHERE parent = of_parent OR chronotable_id = of_chronotable;
  DELETE FROM coldtier.clearance
  WHERE (parent = of_parent) <> (chunk_id IN (SELECT id FROM lakets._chunk_metadata WHERE chronotable_id = of_chronotable));
  INSERT INTO coldtier.gate VALUES (of_chronotable, of_parent, called);
END $$;

-- Takes a chunk's clearance back, and with it the stamp. LakeTS' record is locked first, as it is by a writer.
CREATE OR REPLACE FUNCTION coldtier.shut_chunk(chunk int, of_parent regclass, why jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  stamped pg_lsn;
BEGIN
  SELECT last_write_lsn INTO stamped FROM lakets._chunk_metadata WHERE id = chunk AND status <> 'dropped' FOR NO KEY UPDATE;
  INSERT INTO coldtier.clearance AS own (chunk_id, parent, stamp, obstacle) VALUES (chunk, of_parent, stamped, why)
  ON CONFLICT (chunk_id) DO UPDATE SET proof = NULL, obstacle = coalesce(why, own.obstacle),
    stamp = CASE WHEN own.proof IS NULL THEN coalesce(stamped, own.stamp) ELSE own.stamp END,
    since = CASE WHEN own.proof IS NULL THEN own.since ELSE now() END;
  UPDATE lakets._chunk_metadata SET last_write_lsn = NULL WHERE id = chunk AND stamped IS NOT NULL;
END $$;

-- Creating a trigger waits for the partition's writers. The notes that this deletes are of committed writes, which
-- a check that begins afterwards sees. It returns what `clear_chunk` asks for, so that a check cannot outlive its watch.
CREATE OR REPLACE FUNCTION coldtier.watch_chunk(chunk int, of_parent regclass, partition regclass) RETURNS uuid
LANGUAGE plpgsql AS $$
DECLARE
  own coldtier.clearance := (SELECT c FROM coldtier.clearance AS c WHERE chunk_id = chunk);
  parts regclass[] := ARRAY(SELECT relid FROM pg_partition_tree(partition) ORDER BY level);
  leaf regclass;
  token uuid := gen_random_uuid();
BEGIN
  IF own.storage IS DISTINCT FROM coldtier.storage_version(partition) THEN
    FOR leaf IN SELECT relid FROM pg_partition_tree(partition) WHERE isleaf LOOP
      EXECUTE format('CREATE OR REPLACE TRIGGER coldtier_watch AFTER INSERT OR UPDATE OR DELETE ON %1$s
          FOR EACH ROW EXECUTE FUNCTION coldtier.note_write();
        CREATE OR REPLACE TRIGGER coldtier_watch_truncate AFTER TRUNCATE ON %1$s EXECUTE FUNCTION coldtier.note_write();
        ALTER TABLE %1$s ENABLE ALWAYS TRIGGER coldtier_watch, ENABLE ALWAYS TRIGGER coldtier_watch_truncate', leaf);
    END LOOP;
  END IF;
  PERFORM coldtier.shut_chunk(chunk, of_parent, NULL);
  DELETE FROM coldtier.write WHERE relation = ANY (parts || own.relations);
  UPDATE coldtier.clearance SET relations = parts, watch = token, storage = coldtier.storage_version(partition),
    columns = coldtier.columns_version(of_parent), since = CASE WHEN relations[1] <> partition THEN now() ELSE since END
  WHERE chunk_id = chunk;
  RETURN token;
END $$;

-- False if the chunk was written to, or watched anew. `passed` is a stamp that LakeTS' own gate lets through.
CREATE OR REPLACE FUNCTION coldtier.clear_chunk(chunk int, token uuid, agreed jsonb, passed pg_lsn) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  own coldtier.clearance;
BEGIN
  PERFORM FROM lakets._chunk_metadata WHERE id = chunk FOR NO KEY UPDATE;
  UPDATE coldtier.clearance AS c SET proof = agreed, obstacle = NULL, since = now()
  WHERE chunk_id = chunk AND watch = token AND coldtier.is_unwritten(c) AND columns = coldtier.columns_version(parent)
    AND storage = coldtier.storage_version(relations[1])
  RETURNING * INTO own;
  UPDATE lakets._chunk_metadata SET last_write_lsn = passed WHERE id = own.chunk_id;
  RETURN own.chunk_id IS NOT NULL;
END $$;

-- Gives the chunks LakeTS' own stamps back. Only the owner of LakeTS' catalog can drop the shared triggers.
CREATE OR REPLACE FUNCTION coldtier.remove_gate(of_parent regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  watch record;
BEGIN
  DELETE FROM coldtier.gate WHERE parent = of_parent;
  FOR watch IN
    SELECT tgname, tgrelid::regclass AS relation FROM pg_trigger
    WHERE tgfoid = 'coldtier.note_write'::regproc AND pg_partition_root(tgrelid) = of_parent
    UNION ALL
    SELECT tgname, tgrelid::regclass FROM pg_trigger
    WHERE tgfoid IN ('coldtier.hold_chunk'::regproc, 'coldtier.hide_stamp'::regproc) AND coldtier.may_manage(tgrelid::regclass)
      AND NOT EXISTS (SELECT FROM coldtier.gate)
  LOOP
    EXECUTE format('DROP TRIGGER %I ON %s', watch.tgname, watch.relation);
  END LOOP;
  WITH gone AS (DELETE FROM coldtier.clearance WHERE parent = of_parent RETURNING chunk_id, stamp)
  UPDATE lakets._chunk_metadata SET last_write_lsn = stamp FROM gone WHERE id = chunk_id AND status <> 'dropped';
  DELETE FROM coldtier.write WHERE parent = of_parent;
END $$;

CREATE OR REPLACE FUNCTION coldtier.version() RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT 1';
CREATE OR REPLACE FUNCTION coldtier.revision() RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT 6';

-- Whichever member of the schema's owner upgrades it, the owner itself must be able to do so next time.
DO $$
DECLARE
  statement text;
BEGIN
  FOR statement IN
    SELECT format('ALTER FUNCTION %s OWNER TO %s', pg_proc.oid::regprocedure, relowner::regrole)
    FROM pg_proc JOIN pg_class ON pg_class.oid = 'coldtier.lease'::regclass AND pronamespace = relnamespace
    WHERE proowner <> relowner AND pg_has_role(proowner, 'USAGE') AND pg_has_role(relowner, 'SET')
  LOOP
    EXECUTE statement;
  END LOOP;
END $$;

COMMIT;
