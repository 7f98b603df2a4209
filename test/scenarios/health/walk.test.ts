import { writeFileSync } from "node:fs";
import { test } from "vitest";
import { loadConfig } from "../../../src/index.ts";
import { paste } from "../../support/advice.ts";
import { openTended } from "../../support/tended.ts";
import { walkTheManual } from "../../support/walk.ts";
import { withLiveFeed } from "../../support/world.ts";

const INIT =
  "lakehouse: { duckdb: unused, history_schema: lake.cdf, output_schema: lake.cold }\ndefaults: { gate: true }";

/** test/release/walk.test.ts has a workspace for these. */
const IN_A_WORKSPACE = /^coldtier (deploy-jobs|\w+ .*--remote)/;

test("the manual runs as a script, with a feed that delivers only to a command that waits for it", async () => {
  const world = await openTended({ table: { sync: false } });
  const configFile = world.project.config.path;
  async function run(line: string) {
    if (line === "coldtier init") writeFileSync(configFile, INIT);
    if (line === "coldtier init" || IN_A_WORKSPACE.test(line)) return { code: 0, output: "" };
    const { defaults, tables } = loadConfig(configFile);
    Object.assign(world.project.config, { defaults, tables });
    if (/^coldtier (verify|restore) .*--wait/.test(line)) await world.feed.flush();
    const here = line.replace(/^coldtier generate/, `$& --config ${configFile}`);
    return paste(withLiveFeed(world.project, world.feed), here);
  }
  await walkTheManual({ world, run, configFile, startFeed() {} });
});
