import { refresh } from "../archive/refresh.ts";
import { findState } from "../archive/state.ts";
import { command } from "../command.ts";
import { requireDuration } from "../duration.ts";
import { ColdtierError, type Problem } from "../errors.ts";
import { FEED_WAIT } from "../history/feed-advice.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { yielding } from "../lakebase/yielding.ts";
import { listSources, pickSource } from "../lakets/catalog.ts";
import { listPartitions } from "../lakets/chunks.ts";
import { readGate } from "../lakets/gate.ts";
import { hasRow, type Mirrored, refuseNamesakes, requireMirror, withShadowLock } from "../lakets/mirror.ts";
import { requirePrivileges } from "../lakets/privileges.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { pg } from "../sql/postgres.ts";
import { count } from "../text.ts";
import { total } from "../total.ts";
import { compareTiers } from "../verify/compare.ts";
import { mismatch } from "../verify/mismatch.ts";
import { tableReport } from "../verify/report.ts";
import { otherFeeder, readStanding } from "../verify/standing.ts";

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
  const waitSeconds = requireDuration("--wait", options.wait ?? FEED_WAIT);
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
        : await drain(project, connection, requireMirror(project, source, sources), dryRun ? undefined : waitSeconds);
      const switchOff = () => connection.query(pg`SELECT lakets.disable_sync($1, $2)`, [source.name, source.schema]);
      if (!dryRun) await yielding(connection, project.signal, switchOff);
      return left;
    });

    const warn = (message: string) => project.notify({ kind: "warning", table, message });
    if (pending > 0 && !dryRun) warn(`${count(pending, "row")} changed meanwhile. The archive may lack those changes.`);
    warn(
      ((await readGate(connection, source))
        ? "With sync off no more chunks are cleared, so the gate holds them and the table grows. "
        : "With sync off, retention is ungated: it drops chunks whether or not the archive has their latest rows. ") +
        `To resume, run \`${command(project, "sync enable", table)}\`.`,
    );
    return { table, dryRun, wasSynced: true, pending };
  });
}

/** Waits for the feed and refreshes; without `waitSeconds` it only looks. Returns the number of rows still pending. */
async function drain(project: Project, connection: Connection, source: Mirrored, waitSeconds: number | undefined) {
  const { table } = source;
  const stayOn = (problem: Pick<Problem, "code" | "message" | "hint"> | undefined) => {
    if (!problem) return;
    throw new ColdtierError({ ...problem, kind: "check", table, message: `${problem.message} Sync stays on.` });
  };

  const state = await findState(project, table);
  if (!state) {
    const hint = `Run \`${command(project, "deploy-views", table)}\` first.`;
    if (await hasAnyRow(connection, source)) stayOn({ code: "NOT_DEPLOYED", message: "It has no archive yet.", hint });
    return 0;
  }
  const other = otherFeeder(project, { state, standing: await readStanding(project, connection, source, state) });
  if (other && !(await hasAnyRow(connection, source))) return 0;
  stayOn(other);

  const compare = async (options: { waitSeconds?: number | undefined }) => {
    const compared = await compareTiers(project, source, options);
    stayOn(await mismatch(project, compared));
    return total(tableReport(table, compared.segments).chunks, (chunk) => chunk.pending);
  };
  const apply = async () => stayOn((await refresh(project, { tables: [table] })).tables[0]?.problem);
  if (waitSeconds === undefined) return compare({});

  project.notify({ kind: "step", table, message: "Waiting until the archive has everything that the shadow has." });
  await apply();
  if ((await compare({ waitSeconds })) === 0) return 0;
  await apply();
  return compare({});
}

/** It opens one partition at a time, as there may be thousands. */
async function hasAnyRow(connection: Connection, source: Mirrored): Promise<boolean> {
  for (const each of [source.shadow, ...(await listPartitions(connection, source))]) {
    if (await hasRow(connection, each)) return true;
  }
  return false;
}
