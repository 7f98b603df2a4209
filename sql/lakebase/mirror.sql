-- The mirror: a function for each table, in place of LakeTS' own under the trigger trg_lakets_sync.
--
-- It runs as the table's owner, so no writer needs a right to the shadow. Its SQL is static for as long as neither
-- side's columns change. After that it goes by `coldtier.mirror_slowly`, until it is built again.

CREATE OR REPLACE FUNCTION coldtier.shape(parent oid, shadow oid) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
  IF coldtier.sees_old_columns(parent) OR coldtier.sees_old_columns(shadow) THEN RETURN NULL; END IF;
  RETURN (
    SELECT md5(coldtier.name_of(shadow) || string_agg(
      concat_ws(' ', side, number, name, type, modifier, is_required, version), ',' ORDER BY side, number))
    FROM (
      SELECT 1 AS side, * FROM coldtier.attributes(parent)
      UNION ALL SELECT 2, * FROM coldtier.attributes(shadow) WHERE NOT is_dropped) AS both_sides);
END $$;

-- IMMUTABLE for the same reason as `planned_route`. A write therefore pays nothing for this check.
CREATE OR REPLACE FUNCTION coldtier.planned_shape(parent regclass, shadow regclass) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN RETURN coldtier.shape(parent, shadow); END $$;

-- Of two writers that each delete one of two equal rows, the second passes over the copy that the first has taken.
-- Comparing images needs no equality, which json lacks.
CREATE OR REPLACE FUNCTION coldtier.mirror_source(parent oid, shadow oid) RETURNS text LANGUAGE sql AS $$
  SELECT format($source$
BEGIN
  IF coldtier.planned_shape(%1$L, %2$L) = %3$L THEN
    IF TG_OP = 'INSERT' THEN
      INSERT INTO %4$s (%5$s) VALUES (%6$s);
      RETURN NULL;
    END IF;
    DELETE FROM %4$s WHERE ctid = (
      SELECT held.ctid FROM %4$s AS held
      WHERE %7$s AND held.xmax = 0 AND record_image_eq(ROW(%8$s), ROW(%9$s)) LIMIT 1 FOR UPDATE SKIP LOCKED);
    IF FOUND THEN
      IF TG_OP = 'UPDATE' THEN INSERT INTO %4$s (%5$s) VALUES (%6$s); END IF;
      RETURN NULL;
    END IF;
  END IF;
  PERFORM coldtier.mirror_slowly(coldtier.planned_route(%1$L, %2$L, %4$L), TG_RELID, %4$L, TG_OP, OLD, NEW);
  RETURN NULL;
END $source$,
    parent, shadow, CASE WHEN coldtier.is_shaped(parent, shadow) THEN coldtier.shape(parent, shadow) END, coldtier.name_of(shadow),
    coldtier.each_column(parent, '%1$I'), coldtier.each_column(parent, 'NEW.%1$I'),
    coalesce((SELECT format('held.%1$I = OLD.%1$I', name) FROM coldtier.finding_column(parent)), 'true'),
    coldtier.each_column(parent, 'held.%1$I'), coldtier.each_column(parent, 'OLD.%1$I'))
$$;

-- The function under the table's trigger, if it is ours.
CREATE OR REPLACE FUNCTION coldtier.mirror_of(parent oid) RETURNS SETOF pg_proc LANGUAGE sql STABLE AS $$
  SELECT pg_proc.* FROM pg_catalog.pg_trigger JOIN pg_catalog.pg_proc ON pg_proc.oid = tgfoid
  WHERE tgrelid = parent AND tgname = 'trg_lakets_sync' AND starts_with(proname, '_coldtier_mirror_')
$$;

-- `aligned` or `behind`. NULL if that is not for our mirror to say.
CREATE OR REPLACE FUNCTION coldtier.alignment_of(parent oid, shadow oid) RETURNS text LANGUAGE plpgsql STRICT AS $$
DECLARE
  source text := (SELECT prosrc FROM coldtier.mirror_of(parent));
BEGIN
  IF coldtier.has_queue(shadow) THEN RETURN 'behind'; END IF;
  IF source IS NULL THEN RETURN NULL; END IF;
  RETURN CASE WHEN strpos(source, coldtier.shape(parent, shadow)) > 0 OR coldtier.is_shaped(parent, shadow) THEN 'aligned' ELSE 'behind' END;
END $$;

