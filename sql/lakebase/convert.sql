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

-- A column's value, or in a row from before it its fill. A row inserted by hand has no generation, and counts as new.
-- Where that leaves a later NOT NULL column without a value, it takes its default.
CREATE OR REPLACE FUNCTION coldtier.filling(own jsonb) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT CASE WHEN since = 1 THEN coldtier.converted(own, origin)
    ELSE format('coalesce(%s, CASE WHEN generation::int < %s THEN %L::%s END, (%s)::%4$s)',
      coldtier.converted(own, origin), since, origin ->> 'fill', own ->> 'base',
      coalesce(CASE WHEN own -> 'required' = 'true' THEN own ->> 'default' END, 'NULL'))
    END
  FROM jsonb_extract_path(own, 'origin') AS origin, CAST(origin ->> 'since' AS int) AS since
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
        ORDER BY source -> 'time' -> 'origin' <> origin, n), 400)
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
        source, texts, place, origin ->> 'name', 'text cannot hold a NUL character', NULL);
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
