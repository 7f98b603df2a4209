import { randomBytes } from "node:crypto";
import { join } from "node:path";
import type { Config, LakehouseConfig, TableSettings } from "../../src/config/config.ts";
import type { Lakebase } from "../../src/lakebase/lakebase.ts";
import { openDuckDb } from "../../src/lakehouse/duckdb.ts";
import type { Lakehouse } from "../../src/lakehouse/lakehouse.ts";
import { openWarehouse } from "../../src/lakehouse/warehouse.ts";
import type { Notice, Project } from "../../src/project.ts";
import { qualified, sql } from "../../src/sql/fragment.ts";
import { ENGINES, hasDuckDb, ON_DUCKDB } from "./engines.ts";
import { folderWith } from "./folder.ts";
import { withRememberedReads } from "./remembered-reads.ts";
import { isTestIn } from "./running-test.ts";
import { recordStatement } from "./statements.ts";

export { ENGINES, ON_DUCKDB };

export function setting(name: string) {
  const value = process.env[name];
  if (!value) throw new Error(`${name} is not set. Run this test on engines that have it: see docs/testing.md.`);
  return value;
}

/** A lakehouse with an empty history schema, and the name of an output schema, for one test. */
export interface Lake {
  lakehouse: Lakehouse;
  config: LakehouseConfig;
  close(): Promise<void>;
}

/** In the two suites that CI waits for. `npm test` and the rest of a release send every read. */
const remembersReads = () => ENGINES === "postgres" || isTestIn("spark");

export async function openLake(engines = ENGINES, duckdb = ":memory:"): Promise<Lake> {
  const embedded = hasDuckDb(engines);
  const catalog = embedded ? "lake" : setting("COLDTIER_TEST_CATALOG");
  const prefix = embedded ? "" : `coldtier_test_${randomBytes(4).toString("hex")}_`;
  const schemas = {
    historySchema: { catalog, schema: `${prefix}cdf` },
    outputSchema: { catalog, schema: `${prefix}cold` },
  };
  const config = embedded ? { ...schemas, duckdb } : { ...schemas, warehouseId: setting("DATABRICKS_WAREHOUSE_ID") };
  // A test may go on to point the variable at a mock.
  const token = embedded ? "" : setting("DATABRICKS_TOKEN");
  const lakehouse =
    "duckdb" in config
      ? await openDuckDb(config.duckdb)
      : await openWarehouse({ host: setting("DATABRICKS_HOST"), token: async () => token }, config.warehouseId, {
          trace: isTestIn("spark") ? recordStatement : undefined,
        });
  // On a test's few rows, a second thread only adds work. The benchmarks keep it.
  if (embedded && process.env.VITEST) await lakehouse.query(sql`SET threads = 1`);
  // And optimising a statement takes longer than running it as written. `npm test` keeps the optimiser.
  if (embedded && ENGINES === "postgres") await lakehouse.query(sql`PRAGMA disable_optimizer`);
  await lakehouse.query(sql`CREATE SCHEMA IF NOT EXISTS ${qualified(schemas.historySchema)}`);
  return {
    lakehouse: remembersReads() ? withRememberedReads(lakehouse) : lakehouse,
    config,
    async close() {
      for (const schema of embedded ? [] : Object.values(schemas)) {
        await lakehouse.query(sql`DROP SCHEMA IF EXISTS ${qualified(schema)} CASCADE`);
      }
      await lakehouse.close();
    },
  };
}

export interface TestProject extends Project {
  notices: Notice[];
  warnings(): string[];
}

/** A project on engines that the test has already opened, which keeps its notices. */
export function projectOn(
  lake: Pick<Lake, "lakehouse" | "config">,
  options: {
    tables?: Record<string, TableSettings>;
    lakebase?: Lakebase;
    config?: Partial<Config>;
    signal?: AbortSignal;
  } = {},
): TestProject {
  const { lakebase, signal } = options;
  const notices: Notice[] = [];
  return {
    config: {
      path: join(folderWith(), "coldtier.yml"),
      lakehouse: lake.config,
      lakebase: lakebase && { url: "postgres://opened-by-the-test" },
      exclude: [],
      // Most tests make their cold chunks with no pass in between. `openTended` has the product's defaults.
      defaults: { gate: false },
      tables: new Map(Object.entries(options.tables ?? {})),
      ...options.config,
    },
    signal,
    lakehouse: async () => lake.lakehouse,
    lakebase: async () => lakebase ?? Promise.reject(new Error("This test opened no Lakebase.")),
    notify: (notice) => void notices.push(notice),
    notices,
    warnings: () => notices.flatMap((notice) => (notice.kind === "warning" ? [notice.message] : [])),
  };
}
