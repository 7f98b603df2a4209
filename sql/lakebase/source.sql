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

-- `archive` is {definition, version, columnNames, feeder, readings, generationColumn, nul, fields}, the first three read in that order.
-- The mover has given each column of the `readings` the converted values of its `earlier` forms.
-- `fields` has the Postgres half of the checksum for each Delta type, so both halves come from one release.
-- A mover has `parsed` text copied into a column of any type, and starts again if it comes out respelled.
-- The result is the `source` that later steps take:
--   columns  the ChronoTable's columns that the archive fills, each with its origin there and every name that it has had
--   refusal  why no row may be loaded now
--   carried  the archive's columns that the mover sends, in order
--   direct   whether all are `plain`, and can be copied as they are. If not, they go into a table of text and are converted from there.
CREATE OR REPLACE FUNCTION coldtier.describe(archive jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  source jsonb := coldtier.find_chronotable(archive -> 'definition');
  own record;
  origin jsonb;
  retyped text;
  columns jsonb := '[]';
  carried jsonb := '[]';
  warnings jsonb := '[]';
  is_unchanged boolean;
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
    SELECT each || (archive -> 'fields' -> split_part(each ->> 'type', '(', 1)) INTO origin
    FROM jsonb_array_elements(archive #> '{definition,columns}') AS each WHERE each ->> 'name' = own.archived;

    IF origin IS NULL THEN
      IF NOT own.is_new THEN suspect := coalesce(suspect, own.attname); END IF;
      IF own.attname = source ->> 'timeColumn' OR own.is_required AND own.fallback IS NULL THEN
        unfilled := coalesce(unfilled, own.attname);
      END IF;
      warnings := warnings || to_jsonb(format('The archive has no column %I, so it takes its default.', own.attname));
      CONTINUE;
    END IF;
    -- Postgres adds a column at the end. One that comes before an archived column has given its name to another.
    IF suspect IS NOT NULL THEN displaced := own.archived; END IF;

    is_unchanged := coldtier.takes_unchanged(own.base, own.modifier, origin);
    origin := origin || jsonb_build_object(
      'slot', 'v' || jsonb_array_length(carried) + 1, 'uuid', own.base = 'uuid'::regtype,
      'parsed', origin ->> 'twin' = 'text' AND NOT is_unchanged, 'jsonb', origin ->> 'twin' = 'text' AND own.base = 'jsonb'::regtype);
    IF own.is_retyped OR origin ->> 'twin' <> 'text' AND own.base <> (origin ->> 'twin')::regtype AND NOT is_unchanged THEN
      retyped := own.attname;
    END IF;
    carried := carried || origin;
    columns := columns || jsonb_build_object(
      'name', own.attname, 'type', own.type, 'base', format_type(own.base, -1), 'required', own.is_required,
      'default', own.fallback, 'origin', origin,
      'plain', origin ->> 'fill' IS NULL AND NOT (own.is_required AND (origin ->> 'since')::int > 1) AND (origin -> 'parsed' = 'true' OR is_unchanged),
      'names', jsonb_build_array(own.attname, own.archived) || coalesce(origin -> 'formerly', '[]'));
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
  IF retyped IS NOT NULL THEN
    source := source || jsonb_build_object('refusal', jsonb_build_object('kind', 'check', 'code', 'COLUMNS_DIFFER',
      'message', format('The column %I has another type than the archive knows of, and its values may have been converted.', retyped),
      'hint', format('Run %s, and then this again. If the feed writes no snapshot for that change, %s asks for one.',
        coldtier.command('deploy-views', source ->> 'table', '--wait', '10m'), coldtier.command('sync resnapshot', source ->> 'table'))));
  END IF;
  RETURN source || jsonb_build_object('probes', coldtier.probes(source, archive -> 'definition'));
END $$;
