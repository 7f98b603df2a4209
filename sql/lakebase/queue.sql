-- What the mirror does once a column has changed.
--
-- A write goes into the shadow if that has the table's columns. Otherwise it is queued, and the shadow stands still, in
-- a state that the table once had. So does every write while others are queued, until `coldtier.drain` has applied them.

CREATE TABLE IF NOT EXISTS coldtier.queued_row (
  shadow oid NOT NULL,
  id bigint GENERATED ALWAYS AS IDENTITY,
  is_added boolean NOT NULL,
  -- The values as text, by their column's number in the table.
  image text[] NOT NULL,
  PRIMARY KEY (shadow, id)
);

-- The only way to those rows, for whoever may do the same in the shadow.
CREATE OR REPLACE VIEW coldtier.queue WITH (security_barrier, check_option = local) AS
SELECT shadow, is_added, image FROM coldtier.queued_row
WHERE has_table_privilege(shadow, 'SELECT') AND has_table_privilege(shadow, 'INSERT') AND has_table_privilege(shadow, 'DELETE');

GRANT SELECT, INSERT, DELETE ON coldtier.queue TO PUBLIC;

CREATE OR REPLACE FUNCTION coldtier.has_queue(of_shadow oid) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN EXISTS (SELECT FROM coldtier.queued_row WHERE shadow = of_shadow);
END $$;

-- Forgets the shadows that have been dropped.
CREATE OR REPLACE FUNCTION coldtier.sweep_queue() RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
  DELETE FROM coldtier.queued_row WHERE pg_relation_filenode(shadow) IS NULL;
  DELETE FROM coldtier.alignment WHERE pg_relation_filenode(shadow) IS NULL;
$$;

-- Postgres' caches are up to date, whatever the transaction's snapshot. A dropped column has a name too.
CREATE OR REPLACE FUNCTION coldtier.present_name(relation oid, number int) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT object_names[3] FROM pg_catalog.pg_identify_object_as_address('pg_catalog.pg_class'::regclass, relation, number)
$$;

-- Whether this transaction's snapshot may be from before a change of the table's columns.
CREATE OR REPLACE FUNCTION coldtier.sees_old_columns(relation oid) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT current_setting('transaction_isolation') NOT LIKE 'read %committed' AND (
    EXISTS (SELECT FROM coldtier.attributes(relation) WHERE age(replaced_by) <= age(pg_snapshot_xmin(pg_current_snapshot())::xid))
    OR coldtier.present_name(relation, (
      SELECT coalesce(max(attnum), 0) + 1 FROM pg_catalog.pg_attribute WHERE attrelid = relation AND attnum > 0)) IS NOT NULL)
$$;

