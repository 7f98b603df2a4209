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
