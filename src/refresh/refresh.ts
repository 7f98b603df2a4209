import { checkHistory, historyChanged, orHistoryChanged } from "../archive/changed.ts";
import { restoreConflicts } from "../archive/conflicts.ts";
import { sameTable } from "../archive/lineage.ts";
import { logEnd } from "../archive/log.ts";
import { findEstrangement } from "../archive/pairing.ts";
import { catchUp, type Removals } from "../archive/run.ts";
import { resolveColumnSettings, sameKey } from "../archive/settings.ts";
import { type ArchiveState, deployedTables, findState, notDeployed } from "../archive/state.ts";
import { forEachTable, selectTables, type Unfinished, unfinished } from "../archive/tables.ts";
import { NO_TOTALS, type Totals } from "../archive/totals.ts";
import { command } from "../command.ts";
import { ColdtierError, hasCode } from "../errors.ts";
import { discoverHistories, type Histories } from "../history/discover.ts";
import { inPostgres } from "../lakets/session.ts";
import { upgradeArchive } from "../migrate/upgrade.ts";
import type { Project } from "../project.ts";

export interface RefreshOptions {
  /** Default: every deployed table that the configuration covers. */
  tables?: readonly string[] | undefined;
  dryRun?: boolean | undefined;
  /** Recompute from the whole of the present history. Held and sealed rows stay. */
  full?: boolean | undefined;
  removals?: Removals | undefined;
  /** Bring back, and keep, the rows that this run of the refresh log removed. It needs one table to be named. */
  recover?: number | undefined;
}

export interface RefreshedTable extends Totals, Partial<Pick<Unfinished, "problem">> {
  table: string;
  /** `planned` is a dry run's `done`, and counts only events. `skipped` is a table that has yet to be deployed. */
  outcome: "done" | "planned" | "skipped" | Unfinished["outcome"];
}

export interface RefreshResult {
  dryRun: boolean;
  tables: RefreshedTable[];
}

/** Applies each history's new events to its archive. One table's trouble does not hold up the others. */
export async function refresh(project: Project, options: RefreshOptions = {}): Promise<RefreshResult> {
  const { exclude, tables: configured, lakehouse } = project.config;
  if (options.recover !== undefined && options.tables?.length !== 1) {
    const message = "--recover takes the number of a run, and each table numbers its own.";
    throw new ColdtierError({ code: "BAD_FLAG", kind: "usage", message, hint: "Name one table." });
  }
  const [histories, deployed] = await Promise.all([discoverHistories(project), deployedTables(project)]);
  const known = [...new Set([...histories.keys(), ...deployed])].filter((table) => !exclude.includes(table)).sort();
  const named = Boolean(options.tables?.length);

  const tables = await forEachTable(
    selectTables(project, known, options.tables),
    async (table): Promise<RefreshedTable[]> => {
      let state: ArchiveState | undefined;
      try {
        if (!options.dryRun && (named || histories.has(table))) await upgradeArchive(project, table);
        state = await findState(project, table);
        if (!state) {
          if (named || deployed.length === 0) throw notDeployed(table, [], project);
          project.notify({
            kind: "warning",
            table,
            message: `It has a history but no archive. Run \`${command(project, "deploy-views", table)}\`.`,
          });
          return [{ table, outcome: "skipped", ...NO_TOTALS }];
        }
        // Another configuration may share the output schema.
        const { kind, history } = state.definition;
        const covered =
          (kind !== "plain" || configured.has(table)) &&
          sameTable(state.history, { ...lakehouse.historySchema, name: history });
        if (!named && !covered && !histories.has(table)) return [];

        const totals = await refreshTable(project, state, histories.get(table), options);
        return [{ table, outcome: options.dryRun ? "planned" : "done", ...totals }];
      } catch (cause) {
        const error = state ? await orHistoryChanged(project, state.definition, cause) : cause;
        if (hasCode(error, "UPGRADE_DUE") && !named && !histories.has(table)) return [];
        if (state && !options.dryRun) await logEnd(project, table, error);
        return [unfinished(table, error)];
      }
    },
  );
  return { dryRun: Boolean(options.dryRun), tables: tables.flat() };
}

async function refreshTable(
  project: Project,
  state: ArchiveState,
  histories: Histories | undefined,
  options: RefreshOptions,
) {
  const { definition } = state;
  const { table } = definition;
  await refuseRolledBack(project, state);
  for (const message of await checkHistory(project, state, histories))
    project.notify({ kind: "warning", table, message });
  const settings = await resolveColumnSettings(project, definition, definition.columns, definition.time);
  if (!sameKey(settings, definition) || settings.time !== definition.time) {
    throw new ColdtierError({
      code: "SETTINGS_CHANGED",
      kind: "usage",
      table,
      message: "The configuration's `key` or `time` is not the deployed one. The archive is unchanged.",
      hint: `Run \`${command(project, "deploy-views", table)}\` to apply it, or put the old setting back.`,
    });
  }

  try {
    if (!options.dryRun) await restoreConflicts(project, table);
    return await catchUp(project, state, options);
  } catch (error) {
    throw hasCode(error, "HISTORY_CHANGED") ? await historyChanged(project, state) : error;
  }
}

/** Where sealed chunks are hot again, an update would double its row. A refresh goes on without Postgres, as the job's does. */
async function refuseRolledBack(project: Project, state: ArchiveState): Promise<void> {
  if (!project.config.lakebase || !state.sealing) return;
  const { table } = state.definition;
  const problem = await inPostgres(project, (connection) => findEstrangement(project, connection, table, state)).catch(
    () => undefined,
  );
  if (problem?.code === "ROLLED_BACK") throw new ColdtierError(problem);
}