-- The statements after which no role can do more in the shadow than in the table. One that only reads the shadow keeps
-- that right while it may read the whole table. A role with REPLICATION, as the feed may be, sees every row anyway.
CREATE OR REPLACE FUNCTION coldtier.shadow_rights(parent oid, shadow oid) RETURNS SETOF text LANGUAGE sql STABLE AS $$
  WITH own AS (SELECT * FROM pg_class WHERE oid = parent), held AS (SELECT * FROM pg_class WHERE oid = shadow),
  grants AS (
    SELECT grantee, coalesce(rolname, 'public') AS role, bool_and(privilege_type = 'SELECT') AS only_reads, rolbypassrls
    FROM own, held, LATERAL (SELECT held.relacl UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = shadow AND NOT attisdropped) AS lists (list),
      aclexplode(list) LEFT JOIN pg_roles ON pg_roles.oid = grantee
    WHERE grantee = 0 OR NOT (rolreplication OR pg_has_role(grantee, own.relowner, 'USAGE') OR grantee = held.relowner)
    GROUP BY grantee, rolname, rolbypassrls
  )
  SELECT format('REVOKE ALL ON %s FROM %s CASCADE;', coldtier.name_of(shadow), CASE grantee WHEN 0 THEN 'PUBLIC' ELSE quote_ident(role) END)
  FROM grants, own
  WHERE NOT (only_reads AND has_table_privilege(role, parent, 'SELECT') AND (NOT relrowsecurity OR rolbypassrls IS true))
  UNION ALL
  SELECT format('GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO %s;', coldtier.name_of(shadow), relowner::regrole) FROM own
  WHERE EXISTS (SELECT FROM unnest('{SELECT, INSERT, UPDATE, DELETE}'::text[]) AS needed WHERE NOT has_table_privilege(relowner, shadow, needed))
$$;

CREATE OR REPLACE FUNCTION coldtier.index_name(shadow oid) RETURNS name LANGUAGE sql IMMUTABLE AS $$
  SELECT ('_coldtier_time_' || shadow)::name
$$;

-- The column that the shadow still needs an index on.
CREATE OR REPLACE FUNCTION coldtier.unindexed_column(parent oid, shadow oid) RETURNS name LANGUAGE sql STABLE AS $$
  SELECT attname FROM coldtier.finding_column(parent) JOIN pg_attribute ON (attrelid, attname) = (shadow, name)
  WHERE NOT EXISTS (
    SELECT FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
    WHERE indrelid = shadow AND indkey[0] = attnum AND indisvalid AND indpred IS NULL AND amname = 'btree')
$$;

CREATE OR REPLACE FUNCTION coldtier.is_built(parent oid, shadow oid) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
  SELECT EXISTS (
    SELECT FROM coldtier.mirror_of(parent) JOIN pg_class ON pg_class.oid = parent
    WHERE proowner = relowner AND prosrc = coldtier.mirror_source(parent, shadow)
  ) AND NOT EXISTS (SELECT FROM coldtier.shadow_rights(parent, shadow))
$$;

-- LakeTS' disable_sync and drop_chronotable take the trigger, and leave the function.
CREATE OR REPLACE FUNCTION coldtier.sweep_mirrors() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  unused regprocedure;
BEGIN
  FOR unused IN
    SELECT oid FROM pg_proc WHERE proname ~ '^_coldtier_mirror_' AND pg_has_role(proowner, 'USAGE')
      AND NOT EXISTS (SELECT FROM pg_depend WHERE (refclassid, refobjid) = ('pg_proc'::regclass, pg_proc.oid))
  LOOP
    EXECUTE format('DROP FUNCTION IF EXISTS %s', unused);
  END LOOP;
  PERFORM coldtier.sweep_queue();
END $$;

-- Only a trigger that is new, or changes hands, makes writers wait.
CREATE OR REPLACE FUNCTION coldtier.build_mirror(parent regclass, shadow regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  own pg_class := (SELECT c FROM pg_class AS c WHERE oid = parent);
  mirror text := format('%s.%I()', own.relnamespace::regnamespace, '_coldtier_mirror_' || shadow::oid);
  was pg_trigger := (SELECT t FROM pg_trigger AS t WHERE tgrelid = parent AND tgname = 'trg_lakets_sync');
  statement text;
BEGIN
  EXECUTE format(
    'CREATE OR REPLACE FUNCTION %1$s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS %2$L;
     ALTER FUNCTION %1$s OWNER TO %3$s', mirror, coldtier.mirror_source(parent, shadow), own.relowner::regrole);
  FOR statement IN
    -- Whoever could execute it could put it on a table of their own.
    SELECT format('REVOKE ALL ON FUNCTION %s FROM %s CASCADE', mirror, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
    FROM pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner))) WHERE oid = mirror::regprocedure AND grantee <> proowner
    UNION ALL
    -- A table that has given its name to this one.
    SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass) FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid
    WHERE proname = '_coldtier_mirror_' || shadow::oid AND tgparentid = 0 AND tgrelid <> parent AND pg_has_role(proowner, 'USAGE')
    UNION ALL
    SELECT * FROM coldtier.shadow_rights(parent, shadow)
  LOOP
    EXECUTE statement;
  END LOOP;
  IF was.tgfoid IS DISTINCT FROM mirror::regprocedure THEN
    -- The condition is always true. It has the trigger go with this schema, without which every write would fail.
    EXECUTE format('CREATE OR REPLACE TRIGGER trg_lakets_sync AFTER INSERT OR UPDATE OR DELETE ON %s
      FOR EACH ROW WHEN (NULL::coldtier.alignment IS NULL) EXECUTE FUNCTION %s', parent, mirror);
    IF was.tgenabled = 'A' THEN EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER trg_lakets_sync', parent); END IF;
    PERFORM coldtier.sweep_mirrors();
  END IF;
END $$;
