-- Which of the archive's columns is which of the ChronoTable's, through renames and changes of type.

-- A lease's columns by position: the name that each had then, and the one that it has now. A partition's columns keep
-- their order through a dump and restore, and not their numbers. A restore also closes the gaps that dropped
-- columns had left, which the lease has as empty names.
CREATE OR REPLACE FUNCTION coldtier.lease_columns(held coldtier.lease) RETURNS TABLE (was text, name text)
LANGUAGE sql STABLE AS $$
  WITH present AS (
    SELECT attname, attisdropped, row_number() OVER (ORDER BY attnum) AS place
    FROM pg_attribute WHERE attrelid = held.relation AND attnum > 0 AND attgenerated = ''
  )
  SELECT was, attname::text COLLATE "default"
  FROM unnest(CASE WHEN EXISTS (SELECT FROM present WHERE held.columns[place] = '' AND NOT attisdropped)
    THEN array_remove(held.columns, '') ELSE held.columns END) WITH ORDINALITY AS loaded (was, place)
  JOIN present USING (place)
  WHERE NOT attisdropped
$$;

CREATE OR REPLACE FUNCTION coldtier.column_numbers(relation oid) RETURNS TABLE (name text, number int, type oid)
LANGUAGE sql STABLE AS $$
  SELECT attname::text COLLATE "default", attnum, atttypid FROM pg_attribute
  WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped
$$;

-- A text's greatest length changes no value.
CREATE OR REPLACE FUNCTION coldtier.kind_of(type text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT regexp_replace(type, '^character varying(\(\d+\))?', 'text')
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
      own.name IN (SELECT name FROM mirrored) AND own.name IN (
        SELECT twins.name FROM shadow, coldtier.twins((source ->> 'parent')::oid, shadow.oid) WHERE twins.twin IS NULL) AS is_replaced,
      (SELECT coldtier.kind_of(was ->> 'type') <> coldtier.kind_of(format_type(atttypid, atttypmod))
       FROM jsonb_array_elements(archive #> '{feeder,columns}') AS was, pg_attribute
       WHERE was ->> 'name' = coalesce(recorded.name, own.name) AND (attrelid, attnum) = ((source ->> 'parent')::oid, own.number)) AS is_retyped
    FROM own
    LEFT JOIN mirrored AS twin ON twin.name = own.name OR (twin.number, twin.type) = (own.number, own.type)
      AND twin.name NOT IN (SELECT name FROM own) AND own.name NOT IN (SELECT name FROM mirrored)
    LEFT JOIN recorded ON recorded.number = twin.number
  ), unclaimed AS (
    SELECT * FROM deployed WHERE name NOT IN (SELECT recorded_as FROM traced WHERE recorded_as IS NOT NULL)
  )
  SELECT name, CASE WHEN NOT (is_new OR is_replaced) OR name = source ->> 'timeColumn' THEN coalesce(
    recorded_as,
    (SELECT min(name) FROM unclaimed WHERE lower(name) = lower(mirrored_as)),
    -- A branch may be older than a rename.
    (SELECT min(name) FROM unclaimed WHERE formerly ? mirrored_as AND name NOT IN (SELECT mirrored_as FROM traced)),
    (SELECT min(was) FROM coldtier.live_leases((source ->> 'parent')::oid) AS held, coldtier.lease_columns(held) AS leased
     WHERE leased.name = traced.name AND leased.name <> ALL (held.columns)
       AND was IN (SELECT name FROM unclaimed EXCEPT SELECT mirrored_as FROM traced))) END, is_new OR is_replaced, is_retyped
  FROM traced
$$;

DROP FUNCTION IF EXISTS coldtier.origins(jsonb, text, jsonb);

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
  WHERE source -> 'time' -> 'names' ? (retired ->> 'was') AND retired -> 'since' >= source -> 'time' -> 'origin' -> 'since'
$$;

-- The archive's columns that fill none of the ChronoTable's. A retired one has an `heir` if a column came as it left,
-- which is how an undeclared rename looks.
CREATE OR REPLACE FUNCTION coldtier.left_behind(source jsonb, definition jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT coalesce(jsonb_agg(spare || jsonb_build_object('heir', (
    SELECT own -> 'name' FROM jsonb_array_elements(source -> 'columns') AS own
    WHERE own -> 'origin' -> 'since' = spare -> 'until'
      AND (own <> source -> 'time' OR spare ->> 'type' IN ('DATE', 'TIMESTAMP', 'TIMESTAMP_NTZ'))
    ORDER BY own -> 'origin' -> 'type' = spare -> 'type' DESC, own = source -> 'time' DESC LIMIT 1))), '[]')
  FROM jsonb_array_elements((definition -> 'columns') || (definition -> 'retired')) AS spare
  WHERE NOT source -> 'carried' @> jsonb_build_array(jsonb_build_object('name', spare -> 'name'))
    AND NOT EXISTS (
      SELECT FROM jsonb_array_elements(source -> 'readings') AS reading
      WHERE reading -> 'earlier' ? (spare ->> 'name') AND source -> 'carried' @> jsonb_build_array(jsonb_build_object('name', reading -> 'name')))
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

-- Warnings that apply only if a re-heated row has a value in `column`. The mover counts those rows.
CREATE OR REPLACE FUNCTION coldtier.probes(source jsonb, definition jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN to_jsonb(ARRAY(
    SELECT jsonb_build_object('column', spare -> 'name', 'warning', concat_ws(' ',
      format('The archive''s column %I has values that are left behind, since no column of %s takes them.',
        spare ->> 'name', source ->> 'parentName'),
      coldtier.split_advice(source, jsonb_build_array(spare))))
    FROM jsonb_array_elements(source -> 'leftBehind') AS spare
    UNION ALL
    SELECT jsonb_build_object('column', former -> 'name', 'warning', format(
      'Values of %I come from the archive''s column %I, as they were before it was retyped. They are taken to be in UTC.',
      source ->> 'timeColumn', former ->> 'name'))
    FROM coldtier.former_times(source, definition) AS former));
END $$;
