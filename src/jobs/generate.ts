import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { readLock } from "../archive/lock.ts";
import { command, type Place } from "../command.ts";
import type { Config } from "../config/config.ts";
import { loadConfig, loadTargets } from "../config/load.ts";
import { ColdtierError, type Problem } from "../errors.ts";
import type { Notice } from "../project.ts";
import { count } from "../text.ts";
import { writing } from "../writing.ts";
import { BUNDLE_FILE, bundleFiles, bundleRoot, includesOf, targetsAtHome } from "./bundle.ts";
import { folderOf, lockAdvice, unlockedSettings } from "./definitions.ts";
import { isGenerated } from "./generated.ts";
import { BUNDLED } from "./maintenance.ts";

export interface GenerateOptions {
  /** The path of the configuration file (default: `coldtier.yml`). The bundle is written beside it. */
  config?: string | undefined;
  /** Only this target's files. Default: every target's. */
  target?: string | undefined;
  /** Writes nothing, and reports a problem if anything would change. */
  check?: boolean | undefined;
  dryRun?: boolean | undefined;
  onNotice?: ((notice: Notice) => void) | undefined;
}

export interface FileChange {
  path: string;
  action: "create" | "update" | "delete" | "keep";
}

export interface GenerateResult {
  dryRun: boolean;
  folder: string;
  files: FileChange[];
  /** What a `databricks.yml` that coldtier did not write has to list under `include`. */
  include?: string[] | undefined;
  problem?: Problem | undefined;
}

const AT_HOME =
  "The bundle keeps its state in the deployer's home, so a second deployer would create the jobs again. To move it, " +
  "whoever deployed it runs `databricks bundle destroy`, sets `jobs.folder`, and generates and deploys again.";

/** Writes the bundle from the configuration and the lock file alone. The same input gives the same bytes. */
export function generate(options: GenerateOptions = {}): GenerateResult {
  const { configs: all, defaultTarget } = loadTargets(options.config);
  const onWarehouse = all.filter(({ lakehouse }) => "warehouseId" in lakehouse);
  const configs = onWarehouse.length > 0 ? onWarehouse : all;
  const chosen = options.target === undefined ? configs : [chooseTarget(options, configs)];
  const folder = dirname((configs[0] as Config).path);

  const opened = { config: options.config };
  const wanted = new Map<string, string>();
  const hasOwnRoot = [BUNDLE_FILE, "databricks.yaml"].some((name) => isForeign(read(folder, name)));
  const atHome = hasOwnRoot ? [] : targetsAtHome(configs, read(folder, BUNDLE_FILE));
  if (!hasOwnRoot) wanted.set(BUNDLE_FILE, bundleRoot(configs, defaultTarget, atHome));
  const outdated: string[] = [];
  for (const config of chosen) {
    const locked = readLock(config);
    // A table that is only configured has no job yet, and so no statements to be stale.
    const changed = unlockedSettings(config, locked).filter((table) => locked.some((each) => each.table === table));
    outdated.push(...changed.map((table) => lockAdvice({ config, opened }, table)));
    const { files, warnings } = bundleFiles({ config, opened }, locked, { ownRoot: !hasOwnRoot });
    if (atHome.includes(config.target)) warnings.push(AT_HOME);
    for (const [path, text] of files) wanted.set(path, text);
    const prefix = config.target ? `${config.target}: ` : "";
    for (const warning of warnings) options.onNotice?.({ kind: "warning", message: prefix + warning });
  }

  const swept = (["jobs", "sql"] as const).map((top) => (options.target ? folderOf(chosen[0] as Config, top) : top));
  // The bundled file is a build's product, which a checkout need not have.
  const isUnbuilt = ({ path, action }: FileChange) => action === "create" && basename(path) === BUNDLED;
  const files = planFiles(folder, wanted, swept).filter((file) => !(options.check && isUnbuilt(file)));
  const dryRun = Boolean(options.dryRun || options.check);
  if (!dryRun) applyFiles(folder, files, wanted);
  const include = hasOwnRoot ? includesOf(configs) : undefined;
  return {
    dryRun,
    folder,
    files,
    include,
    problem: options.check ? staleness({ config: options, opened }, files, outdated) : undefined,
  };
}

function chooseTarget(options: GenerateOptions, configs: readonly Config[]): Config {
  const config = loadConfig(options.config, options.target);
  if (configs.some(({ target }) => target === config.target)) return config;
  throw new ColdtierError({
    code: "NO_WAREHOUSE",
    kind: "usage",
    message: `The target ${config.target} uses DuckDB, so it is no part of the bundle.`,
    hint: "Choose a target with a `warehouse_id`, or leave out --target.",
  });
}

/** Git may have checked a file out with CRLF. */
function read(folder: string, path: string): string | undefined {
  const file = join(folder, path);
  return existsSync(file) ? readFileSync(file, "utf8").replaceAll("\r\n", "\n") : undefined;
}

function isForeign(text: string | undefined): boolean {
  return text !== undefined && !isGenerated(text);
}

function planFiles(folder: string, wanted: ReadonlyMap<string, string>, swept: readonly string[]): FileChange[] {
  const changes: FileChange[] = [];
  for (const [path, text] of wanted) {
    const present = read(folder, path);
    if (isForeign(present)) {
      throw new ColdtierError({
        code: "FILE_NOT_OURS",
        kind: "usage",
        message: `${join(folder, path)} is in the way, and coldtier did not write it. Nothing was written.`,
        hint: "Move that file, or keep the configuration in a folder of its own.",
      });
    }
    changes.push({ path, action: present === undefined ? "create" : present === text ? "keep" : "update" });
  }
  for (const path of swept.flatMap((each) => candidatesIn(folder, each))) {
    if (!wanted.has(path) && isGenerated(read(folder, path))) changes.push({ path, action: "delete" });
  }
  return changes.sort((a, b) => (a.path < b.path ? -1 : 1));
}

/** The files that an earlier run may have written: those in `jobs` or `sql`, or in a target's folder there. */
function candidatesIn(folder: string, path: string): string[] {
  if (!existsSync(join(folder, path))) return [];
  return readdirSync(join(folder, path), { withFileTypes: true }).flatMap((entry) => {
    if (entry.isDirectory()) return path.includes("/") ? [] : candidatesIn(folder, `${path}/${entry.name}`);
    return entry.isFile() && /\.(sql|py|mjs|job\.yml)$/.test(entry.name) ? [`${path}/${entry.name}`] : [];
  });
}

function applyFiles(folder: string, changes: readonly FileChange[], wanted: ReadonlyMap<string, string>): void {
  for (const { path, action } of changes.filter((change) => change.action !== "keep")) {
    const file = join(folder, path);
    writing(file, () => {
      mkdirSync(dirname(file), { recursive: true });
      if (action === "delete") rmSync(file);
      else writeFileSync(file, wanted.get(path) as string);
    });
  }
}

function staleness(place: Place, files: readonly FileChange[], outdated: readonly string[]): Problem | undefined {
  const stale = files.filter(({ action }) => action !== "keep").length;
  if (stale + outdated.length === 0) return undefined;
  const cause = stale > 0 ? `${count(stale, "file")} would change` : "its SQL was built from other settings";
  const hint = [...outdated, `Run \`${command(place, "generate", undefined)}\`, and commit the result.`].join("\n");
  return { code: "BUNDLE_STALE", kind: "check", message: `The bundle is stale: ${cause}.`, hint };
}
