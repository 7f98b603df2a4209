import { expect, test } from "vitest";
import { listSources } from "../../../src/lakets/catalog.ts";
import { type Chunk, inChunk, listChunks, listPartitions } from "../../../src/lakets/chunks.ts";
import { LATE_MARK } from "../../../src/lakets/partitions.ts";
import { openWorld } from "../../support/world.ts";

const part = (name: string, from: string, to: string) =>
  `CREATE TABLE ${name} PARTITION OF metrics FOR VALUES FROM (${from}) TO (${to})`;
const rows = (...times: string[]) =>
  `INSERT INTO metrics (time) VALUES ${times.map((time) => (time ? `('${time}')` : "(NULL)"))}`;
const RECREATE = "SELECT lakets._ensure_partitions(1, 0, 0, '2024-03-02', '2024-03-02')";
const DEFAULT = "CREATE TABLE rest PARTITION OF metrics DEFAULT";

/** The table has chunks for 1 to 4 March, of which the first two are dropped. */
const SHAPES: Record<string, { sql: string[]; chunks: string; type?: string; zone?: string }> = {
  "a chunk created again": {
    sql: [RECREATE, rows("2024-03-02")],
    chunks: "01-02 dropped, 02-03 late, 03-04 hot, 04-05 hot",
  },
  "a late chunk handed back to retention": {
    sql: [
      RECREATE,
      `COMMENT ON TABLE metrics_20240302_000000 IS '${LATE_MARK}'`,
      "UPDATE lakets._chunk_metadata SET status = 'active' WHERE range_start = '2024-03-02'",
    ],
    chunks: "01-02 dropped, 02-03 late, 03-04 hot, 04-05 hot",
  },
  "a wider partition": {
    sql: [part("wide", "'2024-02-27'", "'2024-03-02 12:00'"), rows("2024-02-28", "2024-03-01", "2024-03-02")],
    chunks: "27-01 hot, 01-02 late, 02-02T12 late, 02T12-03 dropped, 03-04 hot, 04-05 hot",
  },
  "a wider partition in place of chunks dropped by hand": {
    sql: ["DROP TABLE metrics_20240303_000000, metrics_20240304_000000", part("wide", "'2024-03-03'", "'2024-03-06'")],
    chunks: "01-02 dropped, 02-03 dropped, 03-04 late, 04-05 late, 05-06 hot",
  },
  "a default partition": {
    sql: [DEFAULT, rows("-infinity", "2024-03-01", "2024-03-09", "infinity", "")],
    chunks: "-01 hot, 01-02 late, 02-03 late, 03-04 hot, 04-05 hot, 05- hot",
  },
  "open ends": {
    sql: [part("a", "MINVALUE", "'2024-03-02'"), part("z", "'2024-03-05'", "MAXVALUE"), rows("-infinity", "infinity")],
    chunks: "-01 hot, 01-02 late, 02-03 dropped, 03-04 hot, 04-05 hot, 05- hot",
  },
  "infinite ends beside a default": {
    sql: [
      part("a", "'0044-03-15 BC'", "'2024-03-01'"),
      part("z", "'2024-03-05'", "'infinity'"),
      DEFAULT,
      rows("-infinity", "0001-01-01 BC", "12000-01-01", "infinity", ""),
    ],
    chunks: "-01 hot, 01-02 late, 02-03 late, 03-04 hot, 04-05 hot, 05- hot",
  },
  "a partition for infinity alone": {
    sql: [part("z", "'infinity'", "MAXVALUE"), rows("infinity")],
    chunks: "01-02 dropped, 02-03 dropped, 03-04 hot, 04-05 hot, 05- late",
  },
  "partitions of a partition, and one in another schema": {
    sql: [
      `${part("split", "'2024-03-05'", "'2024-03-06'")} PARTITION BY LIST (device)`,
      "CREATE TABLE leaf PARTITION OF split DEFAULT; CREATE SCHEMA other",
      part("other.away", "'2024-03-07'", "'2024-03-08'"),
      rows("2024-03-05", "2024-03-07"),
    ],
    chunks: "01-02 dropped, 02-03 dropped, 03-04 hot, 04-05 hot, 05-06 hot, 07-08 hot unmirrored",
  },
  ...Object.fromEntries(
    ["date", "timestamp"].map((type) => [
      `a ${type} column, partitioned from New York`,
      { type, zone: "America/New_York", sql: [RECREATE], chunks: "01-02 dropped, 02-03 late, 03-04 hot, 04-05 hot" },
    ]),
  ),
};

const day = (time: string | null) => time?.slice(8, 13).replace("T00", "") ?? "";
const describe = (chunk: Chunk) =>
  `${day(chunk.from)}-${day(chunk.to)} ${chunk.state}${chunk.state !== "dropped" && !chunk.partition.mirrored ? " unmirrored" : ""}`;

test.each(Object.entries(SHAPES))("every row is in one chunk and one partition: %s", async (_, shape) => {
  const { type = "timestamptz", zone = "UTC" } = shape;
  const world = await openWorld({ lake: "embedded" });
  await world.run(`
    SET LOCAL TimeZone = '${zone}';
    CREATE TABLE metrics (time ${type}, device text) PARTITION BY RANGE (time);
    INSERT INTO lakets._chronotable_registry (schema_name, table_name, time_column, chunk_interval)
    VALUES ('public', 'metrics', 'time', '1 day');
    SELECT lakets._ensure_partitions(1, 0, 0, '2024-03-01', '2024-03-04');
    SELECT lakets.drop_chunks('metrics', now() - '2024-03-03 12:00');
    ${[rows("2024-03-03", "2024-03-04 23:59"), ...shape.sql].join(";\n")};
    ALTER TABLE metrics RENAME time TO "At"`);
  const [chunks, partitions] = await world.lakebase.withConnection(async (connection) => {
    const [source] = await listSources(connection);
    return [await listChunks(connection, source), await listPartitions(connection, source)] as const;
  });
  expect(chunks.map(describe).join(", ")).toBe(shape.chunks);

  const all = await world.rows("metrics");
  const found = async (sources: string[]) => (await Promise.all(sources.map(world.rows))).flat().sort();
  const inChunks = chunks.flatMap((chunk) =>
    chunk.state === "dropped" ? [] : `${chunk.partition.relation} WHERE ${inChunk('"At"', chunk)}`,
  );
  expect(await found(inChunks)).toEqual(all);
  expect(await found(partitions.map(({ relation }) => relation))).toEqual(all);
  for (const { relation, condition } of partitions)
    expect(await world.rows(`metrics WHERE ${condition}`)).toEqual(await world.rows(relation));
});
