-- Policies, and the gate: a chunk may go once the feed has passed the WAL position of its last write.

CREATE FUNCTION lakets._cdf_committed_lsn(p_shadow_name text) RETURNS pg_lsn LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT committed_lsn FROM wal2delta.tables
    WHERE table_oid = to_regclass('lakets_cdf.' || quote_ident(p_shadow_name)) AND status = 'STREAMING');
EXCEPTION WHEN undefined_table OR invalid_schema_name OR insufficient_privilege THEN
  RETURN NULL;
END $$;

CREATE FUNCTION lakets._stamp() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
  entry lakets._chronotable_registry;
BEGIN
  SELECT * INTO entry FROM lakets._chronotable_registry WHERE (schema_name, table_name) = (TG_TABLE_SCHEMA, TG_TABLE_NAME);
  IF NOT FOUND THEN RETURN NULL; END IF;
  EXECUTE format(
    'UPDATE lakets._chunk_metadata SET last_write_lsn = pg_current_wal_lsn()
     WHERE chronotable_id = $1 AND range_start IN (SELECT lakets._floor($2, %I) FROM written)', entry.time_column)
  USING entry.id, entry.chunk_interval;
  RETURN NULL;
END $$;

CREATE FUNCTION lakets._add_policy(p_table_name text, p_schema_name text, kind text, settings jsonb) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
  entry lakets._chronotable_registry := lakets._registered(p_table_name, p_schema_name);
  operation text;
  policy int;
BEGIN
  IF kind = 'tiering' AND EXISTS (SELECT FROM lakets._policy_registry WHERE chronotable_id = entry.id AND policy_type = kind) THEN
    RAISE EXCEPTION '%.% has a tiering policy already', p_schema_name, p_table_name;
  END IF;
  -- Plain retention installs no stamps, and nor did tiered retention before 0.1.2. On a synced table they defer for ever.
  IF kind = 'retention' THEN
    UPDATE lakets._chronotable_registry SET retention_interval = (settings ->> 'drop_after')::interval WHERE id = entry.id;
  ELSIF kind = 'tiering' OR EXISTS (SELECT FROM lakets._version WHERE string_to_array(version, '.')::int[] >= '{0,1,2}') THEN
    UPDATE lakets._chronotable_registry SET tiering_enabled = true WHERE id = entry.id;
    FOREACH operation IN ARRAY ARRAY['insert', 'update', 'delete'] LOOP
      EXECUTE format(
        'CREATE OR REPLACE TRIGGER trg_lakets_tier_lsn_%1$s AFTER %1$s ON %2$I.%3$I REFERENCING %4$s TABLE AS written
         FOR EACH STATEMENT EXECUTE FUNCTION lakets._stamp()',
        operation, p_schema_name, p_table_name, CASE operation WHEN 'delete' THEN 'OLD' ELSE 'NEW' END);
    END LOOP;
    UPDATE lakets._chunk_metadata SET last_write_lsn = pg_current_wal_lsn()
    WHERE chronotable_id = entry.id AND status = 'active' AND last_write_lsn IS NULL;
  END IF;
  INSERT INTO lakets._policy_registry (chronotable_id, policy_type, config) VALUES (entry.id, kind, settings)
  RETURNING id INTO policy;
  RETURN policy;
END $$;

CREATE FUNCTION lakets.add_retention_policy(p_table_name text, p_drop_after interval, p_schema_name text DEFAULT 'public')
RETURNS int LANGUAGE sql AS $$
  SELECT lakets._add_policy(p_table_name, p_schema_name, 'retention', jsonb_build_object('drop_after', p_drop_after))
$$;

CREATE FUNCTION lakets.add_tiering_policy(p_table_name text, p_after interval, p_schema_name text DEFAULT 'public')
RETURNS int LANGUAGE sql AS $$
  SELECT lakets._add_policy(p_table_name, p_schema_name, 'tiering', jsonb_build_object('after', p_after))
$$;

-- The stamp triggers go too, whichever policy still needs them.
CREATE FUNCTION lakets.remove_tiering_policy(p_table_name text, p_schema_name text DEFAULT 'public') RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  entry int := (lakets._registered(p_table_name, p_schema_name)).id;
  operation text;
BEGIN
  DELETE FROM lakets._policy_registry WHERE chronotable_id = entry AND policy_type = 'tiering';
  UPDATE lakets._chronotable_registry SET tiering_enabled = false WHERE id = entry;
  FOREACH operation IN ARRAY ARRAY['insert', 'update', 'delete'] LOOP
    EXECUTE format('DROP TRIGGER IF EXISTS trg_lakets_tier_lsn_%s ON %I.%I', operation, p_schema_name, p_table_name);
  END LOOP;
END $$;

CREATE FUNCTION lakets.add_tiered_retention_policy(
  p_table_name text, p_tier_after interval, p_drop_after interval, p_schema_name text DEFAULT 'public'
) RETURNS int LANGUAGE sql AS $$
  SELECT lakets._add_policy(
    p_table_name, p_schema_name, 'tiered_retention',
    jsonb_build_object('tier_after', p_tier_after, 'drop_after', p_drop_after))
$$;

CREATE FUNCTION lakets.tier_chunk(p_chunk_name text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  UPDATE lakets._chunk_metadata AS chunk SET status = 'tiered', tiered_at = now()
  FROM lakets._chronotable_registry AS entry
  WHERE entry.id = chunk.chronotable_id AND chunk_name = p_chunk_name AND status = 'active'
    AND lakets._cdf_committed_lsn(entry.shadow_table_name) >= last_write_lsn;
  RETURN FOUND;
END $$;

CREATE FUNCTION lakets.untier_chunk(p_chunk_name text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  UPDATE lakets._chunk_metadata SET status = 'active', tiered_at = NULL WHERE chunk_name = p_chunk_name AND status = 'tiered';
  IF NOT FOUND THEN RAISE EXCEPTION '% is not tiered', p_chunk_name; END IF;
END $$;

CREATE FUNCTION lakets.execute_retention(
  p_table_name text, p_schema_name text DEFAULT 'public', p_force boolean DEFAULT false
) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
  entry lakets._chronotable_registry := lakets._registered(p_table_name, p_schema_name);
  policy lakets._policy_registry;
  gated boolean;
  dropped int;
BEGIN
  SELECT * INTO policy FROM lakets._policy_registry WHERE chronotable_id = entry.id AND enabled AND config ? 'drop_after';
  IF NOT FOUND THEN RETURN 0; END IF;
  gated := NOT p_force AND (entry.sync_enabled OR policy.policy_type = 'tiered_retention');
  SELECT coalesce(sum(lakets._drop_chunk(chunk, p_schema_name)), 0) INTO dropped FROM lakets._chunk_metadata AS chunk
  WHERE chronotable_id = entry.id AND status <> 'dropped' AND range_end <= now() - (policy.config ->> 'drop_after')::interval
    AND (NOT gated OR lakets._cdf_committed_lsn(entry.shadow_table_name) >= last_write_lsn);
  UPDATE lakets._policy_registry SET last_run_at = now() WHERE id = policy.id;
  RETURN dropped;
END $$;
