-- Gives a shadow its table's columns, and then the writes that were queued meanwhile.
--
-- Writers go on throughout: while the two differ they only add to the queue, and do not touch the shadow.

-- Sets the `doubted` columns of the shadow's rows to what their rows in the table have, and returns those that it changed.
-- Rows are paired by their other columns, so none is added or removed. It looks at `times`, or else at each time that
-- has no queued write.
CREATE OR REPLACE FUNCTION coldtier.mend(parent oid, shadow oid, doubted int2[], times text[] DEFAULT NULL) RETURNS int2[]
LANGUAGE plpgsql AS $$
DECLARE
  clock record;
  wanted text := format('NOT EXISTS (SELECT FROM coldtier.queue WHERE shadow = %s)', shadow);
  part record;
  is_wanted boolean := true;
  changed int2[];
  all_changed int2[] := '{}';
BEGIN
  IF doubted = '{}' THEN RETURN '{}'; END IF;
  doubted := ARRAY(SELECT number FROM unnest(doubted) AS number ORDER BY 1);
  SELECT * INTO clock FROM coldtier.finding_column(parent) WHERE number <> ALL (doubted);
  IF FOUND THEN
    wanted := CASE WHEN times IS NULL
      THEN format('NOT EXISTS (SELECT FROM coldtier.queue AS q WHERE q.shadow = %s AND q.image[%s]::%s = held.%I)', shadow, clock.number, clock.type, clock.name)
      ELSE format('(held.%1$I = ANY ($1::%2$s[]) OR held.%1$I IS NULL)', clock.name, clock.type) END;
  END IF;
  FOR part IN
    SELECT oid::regclass AS relation, coalesce(pg_get_partition_constraintdef(oid), 'true') AS condition FROM pg_class
    WHERE oid IN (SELECT inhrelid FROM pg_inherits WHERE inhparent = parent UNION SELECT parent) AND (oid <> parent OR relkind = 'r')
      AND oid NOT IN (SELECT relation FROM coldtier.lease)
  LOOP
    IF times IS NOT NULL AND clock.name IS NOT NULL THEN
      EXECUTE format('SELECT EXISTS (SELECT FROM unnest($1::%s[]) AS held (%I) WHERE %s)', clock.type, clock.name, part.condition)
      INTO is_wanted USING times;
    END IF;
    CONTINUE WHEN NOT is_wanted;
    EXECUTE format($sql$
      WITH sides (side, place, key, doubted) AS (
        SELECT 1, NULL::tid, %3$s FROM %1$s AS held WHERE %4$s
        UNION ALL SELECT -1, held.ctid, %3$s FROM %2$s AS held WHERE %4$s AND %5$s
      ), counted AS (
        SELECT *, side * sum(side) OVER (PARTITION BY key, doubted) AS excess, row_number() OVER (PARTITION BY key, doubted, side) AS copy FROM sides
      ), differing AS (
        SELECT *, row_number() OVER (PARTITION BY key, side ORDER BY place DESC) AS nth FROM counted WHERE copy <= excess
      ), pairs AS (
        SELECT max(place) AS place, max(doubted) FILTER (WHERE side = -1) AS was, max(doubted) FILTER (WHERE side = 1) AS becomes
        FROM differing GROUP BY key, nth HAVING count(*) = 2
      ), gone AS (
        DELETE FROM %2$s AS held USING pairs WHERE held.ctid = pairs.place RETURNING %7$s
      ), added AS (INSERT INTO %2$s (%6$s) TABLE gone)
      SELECT ARRAY(SELECT DISTINCT number FROM pairs, unnest(was, becomes, $2) AS each (before, after, number) WHERE before IS DISTINCT FROM after)$sql$,
      part.relation, shadow::regclass,
      format('ROW(%s)::text COLLATE "C", ARRAY[%s] COLLATE "C"',
        coldtier.each_column(parent, 'held.%1$I', coldtier.columns_but(parent, doubted)), coldtier.each_column(parent, coldtier.as_text('held.%1$I'), doubted)),
      wanted, part.condition, coldtier.each_column(parent, '%1$I'),
      (SELECT string_agg(CASE WHEN number = ANY (doubted)
          THEN format('pairs.becomes[%s]::%s', array_position(doubted, number), format_type(type, modifier)) ELSE format('held.%I', name) END, ', ' ORDER BY number)
       FROM coldtier.attributes(parent) WHERE NOT is_dropped))
    INTO changed USING times, doubted;
    all_changed := all_changed || changed;
  END LOOP;
  RETURN all_changed;
