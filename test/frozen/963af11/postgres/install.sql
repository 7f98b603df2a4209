BEGIN;

-- Two installs at once take turns.
DO $$ BEGIN PERFORM pg_advisory_xact_lock(hashtext('coldtier'), 0); END $$;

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
  selections jsonb NOT NULL,
  -- The columns that came from the archive.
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

DO $$
DECLARE
  ledger regclass;
BEGIN
  FOR ledger IN
    SELECT oid FROM pg_class WHERE oid IN ('coldtier.lease'::regclass, 'coldtier.staging'::regclass) AND NOT relrowsecurity
  LOOP
    EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', ledger);
    EXECUTE format('CREATE POLICY anyone_reads ON %s FOR SELECT USING (true)', ledger);
    EXECUTE format('CREATE POLICY owners_write ON %s USING (coldtier.may_manage(parent))', ledger);
    EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO PUBLIC', ledger);
  END LOOP;
END $$;

GRANT USAGE ON SCHEMA coldtier TO PUBLIC;

-- `kind` is failed, usage or check, as in the CLI's exit codes.
CREATE OR REPLACE FUNCTION coldtier.fail(kind text, code text, cause text, next_step text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  RAISE EXCEPTION USING ERRCODE = 'CT000', MESSAGE = cause, DETAIL = kind || ' ' || code, HINT = next_step;
END $$;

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

CREATE OR REPLACE FUNCTION coldtier.refuse_write() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  RAISE EXCEPTION USING
    ERRCODE = 'object_not_in_prerequisite_state',
    MESSAGE = format(
      'cannot %s rows in %I.%I: coldtier re-heated them from the archive, and they are read-only',
      lower(TG_OP), TG_TABLE_SCHEMA, TG_TABLE_NAME),
    DETAIL = 'A write would make LakeTS recompute its RollUps from the part of the data that is in Postgres.',
    HINT = 'Leave the re-heated range out of the statement, or remove it first with coldtier evict.';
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
      format('Re-heat a ChronoTable, or query %s_archive in the lakehouse.', wanted));
  END IF;

  -- The history is named after the shadow, whose name Postgres cuts at 63 bytes. A synced table comes first.
  SELECT jsonb_agg(jsonb_build_object(
    'registryId', id, 'parent', c.oid::int8, 'parentName', coldtier.name_of(c.oid),
    'timeColumn', time_column, 'chunkSeconds', extract(epoch FROM chunk_interval)))
  INTO candidates
  FROM lakets._chronotable_registry
  JOIN pg_namespace AS n ON n.nspname = schema_name::name
  JOIN pg_class AS c ON (c.relnamespace, c.relname, c.relkind) = (n.oid, table_name::name, 'p')
  WHERE lower(('_shadow_' || table_name)::name::text COLLATE "default") = '_shadow_' || lower(wanted)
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
      'Give each ChronoTable a name of its own. `coldtier doctor` has the details.');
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

