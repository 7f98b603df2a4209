import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { loadConfig, parseConfig } from "../../../src/config/load.ts";
import { folderWith } from "../../support/folder.ts";
import { problemLike } from "../../support/problem.ts";

const LAKEHOUSE = `lakehouse:
  warehouse_id: 1a2b3c4d
  history_schema: main.cdf
  output_schema: main.cold
`;
const CLEAN = `${LAKEHOUSE}workspace:
  host: https://adb-12.3.azuredatabricks.net
exclude: [scratch]
tables:
  metrics:
    key: [time, device]
    latest_by: [device]
    max_removed: 10000
    retention: 30d
  orders:
`;
const parse = (text: string) => parseConfig(text, "/project/coldtier.yml");
const load = (content) => loadConfig(join(folderWith({ "coldtier.yml": content }), "coldtier.yml"));

function mistakes(text: string): string[] {
  try {
    parse(text);
  } catch (error) {
    expect(error).toMatchObject({ code: "CONFIG_INVALID", kind: "usage" });
    return error.message.replaceAll("  coldtier.yml:", "").split("\n").slice(1);
  }
  throw new Error("The file was accepted.");
}

const EXPECTED = {
  path: expect.any(String),
  lakehouse: {
    warehouseId: "1a2b3c4d",
    historySchema: { catalog: "main", schema: "cdf" },
    outputSchema: { catalog: "main", schema: "cold" },
  },
  workspace: { host: "https://adb-12.3.azuredatabricks.net" },
  exclude: ["scratch"],
  tables: new Map([
    ["metrics", { key: ["time", "device"], latestBy: ["device"], maxRemoved: 10_000, retentionSeconds: 2_592_000 }],
    ["orders", {}],
  ]),
};

describe("a file as people save it means the same as a clean one", () => {
  test.each(
    Object.entries({
      clean: CLEAN,
      "a BOM": `\ufeff${CLEAN}`,
      CRLF: CLEAN.replaceAll("\n", "\r\n"),
      "trailing spaces": CLEAN.replaceAll("\n", " \t\n"),
      "other letter case": CLEAN.replace(/main|cdf|scratch|metrics|lakehouse|latest_by|1a2b/g, (s) => s.toUpperCase()),
      "a single value for a list": CLEAN.replace("[scratch]", "scratch").replace("[device]", "device"),
      "the HTTP path": CLEAN.replace("1a2b3c4d", "/sql/1.0/warehouses/1a2b3c4d"),
      "the warehouse's page": CLEAN.replace("1a2b3c4d", "https://x.example/sql/warehouses/1a2b3c4d/monitoring?o=1"),
      "a page of the workspace": CLEAN.replace(".net", ".net/explore/data#job/1"),
      "a bare host": CLEAN.replace("https://", ""),
      "backticks in quotes": CLEAN.replace("main.cdf", '"`main`.`cdf`"').replace("metrics:", '"`metrics`":'),
      "bare backticks": CLEAN.replace("main.cdf", "`main`.`cdf`").replace(/metrics|time|device|scratch/g, "`$&`"),
      "a grouped number": CLEAN.replace("10000", "10,000"),
      "a merged anchor": CLEAN.replace("max_removed: 10000", "<<: &limits { max_removed: 10_000, retention: 1d }"),
    }),
  )("%s", (_, text) => expect(load(text)).toEqual(EXPECTED));

  test.each(["1234e56789012345", "0012345678901234", "1234567890123456789", "0x12345678901234"])("the id %s", (id) => {
    expect(parse(CLEAN.replace("1a2b3c4d", id)).lakehouse.warehouseId).toBe(id);
  });

  test("the workspace id in a pasted address is kept", () => {
    expect(parse(CLEAN.replace(".net", ".net/jobs?o=9007199254740993")).workspace.workspaceId).toBe("9007199254740993");
  });

  test("columns that YAML would read as other things stay text", () => {
    const { key } = parse(CLEAN.replace("[time, device]", "[true, 007, '`a``b, c`']")).tables.get("metrics");
    expect(key).toEqual(["true", "007", "a`b, c"]);
  });

  test("files are found from the configuration's folder", () => {
    const config = parse(
      `${LAKEHOUSE.replace("warehouse_id: 1a2b3c4d", "duckdb: a.duckdb")}lakebase: { pglite: ../pg }`,
    );
    expect([config.lakehouse.duckdb, config.lakebase.pglite]).toEqual(["/project/a.duckdb", "/pg"]);
  });
});

