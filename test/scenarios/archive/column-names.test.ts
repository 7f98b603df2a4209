import { expect, test } from "vitest";
import { refreshScripts } from "../../../src/archive/script.ts";
import { allQuery } from "../../../src/archive/statements/all.ts";
import { subjectOf } from "../../../src/archive/statements/subject.ts";
import { databricks } from "../../../src/sql/dialect.ts";
import { inserts, reading } from "../../support/archive.ts";
import { definitionOf } from "../../support/jobs.ts";
import { openRewindable } from "../../support/rewind.ts";

const schemas = {
  historySchema: { catalog: "main", schema: "cdf" },
  outputSchema: { catalog: "main", schema: "cold" },
};

test("columns may be named like anything in the generated SQL", async () => {
  const definition = { ...definitionOf("metrics"), generation: 2, key: ["time"] };
  const view = allQuery(subjectOf(schemas, definition), {});
  const generated = Object.values(refreshScripts(schemas, definition)).join("") + view.render(databricks);
  const words = new Set(generated.replace(/--.*|'[^']*'/g, "").match(/\b[a-z_][a-z_0-9]*\b/g));
  const names = [
    ...words,
    "_hash",
    "_sign",
    "_copies",
    "_copy",
    "_age",
    "_kind",
    "_order",
    "_held",
    "_mirrored",
    "r",
    "e",
    "ranked",
    "counted",
    "contested",
  ];
  const usable = [...new Set(names)].filter((name) => !/^(_coldtier_|_pg_|_timestamp$|_sort_by$)/.test(name));
  expect(usable.length).toBeGreaterThan(120);

  for (const [time, key, used] of [
    ["events", undefined, usable],
    ["removals", ["removals", "archive"], usable],
    ["low", undefined, ["low", "high", "events", "base"]],
  ] as const) {
    const columns = Object.fromEntries(used.map((name) => [name, name === time ? "TIMESTAMP" : "STRING"] as const));
    const row = (day: number) => used.map((name) => (name === time ? reading(day)[0] : name));
    const settings = { key, latestBy: ["base"], retentionSeconds: 1e9 };
    const archive = await openRewindable({ columns, settings, events: inserts(row(1), row(2)) });
    await archive.history.overwrite(inserts(row(2)));
    await archive.deploy();
    await archive.history.append([["delete", 9e8, 9000, row(2)], ...inserts(row(3))]);
    await archive.expectRows([row(1), row(3)], columns, "all");
    expect((await archive.refresh()).problem).toBeUndefined();
    await archive.expectRows([row(1), row(3)]);
    for (const view of ["current", "latest"]) await archive.expectRows([row(3)], columns, view);
  }
});
