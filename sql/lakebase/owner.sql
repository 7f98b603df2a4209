-- Anyone may read the schema's tables. Only the owners of a row's `parent` may write that row.
DO $$
DECLARE
  ledger regclass;
BEGIN
  FOR ledger IN
    SELECT oid FROM pg_class
    WHERE oid = ANY ('{coldtier.gate, coldtier.clearance, coldtier.write, coldtier.prune, coldtier.dropped, coldtier.pairing, coldtier.shortfall, coldtier.alignment}'::regclass[])
      AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = pg_class.oid AND tgname = 'owners_write')
  LOOP
    EXECUTE format('CREATE TRIGGER owners_write BEFORE INSERT OR UPDATE OR DELETE ON %s
      FOR EACH ROW EXECUTE FUNCTION coldtier.owners_write()', ledger);
    EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO PUBLIC', ledger);
    EXECUTE format('ALTER TABLE %s OWNER TO %s', ledger, (SELECT relowner::regrole FROM pg_class WHERE oid = 'coldtier.lease'::regclass));
  END LOOP;
END $$;

-- Queued rows are the application's own, so no default privilege may open them.
DO $$
DECLARE
  statement text;
BEGIN
  FOR statement IN
    SELECT format('REVOKE ALL ON coldtier.queued_row FROM %s', CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
    FROM pg_class, aclexplode(relacl) WHERE oid = 'coldtier.queued_row'::regclass AND grantee <> relowner
    UNION ALL
    SELECT format('ALTER TABLE %s OWNER TO %s', own.oid::regclass, lease.relowner::regrole) FROM pg_class AS own, pg_class AS lease
    WHERE own.oid IN ('coldtier.queued_row'::regclass, 'coldtier.queue'::regclass) AND lease.oid = 'coldtier.lease'::regclass
      AND own.relowner <> lease.relowner
  LOOP
    EXECUTE statement;
  END LOOP;
END $$;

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

-- The mirror calls them as a table's owner, whatever the default privileges.
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA coldtier TO PUBLIC;
