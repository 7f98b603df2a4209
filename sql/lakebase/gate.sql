-- The gate: LakeTS may drop a chunk of a gated table only while it is cleared.
--
-- LakeTS drops a partition and marks its record `dropped` in one subtransaction, so a trigger on that record can undo
-- the drop. A chunk is first watched, then checked, then cleared; a write at any time after the first step shuts it.

CREATE TABLE IF NOT EXISTS coldtier.gate (
  chronotable_id int PRIMARY KEY,
  parent regclass NOT NULL,
  table_name text NOT NULL
);

-- One row for each chunk that has ended, until it is sealed.
CREATE TABLE IF NOT EXISTS coldtier.clearance (
  chunk_id int PRIMARY KEY,
  parent regclass NOT NULL,
  -- LakeTS' own last_write_lsn. Its record has none while the chunk is shut, so that retention asks for no lock.
  stamp pg_lsn,
  -- The partition and those beneath it, and how they and the table's columns were when the watch began.
  relations regclass[],
  storage text,
  columns text,
  watch uuid,
  -- The archive's count and checksum. NULL until it is cleared.
  proof jsonb,
  -- Why it is not, and since when it has been as it is.
  obstacle jsonb,
  since timestamptz NOT NULL DEFAULT now()
);

-- Its RollUps' buckets have been marked as dirty since its last write.
ALTER TABLE coldtier.clearance ADD IF NOT EXISTS is_recounted boolean NOT NULL DEFAULT false;

-- One row for each transaction that has written to a watched partition. No two writers touch the same row.
CREATE TABLE IF NOT EXISTS coldtier.write (
  relation regclass NOT NULL,
  xid xid8 NOT NULL,
  parent regclass NOT NULL,
  PRIMARY KEY (relation, xid)
);

-- The WAL position of each shadow's last prune, which the next one waits for the feed to pass.
CREATE TABLE IF NOT EXISTS coldtier.prune (
  parent regclass PRIMARY KEY,
  shadow regclass NOT NULL,
  lsn pg_lsn NOT NULL
);

-- When the gate first let each chunk go. What LakeTS makes of its buckets after that lacks its rows.
CREATE TABLE IF NOT EXISTS coldtier.dropped (
  parent regclass NOT NULL,
  bounds tstzrange NOT NULL,
  lsn pg_lsn NOT NULL,
  dropped_at timestamptz NOT NULL,
  -- The proof of its last drop, which may be a late partition's. Any later row is one of the present partition.
  proof jsonb NOT NULL,
  PRIMARY KEY (parent, bounds)
);

-- The functions that the application's writes set off run as the schema's owner, so that no writer needs a grant.
CREATE OR REPLACE FUNCTION coldtier.is_noted(written oid) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  INSERT INTO coldtier.write VALUES (written, pg_current_xact_id(), coalesce(pg_partition_root(written), written))
  ON CONFLICT DO NOTHING;
  RETURN true;
END $$;

GRANT EXECUTE ON FUNCTION coldtier.is_noted(oid) TO PUBLIC;

CREATE OR REPLACE FUNCTION coldtier.note_write() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  PERFORM coldtier.is_noted(TG_RELID);
  RETURN NULL;
END $$;

-- Changes with any change of a column, even one that rewrites its values and keeps its type.
CREATE OR REPLACE FUNCTION coldtier.columns_version(parent regclass) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT md5(string_agg(xmin::text, ',' ORDER BY attnum)) FROM pg_catalog.pg_attribute WHERE attrelid = parent AND attnum > 0
$$;

-- Changes when a partition gains a part, or its watch is switched off, however briefly.
CREATE OR REPLACE FUNCTION coldtier.storage_version(relation regclass) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT md5(string_agg(concat_ws(':', relid::oid, watch.oid, watch.xmin, coalesce(noting.oid, 0)), ',' ORDER BY relid::oid, watch.oid))
  FROM pg_partition_tree(relation)
  LEFT JOIN pg_trigger AS watch ON tgrelid = relid AND tgfoid = 'coldtier.note_write'::regproc
  LEFT JOIN pg_constraint AS noting ON conrelid = relid AND conname = 'coldtier_watch'
$$;

CREATE OR REPLACE FUNCTION coldtier.is_unwritten(own coldtier.clearance) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT NOT EXISTS (SELECT FROM coldtier.write WHERE relation = ANY (own.relations))
$$;

CREATE OR REPLACE FUNCTION coldtier.is_cleared(own coldtier.clearance) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT coalesce(own.proof IS NOT NULL AND own.columns = coldtier.columns_version(own.parent) AND coldtier.is_unwritten(own), false)
$$;