describe("mistakes", () => {
  test("are all reported together, each with its line", () => {
    const text = `lakehouse:
  warehouse_id: 1a2b3c4d
  duckdb: lake.duckdb
  history_schema: cdf
tabels: {}
tables:
  metrics:
    retension: 30d
    max_removed: 10.000
    key: time, device
    latest_by:
      - device
      - a;b
  METRICS2: { retention: 3M }
  metrics2: {}
`;
    expect(mistakes(text)).toEqual([
      "1: lakehouse: Keep one of warehouse_id and duckdb.",
      "1: lakehouse: Add `output_schema`.",
      expect.stringMatching(/^4: lakehouse.history_schema: Expected catalog.schema/),
      "5: tabels: Unknown key. Did you mean tables?",
      "8: tables.metrics.retension: Unknown key. Did you mean retention?",
      "9: tables.metrics.max_removed: Expected a whole number, such as 10000.",
      "10: tables.metrics.key: Put several values in brackets: [a, b].",
      expect.stringMatching(/^13: tables.metrics.latest_by: Expected a name, without a semicolon/),
      "15: metrics2 appears twice. Keep one.",
    ]);
  });

  test.each([
    ["", "1: lakehouse: Add `warehouse_id`, `history_schema`, `output_schema`."],
    [`${LAKEHOUSE}tables:\n\tmetrics: {}`, "6: This line is indented with a tab."],
    [LAKEHOUSE.replace(": 1a", ":\u00a01a"), "2: This line has a no-break space."],
    [`\`\`\`yaml\n${LAKEHOUSE}\`\`\``, "1: This is a Markdown fence."],
    [LAKEHOUSE.replaceAll("\n", "\r"), "1: The lines end in CR alone."],
    [LAKEHOUSE.repeat(8).replaceAll("\n", "\r"), "1: The lines end in CR alone."],
    [`${LAKEHOUSE}exclude: \`scratch`, "5: exclude: Expected a table's name"],
    [`${LAKEHOUSE}tables: [metrics]`, "5: tables: Expected `key: value` lines"],
    [`${LAKEHOUSE}exclude: *scratch`, "5: This alias has no anchor"],
    [LAKEHOUSE.replace("1a2b3c4d", "!env WAREHOUSE"), "2: Not YAML: Unresolved tag: !env"],
    [`${LAKEHOUSE}version: 2`, "5: version: This file needs a newer coldtier."],
    [`${LAKEHOUSE}lakebase: { database: db }`, "5: lakebase: Add `endpoint` or `url`."],
    [`${LAKEHOUSE}workspace: { host: "http://example.com" }`, "5: workspace.host: Expected a workspace's address"],
    [`${LAKEHOUSE}jobs:\n  tags:\n    team: \${var.x}`, "7: jobs.tags.team: Databricks would expand"],
    [`${LAKEHOUSE}jobs: { folder: /a/../b }`, "5: jobs.folder: Expected an absolute workspace path."],
    [`${LAKEHOUSE}schedule: { every: 45m }`, "5: schedule.every: Expected minutes that divide an hour"],
    [`${LAKEHOUSE}schedule: { cron: "0 * * * *" }`, "5: schedule.cron: Expected a Quartz expression"],
    [`${LAKEHOUSE}schedule: { cron: "0 0 24 * * ?" }`, "5: schedule.cron: Expected a Quartz expression"],
    [`${LAKEHOUSE}schedule: { timezone: Berlin }`, "5: schedule.timezone: Expected a time zone"],
    [`${LAKEHOUSE}schedule: { every: 1h, cron: 0 0 1 * * ? }`, "5: schedule: Give `every` or `cron`, not both."],
  ])("%#: %j", (text, expected) => expect(mistakes(text).join("\n")).toContain(expected));

  test.each(["url: postgres://app:s3cr3t/pw@host:x/db", "endpoint: postgres://app:s3cr3t@host", "url: [s3cr3t: }"])(
    "never repeat a password (%s)",
    (line) => expect(mistakes(`${LAKEHOUSE}lakebase:\n  ${line}`).join()).not.toContain("s3cr3t"),
  );

  test("a file that is missing, or is not UTF-8, gets a next step", () => {
    const folder = folderWith({ "coldtier.yaml": CLEAN });
    const hint = expect.stringContaining("coldtier.yaml");
    expect(() => loadConfig(join(folder, "coldtier.yml"))).toThrow(expect.objectContaining({ kind: "usage", hint }));
    const missing = problemLike("CONFIG_NOT_FOUND", `There is no ${join(folder, "other.yml")}.`, "`coldtier init`");
    expect(() => loadConfig(join(folder, "other.yml"))).toThrow(missing);
    const utf16 = Buffer.from(`\ufeff${CLEAN}`, "utf16le");
    expect(() => load(utf16)).toThrow(expect.objectContaining({ hint: expect.stringContaining("UTF-8") }));
  });
});

test.each([
  ["{ every: 15m }", "0 0/15 * * * ?", "UTC"],
  ["{ every: 1h }", "0 0 * * * ?", "UTC"],
  ["{ every: 6 hours }", "0 0 0/6 * * ?", "UTC"],
  ["{ every: 1d, timezone: europe/berlin }", "0 0 0 * * ?", "Europe/Berlin"],
  ["{ cron: '0 30 2 ? * mon-fri', timezone: Asia/Kolkata }", "0 30 2 ? * MON-FRI", "Asia/Kolkata"],
])("the schedule %s", (text, cron, timezone) => {
  expect(parse(`${LAKEHOUSE}schedule: ${text}`).schedule).toEqual({ cron, timezone, paused: false });
});

describe("limits", () => {
  const tables = (count: number) =>
    `${LAKEHOUSE}tables:\n  t: &usual { key: [time, device], retention: 30d }\n${Array.from(
      { length: count - 1 },
      (_, index) => `  t${index}: { <<: *usual, max_removed: ${index} }\n`,
    ).join("")}`;

  test("1,000 tables that share an anchor load, and 1,001 do not", () => {
    expect(parse(tables(1000)).tables.get("t998")).toMatchObject({ key: ["time", "device"], maxRemoved: 998 });
    expect(mistakes(tables(1001))).toEqual(["5: tables: More than the limit of 1,000."]);
  });

  test("aliases that expand without bound, deep nesting and a huge file are refused", () => {
    const levels = Array.from({ length: 9 }, (_, n) => `a${n + 1}: &a${n + 1} [${`*a${n},`.repeat(10)}]`);
    expect(mistakes(["a0: &a0 x", ...levels].join("\n"))[0]).toContain("past the limit of 100,000 values");
    expect(mistakes("a: &a [*a]")[0]).toContain("20 levels deep");
    expect(mistakes(`a: ${"[".repeat(20_000)}${"]".repeat(20_000)}`)[0]).toMatch(/^1: /);
    expect(() => load(`${CLEAN}#${"x".repeat(1024 * 1024)}`)).toThrow("limit of 1 MiB");
  });
});
