// What a script and a program can see of a release. It runs on today's code and in a checkout of a release: see README.md.
import { readFileSync } from "node:fs";
import { vi } from "vitest";
import { createProgram } from "../../src/cli/program.ts";
import * as opening from "../../src/open.ts";
import { runInProcess } from "../support/in-process.ts";
import { openWorld, READINGS } from "../support/world.ts";

/** Command lines, and what happens in Postgres between them. */
const SCRIPT = [
  "sync enable metrics --dry-run",
  "sync enable metrics --batch-size 50",
  "sync backfill metrics",
  "refresh metrics",
  "deploy-views --dry-run",
  "deploy-views metrics",
  "deploy-views --lock-only",
  "UPDATE metrics SET value = -1 WHERE value = 95.1",
  "refresh --dry-run",
  "refresh metrics",
  "verify metrics --from 2024-03-01 --to 2024-03-05 --wait 1s",
  "SELECT lakets.drop_chunks('metrics', now() - timestamptz '2024-03-03Z')",
  "install",
  "reheat metrics --from 2024-03-01 --to 2024-03-03 --dry-run",
  "reheat metrics --from 2024-03-01 --to 2024-03-03 --match device=d1 --keep 1d --jobs 1 --wait 5s",
  "reheat metrics --from 03/04/2024 --to now",
  "status metrics --max-lag 1h",
  "evict",
  "evict metrics --all",
  "DELETE FROM metrics WHERE value BETWEEN 48 AND 54",
  "refresh",
  "doctor metrics --wait 0s",
  "refresh --allow-removals",
  "DELETE FROM lakets_cdf._shadow_metrics WHERE value < 24",
  "refresh --keep-removed",
  "refresh --full",
  "DELETE FROM lakets_cdf._shadow_metrics WHERE value = 80.1",
  "verify --from 2024-03-04 --to 2024-03-05",
  "ALTER TABLE metrics ADD site text; ALTER TABLE lakets_cdf._shadow_metrics ADD site text",
  "refresh",
  "deploy-views",
  "verify --from 2024-03-04 --to 2024-03-05 --repair --yes",
  "sync disable metrics --force",
  "status nosuch",
  // What 0.2.0 added.
  "sync enable --all",
  "deploy-views metrics --wait 5s",
  "maintain metrics --dry-run",
  "maintain metrics",
  "verify metrics --strict --from 2024-03-04 --to 2024-03-05",
  "reheat metrics --from 2024-03-01 --to 2024-03-02 --into copy",
  "restore metrics --from 2024-03-02 --to 2024-03-03",
  "erase metrics --match device=d2 --dry-run",
  "erase metrics --match device=d2 --yes",
  "sync resnapshot metrics --dry-run",
];

/** Sentences, and what depends on the clock. Of these only the type is recorded. */
const VARYING = /^(message|hint|steps|next|cost|fix|consequence|script|detail|ranges|seconds|\w+At|\w+Seconds)$/;

const typeOf = (value: unknown) => `(${Array.isArray(value) ? "array" : typeof value})`;

async function runScript() {
  const world = await openWorld({ lake: "embedded", postgres: "embedded", tables: { metrics: { maxRemoved: 5 } } });
  await world.createTable({ sync: false });
  // LakeTS also makes chunks around now.
  await world.run(`${READINGS};
    DO $$ DECLARE name text; BEGIN
      FOR name IN DELETE FROM lakets._chunk_metadata WHERE range_start > '2025-01-01' RETURNING chunk_name
      LOOP EXECUTE 'DROP TABLE ' || name; END LOOP;
    END $$`);
  vi.spyOn(opening, "withProject").mockImplementation((_, work) => work(world.project));
  const steps = [];
  for (const line of SCRIPT) {
    if (/^[A-Z]/.test(line)) await world.run(line);
    else {
      const { status, stdout } = await runInProcess([...line.split(" "), "--json"]);
      steps.push({ line, status, json: JSON.parse(stdout, (key, value) => (VARYING.test(key) && value !== null ? typeOf(value) : value)) });
    }
    await world.feed.flush();
  }
  return steps;
}

const flagsOf = (command, path = "coldtier") => [
  ...command.options.map(({ flags }) => `${path} ${flags.replace(/<.*/, "VALUE")}`),
  ...command.commands.flatMap((each) => flagsOf(each, `${path} ${each.name()}`)),
];

const keysOf = (schema, path = "") => [
  ...Object.entries(schema.properties ?? {}).flatMap(([key, each]) => [`${path}${key}`, ...keysOf(each, `${path}${key}.`)]),
  ...[schema.additionalProperties ?? [], schema.anyOf ?? []].flat().flatMap((each) => keysOf(each, path)),
];

export async function readUse() {
  return {
    flags: flagsOf(createProgram()),
    keys: keysOf(JSON.parse(readFileSync("coldtier.schema.json", "utf8"))),
    exports: readFileSync("src/index.ts", "utf8").replace(/from ".*"|\b(export|type)\b/g, "").match(/\w+/g),
    script: await runScript(),
  };
}