CREATE OR REPLACE FUNCTION coldtier.holds_exclusively(of_relation regclass) RETURNS boolean LANGUAGE sql AS $$
  SELECT EXISTS (
    SELECT FROM pg_catalog.pg_locks WHERE pid = pg_backend_pid() AND relation = of_relation AND mode = 'AccessExclusiveLock')
$$;

-- A RollUp that has yet to count the rows of this range: a bucket there is dirty, or a refresh has deleted it to compute it
-- again. A refresh takes the last two buckets and leaves their entries in the log, so those are dirty only if written since.
CREATE OR REPLACE FUNCTION coldtier.awaiting_rollup(of_chronotable int, bounds tstzrange) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
  RETURN (
    SELECT min(name) FROM lakets._rollup_registry AS rollup
    WHERE source_chronotable_id = of_chronotable AND (
      EXISTS (
        SELECT FROM lakets._rollup_invalidation_log
        WHERE rollup_id = rollup.id AND tstzrange(bucket_start, bucket_start + bucket_interval) && bounds
          AND (bucket_start >= watermark - bucket_interval AND invalidated_at <= last_refreshed_at) IS NOT true)
      OR upper(bounds) > watermark - bucket_interval AND EXISTS (
        SELECT FROM pg_locks
        WHERE relation = to_regclass(format('public.%I', rollup_table)) AND mode = 'RowExclusiveLock' AND pid <> pg_backend_pid()
          AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))));
END $$;

