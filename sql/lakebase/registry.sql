-- LakeTS finds a ChronoTable and its time column by name, and its registry does not follow a rename.

-- The table's entry, if that has an old name and this role may change it.
CREATE OR REPLACE FUNCTION coldtier.misregistered(parent oid, shadow oid) RETURNS TABLE (id int, name name, time_name name, old_time name)
LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN QUERY
  SELECT entry.id::int, own.relname, coldtier.time_column(parent), time_column::name
  FROM pg_class AS own, pg_class AS held, lakets._chronotable_registry AS entry
  WHERE (own.oid, held.oid) = (parent, shadow) AND sync_enabled AND shadow_table_name::name = held.relname
    AND quote_ident(schema_name) = own.relnamespace::regnamespace::text
    AND (table_name::name, time_column::name) <> (own.relname, coldtier.time_column(parent))
    AND has_table_privilege('lakets._chronotable_registry', 'UPDATE') AND has_table_privilege('lakets._rollup_registry', 'UPDATE');
EXCEPTION WHEN insufficient_privilege OR undefined_table OR invalid_schema_name THEN
  -- The mirror asks too, and must not fail.
END $$;

CREATE OR REPLACE FUNCTION coldtier.register_names(parent oid, shadow oid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  own record;
BEGIN
  FOR own IN SELECT * FROM coldtier.misregistered(parent, shadow) LOOP
    UPDATE lakets._chronotable_registry SET table_name = own.name, time_column = own.time_name WHERE id = own.id;
    UPDATE lakets._rollup_registry SET source_time_column = own.time_name
    WHERE source_chronotable_id = own.id AND source_time_column = own.old_time;
  END LOOP;
END $$;