END $$;

-- A column's default, if that is always the same. A length or a precision makes a function's call of a constant.
CREATE OR REPLACE FUNCTION coldtier.constant_default(parent oid, of_column name) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT format('(%s)::%s', pg_get_expr(adbin, adrelid), format_type(atttypid, atttypmod))
  FROM pg_attribute JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
  WHERE (attrelid, attname, attgenerated) = (parent, of_column, '') AND adbin::text !~ 'SQLVALUEFUNCTION' AND NOT EXISTS (
    SELECT FROM regexp_matches(adbin::text, 'funcid (\d+)', 'g') AS called JOIN pg_proc ON oid = called[1]::oid WHERE provolatile <> 'i')
$$;

-- For a migration, when writes may have changed any row of a rewritten table: that default, unless some row went without.
CREATE OR REPLACE FUNCTION coldtier.rewritten_fill(parent oid, of_column name) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  constant_default text := coldtier.constant_default(parent, of_column);
  fill text;
BEGIN
  IF constant_default IS NOT NULL AND coldtier.rewritten_files(parent) <> '{}' THEN
    EXECUTE format('SELECT %s WHERE NOT EXISTS (SELECT FROM %s WHERE %I IS NULL AND tableoid NOT IN (SELECT relation FROM coldtier.lease))',
      coldtier.as_text(constant_default), parent::regclass, of_column)
    INTO fill;
  END IF;
  RETURN fill;
END $$;

-- The one value that Postgres gave the table's rows when the column was added. A volatile default leaves none. Once the
-- table has been rewritten, that of a constant one is in the rows that nobody has written since. Without any, it is the default.
CREATE OR REPLACE FUNCTION coldtier.fill_of(parent oid, shadow oid, of_column name) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  fill text := (
    SELECT min((attmissingval::text::text[])[1]) FROM coldtier.family(parent) AS member
    JOIN pg_attribute ON (attrelid, attname) = (member, of_column) WHERE atthasmissing HAVING count(DISTINCT attmissingval::text) = 1);
  constant_default text := coldtier.constant_default(parent, of_column);
  same_time text := coalesce(
    (SELECT format('q.image[%s]::%s = held.%I', number, type, name) FROM coldtier.finding_column(parent)), 'true');
BEGIN
  IF fill IS NULL AND constant_default IS NOT NULL AND coldtier.rewritten_files(parent) <> '{}' THEN
    EXECUTE format(
      '(SELECT %s FROM %s AS held WHERE NOT EXISTS (SELECT FROM coldtier.queue AS q WHERE q.shadow = %s AND %s) LIMIT 1)
       UNION ALL SELECT %s LIMIT 1',
      coldtier.as_text(format('held.%I', of_column)), parent::regclass, shadow, same_time, coldtier.as_text(constant_default))
    INTO fill;
  END IF;
  RETURN fill;
END $$;

