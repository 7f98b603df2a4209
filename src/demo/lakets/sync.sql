-- Shadows, and the trigger that mirrors into them. Nothing here copies the rows that a table already has.

-- The mirror runs as the writer, writes by position and finds an old row by comparing whole rows. It looks the table up
-- by its name and the partition's schema, so neither a renamed table nor a partition in another schema is mirrored.
CREATE FUNCTION lakets._mirror(source regclass, shadow text, is_on text) RETURNS void LANGUAGE plpgsql AS $mirror$
DECLARE
  mirror text := 'lakets._mirror_' || source::oid;
BEGIN
  EXECUTE format('CREATE TABLE IF NOT EXISTS lakets_cdf.%I (LIKE %s)', shadow, source);
  EXECUTE format('ALTER TABLE lakets_cdf.%I REPLICA IDENTITY FULL', shadow);
  -- Naming the source makes Postgres plan the statements again when its columns change.
  EXECUTE format('CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql AS %L', mirror, format($$
    BEGIN
      IF NOT EXISTS (%3$s) THEN RETURN NULL; END IF;
      IF TG_OP <> 'INSERT' THEN
        DELETE FROM lakets_cdf.%1$I WHERE ctid = (
          SELECT ctid FROM lakets_cdf.%1$I AS held
          WHERE ROW(held.*) IS NOT DISTINCT FROM ROW(OLD.*) AND %2$L::regclass IS NOT NULL LIMIT 1);
      END IF;
      IF TG_OP <> 'DELETE' THEN
        INSERT INTO lakets_cdf.%1$I SELECT NEW.* WHERE %2$L::regclass IS NOT NULL;
      END IF;
      RETURN NULL;
    END $$, shadow, source::oid, is_on));
  EXECUTE format(
    'CREATE OR REPLACE TRIGGER trg_lakets_sync AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW EXECUTE FUNCTION %s()',
    source, mirror);
END $mirror$;

CREATE FUNCTION lakets.enable_sync(p_table_name text, p_schema_name text DEFAULT 'public') RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  entry int;
BEGIN
  UPDATE lakets._rollup_registry SET sync_enabled = true, shadow_table_name = '_shadow_rollup_' || name
  WHERE name = p_table_name;
  IF FOUND THEN
    PERFORM lakets._mirror(
      format('public.%I', '_rollup_' || p_table_name), '_shadow_rollup_' || p_table_name,
      'SELECT FROM lakets._rollup_registry WHERE (''_rollup_'' || name)::name = TG_TABLE_NAME AND sync_enabled');
    RETURN;
  END IF;
  entry := (lakets._registered(p_table_name, p_schema_name)).id;
  PERFORM lakets._mirror(
    format('%I.%I', p_schema_name, p_table_name), '_shadow_' || p_table_name,
    format(
      'SELECT FROM lakets._chronotable_registry WHERE schema_name = TG_TABLE_SCHEMA AND sync_enabled
         AND table_name = (SELECT relname FROM pg_class WHERE oid = %s)',
      format('%I.%I', p_schema_name, p_table_name)::regclass::oid));
  UPDATE lakets._chronotable_registry SET sync_enabled = true, shadow_table_name = '_shadow_' || table_name WHERE id = entry;
END $$;

CREATE FUNCTION lakets.disable_sync(p_table_name text, p_schema_name text DEFAULT 'public') RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE lakets._rollup_registry SET sync_enabled = false, shadow_table_name = NULL WHERE name = p_table_name;
  IF FOUND THEN
    EXECUTE format('DROP TRIGGER IF EXISTS trg_lakets_sync ON public.%I', '_rollup_' || p_table_name);
    EXECUTE format('DROP TABLE IF EXISTS lakets_cdf.%I', '_shadow_rollup_' || p_table_name);
    RETURN;
  END IF;
  EXECUTE format('DROP TRIGGER IF EXISTS trg_lakets_sync ON %I.%I', p_schema_name, p_table_name);
  EXECUTE format('DROP TABLE IF EXISTS lakets_cdf.%I', '_shadow_' || p_table_name);
  UPDATE lakets._chronotable_registry SET sync_enabled = false, shadow_table_name = NULL
  WHERE id = (lakets._registered(p_table_name, p_schema_name)).id;
END $$;
