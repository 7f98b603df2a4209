-- Reads what was asked for, and turns it into a filter on the archive.
--
-- A filter is data, which each mover renders with its own quoting:
--   {any: [filters]} | {all: [filters]} | {column, type, test: ">=" | "<" | "in", values: [text]}

-- The patterns for durations and times are filled in from src/time.ts.
CREATE OR REPLACE FUNCTION coldtier.parse_duration(given text) RETURNS numeric LANGUAGE sql IMMUTABLE AS $$
  SELECT part[1]::numeric * (:'unit_seconds'::jsonb ->> left(part[2], 1))::int
  FROM regexp_match(lower(given), :'duration') AS part
  WHERE given !~ :'months'
$$;

CREATE OR REPLACE FUNCTION coldtier.parse_time(given text, parameter text) RETURNS timestamptz LANGUAGE plpgsql AS $$
DECLARE
  plain text := regexp_replace(given, '^\s+|\s+$', '', 'g');
  ago numeric := CASE WHEN plain ~* :'now' THEN 0 ELSE coldtier.parse_duration(regexp_replace(plain, :'ago', '', 'i')) END;
  moment timestamptz;
BEGIN
  BEGIN
    IF ago IS NOT NULL THEN
      moment := now() - make_interval(secs => ago);
    ELSIF plain ~* :'iso_time' THEN
      moment := plain::timestamptz;
    END IF;
  EXCEPTION WHEN data_exception THEN
    moment := NULL;
  END;
  IF moment >= '0001-01-01Z' AND moment < '10000-01-01Z' THEN RETURN moment; END IF;
  PERFORM coldtier.fail('usage', 'BAD_TIME',
    format('%s %s is %s.', parameter, to_json(given), CASE WHEN plain ~ :'day_and_month' THEN :'ambiguous' ELSE 'not a time' END),
    :'time_hint');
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

DROP FUNCTION IF EXISTS coldtier.within_origin(jsonb, jsonb, jsonb[]), coldtier.filled_rows(jsonb, jsonb, jsonb);

CREATE OR REPLACE FUNCTION coldtier.time_filter(source jsonb, bounds tstzrange) RETURNS jsonb LANGUAGE sql AS $$
  SELECT jsonb_build_object('all', ARRAY[
    coldtier.test(origin, '>=', ARRAY[coldtier.origin_value(origin, lower(snapped)::text)]),
    coldtier.test(origin, '<', ARRAY[coldtier.origin_value(origin, upper(snapped)::text)])])
  FROM jsonb_extract_path(source, 'time', 'origin') AS origin, coldtier.snap(bounds, origin ->> 'twin') AS snapped
$$;

-- The rows that have one of the `normals` in a column, or are from before it and have one as their fill.
CREATE OR REPLACE FUNCTION coldtier.match_filter(source jsonb, own jsonb, normals jsonb) RETURNS jsonb LANGUAGE sql AS $$
  SELECT jsonb_build_object('any',
    coldtier.test(origin, 'in', ARRAY(SELECT coldtier.origin_value(origin, normal) FROM jsonb_array_elements_text(normals) AS normal))
    || ARRAY(
      SELECT coldtier.test(jsonb_build_object('name', source -> 'generationColumn', 'type', 'BIGINT'), '<', ARRAY[origin ->> 'since'])
      WHERE CASE WHEN origin ->> 'fill' IS NOT NULL THEN normals ? coldtier.normal_value(own, origin ->> 'fill') END))
  FROM jsonb_extract_path(own, 'origin') AS origin
$$;

-- A match on a column that has since been dropped no longer narrows anything.
CREATE OR REPLACE FUNCTION coldtier.filter(source jsonb, selections jsonb) RETURNS jsonb LANGUAGE sql AS $$
  SELECT jsonb_build_object('any', jsonb_agg(jsonb_build_object('all',
    coldtier.time_filter(source, coldtier.range_of(selection)) || ARRAY(
      SELECT coldtier.match_filter(source, own, selection -> 'match' -> (own ->> 'name'))
      FROM jsonb_array_elements(source -> 'columns') AS own WHERE selection -> 'match' ? (own ->> 'name')))))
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
  PERFORM coldtier.fail_with(source -> 'refusal');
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
