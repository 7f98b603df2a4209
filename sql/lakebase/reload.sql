-- A reload changes the rows of the attached partition in one transaction, so every snapshot has the old rows or the new.

-- Whether a session that is not coldtier's waits for ours to lock a table, so that writers queue behind it.
CREATE OR REPLACE FUNCTION coldtier.is_awaited() RETURNS boolean LANGUAGE sql AS $$
  SELECT pg_stat_clear_snapshot();
  SELECT EXISTS (
    SELECT FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
    WHERE CASE WHEN NOT granted AND locktype = 'relation' AND application_name IS DISTINCT FROM 'coldtier'
        AND mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
      THEN pg_backend_pid() = ANY (pg_blocking_pids(pid)) END)
$$;

-- Switches off the row triggers through which a reload would leave a trace, and says whether any was on. That shuts
-- writers out until it commits, so it is a step of its own. They stay off, as a lease takes no other write.
CREATE OR REPLACE FUNCTION coldtier.silence(relation regclass) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  changes text;
BEGIN
  -- From here on no trigger is added or enabled.
  EXECUTE format('LOCK %s IN ROW EXCLUSIVE MODE', relation);
  SELECT string_agg(format('DISABLE TRIGGER %I', tgname), ', ') INTO changes FROM pg_trigger
  WHERE tgrelid = relation AND NOT tgisinternal AND tgenabled <> 'D' AND tgname NOT IN ('coldtier_read_only', 'coldtier_no_truncate');
  IF changes IS NOT NULL THEN EXECUTE format('ALTER TABLE %s %s', relation, changes); END IF;
  RETURN changes IS NOT NULL;
END $$;

-- Locks the partition's rows, so that none is pointed at between this check and its delete, which might cascade.
CREATE OR REPLACE FUNCTION coldtier.require_deletable(parent regclass, relation regclass) RETURNS void
LANGUAGE plpgsql SET row_security = off AS $$
BEGIN
  IF NOT EXISTS (SELECT FROM coldtier.keys_into(parent)) THEN RETURN; END IF;
  PERFORM coldtier.fail('check', 'ROWS_REFERENCED',
    format('The foreign key %I may point at this chunk from %s, which this role cannot read.', conname, coldtier.name_of(conrelid)),
    format('The chunk was kept. Have an administrator run: GRANT SELECT ON %s TO %I;', coldtier.name_of(conrelid), current_user))
  FROM coldtier.keys_into(parent) WHERE NOT has_table_privilege(conrelid, 'SELECT');
  EXECUTE format('SELECT count(*) FROM (SELECT FROM %s FOR UPDATE) AS locked', relation);
  PERFORM coldtier.require_unreferenced(parent, relation);
END $$;

-- Gives a silenced lease the staged rows. It writes only those that differ, in batches between which it gives way.
CREATE OR REPLACE FUNCTION coldtier.replace_rows(held coldtier.lease, staged regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  columns text := (SELECT string_agg(quote_ident(name), ', ') FROM unnest(coldtier.written_columns(held.relation)) AS name);
  copies text := format(
    'SELECT ctid AS place, line, row_number() OVER (PARTITION BY line) AS copy
     FROM (SELECT ctid, ROW(%s)::text COLLATE "C" AS line FROM ', columns);
  -- Rows that point at each other must arrive in one statement.
  batch_rows int := CASE WHEN held.parent IN (SELECT conrelid FROM coldtier.keys_into(held.parent)) THEN 2147483647 ELSE 5000 END;
  batch record;
  constraint_name text;
BEGIN
  SET CONSTRAINTS ALL IMMEDIATE;
  PERFORM set_config('coldtier.reloading', held.relation::oid::text, true);
  FOR batch IN EXECUTE format($differences$
    SELECT is_new, part, array_agg(place) AS places
    FROM (
      SELECT is_new, place, (row_number() OVER (PARTITION BY is_new ORDER BY place) - 1) / $1 AS part
      FROM (
        SELECT leased.place IS NULL AS is_new, coalesce(leased.place, wanted.place) AS place
        FROM (%1$s %2$s) AS lines) AS leased FULL JOIN (%1$s %3$s) AS lines) AS wanted USING (line, copy)
        WHERE leased.place IS NULL OR wanted.place IS NULL) AS differing) AS numbered
    GROUP BY is_new, part ORDER BY is_new, part$differences$, copies, held.relation, staged) USING batch_rows
  LOOP
    IF coldtier.is_awaited() THEN RAISE lock_not_available; END IF;
    IF batch.is_new THEN
      EXECUTE format('INSERT INTO %1$s (%3$s) OVERRIDING SYSTEM VALUE SELECT %3$s FROM %2$s WHERE ctid = ANY ($1)',
        held.relation, staged, columns) USING batch.places;
    ELSE
      IF batch.part = 0 THEN PERFORM coldtier.require_deletable(held.parent, held.relation); END IF;
      EXECUTE format('DELETE FROM %s WHERE ctid = ANY ($1)', held.relation) USING batch.places;
    END IF;
  END LOOP;
  PERFORM set_config('coldtier.reloading', '', true);
  EXECUTE format('ANALYZE (SKIP_LOCKED) %s', held.relation);
EXCEPTION WHEN check_violation OR not_null_violation OR foreign_key_violation THEN
  GET STACKED DIAGNOSTICS constraint_name = CONSTRAINT_NAME;
  -- The staged rows have passed every valid constraint but the foreign keys.
  IF EXISTS (SELECT FROM pg_constraint WHERE conrelid = held.parent AND conname = constraint_name AND convalidated) THEN RAISE; END IF;
  PERFORM coldtier.fail('failed', 'VALUE_REFUSED',
    format('The archive has rows that break a NOT VALID constraint, and only a new lease can take those: %s.', SQLERRM),
    format('The lease was kept. Remove it with %s, and re-heat all that you need of this chunk at once.',
      coldtier.command('evict', held.table_name, '--from', coldtier.iso(lower(held.bounds)), '--to', coldtier.iso(upper(held.bounds)))));
END $$;
