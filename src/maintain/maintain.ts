import pMap from "p-map";
import { selectTables } from "../archive/tables.ts";
import { command } from "../command.ts";
import { NEVER } from "../config/expiry.ts";
import { rememberingJobs } from "../databricks/remembering.ts";
import type { Workspace } from "../databricks/workspace.ts";
import { requireDuration } from "../duration.ts";
import { ColdtierError, messageOf, type Problem } from "../errors.ts";
import { maxLagOf } from "../health/alarm.ts";
import { type Overview, readOverview, type TableOverview } from "../health/overview.ts";
import { readGate } from "../lakets/gate.ts";
import { inPostgres } from "../lakets/session.ts";
import { upgradeArchive } from "../migrate/upgrade.ts";
import type { Project } from "../project.ts";
import { untilSettled } from "../until-settled.ts";
import { afterAnother, type MaintainedTable } from "./report.ts";
import { maintainTable } from "./table.ts";

export interface MaintainOptions {
  /** Default: every table that the configuration covers. */
  tables?: readonly string[] | undefined;
  dryRun?: boolean | undefined;
  /** A duration for which to go on with a table that waits for the feed. */
  wait?: string | undefined;
  /** A duration for which an archive may be behind, or the feed stalled. Default: the configuration's, or `2h`. */
  maxLag?: string | undefined;
  /**
   * Clear and seal chunks as the archive has them, if it has every row that Postgres has, and renew broken seals. It
   * needs one table to be named.
   */
  accept?: boolean | undefined;
  /** Confirms a new or shortened `expire_after`, and nothing else. */
  allowRemovals?: boolean | undefined;
}

export interface MaintainResult {
  dryRun: boolean;
  tables: MaintainedTable[];
  /** What could not be reached. */
  problems: Problem[];
}

const TABLES_AT_ONCE = 4;

/** Takes each table as far as it can go without a person. One table's trouble holds up no other. */
export async function maintain(given: Project, options: MaintainOptions = {}): Promise<MaintainResult> {
  let workspace: Promise<Workspace> | undefined;
  const project: Project = { ...given, workspace: () => (workspace ??= given.workspace().then(rememberingJobs)) };
  const maxLagSeconds = requireDuration("--max-lag", options.maxLag) ?? maxLagOf(project.config);
  const { dryRun = false, accept = false, allowRemovals = false } = options;
  const deadline = Date.now() + (requireDuration("--wait", options.wait) ?? 0) * 1000;
  if (accept && options.tables?.length !== 1) {
    throw new ColdtierError({
      code: "BAD_FLAG",
      kind: "usage",
      message: "--accept is your word on one table's rows.",
      hint: "Name that table, and no other.",
    });
  }
  const excluded = options.tables?.find((name) => project.config.exclude.includes(name.toLowerCase()));
  if (excluded) selectTables(project, [], [excluded]);

  const overview = await readOverview(project, options.tables, { namesOnly: true });
  const problems = overview.unreachable.map(({ side: _, ...problem }) => problem);
  if (!overview.read.includes("lakehouse")) return { dryRun, tables: [], problems };
  warnOfSettings(project, overview);
  const postgres = overview.read.includes("lakebase") ? await project.lakebase() : undefined;
  if (postgres && !options.tables?.length) await warnOfExcludedGates(project, overview);

  let done = 0;
  async function care({ table }: TableOverview): Promise<MaintainedTable> {
    // If it fails, the pass ends with UPGRADE_DUE.
    if (!dryRun)
      await upgradeArchive(project, table).catch((error) => {
        project.signal?.throwIfAborted();
        project.notify({ kind: "warning", table, message: `Cannot upgrade the archive. ${messageOf(error)}` });
      });
    const pass = () =>
      maintainTable(project, table, {
        dryRun,
        accept,
        allowRemovals,
        maxLagSeconds,
        hasPostgres: postgres !== undefined,
      });
    const result = await untilSettled<MaintainedTable>(
      async (earlier) => (earlier ? afterAnother(earlier, await pass()) : pass()),
      ({ outcome }) => outcome === "waiting" && !dryRun,
      { deadline, signal: project.signal },
    );
    const total = overview.tables.length;
    if (total > TABLES_AT_ONCE)
      project.notify({ kind: "progress", label: "maintain", done: ++done, total, unit: "tables" });
    return result;
  }
  // PGlite's one session cannot have two transactions.
  const concurrency = postgres?.hasSessions === false ? 1 : TABLES_AT_ONCE;
  return { dryRun, tables: await pMap(overview.tables, care, { concurrency }), problems };
}

function warnOfSettings({ config, notify }: Project, { tables }: Overview): void {
  const warn = (message: string, table?: string) => notify({ kind: "warning", message, table });
  if (tables.length === 0) warn("No table is synced or archived.");
  if (!config.lakebase) warn("The configuration has no `lakebase`, so nothing is cleared, sealed or pruned.");
  for (const { table, source, histories } of tables) {
    const { gate, prune, expireAfter } = config.tables.get(table) ?? {};
    const kind = (source ?? histories)?.kind;
    if ((gate || prune) && kind && kind !== "chronotable")
      warn("Only a ChronoTable has chunks, so `gate` and `prune` do nothing.", table);
    if (expireAfter && expireAfter !== NEVER && kind && kind !== "chronotable")
      warn("Only a ChronoTable has chunks, so `expire_after` does nothing.", table);
  }
}

/** No pass would ever clear their chunks. */
async function warnOfExcludedGates(project: Project, { sources }: Overview): Promise<void> {
  for (const source of sources.filter(({ table }) => project.config.exclude.includes(table))) {
    if (!(await inPostgres(project, (connection) => readGate(connection, source)))) continue;
    const message = `It is excluded, and its gate holds every chunk. Unless another configuration maintains it, take it out of \`exclude\`, write \`gate: false\`, and run \`${command(project, "maintain", source.table)}\`.`;
    project.notify({ kind: "warning", table: source.table, message });
  }
}
