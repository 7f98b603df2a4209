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
      $comma$ || ',' || $comma$ ORDER BY place), $none$''$none$),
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
  FROM jsonb_array_elements(columns) WITH ORDINALITY AS columns (own, place), jsonb_extract_path(own, 'origin') AS origin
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