CREATE OR REPLACE FUNCTION coldtier.blank(shadow regclass, of_column name, type text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('ALTER TABLE %1$s ALTER %2$I DROP NOT NULL, ALTER %2$I TYPE %3$s USING NULL', shadow, of_column, type);
END $$;

-- An explicit cast would cut a long text short, so it is only the second choice.
CREATE OR REPLACE FUNCTION coldtier.retype(shadow regclass, of_column name, type text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  change text := format('ALTER TABLE %s ALTER %I TYPE %s', shadow, of_column, type);
BEGIN
  BEGIN
    EXECUTE change;
  EXCEPTION WHEN datatype_mismatch THEN
    EXECUTE format('%s USING %I::%s', change, of_column, type);
  END;
EXCEPTION WHEN data_exception OR cannot_coerce OR check_violation THEN
  PERFORM coldtier.blank(shadow, of_column, type);
END $$;

CREATE OR REPLACE FUNCTION coldtier.record_alignment(of_parent oid, of_shadow oid, now_unsure int2[]) RETURNS void
LANGUAGE sql AS $$
  INSERT INTO coldtier.alignment
  SELECT of_parent, of_shadow,
    coalesce(jsonb_agg(jsonb_build_object('number', own.number, 'twin', held.number, 'version', own.version::text, 'twin_version', held.version::text)), '[]'),
    (SELECT max(number) FROM coldtier.attributes(of_parent)), (SELECT max(number) FROM coldtier.attributes(of_shadow)),
    coldtier.files(of_parent), now_unsure
  FROM coldtier.attributes(of_parent) AS own JOIN coldtier.attributes(of_shadow) AS held USING (name) WHERE NOT own.is_dropped
  ON CONFLICT (parent, shadow) DO UPDATE SET (pairs, last_number, last_twin, files, unsure)
    = (excluded.pairs, excluded.last_number, excluded.last_twin, excluded.files, excluded.unsure)
$$;

CREATE OR REPLACE FUNCTION coldtier.unsure_columns(of_parent oid, of_shadow oid) RETURNS int2[] LANGUAGE sql STABLE AS $$
  SELECT coalesce((SELECT unsure FROM coldtier.alignment WHERE (parent, shadow) = (of_parent, of_shadow)), '{}')
$$;

-- What the shadow's values in a column can show of a change to the table's. A true witness is a hot row from before the change.
-- A false one came after it, when LakeTS' own trigger wrote a new value into the old column.
CREATE OR REPLACE FUNCTION coldtier.witnesses(parent oid, shadow oid, of_number int2, OUT has_true boolean, OUT has_false boolean)
LANGUAGE plpgsql AS $$
DECLARE
  same_time text := (
    SELECT format('own.%I = held.%I', clock.name, twin_name)
    FROM coldtier.finding_column(parent) AS clock JOIN coldtier.twins(parent, shadow) USING (number) WHERE NOT is_retyped AND twin IS NOT NULL);
BEGIN
  EXECUTE format($sql$
    SELECT
      EXISTS (
        SELECT FROM %1$s AS held WHERE held.%2$I IS NOT NULL AND age(held.xmin) > age($1)
          AND EXISTS (SELECT FROM %3$s AS own WHERE %4$s AND own.tableoid NOT IN (SELECT relation FROM coldtier.lease))),
      EXISTS (SELECT FROM %1$s AS held WHERE held.%2$I IS NOT NULL AND age(held.xmin) <= age($1))$sql$,
    shadow::regclass, (SELECT twin_name FROM coldtier.twins(parent, shadow) WHERE number = of_number), parent::regclass, coalesce(same_time, 'true'))
  INTO has_true, has_false USING (SELECT version FROM coldtier.attributes(parent) WHERE number = of_number);
END $$;

-- The first step: the columns. A retyped one is cast. Unless the table's rows show that its own values were made in
-- that way, the rows that only the shadow has get NULL, rather than a value in the wrong unit.
CREATE OR REPLACE FUNCTION coldtier.reshape(parent regclass, shadow regclass) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO, YMD' SET IntervalStyle = 'postgres' SET extra_float_digits = 1
SET TimeZone = 'UTC' SET row_security = off AS $$
DECLARE
  changes jsonb;
  own record;
  doubted int2[];
  disproved int2[];
  unwitnessed int2[];
  misleading int2[];
  unsure int2[] := '{}';
BEGIN
  -- Under LakeTS' own trigger, writers do touch the shadow.
  EXECUTE format(CASE WHEN EXISTS (SELECT FROM coldtier.mirror_of(parent)) THEN 'LOCK ONLY %s IN ACCESS SHARE MODE' ELSE 'LOCK %s IN SHARE MODE' END, parent);
  PERFORM pg_advisory_xact_lock(hashtext('coldtier align'), shadow::oid::int);
  SELECT jsonb_agg(twins ORDER BY number), coalesce(array_agg(number) FILTER (WHERE is_doubtful), '{}')
  INTO changes, doubted FROM coldtier.twins(parent, shadow) AS twins;
  SELECT coalesce(array_agg(number), '{}'), array_agg(number) FILTER (WHERE has_false) INTO unwitnessed, misleading
  FROM (SELECT number FROM jsonb_to_recordset(changes) AS each (number int2, is_retyped boolean) WHERE is_retyped AND number = ANY (doubted)) AS retyped,
    coldtier.witnesses(parent, shadow, number)
  WHERE NOT has_true;
  -- A row may have been queued before a column was added, or rewritten.
  IF coldtier.has_queue(shadow) THEN
    unsure := coldtier.unsure_columns(parent, shadow) || ARRAY(
      SELECT number FROM jsonb_to_recordset(changes) AS each (number int2, is_rewritten boolean)
      WHERE is_rewritten OR number > (SELECT min(cardinality(image)) FROM coldtier.queue AS q WHERE q.shadow = reshape.shadow));
  END IF;

  -- Names may have been swapped, so each is given up before any is taken.
  FOR own IN SELECT * FROM jsonb_to_recordset(changes) AS each (name name, twin int2, twin_name name) WHERE twin_name <> coalesce(name, '') LOOP
    EXECUTE format('ALTER TABLE %s ' || CASE WHEN own.name IS NULL THEN 'DROP %I' ELSE 'RENAME %I TO %I' END, shadow, own.twin_name, '_coldtier_' || own.twin);
  END LOOP;
  FOR own IN
    SELECT * FROM jsonb_to_recordset(changes) AS each (number int2, name name, type text, twin int2, twin_name name, is_retyped boolean, is_stricter boolean)
    WHERE name IS NOT NULL
  LOOP
    IF own.twin IS NULL THEN
      EXECUTE format('ALTER TABLE %1$s ADD %2$I %3$s DEFAULT %4$L; ALTER TABLE %1$s ALTER %2$I DROP DEFAULT', shadow, own.name, own.type, coldtier.fill_of(parent, shadow, own.name));
    ELSIF own.name <> own.twin_name THEN
      EXECUTE format('ALTER TABLE %s RENAME %I TO %I', shadow, '_coldtier_' || own.twin, own.name);
    END IF;
    IF own.is_stricter OR own.number = ANY (unsure) AND (SELECT is_required FROM coldtier.attributes(shadow) WHERE name = own.name) THEN
      EXECUTE format('ALTER TABLE %s ALTER %I DROP NOT NULL', shadow, own.name);
    END IF;
    IF own.is_retyped THEN
      EXECUTE format('ALTER TABLE %s ALTER %I DROP DEFAULT', shadow, own.name);
      PERFORM coldtier.retype(shadow, own.name, own.type);
      -- For the archive's migration, which would take the false witnesses for proof.
      EXECUTE format('COMMENT ON COLUMN %s.%I IS %L', shadow, own.name, CASE WHEN own.number = ANY (misleading) THEN 'coldtier: unwitnessed' END);
    END IF;
  END LOOP;

  disproved := coldtier.mend(parent, shadow, doubted) || unwitnessed;
  PERFORM coldtier.blank(shadow, name, type) FROM jsonb_to_recordset(changes) AS each (number int2, name name, type text, is_retyped boolean)
  WHERE is_retyped AND number = ANY (disproved);
  IF FOUND THEN PERFORM coldtier.mend(parent, shadow, doubted); END IF;
  -- A time with a queued write proves nothing, but its rows need their values before the snapshot too. Mended after it, they
  -- would leave the archive and come back without their retired columns. In a column that shows no change, what differs is the write.
  PERFORM coldtier.mend(parent, shadow,
    ARRAY(SELECT each.number FROM jsonb_to_recordset(changes) AS each (number int2, twin int2, is_retyped boolean)
      WHERE each.number = ANY (doubted) AND (is_retyped OR twin IS NULL OR each.number = ANY (disproved))),
    ARRAY(SELECT DISTINCT image[number] FROM coldtier.queue AS q WHERE q.shadow = reshape.shadow))
  FROM coldtier.finding_column(parent) WHERE number <> ALL (doubted);
  PERFORM coldtier.record_alignment(parent, shadow, ARRAY(
    SELECT DISTINCT unnest(unsure || CASE WHEN coldtier.has_queue(shadow) THEN doubted END)));
  -- Last, as a writer may have to wait for the registry's row.
  PERFORM coldtier.register_names(parent, shadow);
END $$;

-- The second step: the queued writes. Inserts go first, so that each delete finds its row.
CREATE OR REPLACE FUNCTION coldtier.drain(parent regclass, shadow regclass) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO, YMD' SET IntervalStyle = 'postgres' SET extra_float_digits = 1
SET TimeZone = 'UTC' SET row_security = off AS $$
DECLARE
  unsure int2[];
  value constant text := 'CASE WHEN pg_input_is_valid($1[%2$s], %3$L) THEN $1[%2$s]::%3$s END';
  removal text;
  added text;
  taken record;
  times text[] := '{}';
BEGIN
  PERFORM coldtier.reshape(parent, shadow);
  unsure := coldtier.unsure_columns(parent, shadow);
  removal := coldtier.removal(parent, shadow, value, unsure);
  -- A row that was queued before a column was added gets its fill at once, as the feed may deliver half a transaction.
  SELECT string_agg(format('CASE WHEN cardinality(image) < %2$s THEN %4$L::%3$s ELSE ' || replace(value, '$1[', 'image[') || ' END',
    name, number, format_type(type, modifier), CASE WHEN number = ANY (unsure) THEN coldtier.fill_of(parent, shadow, name) END), ', ' ORDER BY number)
  INTO added FROM coldtier.attributes(parent) WHERE NOT is_dropped;
  FOR taken IN EXECUTE format($sql$
    WITH taken AS (DELETE FROM coldtier.queue WHERE shadow = %s RETURNING is_added, image),
    added AS (INSERT INTO %s (%s) SELECT %s FROM taken WHERE is_added)
    SELECT image, NULL AS time FROM taken WHERE NOT is_added
    UNION ALL SELECT DISTINCT NULL::text[], image[%s] FROM taken WHERE %L$sql$,
    shadow::oid, shadow, coldtier.each_column(parent, '%1$I'), added,
    coalesce((SELECT number FROM coldtier.finding_column(parent)), 0), unsure <> '{}')
  LOOP
    IF taken.image IS NULL THEN times := times || taken.time; ELSE EXECUTE removal USING taken.image; END IF;
  END LOOP;
  IF times <> '{}' THEN PERFORM coldtier.mend(parent, shadow, unsure, times); END IF;
END $$;

-- The last step: the mirror goes back to its static SQL. After a rewrite, writers wait for the last queued rows to be mended.
CREATE OR REPLACE FUNCTION coldtier.resume(parent regclass, shadow regclass) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM coldtier.reshape(parent, shadow);
  IF coldtier.unsure_columns(parent, shadow) <> '{}' THEN EXECUTE format('LOCK %s IN SHARE MODE', parent); END IF;
  PERFORM coldtier.drain(parent, shadow);
  PERFORM coldtier.record_alignment(parent, shadow, '{}');
  IF EXISTS (SELECT FROM coldtier.mirror_of(parent)) THEN PERFORM coldtier.build_mirror(parent, shadow); END IF;
END $$;

-- Takes over from LakeTS' trigger, or from none. A shadow that has other columns stays as it is.
CREATE OR REPLACE FUNCTION coldtier.install_mirror(parent regclass, shadow regclass) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('LOCK %s IN SHARE ROW EXCLUSIVE MODE', parent);
  IF coldtier.is_shaped(parent, shadow) THEN PERFORM coldtier.reshape(parent, shadow); END IF;
  PERFORM coldtier.build_mirror(parent, shadow);
END $$;

-- For the end of a migration: all three steps at once. The table may go by its old name or its new one.
CREATE OR REPLACE FUNCTION coldtier.align(table_name text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  candidates oid[][] := ARRAY(
    WITH registered (schema, name, shadow) AS (
      SELECT schema_name::text, entry.table_name::name, shadow_table_name::name FROM lakets._chronotable_registry AS entry WHERE sync_enabled
      UNION ALL SELECT 'public', rollup_table::name, shadow_table_name::name FROM lakets._rollup_registry WHERE sync_enabled)
    SELECT ARRAY[own.oid, held.oid] FROM registered
    JOIN pg_class AS held ON (held.relnamespace, held.relname) = (to_regnamespace('lakets_cdf'), shadow)
    JOIN pg_class AS own ON own.oid = coalesce(
      (SELECT oid FROM pg_class WHERE (relnamespace, relname) = (to_regnamespace(quote_ident(schema)), name) AND relkind IN ('r', 'p')),
      (SELECT min(tgrelid) FROM pg_proc JOIN pg_trigger ON tgfoid = pg_proc.oid
       WHERE proname = ('_coldtier_mirror_' || held.oid)::name AND tgparentid = 0 AND has_table_privilege(proowner, held.oid, 'INSERT')))
    WHERE lower(align.table_name) IN (lower(substr(held.relname, 9)), lower(own.relname), lower(coldtier.name_of(own.oid))));
BEGIN
  IF array_length(candidates, 1) IS DISTINCT FROM 1 THEN
    PERFORM coldtier.fail('usage', CASE WHEN candidates = '{}' THEN 'NOT_SYNCED' ELSE 'AMBIGUOUS_TABLE' END,
      format('%s synced table is called %s.', CASE WHEN candidates = '{}' THEN 'No' ELSE 'More than one' END, table_name),
      'Give the name of a ChronoTable or a RollUp whose sync is on, with its schema if need be.');
  END IF;
  PERFORM coldtier.resume(candidates[1][1], candidates[1][2]);
END $$;
