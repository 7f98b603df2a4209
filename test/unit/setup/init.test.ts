import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { http } from "msw";
import { expect, onTestFinished, test, vi } from "vitest";
import { loadConfig, parseConfig } from "../../../src/config/load.ts";
import { init } from "../../../src/index.ts";
import { configText } from "../../../src/setup/config-text.ts";
import { choose, endpointChoices, feedDestination, warehouseChoices } from "../../../src/setup/discover.ts";
import { surveyLakebase } from "../../../src/setup/survey.ts";
import { folderWith } from "../../support/folder.ts";
import { createHistory } from "../../support/history.ts";
import { openLake } from "../../support/lake.ts";
import { problemLike } from "../../support/problem.ts";
import { DAILY_ROLLUP, openFilled, RETENTION } from "../../support/synced.ts";
import { json } from "../../support/workspace/http.ts";
import { ENDPOINT, startWorkspace, WAREHOUSE_ID } from "../../support/workspace/mock.ts";

const BRANCH = "projects/p/branches/b";
const READ_WRITE = { endpoint_type: "ENDPOINT_TYPE_READ_WRITE" };

async function openMock() {
  const mock = await startWorkspace();
  onTestFinished(mock.close);
  const lists = {
    projects: { projects: [{ name: "projects/p" }] },
    "projects/p/branches": {
      branches: [{ name: "projects/p/branches/dev" }, { name: BRANCH, status: { default: true } }],
    },
    [`${BRANCH}/endpoints`]: {
      endpoints: [
        { name: `${BRANCH}/endpoints/replica`, status: { endpoint_type: "ENDPOINT_TYPE_READ_ONLY" } },
        { name: ENDPOINT, status: READ_WRITE },
      ],
    },
    [`${BRANCH}/databases`]: {
      databases: [{ name: `${BRANCH}/databases/db-1`, status: { postgres_database: "databricks_postgres" } }],
    },
    [`${BRANCH}/databases/db-1/cdf-configs`]: {
      cdf_configs: [
        { postgres_schema: "public", catalog: "main", schema: "app" },
        { postgres_schema: "lakets_cdf", catalog: "main", schema: "cdf" },
      ],
    },
  };
  for (const [path, body] of Object.entries(lists)) mock.use(http.get(`*/api/2.0/postgres/${path}`, () => json(body)));
  return mock;
}

test("it finds the warehouse, the read-write endpoint of the default branch, and the feed's destination", async () => {
  const mock = await openMock();
  mock.warehouses.push({ ...mock.warehouses[0], id: "c1", name: "Old", warehouse_type: "CLASSIC" });
  const workspace = mock.open();
  expect(await warehouseChoices(workspace)).toEqual([{ value: WAREHOUSE_ID, label: "Small" }]);
  expect(await warehouseChoices(workspace, "old")).toMatchObject([{ value: "c1" }]);
  expect(await endpointChoices(workspace)).toMatchObject([{ value: ENDPOINT }]);
  expect(await feedDestination(workspace, ENDPOINT, "databricks_postgres")).toEqual({ catalog: "main", schema: "cdf" });
  expect(await feedDestination(workspace, ENDPOINT, "other")).toBeUndefined();
});

test("it asks where it can, and otherwise names the flags to choose from", async () => {
  const mock = await openMock();
  mock.warehouses.push({ ...mock.warehouses[0], id: "ab12", name: "Large" });
  const folder = folderWith({ ".databrickscfg": "" });
  for (const [name, value] of Object.entries({ ...mock.env, DATABRICKS_CONFIG_FILE: join(folder, ".databrickscfg") }))
    vi.stubEnv(name, value);
  await expect(init({ path: join(folder, "coldtier.yml") })).rejects.toMatchObject({
    code: "CHOICE_NEEDED",
    kind: "usage",
    message: "There is more than one SQL warehouse.",
    hint: `Pass one of:\n--warehouse ${WAREHOUSE_ID}  # Small\n--warehouse ab12  # Large`,
  });
  const choices = await warehouseChoices(mock.open());
  expect(await choose("warehouse", "--warehouse", choices, async (_, offered) => offered[1].value)).toBe("ab12");

  mock.warehouses.length = 0;
  await expect(init({ path: join(folder, "coldtier.yml") })).rejects.toThrow(
    problemLike("NO_WAREHOUSE", "Found no SQL warehouse", "--warehouse"),
  );
  expect(existsSync(join(folder, "coldtier.yml"))).toBe(false);
});

