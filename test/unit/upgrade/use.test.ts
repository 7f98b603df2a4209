import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { readUse } from "../../frozen/use.ts";

const recorded = (commit: string) =>
  JSON.parse(readFileSync(new URL(`../../frozen/${commit}/use.json`, import.meta.url), "utf8"));

const grantsNothing = (json) => Object.assign(json, { grants: [] });

/** By command line: the values that differ on purpose. Each follows from a line of the changelog. */
const CHANGED: Record<string, (json) => unknown> = {
  install: (json) => Object.assign(json, { outcome: "unchanged", version: 2, revision: expect.any(Number) }),
  // A deployment no longer takes a run's number.
  "status metrics --max-lag 1h": (json) => Object.assign(json.tables[0].lastRefresh, { run: 2 }),
  "sync enable metrics --dry-run": grantsNothing,
  "sync enable metrics --batch-size 50": grantsNothing,
  "sync enable --all": (json) => json.tables.map(grantsNothing),
};

test("each release's flags, keys and exports are there, and its script gets the same exit codes and JSON", async () => {
  const today = await readUse();
  for (const released of ["963af11", "8f82c12"].map(recorded)) {
    for (const part of ["flags", "keys", "exports"])
      expect(today[part]).toEqual(expect.arrayContaining(released[part]));
    for (const { line, json } of released.script) CHANGED[line]?.(json);
    expect(today.script.slice(0, released.script.length)).toMatchObject(released.script);
  }
});
