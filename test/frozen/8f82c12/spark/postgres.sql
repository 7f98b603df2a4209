CREATE TABLE lakets_cdf._shadow_levels (
    "time" timestamp with time zone NOT NULL,
    device text,
    value double precision
);
ALTER TABLE ONLY lakets_cdf._shadow_levels REPLICA IDENTITY FULL;
CREATE TABLE lakets_cdf._shadow_metrics (
    "time" timestamp with time zone NOT NULL,
    device text,
    reading double precision
);
ALTER TABLE ONLY lakets_cdf._shadow_metrics REPLICA IDENTITY FULL;
CREATE TABLE public.levels (
    "time" timestamp with time zone NOT NULL,
    device text,
    value double precision
)
PARTITION BY RANGE ("time");
CREATE TABLE public.levels_20240302_000000 (
    "time" timestamp with time zone NOT NULL,
    device text,
    value double precision
);
CREATE TABLE public.metrics (
    "time" timestamp with time zone NOT NULL,
    device text,
    reading double precision
)
PARTITION BY RANGE ("time");
CREATE TABLE public.metrics_20240301_000000 (
    "time" timestamp with time zone NOT NULL,
    device text,
    reading double precision,
    CONSTRAINT coldtier_2cac8b02b36c CHECK ((("time" IS NOT NULL) AND ("time" >= '2024-03-01 00:00:00+00'::timestamp with time zone) AND ("time" < '2024-03-02 00:00:00+00'::timestamp with time zone)))
);
CREATE TABLE public.metrics_20240303_000000 (
    "time" timestamp with time zone NOT NULL,
    device text,
    reading double precision
);
CREATE TABLE public.metrics_20240306_000000 (
    "time" timestamp with time zone NOT NULL,
    device text,
    reading double precision
);
CREATE TABLE public.metrics_20240307_000000 (
    "time" timestamp with time zone NOT NULL,
    device text,
    reading double precision
);
ALTER TABLE ONLY public.levels ATTACH PARTITION public.levels_20240302_000000 FOR VALUES FROM ('2024-03-02 00:00:00+00') TO ('2024-03-03 00:00:00+00');
ALTER TABLE ONLY public.metrics ATTACH PARTITION public.metrics_20240301_000000 FOR VALUES FROM ('2024-03-01 00:00:00+00') TO ('2024-03-02 00:00:00+00');
ALTER TABLE ONLY public.metrics ATTACH PARTITION public.metrics_20240303_000000 FOR VALUES FROM ('2024-03-03 00:00:00+00') TO ('2024-03-04 00:00:00+00');
ALTER TABLE ONLY public.metrics ATTACH PARTITION public.metrics_20240306_000000 FOR VALUES FROM ('2024-03-06 00:00:00+00') TO ('2024-03-07 00:00:00+00');
ALTER TABLE ONLY public.metrics ATTACH PARTITION public.metrics_20240307_000000 FOR VALUES FROM ('2024-03-07 00:00:00+00') TO ('2024-03-08 00:00:00+00');
INSERT INTO lakets_cdf._shadow_levels ("time", device, value) VALUES ('2024-03-02 01:00:00+00', 'd1', 3);
INSERT INTO lakets_cdf._shadow_metrics ("time", device, reading) VALUES ('2024-03-05 01:00:00+00', 'd1', 5.5);
INSERT INTO lakets_cdf._shadow_metrics ("time", device, reading) VALUES ('2024-03-06 01:00:00+00', 'd1', 6.5);
INSERT INTO lakets_cdf._shadow_metrics ("time", device, reading) VALUES ('2024-03-03 01:00:00+00', 'd1', 3.5);
INSERT INTO lakets_cdf._shadow_metrics ("time", device, reading) VALUES ('2024-03-03 02:00:00+00', 'd2', 3.25);
INSERT INTO lakets_cdf._shadow_metrics ("time", device, reading) VALUES ('2024-03-07 02:00:00+00', 'd2', 7.75);
INSERT INTO lakets_cdf._shadow_metrics ("time", device, reading) VALUES ('2024-03-07 01:00:00+00', 'd1', 7);
INSERT INTO public.levels_20240302_000000 ("time", device, value) VALUES ('2024-03-02 01:00:00+00', 'd1', 3);
INSERT INTO public.metrics_20240301_000000 ("time", device, reading) VALUES ('2024-03-01 01:00:00+00', 'd1', 1.5);
INSERT INTO public.metrics_20240301_000000 ("time", device, reading) VALUES ('2024-03-01 01:00:00+00', 'd1', 1.5);
INSERT INTO public.metrics_20240303_000000 ("time", device, reading) VALUES ('2024-03-03 01:00:00+00', 'd1', 3.5);
INSERT INTO public.metrics_20240303_000000 ("time", device, reading) VALUES ('2024-03-03 02:00:00+00', 'd2', 3.25);
INSERT INTO public.metrics_20240306_000000 ("time", device, reading) VALUES ('2024-03-06 01:00:00+00', 'd1', 6.5);
INSERT INTO public.metrics_20240307_000000 ("time", device, reading) VALUES ('2024-03-07 02:00:00+00', 'd2', 7.75);
INSERT INTO public.metrics_20240307_000000 ("time", device, reading) VALUES ('2024-03-07 01:00:00+00', 'd1', 7);
CREATE INDEX metrics_time_idx ON ONLY public.metrics USING btree ("time" DESC);
CREATE INDEX coldtier_01a2d0ddf3a1_metrics_time_idx ON public.metrics_20240303_000000 USING btree ("time" DESC);
CREATE INDEX coldtier_2cac8b02b36c_metrics_time_idx ON public.metrics_20240301_000000 USING btree ("time" DESC);
CREATE INDEX levels_time_idx ON ONLY public.levels USING btree ("time" DESC);
CREATE INDEX levels_20240302_000000_time_idx ON public.levels_20240302_000000 USING btree ("time" DESC);
CREATE INDEX metrics_20240306_000000_time_idx ON public.metrics_20240306_000000 USING btree ("time" DESC);
CREATE INDEX metrics_20240307_000000_time_idx ON public.metrics_20240307_000000 USING btree ("time" DESC);
ALTER INDEX public.metrics_time_idx ATTACH PARTITION public.coldtier_01a2d0ddf3a1_metrics_time_idx;
ALTER INDEX public.metrics_time_idx ATTACH PARTITION public.coldtier_2cac8b02b36c_metrics_time_idx;
ALTER INDEX public.levels_time_idx ATTACH PARTITION public.levels_20240302_000000_time_idx;
ALTER INDEX public.metrics_time_idx ATTACH PARTITION public.metrics_20240306_000000_time_idx;
ALTER INDEX public.metrics_time_idx ATTACH PARTITION public.metrics_20240307_000000_time_idx;
CREATE TRIGGER coldtier_no_truncate BEFORE TRUNCATE ON public.metrics_20240301_000000 FOR EACH STATEMENT EXECUTE FUNCTION coldtier.refuse_write('');
CREATE TRIGGER coldtier_read_only BEFORE INSERT OR DELETE OR UPDATE ON public.metrics_20240301_000000 FOR EACH ROW EXECUTE FUNCTION coldtier.refuse_write('');
CREATE TRIGGER coldtier_watch AFTER INSERT OR DELETE OR UPDATE ON public.levels_20240302_000000 FOR EACH ROW EXECUTE FUNCTION coldtier.note_write();
ALTER TABLE public.levels_20240302_000000 ENABLE ALWAYS TRIGGER coldtier_watch;
CREATE TRIGGER coldtier_watch AFTER INSERT OR DELETE OR UPDATE ON public.metrics_20240306_000000 FOR EACH ROW EXECUTE FUNCTION coldtier.note_write();
ALTER TABLE public.metrics_20240306_000000 ENABLE ALWAYS TRIGGER coldtier_watch;
CREATE TRIGGER coldtier_watch AFTER INSERT OR DELETE OR UPDATE ON public.metrics_20240307_000000 FOR EACH ROW EXECUTE FUNCTION coldtier.note_write();
ALTER TABLE public.metrics_20240307_000000 ENABLE ALWAYS TRIGGER coldtier_watch;
CREATE TRIGGER coldtier_watch_truncate AFTER TRUNCATE ON public.levels_20240302_000000 FOR EACH STATEMENT EXECUTE FUNCTION coldtier.note_write();
ALTER TABLE public.levels_20240302_000000 ENABLE ALWAYS TRIGGER coldtier_watch_truncate;
CREATE TRIGGER coldtier_watch_truncate AFTER TRUNCATE ON public.metrics_20240306_000000 FOR EACH STATEMENT EXECUTE FUNCTION coldtier.note_write();
ALTER TABLE public.metrics_20240306_000000 ENABLE ALWAYS TRIGGER coldtier_watch_truncate;
CREATE TRIGGER coldtier_watch_truncate AFTER TRUNCATE ON public.metrics_20240307_000000 FOR EACH STATEMENT EXECUTE FUNCTION coldtier.note_write();
ALTER TABLE public.metrics_20240307_000000 ENABLE ALWAYS TRIGGER coldtier_watch_truncate;
CREATE TRIGGER trg_lakets_sync AFTER INSERT OR DELETE OR UPDATE ON public.levels FOR EACH ROW EXECUTE FUNCTION lakets._mirror_19023();
CREATE TRIGGER trg_lakets_sync AFTER INSERT OR DELETE OR UPDATE ON public.metrics FOR EACH ROW EXECUTE FUNCTION lakets._mirror_18942();
CREATE TRIGGER trg_lakets_tier_lsn_delete AFTER DELETE ON public.levels REFERENCING OLD TABLE AS written FOR EACH STATEMENT EXECUTE FUNCTION lakets._stamp();
CREATE TRIGGER trg_lakets_tier_lsn_delete AFTER DELETE ON public.metrics REFERENCING OLD TABLE AS written FOR EACH STATEMENT EXECUTE FUNCTION lakets._stamp();
CREATE TRIGGER trg_lakets_tier_lsn_insert AFTER INSERT ON public.levels REFERENCING NEW TABLE AS written FOR EACH STATEMENT EXECUTE FUNCTION lakets._stamp();
CREATE TRIGGER trg_lakets_tier_lsn_insert AFTER INSERT ON public.metrics REFERENCING NEW TABLE AS written FOR EACH STATEMENT EXECUTE FUNCTION lakets._stamp();
CREATE TRIGGER trg_lakets_tier_lsn_update AFTER UPDATE ON public.levels REFERENCING NEW TABLE AS written FOR EACH STATEMENT EXECUTE FUNCTION lakets._stamp();
CREATE TRIGGER trg_lakets_tier_lsn_update AFTER UPDATE ON public.metrics REFERENCING NEW TABLE AS written FOR EACH STATEMENT EXECUTE FUNCTION lakets._stamp();
GRANT USAGE ON SCHEMA lakets_cdf TO application;
GRANT USAGE ON SCHEMA public TO application;
GRANT SELECT,INSERT,DELETE ON TABLE lakets_cdf._shadow_levels TO application;
GRANT SELECT,INSERT,DELETE ON TABLE lakets_cdf._shadow_metrics TO application;
GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.levels TO application;
GRANT SELECT ON TABLE public.levels_20240302_000000 TO application;
GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.metrics TO application;
GRANT SELECT ON TABLE public.metrics_20240301_000000 TO application;
GRANT SELECT ON TABLE public.metrics_20240303_000000 TO application;
GRANT SELECT ON TABLE public.metrics_20240306_000000 TO application;
GRANT SELECT ON TABLE public.metrics_20240307_000000 TO application;
INSERT INTO coldtier.clearance (chunk_id, parent, stamp, relations, storage, columns, watch, proof, obstacle, since) VALUES (12, 'public.metrics', '0/109', '{public.metrics_20240307_000000}', 'c5e227685ca63193cd93c24023c78ca6', '847c5e1c1f4677e2282f65fe1d9a6b8a', '3c861ce8-a945-44c6-8a25-88666c3041aa', '{"to": "2024-03-08T00:00:00.000000Z", "lsn": "0/87", "run": 13, "from": "2024-03-07T00:00:00.000000Z", "rows": 2, "archive": "spark_catalog.frozen_cold.metrics_archive", "columns": [{"name": "time", "type": "TIMESTAMP", "since": 1}, {"name": "device", "type": "STRING", "since": 1}, {"name": "value", "type": "DOUBLE", "since": 1}], "checksum": "1179292087399356309", "generation": 2}', NULL, '2027-01-03 01:58:19.689325+00');
INSERT INTO coldtier.clearance (chunk_id, parent, stamp, relations, storage, columns, watch, proof, obstacle, since) VALUES (9, 'public.metrics', '0/4B', '{18994}', 'bfe46033e8565fe055f333a48808b4ca', '847c5e1c1f4677e2282f65fe1d9a6b8a', 'a4a23bff-6012-40a1-b8ae-923b8277274f', '{"to": "2024-03-05T00:00:00.000000Z", "lsn": "0/87", "run": 13, "from": "2024-03-04T00:00:00.000000Z", "rows": 2, "archive": "spark_catalog.frozen_cold.metrics_archive", "columns": [{"name": "time", "type": "TIMESTAMP", "since": 1}, {"name": "device", "type": "STRING", "since": 1}, {"name": "value", "type": "DOUBLE", "since": 1}], "checksum": "390697393384487595", "generation": 2}', NULL, '2027-01-03 01:58:19.595903+00');
INSERT INTO coldtier.clearance (chunk_id, parent, stamp, relations, storage, columns, watch, proof, obstacle, since) VALUES (10, 'public.metrics', '0/4B', '{19000}', '6bad7ca26453f56571e724f2ab1a6929', '847c5e1c1f4677e2282f65fe1d9a6b8a', '24dc338d-0816-438a-8a99-8d70cd468ffe', '{"to": "2024-03-06T00:00:00.000000Z", "lsn": "0/87", "run": 13, "from": "2024-03-05T00:00:00.000000Z", "rows": 1, "archive": "spark_catalog.frozen_cold.metrics_archive", "columns": [{"name": "time", "type": "TIMESTAMP", "since": 1}, {"name": "device", "type": "STRING", "since": 1}, {"name": "value", "type": "DOUBLE", "since": 1}], "checksum": "965069643920059813", "generation": 2}', NULL, '2027-01-03 01:58:19.620043+00');
INSERT INTO coldtier.clearance (chunk_id, parent, stamp, relations, storage, columns, watch, proof, obstacle, since) VALUES (11, 'public.metrics', '0/4B', '{public.metrics_20240306_000000}', 'a88a457f12f3d3bf4b86d2dc53d72d64', '847c5e1c1f4677e2282f65fe1d9a6b8a', 'e16ab20b-d387-464c-872c-eaff94806f0f', '{"to": "2024-03-07T00:00:00.000000Z", "lsn": "0/87", "run": 13, "from": "2024-03-06T00:00:00.000000Z", "rows": 1, "archive": "spark_catalog.frozen_cold.metrics_archive", "columns": [{"name": "time", "type": "TIMESTAMP", "since": 1}, {"name": "device", "type": "STRING", "since": 1}, {"name": "value", "type": "DOUBLE", "since": 1}], "checksum": "778574567214565646", "generation": 2}', NULL, '2027-01-03 01:58:19.662101+00');
INSERT INTO coldtier.clearance (chunk_id, parent, stamp, relations, storage, columns, watch, proof, obstacle, since) VALUES (8, 'public.metrics', '0/C3', NULL, NULL, NULL, NULL, NULL, NULL, '2027-01-03 02:01:19.291055+00');
INSERT INTO coldtier.clearance (chunk_id, parent, stamp, relations, storage, columns, watch, proof, obstacle, since) VALUES (19, 'public.levels', '0/F5', '{public.levels_20240302_000000}', 'fe1760df40c0465280eb2922e65899a1', 'f38ab77dae0dc35082a691e4266820f8', 'f92d5259-0fe8-4114-843e-3c2f9d73df34', '{"to": "2024-03-03T00:00:00.000000Z", "lsn": "0/4B", "run": 4, "from": "2024-03-02T00:00:00.000000Z", "rows": 1, "archive": "spark_catalog.frozen_cold.levels_archive", "columns": [{"name": "time", "type": "TIMESTAMP", "since": 1}, {"name": "device", "type": "STRING", "since": 1}, {"name": "value", "type": "DOUBLE", "since": 1}], "checksum": "782043188805465471", "generation": 1}', NULL, '2027-01-03 01:54:08.477502+00');
INSERT INTO coldtier.gate (chronotable_id, parent, table_name) VALUES (2, 'public.levels', 'levels');
INSERT INTO coldtier.gate (chronotable_id, parent, table_name) VALUES (1, 'public.metrics', 'metrics');
INSERT INTO coldtier.lease (id, table_name, parent, relation, bounds, selections, columns, row_count, checksum, archive_version, loaded_at, loaded_by, expires_at) VALUES ('2cac8b02b36c', 'metrics', 'public.metrics', 'public.metrics_20240301_000000', '["2024-03-01 00:00:00+00","2024-03-02 00:00:00+00")', '[{"to": "2024-03-02T00:00:00Z", "from": "2024-03-01T00:00:00Z", "match": {"device": ["d1"]}}]', '{time,device,reading}', 2, '1815003030338784816', 13, '2027-01-03 02:01:34.464951+00', 'owner', '2027-01-10 02:01:34.464951+00');
INSERT INTO coldtier.prune (parent, shadow, lsn) VALUES ('public.levels', 'lakets_cdf._shadow_levels', '0/2D');
INSERT INTO coldtier.prune (parent, shadow, lsn) VALUES ('public.metrics', 'lakets_cdf._shadow_metrics', '0/87');
INSERT INTO coldtier.write (relation, xid, parent) VALUES ('public.metrics_20240307_000000', '1796', 'public.metrics');
INSERT INTO coldtier.write (relation, xid, parent) VALUES ('public.levels_20240302_000000', '1797', 'public.levels');
INSERT INTO coldtier.write (relation, xid, parent) VALUES ('public.metrics_20240307_000000', '1798', 'public.metrics');
INSERT INTO lakets._chronotable_registry (id, schema_name, table_name, time_column, chunk_interval, space_column, space_partitions, tiering_enabled, retention_interval, shadow_table_name, sync_enabled, last_synced_lsn, created_at) VALUES (2, 'public', 'levels', 'time', '1 day', NULL, NULL, true, NULL, '_shadow_levels', true, NULL, '2027-01-03 01:44:54.101994+00');
INSERT INTO lakets._chronotable_registry (id, schema_name, table_name, time_column, chunk_interval, space_column, space_partitions, tiering_enabled, retention_interval, shadow_table_name, sync_enabled, last_synced_lsn, created_at) VALUES (1, 'public', 'metrics', 'time', '1 day', NULL, NULL, true, NULL, '_shadow_metrics', true, NULL, '2027-01-03 01:44:53.963439+00');
INSERT INTO lakets._chunk_metadata (id, chronotable_id, chunk_name, range_start, range_end, status, row_count, size_bytes, tiered_at, last_write_lsn, created_at, last_modified_at) VALUES (20, 1, 'public.metrics_19200101_000000', '1920-01-01 00:00:00+00', '1920-01-02 00:00:00+00', 'dropped', NULL, NULL, NULL, '0/5', '2027-01-03 01:44:54.222065+00', NULL);
INSERT INTO lakets._chunk_metadata (id, chronotable_id, chunk_name, range_start, range_end, status, row_count, size_bytes, tiered_at, last_write_lsn, created_at, last_modified_at) VALUES (6, 1, 'public.metrics_20240301_000000', '2024-03-01 00:00:00+00', '2024-03-02 00:00:00+00', 'dropped', NULL, NULL, NULL, '0/5', '2027-01-03 01:44:54.013131+00', NULL);
INSERT INTO lakets._chunk_metadata (id, chronotable_id, chunk_name, range_start, range_end, status, row_count, size_bytes, tiered_at, last_write_lsn, created_at, last_modified_at) VALUES (18, 2, 'public.levels_20240301_000000', '2024-03-01 00:00:00+00', '2024-03-02 00:00:00+00', 'dropped', NULL, NULL, NULL, '0/5', '2027-01-03 01:44:54.159195+00', NULL);
INSERT INTO lakets._chunk_metadata (id, chronotable_id, chunk_name, range_start, range_end, status, row_count, size_bytes, tiered_at, last_write_lsn, created_at, last_modified_at) VALUES (11, 1, 'public.metrics_20240306_000000', '2024-03-06 00:00:00+00', '2024-03-07 00:00:00+00', 'active', NULL, NULL, NULL, '0/87', '2027-01-03 01:44:54.013131+00', NULL);
INSERT INTO lakets._chunk_metadata (id, chronotable_id, chunk_name, range_start, range_end, status, row_count, size_bytes, tiered_at, last_write_lsn, created_at, last_modified_at) VALUES (7, 1, 'public.metrics_20240302_000000', '2024-03-02 00:00:00+00', '2024-03-03 00:00:00+00', 'dropped', NULL, NULL, NULL, '0/87', '2027-01-03 01:44:54.013131+00', NULL);
INSERT INTO lakets._chunk_metadata (id, chronotable_id, chunk_name, range_start, range_end, status, row_count, size_bytes, tiered_at, last_write_lsn, created_at, last_modified_at) VALUES (8, 1, 'public.metrics_20240303_000000', '2024-03-03 00:00:00+00', '2024-03-04 00:00:00+00', 'active', NULL, NULL, NULL, NULL, '2027-01-03 01:44:54.013131+00', NULL);
INSERT INTO lakets._chunk_metadata (id, chronotable_id, chunk_name, range_start, range_end, status, row_count, size_bytes, tiered_at, last_write_lsn, created_at, last_modified_at) VALUES (19, 2, 'public.levels_20240302_000000', '2024-03-02 00:00:00+00', '2024-03-03 00:00:00+00', 'active', NULL, NULL, NULL, NULL, '2027-01-03 01:44:54.159195+00', NULL);
INSERT INTO lakets._chunk_metadata (id, chronotable_id, chunk_name, range_start, range_end, status, row_count, size_bytes, tiered_at, last_write_lsn, created_at, last_modified_at) VALUES (12, 1, 'public.metrics_20240307_000000', '2024-03-07 00:00:00+00', '2024-03-08 00:00:00+00', 'active', NULL, NULL, NULL, NULL, '2027-01-03 01:44:54.013131+00', NULL);
INSERT INTO lakets._chunk_metadata (id, chronotable_id, chunk_name, range_start, range_end, status, row_count, size_bytes, tiered_at, last_write_lsn, created_at, last_modified_at) VALUES (9, 1, 'public.metrics_20240304_000000', '2024-03-04 00:00:00+00', '2024-03-05 00:00:00+00', 'dropped', NULL, NULL, NULL, '0/87', '2027-01-03 01:44:54.013131+00', NULL);
INSERT INTO lakets._chunk_metadata (id, chronotable_id, chunk_name, range_start, range_end, status, row_count, size_bytes, tiered_at, last_write_lsn, created_at, last_modified_at) VALUES (10, 1, 'public.metrics_20240305_000000', '2024-03-05 00:00:00+00', '2024-03-06 00:00:00+00', 'dropped', NULL, NULL, NULL, '0/87', '2027-01-03 01:44:54.013131+00', NULL);
INSERT INTO lakets._policy_registry (id, chronotable_id, policy_type, config, enabled, last_run_at, created_at) VALUES (2, 2, 'tiered_retention', '{"drop_after": "18250 days", "tier_after": "1 day"}', true, '2027-01-03 01:49:08.67832+00', '2027-01-03 01:44:54.222065+00');
INSERT INTO lakets._policy_registry (id, chronotable_id, policy_type, config, enabled, last_run_at, created_at) VALUES (1, 1, 'tiered_retention', '{"drop_after": "18250 days", "tier_after": "1 day"}', true, '2027-01-03 02:02:13.944737+00', '2027-01-03 01:44:54.222065+00');
SELECT pg_catalog.setval('lakets._chronotable_registry_id_seq', 2, true);
SELECT pg_catalog.setval('lakets._chunk_metadata_id_seq', 21, true);
SELECT pg_catalog.setval('lakets._lvc_registry_id_seq', 1, false);
SELECT pg_catalog.setval('lakets._policy_registry_id_seq', 2, true);
SELECT pg_catalog.setval('lakets._rollup_invalidation_log_id_seq', 1, false);
SELECT pg_catalog.setval('lakets._rollup_registry_id_seq', 1, false);
CREATE TRIGGER coldtier_gate AFTER UPDATE OF status ON lakets._chunk_metadata FOR EACH ROW WHEN (((new.status = 'dropped'::text) AND (old.status <> 'dropped'::text))) EXECUTE FUNCTION coldtier.hold_chunk();
CREATE TRIGGER coldtier_gate_delete AFTER DELETE ON lakets._chunk_metadata FOR EACH ROW WHEN ((old.status <> 'dropped'::text)) EXECUTE FUNCTION coldtier.hold_chunk();
CREATE TRIGGER coldtier_gate_stamp BEFORE UPDATE OF last_write_lsn ON lakets._chunk_metadata FOR EACH ROW WHEN (((new.range_end <= now()) AND (new.last_write_lsn IS NOT NULL) AND (new.status <> 'dropped'::text))) EXECUTE FUNCTION coldtier.hide_stamp();
