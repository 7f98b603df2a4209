import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect, test } from "vitest";
import { backfill, doctor, status } from "../../../src/index.ts";
import type { Lakebase } from "../../../src/lakebase/lakebase.ts";
import { listSources } from "../../../src/lakets/catalog.ts";
import { listPartitions } from "../../../src/lakets/chunks.ts";
import { holdAll } from "../../../src/lakets/holds.ts";
import { openDatabase, queryOn } from "../../support/database.ts";
import { projectOn, setting } from "../../support/lake.ts";
import { openArchived, openFilled, RETENTION } from "../../support/synced.ts";
import { READINGS } from "../../support/world.ts";

test("doctor and status keep each backend small over hundreds of hot chunks", async () => {
  const world = await openArchived({
    table: { from: "2023-01-01" },
    fill: "INSERT INTO metrics SELECT day, 'd', 1 FROM generate_series(timestamptz '2023-01-01Z', '2024-03-04Z', '1 day') AS day",
  });
  const peaks: number[] = [];
  // Linux's record of the backend's own peak. Reading it takes the superuser.
  const lakebase: Lakebase = {
    ...world.admin,
    withConnection: (work) =>
      world.admin.withConnection(async (connection) => {
        const result = await work(connection);
        const [{ kb }] = await connection.query(
          "SELECT substring(pg_read_file('/proc/self/status') FROM 'VmHWM:\\s+(\\d+)')::int AS kb",
        );
        peaks.push(Number(kb) / 1024);
        return result;
      }),
  };
  const project = projectOn(world.lake, { lakebase });
  expect(await doctor(project)).toMatchObject({ findings: [], problems: [] });
  expect((await status(project, { maxLag: "1h" })).tables).toMatchObject([{ problem: undefined }]);
  expect(peaks.length).toBeGreaterThan(0);
  expect(Math.max(...peaks)).toBeLessThan(100);
});

test("a backfill releases the holds that a dump and restore has carried over", async () => {
  const world = await openFilled({ fill: `${RETENTION}; ${READINGS}` });
  await world.lakebase.withConnection(async (connection) => {
    const [source] = await listSources(connection);
    await holdAll(connection, source, await listPartitions(connection, source), undefined);
  });
  const restored = await openDatabase();
  try {
    const tool = (name: string) => join(setting("COLDTIER_TEST_POSTGRES_BIN"), name);
    const input = execFileSync(tool("pg_dump"), [String(world.url)]);
    execFileSync(tool("psql"), ["-q", "-v", "ON_ERROR_STOP=1", String(restored.url)], { input });
    const drop = () => queryOn(restored.lakebase, "SELECT lakets.drop_chunks('metrics', '30 days') AS n");
    expect(await drop()).toEqual([{ n: 0 }]);

    await backfill(projectOn(world.lake, { lakebase: restored.lakebase }), { table: "metrics" });
    const unstamped = "SELECT FROM lakets._chunk_metadata WHERE range_end < '2025-01-01' AND last_write_lsn IS NULL";
    expect([await queryOn(restored.lakebase, unstamped), await drop()]).toEqual([[], [{ n: 4 }]]);
  } finally {
    await restored.close();
  }
});
