-- The steps that lock the ChronoTable.

-- Settings for a mover's session. The connection check ends the work of a client that was killed.
CREATE OR REPLACE FUNCTION coldtier.prepare_session() RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
  SET statement_timeout = 0;
  SET idle_session_timeout = 0;
  PERFORM set_config('transaction_timeout', '0', false) WHERE current_setting('transaction_timeout', true) IS NOT NULL;
  SET lock_timeout = '5s';
  SET client_min_messages = warning;
  -- A comparison that is made under a lock must see what was committed before it.
  SET default_transaction_isolation = 'read committed';
  BEGIN
    SET client_connection_check_interval = '1s';
  EXCEPTION WHEN invalid_parameter_value THEN
    -- Not every platform has it.
  END;
  RETURN 'true';
END $$;

-- One run at a time works on a ChronoTable. The claim ends with its session, so a killed run leaves none.
CREATE OR REPLACE FUNCTION coldtier.claim(source jsonb) RETURNS jsonb LANGUAGE sql AS $$
  SELECT to_jsonb(pg_try_advisory_lock(hashtext('coldtier'), (source ->> 'parent')::oid::int))
$$;

CREATE OR REPLACE FUNCTION coldtier.release(source jsonb) RETURNS jsonb LANGUAGE sql AS $$
  SELECT to_jsonb(pg_advisory_unlock(hashtext('coldtier'), (source ->> 'parent')::oid::int))
$$;

-- The transactions that hold a lock on a table, and the process of each.
CREATE OR REPLACE FUNCTION coldtier.lockers(of_relation regclass) RETURNS jsonb LANGUAGE sql AS $$
  SELECT coalesce(jsonb_object_agg(virtualtransaction, pid), '{}') FROM pg_locks
  WHERE relation = of_relation AND granted AND pid IS DISTINCT FROM pg_backend_pid()
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
$$;

-- LakeTS makes a dropped chunk again with CREATE TABLE IF NOT EXISTS. Under the chunk's own name a lease satisfies that,
-- and under any other it fails on the overlap. Retention drops by name too, so a name that a live chunk has is no good.
CREATE OR REPLACE FUNCTION coldtier.chunk_name(source jsonb, bounds tstzrange) RETURNS name LANGUAGE plpgsql AS $$
DECLARE
  free_name name;
BEGIN
  SELECT wanted INTO free_name
  FROM pg_class AS parent JOIN pg_namespace ON pg_namespace.oid = relnamespace, lakets._chunk_metadata,
    LATERAL (SELECT substr(chunk_name, length(nspname) + 2)::name) AS named (wanted)
  WHERE parent.oid = (source ->> 'parent')::oid AND chronotable_id = (source ->> 'registryId')::int
    AND status = 'dropped' AND range_start = lower(bounds) AND to_regtype(format('%I.%I', nspname, wanted)) IS NULL
    AND NOT EXISTS (
      SELECT FROM lakets._chunk_metadata AS other
      WHERE other.status <> 'dropped' AND substr(other.chunk_name, length(nspname) + 2)::name = wanted
        AND starts_with(other.chunk_name, nspname || '.'));
  RETURN free_name;
END $$;

CREATE OR REPLACE FUNCTION coldtier.column_names(source jsonb) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
  SELECT ARRAY(SELECT own ->> 'name' FROM jsonb_array_elements(source -> 'columns') AS own)
$$;

-- For a lease whose partition now holds just the chunk's rows. An empty name keeps the place of a dropped column.
CREATE OR REPLACE FUNCTION coldtier.restate(source jsonb, chunk jsonb) RETURNS void LANGUAGE sql AS $$
  UPDATE coldtier.lease SET selections = coldtier.without_values(chunk -> 'selections'),
    columns = ARRAY(
      SELECT CASE WHEN attisdropped THEN '' ELSE attname::text COLLATE "default" END FROM pg_attribute
      WHERE attrelid = relation AND attnum > 0 AND (attisdropped OR attname::text = ANY (coldtier.column_names(source)))
      ORDER BY attnum),
    row_count = (chunk ->> 'rows')::int8, checksum = chunk ->> 'checksum', archive_version = (source ->> 'version')::int8
  WHERE id = chunk ->> 'lease';
  SELECT coldtier.record_values(chunk ->> 'lease', chunk -> 'selections');