-- A value's text as its type writes it, which a cast to text is not.
CREATE OR REPLACE FUNCTION coldtier.as_text(expression text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT format('CASE WHEN num_nulls(%1$s) = 0 THEN concat(%1$s) END', expression)
$$;

-- A statement that deletes one copy of a row from the shadow, or else one that differs only in `unsure` columns.
-- `value` is the pattern of the row's values, as for `each_column`. A copy that another writer has taken comes last.
CREATE OR REPLACE FUNCTION coldtier.removal(parent oid, shadow oid, value text, unsure int2[]) RETURNS text
LANGUAGE sql STABLE AS $$
  SELECT format($sql$
    DELETE FROM %1$s WHERE ctid = (
      SELECT held.ctid FROM %1$s AS held WHERE %2$s AND ROW(%3$s)::text = ROW(%4$s)::text COLLATE "C"
      ORDER BY ROW(%5$s)::text <> ROW(%6$s)::text COLLATE "C", held.xmax <> 0, held.ctid DESC LIMIT 1 FOR UPDATE)$sql$,
    coldtier.name_of(shadow),
    coalesce((
      SELECT format('(held.%1$I = %2$s OR held.%1$I IS NULL AND %2$s IS NULL)', name, format(value, name, number, type))
      FROM coldtier.finding_column(parent) WHERE number <> ALL (unsure)), 'true'),
    coldtier.each_column(parent, 'held.%1$I', sure), coldtier.each_column(parent, value, sure),
    coldtier.each_column(parent, 'held.%1$I'), coldtier.each_column(parent, value))
  FROM coldtier.columns_but(parent, unsure) AS sure
$$;

-- The statements for a row, $1, of the table as it is now. `add` and `remove` are there if the shadow can take it.
-- A route that `isFleeting` holds for this transaction alone. Being volatile, it sees a change that the writer waited for.
CREATE OR REPLACE FUNCTION coldtier.route(parent oid, shadow oid) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  fields text[] := '{}';
  name text;
  route jsonb;
BEGIN
  LOOP
    name := coldtier.present_name(parent, cardinality(fields) + 1);
    EXIT WHEN name IS NULL;
    fields := fields || CASE WHEN has_column_privilege(parent, (cardinality(fields) + 1)::int2, 'SELECT') IS NULL THEN 'NULL'
      ELSE coldtier.as_text(format('($1).%I', name)) END;
  END LOOP;
  route := jsonb_build_object('parent', parent, 'shadow', shadow, 'image', format('SELECT ARRAY[%s]', array_to_string(fields, ', ')));
  IF EXISTS (SELECT FROM coldtier.misregistered(parent, shadow) WHERE time_name <> old_time) THEN route := route || '{"hasNewTime": true}'; END IF;
  IF coldtier.sees_old_columns(parent) OR coldtier.sees_old_columns(shadow) THEN RETURN route || '{"isFleeting": true}'; END IF;
  IF NOT coldtier.is_shaped(parent, shadow) THEN RETURN route; END IF;
  RETURN route || jsonb_build_object(
    'remove', coldtier.removal(parent, shadow, '($1).%1$I', '{}'),
    'add', format('INSERT INTO %s (%s) VALUES (%s)',
      coldtier.name_of(shadow), coldtier.each_column(parent, '%1$I'), coldtier.each_column(parent, '($1).%1$I')));
END $$;

-- It is called IMMUTABLE so that Postgres works it out while it plans the mirror, and again only when one of the two
-- tables changes. NULL where that must not be kept, and where a dump has left the OIDs behind.
CREATE OR REPLACE FUNCTION coldtier.planned_route(parent regclass, shadow regclass, shadow_name text) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
  route jsonb := CASE WHEN to_regclass(shadow_name) = shadow THEN coldtier.route(parent, shadow) END;
BEGIN
  RETURN CASE WHEN NOT route ? 'isFleeting' THEN route END;
END $$;

-- The settings make a value's text the same in every session, and lossless.
CREATE OR REPLACE FUNCTION coldtier.mirror_slowly(
  route jsonb, written oid, shadow_name text, operation text, old_row anyelement, new_row anyelement
) RETURNS void LANGUAGE plpgsql
SET DateStyle = 'ISO, YMD' SET IntervalStyle = 'postgres' SET extra_float_digits = 1 SET TimeZone = 'UTC' AS $$
DECLARE
  parent oid := coalesce(pg_partition_root(written), written);
  image text[];
BEGIN
  IF (route ->> 'parent')::oid IS DISTINCT FROM parent THEN
    -- Without a shadow, sync is off.
    IF to_regclass(shadow_name) IS NULL THEN RETURN; END IF;
    route := coldtier.route(parent, to_regclass(shadow_name));
  END IF;
  -- LakeTS' own triggers for the statement come next, and would fail on the time column's old name.
  IF route ? 'hasNewTime' THEN PERFORM coldtier.register_names(parent, (route ->> 'shadow')::oid); END IF;
  IF route ? 'add' AND NOT coldtier.has_queue((route ->> 'shadow')::oid) THEN
    IF operation <> 'INSERT' THEN EXECUTE route ->> 'remove' USING old_row; END IF;
    IF operation <> 'DELETE' THEN EXECUTE route ->> 'add' USING new_row; END IF;
    RETURN;
  END IF;
  IF operation <> 'INSERT' THEN
    EXECUTE route ->> 'image' INTO image USING old_row;
    INSERT INTO coldtier.queue VALUES ((route ->> 'shadow')::oid, false, image);
  END IF;
  IF operation <> 'DELETE' THEN
    EXECUTE route ->> 'image' INTO image USING new_row;
    INSERT INTO coldtier.queue VALUES ((route ->> 'shadow')::oid, true, image);
  END IF;
END $$;
