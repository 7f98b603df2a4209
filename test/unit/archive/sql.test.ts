import fc from "fast-check";
import { expect, test } from "vitest";
import { type Definition, outputsOf } from "../../../src/archive/definition.ts";
import { viewChanges } from "../../../src/archive/objects.ts";
import { refreshScript } from "../../../src/archive/script.ts";
import { createArchive, createLog } from "../../../src/archive/statements/objects.ts";
import { databricks } from "../../../src/sql/dialect.ts";
import { id, literal, sql } from "../../../src/sql/fragment.ts";
import { inserts, openArchive, reading } from "../../support/archive.ts";

const schemas = {
  historySchema: { catalog: "main", schema: "cdf" },
  outputSchema: { catalog: "main", schema: "cold" },
};
const metrics: Definition = {
  table: "metrics",
  kind: "chronotable",
  history: "lb__shadow_metrics_history",
  system: "current",
  timestampType: "TIMESTAMP_NTZ",
  generation: 1,
  columns: [
    { name: "time", type: "TIMESTAMP", since: 1 },
    { name: "device", type: "STRING", since: 1 },
    { name: "cpu", type: "DOUBLE", since: 1 },
  ],
  retired: [],
  time: "time",
};

test.for([
  ["keyless", metrics],
  ["keyed-and-migrated", { ...metrics, generation: 2, key: ["time", "device"] }],
] as const)("the Databricks SQL of a %s table is as reviewed", async ([name, definition]) => {
  const { archive, log } = outputsOf(schemas, "metrics");
  const views = viewChanges(schemas, definition, ["device"], {}).flatMap(({ statements }) => statements);
  const objects = [createLog(log, "metrics"), createArchive(archive, definition), ...views];
  const text = objects.map((statement) => `${statement.render(databricks)};\n\n`).join("");
  await expect(text + refreshScript(schemas, definition, { retentionSeconds: 30 * 86_400 })).toMatchFileSnapshot(
    `${name}.sql`,
  );
});

test("nesting indents the layout, and never a value", () => {
  const inner = sql`
    SELECT ${literal("a\nb")}
    FROM t
  `;
  const outer = sql`
    WITH x AS (
      ${inner}
    )
  `;
  expect(outer.render({ ...databricks, string: (value) => `'${value}'` })).toBe(
    "WITH x AS (\n  SELECT 'a\nb'\n  FROM t\n)",
  );
});

test("a Databricks literal holds nothing that a job's file is cut or templated at", () => {
  const pieces = fc.constantFrom("'", "\\", ";", "$", "{", "}", "\n", "\u001b", "a");
  const property = fc.property(fc.string({ unit: pieces }), (text) => {
    expect(literal(text).render(databricks)).not.toMatch(/;|\$\{|\{\{|\n/);
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});

test.for(["a;b", "a${b}", "{{b}}", "line\nbreak", "\u001b[31m"])("the column %j is refused by name", async (name) => {
  const { lakehouse, deploy } = await openArchive({ events: inserts(reading(1)), deploy: false });
  await lakehouse.query({
    render: () => `ALTER TABLE lake.cdf.lb__shadow_metrics_history ADD COLUMN "${name}" INT`,
  } as never);
  expect((await deploy()).problem).toMatchObject({
    code: "UNSAFE_NAME",
    message: expect.stringContaining(JSON.stringify(name)),
  });
  expect(() => id(name).render(databricks)).toThrow("cannot be quoted safely");
});

test("columns may be named like anything in the generated SQL", async () => {
  const generated = refreshScript(schemas, { ...metrics, generation: 2, key: ["time"] });
  const words = new Set(generated.replace(/--.*|'[^']*'/g, "").match(/\b[a-z_][a-z_0-9]*\b/g));
  const names = [...words, "_hash", "_sign", "_copies", "_copy", "_age", "r", "e", "ranked", "counted", "contested"];
  const usable = [...new Set(names)].filter((name) => !/^(_coldtier_|_pg_|_timestamp$|_sort_by$)/.test(name));
  expect(usable.length).toBeGreaterThan(120);

  for (const [time, key] of [
    ["events", undefined],
    ["removals", ["removals", "archive"]],
    ["low", undefined],
  ] as const) {
    const columns = Object.fromEntries(usable.map((name) => [name, name === time ? "TIMESTAMP" : "STRING"] as const));
    const row = (day: number) => usable.map((name) => (name === time ? reading(day)[0] : name));
    const settings = { key, latestBy: ["basis"], retentionSeconds: 1e9 };
    const archive = await openArchive({ columns, settings, events: inserts(row(1), row(2)) });
    await archive.history.overwrite(inserts(row(2)));
    await archive.deploy();
    await archive.history.append([["delete", 9e8, 9000, row(2)], ...inserts(row(3))]);
    expect((await archive.refresh()).problem).toBeUndefined();
    await archive.expectRows([row(1), row(3)]);
    for (const view of ["current", "latest"]) await archive.expectRows([row(3)], columns, view);
  }
});
