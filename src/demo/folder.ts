import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { argument } from "../command.ts";
import { CONFIG_FILE } from "../config/load.ts";
import { ColdtierError } from "../errors.ts";
import { writing } from "../writing.ts";

export const DEMO_FOLDER = "coldtier-demo";

const MARKER = {
  name: ".coldtier-demo",
  text: "Made by `coldtier demo`, format 1. Running it again replaces its files.\n",
};
const OWN_FILES = ["lake.duckdb", "lake.duckdb.wal", "postgres", "coldtier.lock.json"];

const CONFIG = `# The demo's project: DuckDB stands in for Databricks, and PGlite for Lakebase.
lakehouse:
  duckdb: lake.duckdb
  history_schema: lake.cdf
  output_schema: lake.cold
lakebase:
  pglite: postgres
defaults:
  gate: true
  prune: true
tables:
  metrics:
    retention: 3d
    latest_by: [device]
`;

function isDemoFolder(folder: string): boolean {
  const marker = join(folder, MARKER.name);
  return existsSync(marker) && readFileSync(marker, "utf8") === MARKER.text;
}

/** Refuses anything but an absent or empty folder, or one that the demo made. */
export function checkFolder(folder: string): void {
  if (
    !existsSync(folder) ||
    (statSync(folder).isDirectory() && (readdirSync(folder).length === 0 || isDemoFolder(folder)))
  )
    return;
  throw new ColdtierError({
    code: "FOLDER_TAKEN",
    kind: "usage",
    message: `${folder} exists, and the demo did not make it.`,
    hint: "Name another with --folder.",
  });
}

/** Clears out an earlier demo's files, and no others. Returns the path of the configuration. */
export function prepareFolder(folder: string): string {
  checkFolder(folder);
  writing(folder, () => {
    mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, MARKER.name), MARKER.text);
    for (const name of OWN_FILES) rmSync(join(folder, name), { recursive: true, force: true });
    writeFileSync(join(folder, CONFIG_FILE), CONFIG);
  });
  return configIn(folder);
}

export function configIn(folder: string): string {
  if (isDemoFolder(folder)) return join(folder, CONFIG_FILE);
  const message = `${folder} is not a folder that the demo made.`;
  throw new ColdtierError({
    code: "NO_DEMO",
    kind: "usage",
    message,
    hint: `Run \`coldtier demo --folder ${argument(folder)}\` first.`,
  });
}