-- The archive's columns that hold one column's values, newest first, each for the generations [since, until).
-- A retired column that left as its successor came was retyped. One that was dropped and later added again stays out.
CREATE OR REPLACE FUNCTION coldtier.origins(definition jsonb, column_name text, fields jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
  origin jsonb;
  origins jsonb := '[]';
BEGIN
  SELECT own INTO origin FROM jsonb_array_elements(definition -> 'columns') AS own
  WHERE lower(own ->> 'name') = lower(column_name);
  WHILE origin IS NOT NULL LOOP
    origins := origins || (origin || (fields -> split_part(origin ->> 'type', '(', 1))
      || jsonb_build_object('until', origins -> -1 -> 'since'));
    SELECT CASE WHEN retired -> 'until' = origin -> 'since' THEN retired END
    INTO origin
    FROM jsonb_array_elements(definition -> 'retired') AS retired
    WHERE lower(retired ->> 'was') = lower(column_name) AND retired -> 'since' < origin -> 'since'
    ORDER BY retired -> 'since' DESC LIMIT 1;
  END LOOP;
  RETURN origins;
END $$;

-- Whether a column takes a Delta type's values unchanged, so that the checksum can be taken from the column itself.
CREATE OR REPLACE FUNCTION coldtier.takes_unchanged(base oid, modifier int, origin jsonb) RETURNS boolean
LANGUAGE sql STABLE AS $$
  SELECT CASE origin ->> 'twin'
    WHEN 'text' THEN base IN ('text'::regtype, 'varchar'::regtype) OR (SELECT typtype = 'e' FROM pg_type WHERE oid = base)
    WHEN 'bytea' THEN base IN ('bytea'::regtype, 'uuid'::regtype)
    WHEN 'numeric' THEN lower(origin ->> 'type') = replace(format_type(base, modifier), 'numeric', 'decimal')
    WHEN 'timestamp' THEN base = 'timestamp'::regtype AND modifier IN (-1, 6)
    WHEN 'timestamptz' THEN base = 'timestamptz'::regtype AND modifier IN (-1, 6)
    ELSE base = (origin ->> 'twin')::regtype
  END
$$;

-- `archive` is {definition, version, columnNames, generationColumn, nul, fields}, the first three read in that order.
-- `fields` has the Postgres half of the checksum for each Delta type, so both halves come from one release.
-- The result is the `source` that later steps take:
--   columns  the ChronoTable's columns that the archive fills, each with its origins
--   carried  the archive's columns that the mover sends, in order
--   direct   whether they can be copied as they are. If not, they go into a table of text and are converted from there.
CREATE OR REPLACE FUNCTION coldtier.describe(archive jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  source jsonb := coldtier.find_chronotable(archive -> 'definition');
  own record;
  origins jsonb;
  columns jsonb := '[]';
  carried jsonb := '[]';
  warnings jsonb := '[]';
  direct boolean := true;
BEGIN
  -- Halfway through a migration, a name can stand for another column than the definition says.
  IF ARRAY(SELECT lower(name) FROM jsonb_array_elements_text(archive -> 'columnNames') AS name
           WHERE NOT starts_with(name, '_coldtier_') ORDER BY 1)
    <> ARRAY(SELECT lower(each ->> 'name')
             FROM jsonb_array_elements((archive #> '{definition,columns}') || (archive #> '{definition,retired}')) AS each ORDER BY 1)
  THEN
    PERFORM coldtier.fail('check', 'ARCHIVE_MIGRATING',
      'The archive''s columns are not the ones that were deployed: a migration is under way, or was cut short.',
      'Run `coldtier deploy-views` to finish it.');
  END IF;

  FOR own IN
    SELECT attname, attnotnull OR typnotnull AS is_required, coldtier.base_type(atttypid) AS base,
      CASE typtype WHEN 'd' THEN typtypmod ELSE atttypmod END AS modifier,
      format_type(atttypid, atttypmod) AS type, pg_get_expr(coalesce(adbin, typdefaultbin), 0) AS fallback
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = (source ->> 'parent')::oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
    ORDER BY attnum
  LOOP
    SELECT jsonb_agg(origin || jsonb_build_object(
      'slot', 'v' || jsonb_array_length(carried) + place, 'uuid', own.base = 'uuid'::regtype) ORDER BY place)
    INTO origins
    FROM jsonb_array_elements(coldtier.origins(archive -> 'definition', own.attname, archive -> 'fields'))
      WITH ORDINALITY AS each (origin, place);

    IF origins IS NULL THEN
      IF own.attname = source ->> 'timeColumn' OR own.is_required AND own.fallback IS NULL THEN
        PERFORM coldtier.fail('check', 'COLUMN_UNFILLED',
          format('The archive has no column %I, and %s needs a value for it.', own.attname, source ->> 'parentName'),
          'If the column is new, run `coldtier deploy-views` and give it a default for the older rows.');
      END IF;
      warnings := warnings || to_jsonb(format('The archive has no column %I, so it takes its default.', own.attname));
      CONTINUE;
    END IF;

    direct := direct AND jsonb_array_length(origins) = 1 AND coldtier.takes_unchanged(own.base, own.modifier, origins -> 0)
      AND NOT (own.is_required AND (origins -> 0 ->> 'since')::int > 1);
    carried := carried || origins;
    columns := columns || jsonb_build_object(
      'name', own.attname, 'type', own.type, 'base', format_type(own.base, -1), 'required', own.is_required,
      'default', own.fallback, 'origins', origins);
    IF own.attname = source ->> 'timeColumn' THEN source := source || jsonb_build_object('time', columns -> -1); END IF;
  END LOOP;

  RETURN source || (archive - '{definition, fields, columnNames}'::text[])
    || jsonb_build_object('columns', columns, 'carried', carried, 'direct', direct, 'warnings', warnings);
END $$;

-- Reads what was asked for, and turns it into a filter on the archive.
--
-- A filter is data, which each mover renders with its own quoting:
--   {any: [filters]} | {all: [filters]} | {column, type, test: ">=" | "<" | "in", values: [text]}

-- NULL for anything but 90s, 15m, 12h, 30d, 2 weeks and the like. A lone capital M could mean months.
CREATE OR REPLACE FUNCTION coldtier.parse_duration(given text) RETURNS numeric LANGUAGE sql IMMUTABLE AS $$
  SELECT part[1]::numeric * ('{"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}'::jsonb ->> left(part[2], 1))::int
  FROM regexp_match(
    lower(given), '^\s*(\d{1,9})\s*(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)\s*$') AS part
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
    ELSIF plain ~* '^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:[0-5]\d(\.\d{1,6})?)? ?(Z|UTC|[+-](0\d|1[0-5])(:?[0-5]\d)?)?)?$' THEN
      moment := plain::timestamptz;
    END IF;
  EXCEPTION WHEN data_exception THEN
    moment := NULL;
  END;
  IF moment >= '0001-01-01Z' AND moment < '10000-01-01Z' THEN RETURN moment; END IF;
  PERFORM coldtier.fail('usage', 'BAD_TIME',
    format('%s %s is %s.', parameter, to_json(given), CASE
      WHEN plain ~ '^\d\d?[/.-]\d\d?[/.-]\d{2,4}\M' THEN 'ambiguous: day and month could be either way round'
      ELSE 'not a time' END),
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

-- `asked` is {from, to, keep, match: [[column, value], …]}, all of it text as a person typed it.
CREATE OR REPLACE FUNCTION coldtier.request(source jsonb, asked jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  low timestamptz := coldtier.parse_time(asked ->> 'from', 'from');
  high timestamptz := coldtier.parse_time(asked ->> 'to', 'to');
  keep numeric := coldtier.parse_duration(coalesce(nullif(asked ->> 'keep', ''), '7d'));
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
  END IF;
  RETURN coldtier.span_of(bounds) || jsonb_build_object(
    'keepSeconds', keep, 'match', coldtier.parse_match(source, asked -> 'match'), 'filter', coldtier.time_filter(source, bounds));
END $$;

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

-- Decides what happens to each chunk, once the mover has added the archive's `rows`, `checksum` and `textBytes` to it.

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
  hot tstzmultirange := (SELECT range_agg(r) FROM coldtier.hot_ranges((source ->> 'parent')::oid) AS r);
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

CREATE OR REPLACE FUNCTION coldtier.decide(chunk jsonb, lease coldtier.lease, OUT action text, OUT reason text)
LANGUAGE sql STABLE AS $$
  SELECT action, reason FROM (VALUES
    (1, chunk ->> 'kind' = 'hot', 'skip', 'still hot, so it is left alone'),
    (2, chunk ->> 'kind' = 'future', 'skip', 'past the newest chunk that has ended'),
    (3, chunk -> 'rows' = '0' AND lease.id IS NULL, 'skip', 'the archive has no such rows'),
    (4, chunk -> 'rows' = '0', 'evict', 'the archive no longer has these rows'),
    (5, lease.id IS NULL, 'load', 'cold'),
    (6, NOT coldtier.is_attached(lease.relation), 'reload', 'an interrupted run left it detached'),
    (7, (chunk ->> 'checksum', (chunk ->> 'rows')::int8) = (lease.checksum, lease.row_count), 'renew', 'already re-heated'),
    (8, chunk -> 'selections' <> lease.selections, 'reload', 'adds rows to an earlier re-heat'),
    (9, true, 'reload', 'the archive has changed since')
  ) AS rules (place, applies, action, reason)
  WHERE applies ORDER BY place LIMIT 1
$$;

CREATE OR REPLACE FUNCTION coldtier.plan(source jsonb, request jsonb, surveyed jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  -- A row's header and pointer, and an entry in each index.
  overhead int := 16 + 28 * (SELECT count(*) FROM pg_index WHERE indrelid = (source ->> 'parent')::oid);
  chunks jsonb;
  held tstzmultirange;
  matched tstzrange;
BEGIN
  SELECT coalesce(jsonb_agg(chunk || jsonb_build_object(
    'action', action, 'reason', reason, 'loads', action IN ('load', 'reload'), 'keepSeconds', request -> 'keepSeconds',
    'estimatedBytes', (chunk ->> 'textBytes')::int8 + (chunk ->> 'rows')::int8 * overhead,
    'expiresAt', CASE WHEN action IN ('load', 'reload', 'renew') THEN
      coldtier.iso(greatest(lease.expires_at, now() + make_interval(secs => (request ->> 'keepSeconds')::float8))) END
  ) ORDER BY place), '[]')
  INTO chunks
  FROM jsonb_array_elements(surveyed) WITH ORDINALITY AS each (chunk, place)
  LEFT JOIN coldtier.lease ON lease.id = chunk ->> 'lease', coldtier.decide(chunk, lease);

  SELECT range_agg(span), range_merge(range_agg(span) FILTER (WHERE selection -> 'match' <> '{}' AND chunk -> 'partial' = 'true'))
  INTO held, matched
  FROM jsonb_array_elements(chunks) AS chunk, jsonb_array_elements(chunk -> 'selections') AS selection,
    coldtier.range_of(selection) AS span
  WHERE chunk ->> 'expiresAt' IS NOT NULL;

  RETURN jsonb_build_object('chunks', chunks, 'warnings', (source -> 'warnings') || to_jsonb(ARRAY(
    SELECT format('From %s to %s, queries will see only the matched rows, with no sign that others exist.',
      coldtier.iso(lower(matched)), coldtier.iso(upper(matched)))
    WHERE matched IS NOT NULL
    UNION ALL
    SELECT coldtier.rollup_warnings(source, held))));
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

-- Fails, naming a column and the row at `place`.
CREATE OR REPLACE FUNCTION coldtier.refuse_row(source jsonb, texts regclass, place tid, column_name text, cause text)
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
    'Nothing of this chunk was attached. Let the column take the value, or leave the row out with a narrower range or a match.');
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
BEGIN
  WHILE high - low > 1 OR cause IS NULL AND high > low LOOP
    middle := (low + high + 1) / 2;
    BEGIN
      EXECUTE insertion || ' WHERE ctid >= $1 AND ctid < $2'
      USING format('(%s,%s)', low / per_page, low % per_page)::tid, format('(%s,%s)', middle / per_page, middle % per_page)::tid;
      low := middle;
    EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN
      GET STACKED DIAGNOSTICS cause = MESSAGE_TEXT, column_name = COLUMN_NAME;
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
  PERFORM coldtier.refuse_row(source, texts, place, column_name, cause);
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
        source, texts, place, coalesce(origin ->> 'was', origin ->> 'name'), 'text cannot hold a NUL character');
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
    format('LIKE %s INCLUDING DEFAULTS INCLUDING CONSTRAINTS INCLUDING GENERATED INCLUDING STORAGE INCLUDING COMPRESSION',
      (source ->> 'parent')::oid::regclass),
    format('%1$I IS NOT NULL AND %1$I >= %2$L AND %1$I < %3$L', source ->> 'timeColumn', chunk ->> 'from', chunk ->> 'to'));
  texts coldtier.staging;
  columns text[] := ARRAY(SELECT quote_ident(own ->> 'name') FROM jsonb_array_elements(source -> 'columns') AS own);
BEGIN
  IF as_text::boolean THEN
    columns := 'generation'::text || ARRAY(SELECT origin ->> 'slot' FROM jsonb_array_elements(source -> 'carried') AS origin);
    texts := coldtier.create_staging(source, 'UNLOGGED', array_to_string(columns, ' text, ') || ' text', 'true');
  END IF;
  RETURN jsonb_build_object(
    'id', staged.id, 'textsId', texts.id, 'columns', columns,
    'table', coldtier.name_of(coalesce(texts.relation, staged.relation)));
END $$;

-- The checksum of what arrived: of the staged columns themselves, or of the text read as the archive's types.
CREATE OR REPLACE FUNCTION coldtier.checksum_query(source jsonb, relation regclass, is_text boolean) RETURNS text
LANGUAGE sql STABLE AS $$
  SELECT format(
    $sum$SELECT count(*), coalesce(sum(('0x' || md5(%s))::varchar(17)::int8), 0)::text FROM %s$sum$,
    string_agg(format($field$coalesce(%s, '')$field$, format(origin ->> 'field', CASE
      WHEN is_text THEN format('%I::%s', origin ->> 'slot', origin ->> 'twin')
      WHEN origin ->> 'twin' = 'bytea' AND origin -> 'uuid' = 'true' THEN format('uuid_send(%I)', own ->> 'name')
      ELSE format('%I::%s', own ->> 'name', origin ->> 'twin')
    END)), $comma$ || ',' || $comma$ ORDER BY own_place, place),
    relation)
  FROM jsonb_array_elements(source -> 'columns') WITH ORDINALITY AS columns (own, own_place),
    jsonb_array_elements(own -> 'origins') WITH ORDINALITY AS origins (origin, place)
$$;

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

-- Checks a loaded chunk against the archive's count and checksum, and makes it ready to attach.
CREATE OR REPLACE FUNCTION coldtier.seal(source jsonb, chunk jsonb, stage jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  staged regclass := (SELECT relation FROM coldtier.staging WHERE id = stage ->> 'id');
  texts regclass := (SELECT relation FROM coldtier.staging WHERE id = stage ->> 'textsId');
  arrived int8;
  checksum text;
  statement text;
  detail text;
BEGIN
  IF texts IS NOT NULL THEN PERFORM coldtier.convert(source, texts, staged); END IF;
  EXECUTE coldtier.checksum_query(source, coalesce(texts, staged), texts IS NOT NULL) INTO arrived, checksum;
  IF (arrived, checksum) IS DISTINCT FROM ((chunk ->> 'rows')::int8, chunk ->> 'checksum') THEN
    IF texts IS NOT NULL THEN PERFORM coldtier.explain_nul(source, texts); END IF;
    PERFORM coldtier.fail('check', 'CHECKSUM_MISMATCH',
      CASE WHEN arrived = (chunk ->> 'rows')::int8 THEN 'The rows that reached Postgres do not have the archive''s checksum.'
        ELSE format('%s rows reached Postgres, and the archive has %s.', arrived, chunk ->> 'rows') END,
      'Nothing of this chunk was attached. Run it again.');
  END IF;

  IF chunk ->> 'action' = 'compare' THEN
    PERFORM coldtier.require_archived(source, chunk, staged);
  ELSE
    FOREACH statement IN ARRAY coldtier.index_statements((source ->> 'parent')::oid, staged) LOOP
      EXECUTE statement;
    END LOOP;
    EXECUTE format('ANALYZE %s', staged);
    EXECUTE format('CREATE TRIGGER coldtier_read_only BEFORE INSERT OR UPDATE OR DELETE ON %s
      FOR EACH ROW EXECUTE FUNCTION coldtier.refuse_write()', staged);
    EXECUTE format('CREATE TRIGGER coldtier_no_truncate BEFORE TRUNCATE ON %s EXECUTE FUNCTION coldtier.refuse_write()', staged);
    UPDATE coldtier.staging SET is_checked = true WHERE id = stage ->> 'id';
  END IF;
  PERFORM coldtier.drop_staging(s) FROM coldtier.staging AS s WHERE id = stage ->> 'textsId';
  RETURN stage;
EXCEPTION WHEN unique_violation OR exclusion_violation THEN
  GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
  PERFORM coldtier.fail('failed', 'VALUE_REFUSED',
    format('The archive has rows that a unique index of %s refuses. %s', source ->> 'parentName', left(detail, 400)),
    'Nothing of this chunk was attached. Leave those rows out with a narrower range or a match.');
END $$;

CREATE OR REPLACE FUNCTION coldtier.drop_staging(staged coldtier.staging) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF coldtier.is_ours(staged.relation, staged.id, 0) THEN EXECUTE format('DROP TABLE %s', staged.relation); END IF;
  DELETE FROM coldtier.staging WHERE id = staged.id;
END $$;

-- Drops a table's staging tables, and forgets leases whose partition is gone. Returns the tables' names.
-- The caller holds the claim, so no other run is loading them.
CREATE OR REPLACE FUNCTION coldtier.sweep(source jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  names jsonb := coldtier.leftovers(source);
  staged coldtier.staging;
BEGIN
  FOR staged IN SELECT * FROM coldtier.staging WHERE parent = (source ->> 'parent')::oid LOOP
    BEGIN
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

-- The steps that lock the ChronoTable.

-- Settings for a mover's session. The connection check ends the work of a client that was killed.
CREATE OR REPLACE FUNCTION coldtier.prepare_session() RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
  SET statement_timeout = 0;
  SET idle_session_timeout = 0;
  SET lock_timeout = '5s';
  SET client_min_messages = warning;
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
    ARRAY(SELECT own ->> 'name' FROM jsonb_array_elements(source -> 'columns') AS own),
    (chunk ->> 'rows')::int8, chunk ->> 'checksum', (source ->> 'version')::int8, expires);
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
  parent regclass := (source ->> 'parent')::oid;
  old coldtier.lease := (SELECT l FROM coldtier.lease AS l WHERE id = chunk ->> 'lease' AND coldtier.is_ours(relation, id, l.parent));
  is_leaving boolean := chunk ->> 'action' IN ('evict', 'compare');
  expires timestamptz := greatest(old.expires_at, now() + make_interval(secs => (chunk ->> 'keepSeconds')::float8));
  started timestamptz := coalesce((state ->> 'started')::timestamptz, now());
  timeouts int := coalesce((state ->> 'timeouts')::int, 0);
  lockers jsonb := coldtier.lockers(parent);
  is_held boolean := lockers ?| ARRAY(SELECT jsonb_object_keys(state -> 'lockers'));
  pending regclass;
BEGIN
  IF chunk ->> 'action' = 'renew' THEN
    UPDATE coldtier.lease SET expires_at = expires, selections = chunk -> 'selections' WHERE id = old.id
    RETURNING expires_at INTO STRICT expires;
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

    IF coldtier.is_attached(old.relation) THEN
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

    SET LOCAL lock_timeout = '100ms';
    IF old.id IS NOT NULL THEN EXECUTE format('DROP TABLE %s', old.relation); END IF;
    DELETE FROM coldtier.lease WHERE id = chunk ->> 'lease';
    IF is_leaving THEN
      PERFORM coldtier.drop_staging(s) FROM coldtier.staging AS s WHERE id = state -> 'stage' ->> 'id';
      RETURN '{"done": true}';
    END IF;
    PERFORM coldtier.attach(source, chunk, state -> 'stage' ->> 'id', expires);
    RETURN jsonb_build_object('done', true, 'expiresAt', coldtier.iso(expires));
  EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
    IF clock_timestamp() > started + make_interval(secs => (state ->> 'waitSeconds')::float8) THEN
      PERFORM coldtier.fail('failed', 'LOCK_TIMEOUT',
        format('Other transactions kept %s busy for %s s%s.', parent, state ->> 'waitSeconds',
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

CREATE OR REPLACE FUNCTION coldtier.version() RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT 1';

COMMIT;
