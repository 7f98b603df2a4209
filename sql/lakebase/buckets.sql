-- LakeTS marks no bucket as dirty that starts in a dropped chunk. A late partition that coldtier hands back to retention
-- makes its chunk an active one again, so this trigger keeps LakeTS from recomputing such a bucket from the late rows.

CREATE OR REPLACE FUNCTION coldtier.spare_bucket() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN CASE WHEN NOT EXISTS (
    SELECT FROM lakets._rollup_registry AS rollup
    JOIN lakets._chronotable_registry AS entry ON entry.id = source_chronotable_id,
    LATERAL (
      SELECT * FROM lakets._chunk_metadata
      WHERE chronotable_id = entry.id AND range_start <= NEW.bucket_start ORDER BY range_start DESC LIMIT 1) AS chunk
    WHERE rollup.id = NEW.rollup_id AND NEW.bucket_start < chunk.range_end AND EXISTS (
      SELECT FROM pg_class JOIN pg_namespace AS own ON own.oid = relnamespace
      WHERE nspname = schema_name::name AND relname = substr(chunk_name, length(schema_name) + 2)::name
        AND obj_description(pg_class.oid, 'pg_class') = 'coldtier: late rows of a dropped chunk')
  ) THEN NEW END;
END $$;

-- All tables share the trigger. A restore, which knows that a bucket is whole, gets past it by the setting.
CREATE OR REPLACE FUNCTION coldtier.spare_buckets(of_chronotable int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF EXISTS (SELECT FROM lakets._rollup_registry WHERE source_chronotable_id = of_chronotable)
    AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgfoid = 'coldtier.spare_bucket'::regproc)
  THEN
    CREATE TRIGGER coldtier_spare_bucket BEFORE INSERT ON lakets._rollup_invalidation_log FOR EACH ROW
    WHEN (current_setting('coldtier.whole_buckets', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION coldtier.spare_bucket();
  END IF;
END $$;