test("it takes time from LakeTS, and a key only where an index proves one", async () => {
  const world = await openFilled({ table: { columns: "time timestamptz NOT NULL, device text, value float8" } });
  const survey = async () => (await world.lakebase.withConnection(surveyLakebase)).tables;
  await world.run(`${RETENTION}; ${DAILY_ROLLUP}; SELECT lakets.enable_sync('daily')`);
  await world.run(
    "CREATE UNIQUE INDEX ON metrics (time, device) INCLUDE (value); CREATE UNIQUE INDEX ON metrics (time) WHERE value < 0",
  );
  expect(await survey()).toEqual([
    { table: "metrics", synced: true, time: "time" },
    { table: "rollup_daily", synced: true, time: "bucket" },
  ]);
  await world.run("ALTER TABLE metrics ALTER device SET NOT NULL");
  expect((await survey())[0].key).toEqual(["time", "device"]);

  // Two readings with one key, in a chunk that was dropped before the index was built.
  await world.dropChunks("2024-03-02");
  await world.run("INSERT INTO lakets_cdf._shadow_metrics VALUES ('2024-03-01Z', 'd1', 7)");
  expect((await survey())[0].key).toBeUndefined();
});

test("the file is short, commented and refers to the JSON Schema, and awkward names come back as they were", () => {
  const names = ["null", "no", "1e3", "a: b", "a, b", " x", "`q`", "#c", 'it\'s "so"', "żółw"];
  const schema = { catalog: "my catalog", schema: "a.b" };
  const lakehouse = {
    warehouseId: "1234e56789012345",
    historySchema: schema,
    outputSchema: { ...schema, schema: "cold" },
  };
  const tables = names.map((name) => ({ table: name, synced: true, time: name, key: names }));
  const text = configText({ lakehouse, lakebase: { endpoint: ENDPOINT } }, tables);
  expect(text).toMatch(/^# yaml-language-server: \$schema=\S+coldtier\.schema\.json\n/);
  const config = parseConfig(text, "coldtier.yml");
  expect(config.lakehouse).toEqual(lakehouse);
  expect(config).toMatchObject({ defaults: { prune: false } });
  expect(Object.fromEntries(config.tables)).toMatchObject(
    Object.fromEntries(names.map((name) => [name, { time: name, key: names }])),
  );
});

test("it finds histories without Postgres, and replaces a file only when told to", async () => {
  const folder = folderWith();
  const options = { path: join(folder, "coldtier.yml"), duckdb: join(folder, "lake.duckdb") };
  const early = await init({ ...options, dryRun: true });
  expect(early.next[0]).toMatch(/Start the feed.*lakets_cdf to lake\.lakets_cdf/);
  expect([existsSync(options.path), existsSync(options.duckdb)]).toEqual([false, false]);

  const lake = await openLake("embedded", options.duckdb);
  await createHistory(lake);
  await lake.close();
  expect((await init(options)).next).toEqual([`Run \`coldtier deploy-views --config ${options.path}\`.`]);
  const config = loadConfig(options.path);
  expect([config.lakehouse.historySchema, [...config.tables.keys()]]).toEqual([
    { catalog: "lake", schema: "cdf" },
    ["metrics"],
  ]);

  await expect(init({ ...options, outputSchema: "lake.other" })).rejects.toMatchObject({ code: "CONFIG_EXISTS" });
  await expect(init({ ...options, outputSchema: "other", force: true })).rejects.toMatchObject({ code: "BAD_FLAG" });
  await init({ ...options, outputSchema: "lake.other", force: true });
  expect(readFileSync(options.path, "utf8")).toContain("output_schema: lake.other #");
});
