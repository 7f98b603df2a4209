import { refresh } from "../archive/refresh.ts";
import { findState } from "../archive/state.ts";
import { argument } from "../command.ts";
import { requireDuration } from "../duration.ts";
import { ColdtierError } from "../errors.ts";
import { type Mirrored, refuseNamesakes, requireMirror, withShadowLock } from "../health/mirror.ts";
import { requirePrivileges } from "../health/privileges.ts";
import { inPostgres } from "../health/session.ts";
import { compareTiers } from "../health/verify/compare.ts";
import { tableReport, total } from "../health/verify/report.ts";
import { yielding } from "../health/yielding.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { listSources, pickSource } from "../lakebase/lakets.ts";
import type { Project } from "../project.ts";
import { count } from "../text.ts";

export const DEFAULT_WAIT = "10m";

export interface DisableOptions {
  table: string;
  /** How long to wait for the feed. */
  wait?: string | undefined;
  /** Switch it off without looking at the archive. */
  force?: boolean | undefined;
  dryRun?: boolean | undefined;
}

export interface DisableResult {
  table: string;
  dryRun: boolean;
  wasSynced: boolean;
  /** Rows that were still on their way. After a real run these were written during it, and are in the table. */
  pending: number;
}

/** Switches LakeTS' sync off, which drops the shadow, once the archive has all that the shadow had. */
export async function disableSync(project: Project, options: DisableOptions): Promise<DisableResult> {
  const { dryRun = false, force } = options;
  const waitSeconds = requireDuration("--wait", options.wait ?? DEFAULT_WAIT);
  return inPostgres(project, async (connection) => {
    const sources = await listSources(connection);
    const source = pickSource(sources, options.table);
    const { table } = source;
    if (!source.synced) return { table, dryRun, wasSynced: false, pending: 0 };
    if (!force) refuseNamesakes(source, sources);
    await requirePrivileges(connection, source);

    const pending = await withShadowLock(connection, source, async () => {
      const left = force
        ? 0
        : await drain(project, connection, requireMirror(source, sources), dryRun ? undefined : waitSeconds);
      const switchOff = () => connection.query("SELECT lakets.disable_sync($1, $2)", [source.name, source.schema]);
      if (!dryRun) await yielding(connection, project.signal, switchOff);
      return left;
    });

    const warn = (message: string) => project.notify({ kind: "warning", table, message });
    if (pending > 0 && !dryRun) warn(`${count(pending, "row")} changed meanwhile. The archive may lack those changes.`);
    warn(
      "With sync off, retention is ungated: it drops chunks whether or not the archive has their latest rows. " +
        `To resume, run \`coldtier sync enable ${argument(table)}\`, then \`deploy-views\` and \`verify --repair\`.`,
    );
    return { table, dryRun, wasSynced: true, pending };
  });
}

/** Waits for the feed and refreshes; without `waitSeconds` it only looks. Returns the number of rows still pending. */
async function drain(project: Project, connection: Connection, source: Mirrored, waitSeconds: number | undefined) {
  const { table } = source;
  const refuse = (code: string, message: string, hint: string | undefined) =>
    new ColdtierError({
      code,
      kind: "check",
      table,
      message: `${message} Sync stays on.`,
      hint: `${hint}\n--force switches it off regardless.`,
    });

  if (!(await findState(project, table))) {
    const anyRow = `(SELECT FROM ${source.relation} UNION ALL SELECT FROM ${source.shadow.relation}) LIMIT 1`;
    if ((await connection.query(anyRow)).length === 0) return 0;
    throw refuse("NOT_DEPLOYED", "It has no archive yet.", "Run `coldtier deploy-views` first.");
  }
  const compare = async (options: { waitSeconds?: number | undefined }) => {
    const { chunks, problem } = tableReport(table, (await compareTiers(project, source, options)).segments);
    if (problem) throw refuse(problem.code, problem.message, problem.hint);
    return total(chunks, (chunk) => chunk.pending);
  };
  const apply = async () => {
    const problem = (await refresh(project, { tables: [table] })).tables[0]?.problem;
    if (problem) throw refuse(problem.code, problem.message, problem.hint);
  };
  if (waitSeconds === undefined) return compare({});

  project.notify({ kind: "step", table, message: "Waiting until the archive has everything that the shadow has." });
  await apply();
  if ((await compare({ waitSeconds })) === 0) return 0;
  await apply();
  return compare({});
}
