-- Whichever member of the schema's owner upgrades it, the owner itself must be able to do so next time.
DO $$
DECLARE
  statement text;
BEGIN
  FOR statement IN
    SELECT format('ALTER FUNCTION %s OWNER TO %s', pg_proc.oid::regprocedure, relowner::regrole)
    FROM pg_proc JOIN pg_class ON pg_class.oid = 'coldtier.lease'::regclass AND pronamespace = relnamespace
    WHERE proowner <> relowner AND pg_has_role(proowner, 'USAGE') AND pg_has_role(relowner, 'SET')
  LOOP
    EXECUTE statement;
  END LOOP;
END $$;
