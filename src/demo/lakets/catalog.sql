-- A small stand-in for LakeTS, for the demo and the tests. It has LakeTS' catalog, function names and known faults.

CREATE SCHEMA lakets;
CREATE SCHEMA lakets_cdf;

CREATE TABLE lakets._version (version text NOT NULL, installed_at timestamptz DEFAULT now(), modules text[]);
INSERT INTO lakets._version (version) VALUES ('0.1.3');

CREATE TABLE lakets._chronotable_registry (
  id serial PRIMARY KEY,
  schema_name text NOT NULL,
  table_name text NOT NULL,
  time_column text NOT NULL,
  chunk_interval interval NOT NULL,
  space_column text,
  space_partitions int,
  tiering_enabled boolean DEFAULT false,
  retention_interval interval,
  shadow_table_name text,
  sync_enabled boolean DEFAULT false,
  last_synced_lsn bigint,
  created_at timestamptz DEFAULT now(),
  UNIQUE (schema_name, table_name)
);

CREATE TABLE lakets._chunk_metadata (
  id serial PRIMARY KEY,
  chronotable_id int NOT NULL REFERENCES lakets._chronotable_registry ON DELETE CASCADE,
  chunk_name text UNIQUE,
  range_start timestamptz NOT NULL,
  range_end timestamptz NOT NULL,
  status text NOT NULL DEFAULT 'active' CHECK (status IN ('active', 'tiered', 'dropped')),
  row_count bigint,
  size_bytes bigint,
  tiered_at timestamptz,
  last_write_lsn pg_lsn,
  created_at timestamptz DEFAULT now(),
  last_modified_at timestamptz,
  UNIQUE (chronotable_id, range_start)
);

CREATE TABLE lakets._policy_registry (
  id serial PRIMARY KEY,
  chronotable_id int NOT NULL REFERENCES lakets._chronotable_registry ON DELETE CASCADE,
  policy_type text NOT NULL,
  config jsonb NOT NULL,
  enabled boolean DEFAULT true,
  last_run_at timestamptz,
  created_at timestamptz DEFAULT now()
);

CREATE TABLE lakets._rollup_registry (
  id serial PRIMARY KEY,
  name text NOT NULL UNIQUE,
  source_chronotable_id int REFERENCES lakets._chronotable_registry ON DELETE CASCADE,
  rollup_table text NOT NULL,
  realtime_view text,
  bucket_interval interval NOT NULL,
  refresh_lag interval DEFAULT '1 hour',
  watermark timestamptz,
  query_text text NOT NULL,
  last_refreshed_at timestamptz,
  created_at timestamptz DEFAULT now(),
  sync_enabled boolean DEFAULT false,
  shadow_table_name text,
  bucket_column text DEFAULT 'bucket',
  source_time_column text,
  predicate_injection boolean DEFAULT false,
  depends_on int[] DEFAULT '{}'
);

CREATE TABLE lakets._rollup_invalidation_log (
  id bigserial PRIMARY KEY,
  rollup_id int NOT NULL REFERENCES lakets._rollup_registry ON DELETE CASCADE,
  bucket_start timestamptz NOT NULL,
  invalidated_at timestamptz DEFAULT now(),
  UNIQUE (rollup_id, bucket_start)
);

CREATE TABLE lakets._lvc_registry (
  id serial PRIMARY KEY,
  chronotable_id int NOT NULL UNIQUE REFERENCES lakets._chronotable_registry ON DELETE CASCADE,
  cache_table_name text NOT NULL,
  key_columns text[] NOT NULL,
  value_columns text[] NOT NULL,
  enabled boolean DEFAULT true,
  created_at timestamptz DEFAULT now()
);

CREATE FUNCTION lakets._registered(p_table_name text, p_schema_name text) RETURNS lakets._chronotable_registry
LANGUAGE plpgsql STABLE AS $$
DECLARE
  entry lakets._chronotable_registry;
BEGIN
  SELECT * INTO entry FROM lakets._chronotable_registry WHERE table_name = p_table_name AND schema_name = p_schema_name;
  IF NOT FOUND THEN RAISE EXCEPTION '%.% is not a ChronoTable', p_schema_name, p_table_name; END IF;
  RETURN entry;
END $$;

-- The grid starts at 2000-01-01 in the session's zone.
CREATE FUNCTION lakets._floor(width interval, moment timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE AS $$ SELECT date_bin(width, moment, '2000-01-01'::timestamptz) $$;

CREATE FUNCTION lakets._each(pattern text, names text[]) RETURNS text
LANGUAGE sql IMMUTABLE AS $$ SELECT string_agg(format(pattern, name), ', ') FROM unnest(names) AS name $$;
