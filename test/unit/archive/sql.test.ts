import fc from "fast-check";
import { expect, test } from "vitest";
import { allView } from "../../../src/archive/all-view.ts";
import { viewsOf, wordingOf } from "../../../src/archive/catalog.ts";
import { firstLabels } from "../../../src/archive/comments.ts";
import { type Definition, outputsOf } from "../../../src/archive/definition.ts";
import { refresh } from "../../../src/archive/refresh.ts";
import { refreshScripts } from "../../../src/archive/script.ts";
import { allQuery } from "../../../src/archive/statements/all.ts";
import { createArchive, createLog } from "../../../src/archive/statements/objects.ts";
import { subjectOf } from "../../../src/archive/statements/subject.ts";
import { createStatement } from "../../../src/archive/view-writer.ts";
import { databricks } from "../../../src/sql/dialect.ts";
import { id, literal, sql } from "../../../src/sql/fragment.ts";
import { deletes, inserts, openArchive, reading } from "../../support/archive.ts";
import { intercepted } from "../../support/faults.ts";
import { METRICS } from "../../support/history.ts";
import { projectOn } from "../../support/lake.ts";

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

// The job's statements are reviewed in sql/, which `generate --check` holds to the code.
test("the Databricks SQL of the tables and views is as reviewed", async () => {
  const { archive, log } = outputsOf(schemas, "metrics");
  const project = { config: { lakehouse: schemas, tables: new Map() } };
  const sourceComments = new Map([
    ["", "Readings."],
    ["cpu", "Per cent."],
  ]);
  const settings = { own: {}, latestBy: ["device"], sourceComments };
  const bound = { origin: "2026-01-01 00:00:00", position: "5000", xid: "77", time: "2026-02-01T00:00:00.000Z" };
  const keyed = viewsOf(project, { ...metrics, key: ["time", "device"] }, settings);
  const views = [
    allView(project, metrics, { rules: { keeps: false, seals: true }, bound }, sourceComments),
    viewsOf(project, metrics, settings).current,
    keyed.current,
    keyed.latest,
  ];
  const labels = (role) => firstLabels(wordingOf(role, metrics, settings));
  const tables = [createLog(log, "metrics", labels("log")), createArchive(archive, metrics, labels("archive"))];
  const objects = [...tables, ...views.map(createStatement)];
  await expect(objects.map((statement) => `${statement.render(databricks)};\n`).join("\n")).toMatchFileSnapshot(
    "objects.sql",
  );
});

test("no comment in a job's SQL has a quote, which would hide the next semicolon from whatever cuts the file", () => {
  const scripts = [undefined, ["time", "device"]].flatMap((key) =>
    Object.values(refreshScripts(schemas, { ...metrics, generation: 2, key })),
  );
  const comments = scripts.flatMap((script) => script.match(/^ *--.*/gm));
  expect(comments.length).toBeGreaterThan(20);
  expect(comments.filter((comment) => /['";]/.test(comment))).toEqual([]);
});

test("the CLI sends no condition on a value that it already has", async () => {
  const { lake, history } = await openArchive({ events: inserts(reading(1), reading(2)) });
  const sent: string[] = [];
  const project = projectOn(intercepted(lake, ({ text, run }) => sent.push(text) && run()));
  for (const events of [inserts(reading(3)), deletes(reading(1)), []]) {
    await history.append(events);
    expect((await refresh(project)).tables[0].outcome).toBe("done");
  }
  const constant = String.raw`CAST\((NULL|'[^']*') AS \w+\)`;
  const decided = new RegExp(
    `(WHEN|WHERE|OR|NOT|coalesce\\() ?${constant}(,| (THEN|AND|IS))|${constant} (=|<>) ('|${constant})`,
    "g",
  );
  expect(`WHEN CAST('done' AS VARCHAR) = 'started'`).toMatch(decided);
  expect(sent.join("\n").match(decided)).toBeNull();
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
  const definition = { ...metrics, generation: 2, key: ["time"] };
  const view = allQuery(subjectOf(schemas, definition), {}, { keeps: true, seals: true });
  const generated = Object.values(refreshScripts(schemas, definition)).join("") + view.render(databricks);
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
    await archive.expectRows([row(1), row(3)], columns, "all");
    expect((await archive.refresh()).problem).toBeUndefined();
    await archive.expectRows([row(1), row(3)]);
    for (const view of ["current", "latest"]) await archive.expectRows([row(3)], columns, view);
  }
});

test("the CLI's MERGE has steps only for the earlier columns of rows that it can meet", async () => {
  const archive = await openArchive({ events: inserts(reading(1)) });
  const columns = { ...METRICS };
  for (const day of [2, 3, 4]) {
    columns[`added_${day}`] = "INT";
    await archive.history.overwrite(inserts([...reading(day), ...Array(day - 1).fill(null)]), { ...columns });
    await archive.deploy();
  }
  const levels: string[][] = [];
  const lake = intercepted(archive.lake, ({ text, run }) => {
    if (text.startsWith("MERGE")) levels.push(text.match(/(?<=")settled_\d+(?=" AS)/g) ?? []);
    return run();
  });
  const wide = (day: number) => [...reading(day), null, null, null];
  for (const day of [9, 2]) {
    await archive.history.append(inserts(wide(day)));
    await refresh(projectOn(lake));
  }
  expect(levels).toEqual([[], ["settled_2"]]);
  await archive.expectRows([1, 2, 3, 4, 9].map(wide), columns);
});
