-- Shadows, and the trigger that mirrors into them. Nothing here copies the rows that a table already has.

-- The slow way, for a registry that has come to name another shadow.
CREATE FUNCTION lakets._mirror_into(shadow name, operation text, old_row anyelement, new_row anyelement) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF operation <> 'INSERT' THEN
    EXECUTE format(
      'DELETE FROM lakets_cdf.%1$I WHERE ctid = (
         SELECT ctid FROM lakets_cdf.%1$I AS held WHERE ROW(held.*) IS NOT DISTINCT FROM ROW(($1).*) LIMIT 1)', shadow)
    USING old_row;
  END IF;
  IF operation <> 'DELETE' THEN EXECUTE format('INSERT INTO lakets_cdf.%I SELECT ($1).*', shadow) USING new_row; END IF;
END $$;

-- The mirror runs as the writer, writes by position and finds an old row by comparing whole rows. It looks the table up
-- by the partition's schema and the name of its own parent. So it passes over a renamed table, a partition in another
-- schema, and a chunk that has partitions.
CREATE FUNCTION lakets._mirror(source regclass, shadow text, lookup text) RETURNS void LANGUAGE plpgsql AS $mirror$
DECLARE
  mirror text := 'lakets._mirror_' || source::oid;
BEGIN
  EXECUTE format('CREATE TABLE IF NOT EXISTS lakets_cdf.%I (LIKE %s)', shadow, source);
  EXECUTE format('ALTER TABLE lakets_cdf.%I REPLICA IDENTITY FULL', shadow);
  -- Naming the source makes Postgres plan the statements again when its columns change.
  EXECUTE format('CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql AS %L', mirror, format($$
    DECLARE
      registered name := (%3$s);
    BEGIN
      IF registered IS NULL THEN RETURN NULL; END IF;
      IF registered <> %1$L::name THEN PERFORM lakets._mirror_into(registered, TG_OP, OLD, NEW); RETURN NULL; END IF;
      IF TG_OP <> 'INSERT' THEN
        DELETE FROM lakets_cdf.%1$I WHERE ctid = (
          SELECT ctid FROM lakets_cdf.%1$I AS held
          WHERE ROW(held.*) IS NOT DISTINCT FROM ROW(OLD.*) AND %2$L::regclass IS NOT NULL LIMIT 1);
      END IF;
      IF TG_OP <> 'DELETE' THEN
        INSERT INTO lakets_cdf.%1$I SELECT NEW.* WHERE %2$L::regclass IS NOT NULL;
      END IF;
      RETURN NULL;
    END $$, shadow, source::oid, lookup));
  EXECUTE format(
    'CREATE OR REPLACE TRIGGER trg_lakets_sync AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW EXECUTE FUNCTION %s()',
    source, mirror);
END $mirror$;

CREATE FUNCTION lakets._is_rollup(p_table_name text, p_schema_name text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM lakets._rollup_registry WHERE name = p_table_name) THEN RETURN false; END IF;
  IF EXISTS (SELECT FROM lakets._chronotable_registry WHERE (schema_name, table_name) = (p_schema_name, p_table_name)) THEN
    RAISE EXCEPTION '% is both a ChronoTable and a RollUp', p_table_name;
  END IF;
  RETURN true;
END $$;

-- With the flag on it does nothing, whether or not the trigger and the shadow are there.
CREATE FUNCTION lakets.enable_sync(p_table_name text, p_schema_name text DEFAULT 'public') RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF lakets._is_rollup(p_table_name, p_schema_name) THEN
    UPDATE lakets._rollup_registry SET sync_enabled = true, shadow_table_name = '_shadow_rollup_' || name
    WHERE name = p_table_name AND NOT sync_enabled;
    IF NOT FOUND THEN RETURN; END IF;
    PERFORM lakets._mirror(
      format('public.%I', '_rollup_' || p_table_name), '_shadow_rollup_' || p_table_name,
      'SELECT shadow_table_name FROM lakets._rollup_registry WHERE rollup_table::name = TG_TABLE_NAME AND sync_enabled');
    RETURN;
  END IF;
  UPDATE lakets._chronotable_registry SET sync_enabled = true, shadow_table_name = '_shadow_' || table_name
  WHERE id = (SELECT (lakets._registered(p_table_name, p_schema_name)).id) AND NOT sync_enabled;
  IF NOT FOUND THEN RETURN; END IF;
  PERFORM lakets._mirror(
    format('%I.%I', p_schema_name, p_table_name), '_shadow_' || p_table_name,
    'SELECT shadow_table_name FROM lakets._chronotable_registry WHERE schema_name = TG_TABLE_SCHEMA AND sync_enabled
       AND table_name = (SELECT relname FROM pg_inherits JOIN pg_class ON oid = inhparent WHERE inhrelid = TG_RELID)');
END $$;

CREATE FUNCTION lakets.disable_sync(p_table_name text, p_schema_name text DEFAULT 'public') RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  source text := format('%I.%I', p_schema_name, p_table_name);
  entry lakets._chronotable_registry;
  shadow text;
BEGIN
  IF lakets._is_rollup(p_table_name, p_schema_name) THEN
    SELECT format('public.%I', rollup_table), shadow_table_name INTO source, shadow
    FROM lakets._rollup_registry WHERE name = p_table_name AND sync_enabled;
    UPDATE lakets._rollup_registry SET sync_enabled = false, shadow_table_name = NULL WHERE name = p_table_name;
  ELSE
    entry := lakets._registered(p_table_name, p_schema_name);
    shadow := CASE WHEN entry.sync_enabled THEN entry.shadow_table_name END;
    UPDATE lakets._chronotable_registry SET sync_enabled = false, shadow_table_name = NULL WHERE id = entry.id;
  END IF;
  IF shadow IS NULL THEN RETURN; END IF;
  EXECUTE format('DROP TRIGGER IF EXISTS trg_lakets_sync ON %s', source);
  EXECUTE format('DROP TABLE IF EXISTS lakets_cdf.%I', shadow);
END $$;
