import { readdirSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { DuckDBInstance } from "@duckdb/node-api";
import { expect, test } from "vitest";
import { erase, refresh, reheatInto, restore } from "../../../src/index.ts";
import { literal, qualified, sql } from "../../../src/sql/fragment.ts";
import { deletes, inserts, openArchive, reading } from "../../support/archive.ts";
import { days, openTended, type Tended } from "../../support/tended.ts";
import { text } from "../../support/time-travel.ts";

const FILL = `
  INSERT INTO metrics
  SELECT timestamptz '2024-03-01Z' + hour * interval '1 hour', (ARRAY['d1', 'acme'])[device], hour + device / 10.0
  FROM generate_series(0, 95) AS hour, generate_series(1, 2) AS device`;

/** The data files of archive, history, ledger and log that have the text, whether or not Delta still lists them. DuckDB reads them. */
async function filesWith({ inLake, archive, history, ledger, log }: Tended, value: string) {
  const reader = await (await DuckDBInstance.create()).connect();
  const found: string[] = [];
  for (const table of [archive, history, ledger, log]) {
    const folder = fileURLToPath(String((await inLake(sql`DESCRIBE DETAIL ${table}`))[0].location));
    const names = readdirSync(folder, { recursive: true, encoding: "utf8" });
    const files = names
      .filter((name) => name.endsWith(".parquet") && !name.includes("_delta_log"))
      .map((name) => `'${join(folder, name)}'`);
    const rows = await reader.runAndReadAll(
      `SELECT DISTINCT filename FROM read_parquet([${files}], union_by_name = true, filename = true) AS own WHERE contains(own::varchar, '${value}')`,
    );
    found.push(...rows.getRows().map(String));
  }
  return found;
}

test("after an erasure, the steps that it prints and VACUUM, no Parquet file has the value", async () => {
  const world = await openTended({ lake: "real", fill: FILL, settings: { gate: false, prune: false, maxRemoved: 1 } });
  await world.deploy();
  const job = await world.job();
  const asked = { match: { device: ["acme"] } };
  const others = days(0, 4).filter((_, index) => index % 2 === 0);

  const [first] = (await erase(world.project, asked)).tables;
  const { vacuumAfter } = first.remaining.find(({ place }) => place === "old files") ?? {};
  expect(Math.round((Date.parse(String(vacuumAfter)) - Date.now()) / 3_600_000)).toBe(7 * 24);
  await job();
  expect(await world.values()).toEqual(others);
  expect(JSON.stringify(await world.inLake(sql`DESCRIBE HISTORY ${world.archive}`))).not.toContain("acme");

  await world.paste(first.problem?.hint, "resnapshot");
  expect(await filesWith(world, "acme")).not.toEqual([]);
  // The week passes.
  for (const table of [world.archive, world.history])
    await world.inLake(
      sql`ALTER TABLE ${table} SET TBLPROPERTIES ('delta.deletedFileRetentionDuration' = 'interval 1 second')`,
    );
  const vacuums = (await erase(world.project, asked)).tables[0].problem?.hint?.match(/^VACUUM .*(?=;)/gm) ?? [];
  expect(vacuums).toHaveLength(2);
  for (const vacuum of vacuums) await world.lakehouse.query(text(vacuum));

  expect(await filesWith(world, "acme")).toEqual([]);
  expect((await erase(world.project, asked)).tables).toEqual([expect.objectContaining({ remaining: [] })]);
  expect(await world.values()).toEqual(others);
});

test("an import, an expiry, a restore and an earlier time, on one archive", async () => {
  const hours = Math.floor((Date.now() - Date.parse("2024-03-02Z")) / 3_600_000) - 1;
  const world = await openTended({ lake: "real", settings: { gate: false, expireAfter: `${hours}h` } });
  await world.deploy();
  await world.retain(3);
  await world.inLake(
    sql`INSERT INTO ${world.archive} (time, device, value) VALUES ('2024-03-02 00:30:00Z', 'old', -1), ('2020-01-01 00:00:00Z', 'old', -2)`,
  );
  expect(await world.pass({ allowRemovals: true })).toMatchObject({ sealed: 3, expired: 2, expiredRows: 49 });
  await world.feed.flush();

  expect((await restore(world.project, { table: "metrics", from: "2024-03-01", to: "2024-03-03" })).rows).toBe(49);
  await world.feed.flush();
  const asOf = new Date().toISOString();
  await world.run("SELECT pg_sleep(0.01); DELETE FROM metrics WHERE value IN (-1, 24.1)");
  await world.feed.flush();
  // The restored rows are past their retention.
  await refresh(world.project, { removals: "allow" });
  expect(await world.values()).toEqual(days(1, 4).slice(1));
  await reheatInto(world.project, { table: "metrics", into: "before", asOf });
  expect(await world.valuesIn("before")).toEqual([-1, ...days(1, 4)]);
});

test("a history without _sort_by is erased from, and its deletes reach an imported row", async () => {
  const archive = await openArchive({ system: "pg" });
  const [a, b, c] = [reading(1), reading(2, "acme"), reading(3)];
  await archive.history.append(inserts(a, b));
  const name = qualified(archive.output("archive"));
  await archive.lakehouse.query(sql`INSERT INTO ${name} (time, device, cpu) VALUES (${literal(c[0])}, 'd1', 1.5)`);
  await erase(archive.project, { match: { device: ["acme"] } });
  await archive.history.append([...inserts(c), ...deletes(c)]);
  await archive.refresh({ full: true });
  await archive.expectRows([a]);
});
