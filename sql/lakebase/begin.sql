-- Two installs at once take turns, and a saved script never undoes a later one.
DO $$
BEGIN
  PERFORM pg_advisory_xact_lock(hashtext('coldtier'), 0);
  IF to_regproc('coldtier.revision') IS NOT NULL AND to_regproc('coldtier.version') IS NOT NULL THEN
    IF (coldtier.version(), coldtier.revision()) > (:version, :revision) THEN
      RAISE 'the coldtier schema is newer than this script';
    END IF;
  END IF;
END $$;

-- A dump holds the lease table for as long as it runs, and readers would queue behind an upgrade that waits for it.
SET LOCAL lock_timeout = '5s';
SET LOCAL client_min_messages = warning;
