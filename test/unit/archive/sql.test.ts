import fc from "fast-check";
import { expect, test } from "vitest";
import { wordingOf } from "../../../src/archive/catalog.ts";
import { firstLabels } from "../../../src/archive/comments.ts";
import { type Definition, outputsOf } from "../../../src/archive/definition.ts";
import { refreshScripts } from "../../../src/archive/script.ts";
import { createArchive, createBook } from "../../../src/archive/statements/objects.ts";
import { databricks } from "../../../src/sql/dialect.ts";
import { id, literal, sql } from "../../../src/sql/fragment.ts";
import { inserts, openArchive, reading } from "../../support/archive.ts";
import { text } from "../../support/time-travel.ts";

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

// No test on DuckDB can notice that one of these is missing.
test("on Delta, two writers of a table conflict, and an archive is clustered by time and can change its columns", () => {
  const { archive, log } = outputsOf(schemas, "metrics");
  const labels = (role) => firstLabels(wordingOf(role, metrics, { own: {}, sourceComments: new Map() }));
  const [ofLog, ofArchive] = [
    createBook("log", log, "metrics", labels("log")),
    createArchive(archive, metrics, labels("archive")),
  ].map((statement) => statement.render(databricks));
  const settingsIn = (text: string) =>
    Object.fromEntries([...text.matchAll(/'delta\.(\S+)' = '(\w+)'/g)].map((each) => each.slice(1)));
  const conflicts = { isolationLevel: "Serializable", enableDeletionVectors: "false" };
  expect(settingsIn(ofLog)).toMatchObject({ ...conflicts, "autoOptimize.autoCompact": "true" });
  expect(settingsIn(ofArchive)).toMatchObject({
    ...conflicts,
    "columnMapping.mode": "name",
    enableTypeWidening: "true",
  });
  expect(ofArchive).toMatch(/CLUSTER BY \(`time`\)/);
});

test("no comment in a job's SQL has a quote, which would hide the next semicolon from whatever cuts the file", () => {
  const scripts = [undefined, ["time", "device"]].flatMap((key) =>
    Object.values(refreshScripts(schemas, { ...metrics, generation: 2, key })),
  );
  const comments = scripts.flatMap((script) => script.match(/^ *--.*/gm));
  expect(comments.length).toBeGreaterThan(20);
  expect(comments.filter((comment) => /['";]/.test(comment))).toEqual([]);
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

test("a column whose name a job's file would be cut or templated at is refused by name", async () => {
  const { lakehouse, deploy } = await openArchive({ events: inserts(reading(1)), deploy: false });
  const alter = (clause: string) => lakehouse.query(text(`ALTER TABLE lake.cdf.lb__shadow_metrics_history ${clause}`));
  for (const name of ["a;b", "a${b}", "{{b}}", "line\nbreak", "\u001b[31m"]) {
    await alter(`ADD COLUMN "${name}" INT`);
    expect((await deploy()).problem).toMatchObject({
      code: "UNSAFE_NAME",
      message: expect.stringContaining(JSON.stringify(name)),
    });
    expect(() => id(name).render(databricks)).toThrow("cannot be quoted safely");
    await alter(`DROP COLUMN "${name}"`);
  }
});