$$;

CREATE OR REPLACE FUNCTION coldtier.attach(source jsonb, chunk jsonb, stage_id text, expires timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  staged coldtier.staging;
  final_name name := coldtier.chunk_name(source, coldtier.range_of(chunk));
BEGIN
  DELETE FROM coldtier.staging WHERE id = stage_id AND is_checked RETURNING * INTO STRICT staged;
  IF final_name IS NOT NULL THEN EXECUTE format('ALTER TABLE %s RENAME TO %I', staged.relation, final_name); END IF;
  EXECUTE format('ALTER TABLE %s ATTACH PARTITION %s FOR VALUES FROM (%L) TO (%L)',
    staged.parent, staged.relation, chunk ->> 'from', chunk ->> 'to');
  INSERT INTO coldtier.lease
    (id, table_name, parent, relation, bounds, selections, columns, row_count, checksum, archive_version, expires_at)
  VALUES (
    staged.id, staged.table_name, staged.parent, staged.relation, coldtier.range_of(chunk), coldtier.without_values(chunk -> 'selections'),
    coldtier.column_names(source), (chunk ->> 'rows')::int8, chunk ->> 'checksum', (source ->> 'version')::int8, expires);
  PERFORM coldtier.record_values(staged.id, chunk -> 'selections');
END $$;

-- Takes a planned chunk one step towards its end. `state` starts as {stage, waitSeconds}. The mover passes each result
-- back in until it has `done`, and first runs its `statement`, if any, ignoring a lock timeout there:
-- DETACH … CONCURRENTLY cannot run in a function.
--
-- Replacing a late partition needs the parent's exclusive lock, which is asked for only once the transactions that held
-- the table have ended, and only for 100 ms.
CREATE OR REPLACE FUNCTION coldtier.advance(source jsonb, chunk jsonb, state jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  old coldtier.lease := (SELECT l FROM coldtier.live_leases() AS l WHERE id = chunk ->> 'lease');
  parent regclass := coalesce(old.parent, (source ->> 'parent')::oid);
  late regclass := (SELECT inhrelid FROM pg_inherits WHERE inhrelid = (chunk ->> 'replaces')::oid AND inhparent = parent);
  staged coldtier.staging := (SELECT s FROM coldtier.staging AS s WHERE id = state -> 'stage' ->> 'id');
  is_leaving boolean := chunk ->> 'action' IN ('evict', 'compare');
  expires timestamptz := greatest(old.expires_at, now() + make_interval(secs => (chunk ->> 'keepSeconds')::float8));
  started timestamptz := coalesce((state ->> 'started')::timestamptz, now());
  lockers jsonb := coldtier.lockers(parent);
  is_held boolean := lockers ?| ARRAY(SELECT jsonb_object_keys(state -> 'lockers'));
  pending regclass;
  constraint_name text;
  detail text;
BEGIN
  IF chunk ->> 'action' = 'renew' THEN
    IF chunk -> 'keepsRows' IS DISTINCT FROM 'true' THEN PERFORM coldtier.restate(source, chunk); END IF;
    UPDATE coldtier.lease SET expires_at = expires WHERE id = old.id RETURNING expires_at INTO STRICT expires;
    RETURN jsonb_build_object('done', true, 'expiresAt', coldtier.iso(expires));
  END IF;

  state := state - 'statement' || jsonb_build_object('started', started, 'lockers', lockers);
  BEGIN
    -- Postgres allows one unfinished detach per table. Finishing it waits for old snapshots, and blocks no reader.
    SELECT relation INTO pending FROM coldtier.live_leases(parent) JOIN pg_inherits ON inhrelid = relation
    WHERE old.id IS NOT NULL AND inhdetachpending;
    IF pending IS NOT NULL THEN
      SET LOCAL lock_timeout = '2s';
      EXECUTE format('ALTER TABLE %s DETACH PARTITION %s FINALIZE', parent, pending);
      RETURN state;
    END IF;

    SET LOCAL lock_timeout = '100ms';
    IF NOT is_leaving AND coldtier.is_attached(old.relation) THEN
      IF coldtier.silence(old.relation) THEN RETURN state; END IF;
      PERFORM coldtier.replace_rows(old, staged.relation);
      PERFORM coldtier.drop_staging(staged), coldtier.restate(source, chunk);
      UPDATE coldtier.lease SET expires_at = expires WHERE id = old.id;
      RETURN jsonb_build_object('done', true, 'expiresAt', coldtier.iso(expires));
    END IF;
    -- These steps read whole tables, so they hold no other lock and do not count as waiting.
    IF NOT is_leaving AND coldtier.prepare_foreign_key(parent, staged.relation) THEN RETURN state - 'started' - 'lockers'; END IF;
    IF NOT state ? 'unreferenced' AND coldtier.is_attached(coalesce(late, old.relation))
      AND EXISTS (SELECT FROM coldtier.keys_into(parent))
    THEN
      PERFORM coldtier.require_unreferenced(parent, coalesce(late, old.relation));
      RETURN state - 'started' - 'lockers' || '{"unreferenced": true}';
    END IF;

    IF late IS NOT NULL THEN
      IF is_held THEN RAISE lock_not_available; END IF;
      EXECUTE format('LOCK %s IN SHARE MODE', late);
      PERFORM coldtier.require_late_archived(source, late, staged.relation);
      PERFORM coldtier.drop_partition(parent, late);
    ELSIF coldtier.is_attached(old.relation) AND (SELECT partdefid = 0 FROM pg_partitioned_table WHERE partrelid = parent) THEN
      -- From here on any eviction finishes the job.
      UPDATE coldtier.lease SET expires_at = least(expires_at, now()) WHERE id = old.id;
      IF state -> 'detaching' = 'true' THEN
        state := state - 'detaching';
        RAISE lock_not_available;
      END IF;
      RETURN state || jsonb_build_object(
        'detaching', true, 'statement', format('ALTER TABLE %s DETACH PARTITION %s CONCURRENTLY', parent, old.relation));
    END IF;

    IF old.id IS NOT NULL THEN PERFORM coldtier.drop_partition(parent, old.relation); END IF;
    DELETE FROM coldtier.lease WHERE id = chunk ->> 'lease';
    IF is_leaving THEN
      PERFORM coldtier.drop_staging(staged);
      RETURN '{"done": true}';
    END IF;
    PERFORM coldtier.attach(source, chunk, state -> 'stage' ->> 'id', expires);
    RETURN jsonb_build_object('done', true, 'expiresAt', coldtier.iso(expires));
  EXCEPTION WHEN foreign_key_violation THEN
    GET STACKED DIAGNOSTICS constraint_name = CONSTRAINT_NAME, detail = PG_EXCEPTION_DETAIL;
    IF NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = parent AND conname = constraint_name) THEN RAISE; END IF;
    PERFORM coldtier.refuse_orphans(parent, constraint_name, detail);
  WHEN lock_not_available OR deadlock_detected THEN
    IF clock_timestamp() > started + make_interval(secs => (state ->> 'waitSeconds')::float8) THEN
      PERFORM coldtier.fail('failed', 'LOCK_TIMEOUT',
        format('Other transactions kept %s%s busy for %s s%s.', parent,
          (SELECT ', or a table that shares a foreign key with it,' FROM pg_constraint
           WHERE contype = 'f' AND parent IN (conrelid, confrelid) LIMIT 1), state ->> 'waitSeconds',
          (SELECT ' (process ' || string_agg(DISTINCT value, ', ') || ')' FROM jsonb_each_text(lockers))),
        'Run it again once they have ended: pg_stat_activity shows them. Finished chunks are not loaded again.');
    END IF;
    PERFORM pg_sleep(0.2 + random() * 0.3);
    RETURN state;
  END;
END $$;
