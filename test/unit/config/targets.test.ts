import { expect, test } from "vitest";
import { settingsOf } from "../../../src/config/config.ts";
import { parseConfig } from "../../../src/config/load.ts";
import { problemLike } from "../../support/problem.ts";

const FILE = `
lakehouse: { warehouse_id: aaaa, history_schema: main.cdf, output_schema: main.cold }
lakebase: { endpoint: projects/p/branches/main/endpoints/e, database: prod }
workspace: { host: prod.example.com, profile: prod }
schedule: { every: 15m }
jobs: { retries: 5, tags: { team: iot, stage: prod } }
run_as: robot@example.com
tables:
  metrics: { key: [time, device], retention: 30d }
targets:
  prod:
  dev:
    default: true
    workspace: { host: dev.example.com }
    lakehouse: { duckdb: dev.duckdb, output_schema: lake.cold }
    lakebase: { url: "postgres://localhost/dev" }
    schedule: { every: 1d, paused: true }
    jobs: { tags: { stage: dev } }
    run_as: me@example.com
    tables:
      Metrics: { retention: 1d }
      extra:
`;
const parse = (text: string, target?: string) => parseConfig(text, "/project/coldtier.yml", target);

test("a target overrides the workspace, lakehouse, lakebase, table settings, schedule and run_as", () => {
  expect(parse(FILE)).toEqual({
    path: "/project/coldtier.yml",
    target: "dev",
    workspace: { host: "https://dev.example.com" },
    lakehouse: {
      duckdb: "/project/dev.duckdb",
      historySchema: { catalog: "main", schema: "cdf" },
      outputSchema: { catalog: "lake", schema: "cold" },
    },
    lakebase: { url: "postgres://localhost/dev" },
    schedule: { cron: "0 0 0 * * ?", timezone: "UTC", paused: true },
    jobs: { retries: 5, tags: { team: "iot", stage: "dev" } },
    runAs: "me@example.com",
    exclude: [],
    tables: new Map([
      ["metrics", { key: ["time", "device"], retentionSeconds: 86_400 }],
      ["extra", {}],
    ]),
  });
});

test("a target without settings is the top level", () => {
  expect(parse(FILE, "PROD")).toEqual({ ...parse(FILE.split("targets:")[0]), target: "prod" });
});

test("a target with its own lakehouse must name its own Lakebase, or none", () => {
  const line = '    lakebase: { url: "postgres://localhost/dev" }\n';
  expect(() => parse(FILE.replace(line, ""), "prod")).toThrow(/coldtier.yml:12: targets.dev: .* its own `lakebase`/);
  expect(parse(FILE.replace(line, "    lakebase:\n")).lakebase).toBeUndefined();
});

test("no target is guessed", () => {
  expect(() => parse(FILE.replace("default: true", ""))).toThrow(
    problemLike("TARGET_NEEDED", "none is the default", "--target with one of prod, dev"),
  );
  expect(() => parse(FILE.replace("prod:\n", "prod: { default: true }\n"))).toThrow("Only one target");
  expect(() => parse(FILE, "prdo")).toThrow(
    problemLike("TARGET_UNKNOWN", "has no target prdo. Did you mean prod?", "--target with one of prod, dev"),
  );
  expect(() => parse(FILE.split("targets:")[0], "dev")).toThrow(
    problemLike("TARGET_UNKNOWN", "has no target dev", "Leave out --target"),
  );
});

test("`renamed` keeps the case of its names, and refuses what is no rename", () => {
  const renaming = (text: string) => parse(FILE.replace("retention: 30d", `renamed: ${text}`));
  expect(renaming("{ Temp: temp_C, a b: c }").tables.get("metrics")?.renamed).toEqual({ Temp: "temp_C", "a b": "c" });
  expect(() => renaming("{ a: a }")).toThrow("tables.metrics.renamed: A column is renamed to itself.");
  expect(() => renaming("{ a: b, A: c }")).toThrow("A appears twice");
  expect(() => renaming("[a, b]")).toThrow("Expected `key: value`");
  expect(() => renaming("{ a: 'b;' }")).toThrow("without a semicolon");
});

test("a table's own settings go over the target's defaults, and those over the top level's", () => {
  const config = parse(`
lakehouse: { duckdb: a.duckdb, history_schema: lake.cdf, output_schema: lake.cold }
defaults: { gate: true, prune: true, max_removed: 5, retention: 2d }
tables:
  metrics: { gate: false, max_removed: 7 }
targets:
  dev:
    defaults: { prune: false }
`);
  const of = (table: string, kind = "chronotable") => settingsOf(config, { table, kind });
  expect(of("metrics")).toEqual({ gate: false, prune: false, maxRemoved: 7, retentionSeconds: 172_800 });
  expect(of("unlisted")).toEqual({ gate: true, prune: false, maxRemoved: 5, retentionSeconds: 172_800 });
  expect(of("rollup_daily", "rollup")).toEqual({ maxRemoved: 5 });
  expect([...config.tables.keys()]).toEqual(["metrics"]);
});