-- A write to another chunk can dirty a cleared one's bucket. The drop of a late partition leaves its chunk's time on record.
CREATE OR REPLACE FUNCTION coldtier.let_drop(gate coldtier.gate, chunk text, bounds tstzrange, proof jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  awaiting text := coldtier.awaiting_rollup(gate.chronotable_id, bounds);
BEGIN
  IF awaiting IS NOT NULL THEN
    RAISE 'coldtier''s gate holds the chunk %: the RollUp % has yet to be refreshed there', chunk, awaiting;
  END IF;
  INSERT INTO coldtier.dropped VALUES (gate.parent, bounds, pg_current_wal_insert_lsn(), clock_timestamp(), proof)
  ON CONFLICT ON CONSTRAINT dropped_pkey DO UPDATE SET proof = excluded.proof;
END $$;

CREATE OR REPLACE FUNCTION coldtier.hold_chunk() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  gate coldtier.gate := (SELECT g FROM coldtier.gate AS g WHERE chronotable_id = OLD.chronotable_id);
  own coldtier.clearance := (SELECT c FROM coldtier.clearance AS c WHERE chunk_id = OLD.id);
BEGIN
  IF gate.parent IS NULL THEN RETURN NULL; END IF;
  -- Until the chunk is sealed, only its record tells a late partition there from the whole chunk.
  IF OLD.status = 'dropped' THEN
    IF own.proof IS NULL THEN RETURN NULL; END IF;
    RAISE 'coldtier''s gate holds the record of the dropped chunk % until it is sealed', OLD.chunk_name
    USING HINT = 'Run coldtier maintain, and then this again.';
  END IF;
  -- An older snapshot would miss the latest writes.
  IF current_setting('transaction_isolation') NOT LIKE 'read %committed' THEN
    RAISE 'coldtier''s gate lets chunks of % go only at READ COMMITTED', gate.table_name;
  END IF;
  -- The lock shows that it was the watched partition that went, and not another of its name.
  IF coldtier.is_cleared(own) AND coldtier.holds_exclusively(own.relations[1]) THEN
    PERFORM coldtier.let_drop(gate, OLD.chunk_name, tstzrange(OLD.range_start, OLD.range_end), own.proof);
    RETURN NULL;
  END IF;
  -- A record whose partition went long ago is only being tidied.
  IF NOT coldtier.holds_exclusively(gate.parent) AND NOT EXISTS (
    SELECT FROM pg_inherits JOIN pg_class ON oid = inhrelid
    WHERE inhparent = gate.parent AND relname = substr(OLD.chunk_name, strpos(OLD.chunk_name, '.') + 1)::name)
  THEN RETURN NULL; END IF;
  RAISE 'coldtier''s gate holds the chunk %: the archive is not yet proved to have its rows', OLD.chunk_name
  USING HINT = 'coldtier maintain clears chunks, and takes the gate away under `gate: false`.';
END $$;

CREATE OR REPLACE FUNCTION coldtier.hide_stamp() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  gated regclass := (SELECT parent FROM coldtier.gate WHERE chronotable_id = NEW.chronotable_id);
BEGIN
  IF gated IS NULL OR (SELECT coldtier.is_cleared(c) FROM coldtier.clearance AS c WHERE chunk_id = NEW.id) THEN RETURN NEW; END IF;
  INSERT INTO coldtier.clearance (chunk_id, parent, stamp) VALUES (NEW.id, gated, NEW.last_write_lsn)
  ON CONFLICT (chunk_id) DO UPDATE SET stamp = excluded.stamp;
  NEW.last_write_lsn := NULL;
  RETURN NEW;
END $$;

CREATE OR REPLACE FUNCTION coldtier.gate_works() RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT count(*) = 3 FROM pg_trigger
  WHERE tgrelid = to_regclass('lakets._chunk_metadata') AND tgenabled IN ('O', 'A')
    AND tgfoid IN ('coldtier.hold_chunk'::regproc, 'coldtier.hide_stamp'::regproc)
$$;

-- All gated tables share the triggers. The conditions keep them from running for a write to a current chunk.
CREATE OR REPLACE FUNCTION coldtier.install_gate(of_chronotable int, of_parent regclass, called text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF NOT coldtier.gate_works() THEN
    CREATE OR REPLACE TRIGGER coldtier_gate AFTER UPDATE OF status ON lakets._chunk_metadata FOR EACH ROW
    WHEN (NEW.status = 'dropped' AND OLD.status <> 'dropped') EXECUTE FUNCTION coldtier.hold_chunk();
    CREATE OR REPLACE TRIGGER coldtier_gate_delete AFTER DELETE ON lakets._chunk_metadata FOR EACH ROW
    EXECUTE FUNCTION coldtier.hold_chunk();
    CREATE OR REPLACE TRIGGER coldtier_gate_stamp BEFORE UPDATE OF last_write_lsn ON lakets._chunk_metadata FOR EACH ROW
    WHEN (NEW.range_end <= now() AND NEW.last_write_lsn IS NOT NULL AND NEW.status <> 'dropped') EXECUTE FUNCTION coldtier.hide_stamp();
  END IF;
  -- LakeTS may have been installed afresh, and numbers its chunks from 1 again.
  DELETE FROM coldtier.gate WHERE parent = of_parent OR chronotable_id = of_chronotable;
  DELETE FROM coldtier.clearance
  WHERE (parent = of_parent) <> (chunk_id IN (SELECT id FROM lakets._chunk_metadata WHERE chronotable_id = of_chronotable));
  INSERT INTO coldtier.gate VALUES (of_chronotable, of_parent, called);
END $$;

-- Before revision 7, that trigger passed over dropped chunks.
DO $$
BEGIN
  IF EXISTS (SELECT FROM pg_trigger WHERE tgname = 'coldtier_gate_delete' AND tgqual IS NOT NULL AND has_table_privilege(tgrelid, 'TRIGGER')) THEN
    CREATE OR REPLACE TRIGGER coldtier_gate_delete AFTER DELETE ON lakets._chunk_metadata FOR EACH ROW
    EXECUTE FUNCTION coldtier.hold_chunk();
  END IF;
END $$;

-- Takes a chunk's clearance back, and with it the stamp. LakeTS' record is locked first, as it is by a writer.
CREATE OR REPLACE FUNCTION coldtier.shut_chunk(chunk int, of_parent regclass, why jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  stamped pg_lsn;
BEGIN
  SELECT last_write_lsn INTO stamped FROM lakets._chunk_metadata WHERE id = chunk AND status <> 'dropped' FOR NO KEY UPDATE;
  INSERT INTO coldtier.clearance AS own (chunk_id, parent, stamp, obstacle) VALUES (chunk, of_parent, stamped, why)
  ON CONFLICT (chunk_id) DO UPDATE SET proof = NULL, obstacle = coalesce(why, own.obstacle),
    stamp = CASE WHEN own.proof IS NULL THEN coalesce(stamped, own.stamp) ELSE own.stamp END,
    since = CASE WHEN own.proof IS NULL THEN own.since ELSE now() END;
  UPDATE lakets._chunk_metadata SET last_write_lsn = NULL WHERE id = chunk AND stamped IS NOT NULL;
END $$;

-- The same for every partition that was not cleared for that archive. A dropped chunk keeps its proof.
CREATE OR REPLACE FUNCTION coldtier.shut_chunks(of_parent regclass, spared_archive text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM coldtier.shut_chunk(chunk_id, parent, NULL) FROM coldtier.clearance
  WHERE parent = of_parent AND proof IS NOT NULL AND proof ->> 'archive' IS DISTINCT FROM spared_archive
    AND EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = relations[1]);
END $$;

-- Setting the watch waits for the partition's users. The notes that this deletes are of committed writes, which
-- a check that begins afterwards sees. It returns what `clear_chunk` asks for, so that a check cannot outlive its watch.
CREATE OR REPLACE FUNCTION coldtier.watch_chunk(chunk int, of_parent regclass, partition regclass) RETURNS uuid
LANGUAGE plpgsql AS $$
DECLARE
  own coldtier.clearance := (SELECT c FROM coldtier.clearance AS c WHERE chunk_id = chunk);
  parts regclass[] := ARRAY(SELECT relid FROM pg_partition_tree(partition) ORDER BY level);
  leaf regclass;
  token uuid := gen_random_uuid();
BEGIN
  IF own.storage IS DISTINCT FROM coldtier.storage_version(partition) THEN
    FOR leaf IN SELECT relid FROM pg_partition_tree(partition) WHERE isleaf LOOP
      -- A loader may disable triggers, and cannot disable a constraint. NOT VALID spares the scan.
      EXECUTE format('ALTER TABLE %1$s DROP CONSTRAINT IF EXISTS coldtier_watch,
          ADD CONSTRAINT coldtier_watch CHECK (coldtier.is_noted(tableoid)) NOT VALID;
        CREATE OR REPLACE TRIGGER coldtier_watch AFTER DELETE ON %1$s
          FOR EACH ROW EXECUTE FUNCTION coldtier.note_write();
        CREATE OR REPLACE TRIGGER coldtier_watch_truncate AFTER TRUNCATE ON %1$s EXECUTE FUNCTION coldtier.note_write();
        ALTER TABLE %1$s ENABLE ALWAYS TRIGGER coldtier_watch, ENABLE ALWAYS TRIGGER coldtier_watch_truncate', leaf);
    END LOOP;
  END IF;
  PERFORM coldtier.shut_chunk(chunk, of_parent, NULL);
  DELETE FROM coldtier.write WHERE relation = ANY (parts || own.relations);
  UPDATE coldtier.clearance SET relations = parts, watch = token, storage = coldtier.storage_version(partition),
    is_recounted = is_recounted AND NOT FOUND AND storage IS NOT DISTINCT FROM coldtier.storage_version(partition),
    columns = coldtier.columns_version(of_parent), since = CASE WHEN relations[1] <> partition THEN now() ELSE since END
  WHERE chunk_id = chunk;
  RETURN token;
END $$;

-- False if the chunk was written to, or watched anew. `passed` is a stamp that LakeTS' own gate lets through.
CREATE OR REPLACE FUNCTION coldtier.clear_chunk(chunk int, token uuid, agreed jsonb, passed pg_lsn) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  own coldtier.clearance;
BEGIN
  PERFORM FROM lakets._chunk_metadata WHERE id = chunk FOR NO KEY UPDATE;
  UPDATE coldtier.clearance AS c SET proof = agreed, obstacle = NULL, since = now()
  WHERE chunk_id = chunk AND watch = token AND coldtier.is_unwritten(c) AND columns = coldtier.columns_version(parent)
    AND storage = coldtier.storage_version(relations[1])
  RETURNING * INTO own;
  UPDATE lakets._chunk_metadata SET last_write_lsn = passed WHERE id = own.chunk_id;
  -- A chunk that was restored is whole again.
  DELETE FROM coldtier.dropped USING lakets._chunk_metadata
  WHERE id = own.chunk_id AND parent = own.parent AND bounds <@ tstzrange(range_start, range_end)
    AND obj_description(own.relations[1], 'pg_class') IS DISTINCT FROM 'coldtier: late rows of a dropped chunk';
  RETURN own.chunk_id IS NOT NULL;
END $$;

-- Gives the chunks LakeTS' own stamps back. Only the owner of LakeTS' catalog can drop the shared triggers.
CREATE OR REPLACE FUNCTION coldtier.remove_gate(of_parent regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  watch record;
BEGIN
  DELETE FROM coldtier.gate WHERE parent = of_parent;
  FOR watch IN
    SELECT tgname, tgrelid::regclass AS relation FROM pg_trigger
    WHERE tgfoid = 'coldtier.note_write'::regproc AND pg_partition_root(tgrelid) = of_parent
    UNION ALL
    SELECT tgname, tgrelid::regclass FROM pg_trigger
    WHERE tgfoid IN ('coldtier.hold_chunk'::regproc, 'coldtier.hide_stamp'::regproc) AND coldtier.may_manage(tgrelid::regclass)
      AND NOT EXISTS (SELECT FROM coldtier.gate)
  LOOP
    EXECUTE format('DROP TRIGGER %I ON %s', watch.tgname, watch.relation);
    IF watch.tgname = 'coldtier_watch' THEN
      EXECUTE format('ALTER TABLE %s DROP CONSTRAINT IF EXISTS coldtier_watch', watch.relation);
    END IF;
  END LOOP;
  WITH gone AS (DELETE FROM coldtier.clearance WHERE parent = of_parent RETURNING chunk_id, stamp)
  UPDATE lakets._chunk_metadata SET last_write_lsn = stamp FROM gone WHERE id = chunk_id AND status <> 'dropped';
  DELETE FROM coldtier.write WHERE parent = of_parent;
  DELETE FROM coldtier.dropped WHERE parent = of_parent;
END $$;
