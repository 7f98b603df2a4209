CREATE TABLE public.metrics_20240301_000000 (
    "time" timestamp with time zone NOT NULL,
    device text,
    value double precision,
    level text,
    CONSTRAINT coldtier_f89bb72ff91f CHECK ((("time" IS NOT NULL) AND ("time" >= '2024-03-01 00:00:00+00'::timestamp with time zone) AND ("time" < '2024-03-02 00:00:00+00'::timestamp with time zone)))
);
ALTER TABLE ONLY public.metrics ATTACH PARTITION public.metrics_20240301_000000 FOR VALUES FROM ('2024-03-01 00:00:00+00') TO ('2024-03-02 00:00:00+00');
INSERT INTO public.metrics_20240301_000000 ("time", device, value, level) VALUES ('2024-03-01 02:00:00+00', 'd2', NULL, NULL);
INSERT INTO public.metrics_20240301_000000 ("time", device, value, level) VALUES ('2024-03-01 01:00:00+00', 'd1', 1.5, '1');
INSERT INTO public.metrics_20240301_000000 ("time", device, value, level) VALUES ('2024-03-01 01:00:00+00', 'd1', 1.5, '1');
CREATE INDEX coldtier_f89bb72ff91f_metrics_time_idx ON public.metrics_20240301_000000 USING btree ("time" DESC);
ALTER INDEX public.metrics_time_idx ATTACH PARTITION public.coldtier_f89bb72ff91f_metrics_time_idx;
CREATE TRIGGER coldtier_no_truncate BEFORE TRUNCATE ON public.metrics_20240301_000000 FOR EACH STATEMENT EXECUTE FUNCTION coldtier.refuse_write();
CREATE TRIGGER coldtier_read_only BEFORE INSERT OR DELETE OR UPDATE ON public.metrics_20240301_000000 FOR EACH ROW EXECUTE FUNCTION coldtier.refuse_write();
INSERT INTO coldtier.lease (id, table_name, parent, relation, bounds, selections, columns, row_count, checksum, archive_version, loaded_at, loaded_by, expires_at) VALUES ('f89bb72ff91f', 'metrics', 'public.metrics', 'public.metrics_20240301_000000', '["2024-03-01 00:00:00+00","2024-03-02 00:00:00+00")', '[{"to": "2024-03-02T00:00:00Z", "from": "2024-03-01T00:00:00Z", "match": {}}]', '{time,device,value,level}', 3, '1632775825187276454', 8, '2026-12-26 20:54:29.324645+00', 'owner', '2027-01-02 20:54:29.324645+00');
