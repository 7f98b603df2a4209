import { randomUUID } from "node:crypto";
import { betweenPasses } from "../archive/pass-lock.ts";
import { readStanding } from "../archive/standing.ts";
import { findState } from "../archive/state.ts";
import { command } from "../command.ts";
import { requireDuration } from "../duration.ts";
import { ColdtierError, type Problem } from "../errors.ts";
import { FEED_WAIT } from "../history/feed-advice.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { yielding } from "../lakebase/yielding.ts";
import { listSources, pickSource, type Source } from "../lakets/catalog.ts";
import { listPartitions } from "../lakets/chunks.ts";
import { readGate } from "../lakets/gate.ts";
import {
  hasRow,
  type Mirrored,
  refuseNamesakes,
  refuseQueued,
  requireMirror,
  withShadowLock,
} from "../lakets/mirror.ts";
import { sweepMirrors } from "../lakets/mirroring.ts";
import { requirePrivileges } from "../lakets/privileges.ts";
import { inPostgres } from "../lakets/session.ts";
import { upgradeArchive } from "../migrate/upgrade.ts";
import type { Project } from "../project.ts";
import { refresh } from "../refresh/refresh.ts";
import { pg } from "../sql/postgres.ts";
import { total } from "../total.ts";
import { sumOf } from "../values/checksum.ts";
import { compareTiers } from "../verify/compare.ts";
import { ROW_VERSION } from "../verify/held.ts";
import { mismatch } from "../verify/mismatch.ts";
import { tableReport } from "../verify/report.ts";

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
  /** Rows that are still on their way. Only a dry run has any. */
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

    let pending = 0;
    if (force) {
      if (!dryRun) await switchOff(project, source, async () => {});
    } else {
      const mirrored = requireMirror(project, source, sources);
      if (!dryRun) await upgradeArchive(project, table);
      const drained = (held: Project) => drain(held, mirrored, waitSeconds);
      if (!dryRun) await betweenPasses(project, table, drained);
      else if (await needsProof(project, mirrored)) pending = await countPending(project, mirrored, undefined);
    }

    const warn = (message: string) => project.notify({ kind: "warning", table, message });
    warn(
      ((await readGate(connection, source))
        ? "With sync off no more chunks are cleared, so the gate holds them and the table grows. "
        : "With sync off, retention is ungated: it drops chunks whether or not the archive has their latest rows. ") +
        `To resume, run \`${command(project, "sync enable", table)}\`.`,
    );
    return { table, dryRun, wasSynced: true, pending };
  });
}

/** `check` comes first in the transaction that drops the shadow. */
function switchOff(project: Project, source: Source, check: (connection: Connection) => Promise<void>) {
  return inPostgres(project, (connection) =>
    withShadowLock(connection, source, () =>
      yielding(connection, project.signal, async () => {
        await check(connection);
        await connection.query(pg`SELECT lakets.disable_sync($1, $2)`, [source.name, source.schema]);
        await sweepMirrors(connection);
      }),
    ),
  );
}

function stayOn(table: string, problem: Pick<Problem, "code" | "message" | "hint"> | undefined): void {
  if (problem)
    throw new ColdtierError({ ...problem, kind: "check", table, message: `${problem.message} Sync stays on.` });
}

/** Fixes the shadow's rows, proves that the archive has them, and drops the shadow only if it still has just those. */
async function drain(project: Project, source: Mirrored, waitSeconds: number): Promise<void> {
  const { table } = source;
  project.notify({ kind: "step", table, message: "Waiting until the archive has everything that the shadow has." });
  const apply = async () => stayOn(table, (await refresh(project, { tables: [table] })).tables[0]?.problem);
  const written = {
    code: "NOT_ARCHIVED",
    message: "The table was written to meanwhile, and the archive may lack those changes.",
    hint: `Stop its writers, and run \`${command(project, "sync disable", table)}\` again.`,
  } as const;

  const proved = await inPostgres(project, (connection) => readVersions(connection, source));
  if (await needsProof(project, source)) {
    await apply();
    if ((await countPending(project, source, waitSeconds)) > 0) {
      await apply();
      if ((await countPending(project, source, undefined)) > 0) stayOn(table, written);
    }
  }
  await switchOff(project, source, async (connection) => {
    await connection.script(pg`LOCK TABLE ${source.shadow.relation} IN SHARE MODE`);
    if ((await readVersions(connection, source)) !== proved) stayOn(table, written);
    await connection.script(pg`LOCK TABLE ${source.relation} IN SHARE MODE`);
    await refuseQueued(connection, source);
  });
}

/** False for a table without rows that has no archive, or one of an earlier shadow. It throws for one that has rows. */
async function needsProof(project: Project, source: Mirrored): Promise<boolean> {
  const { table } = source;
  const state = await findState(project, table);
  const hint = `Run \`${command(project, "deploy-views", table)}\` first.`;
  return inPostgres(project, async (connection) => {
    const { problem } = await readStanding(project, connection, source, state);
    if (state && !problem) return true;
    if (await hasAnyRow(connection, source))
      stayOn(table, problem ?? { code: "NOT_DEPLOYED", message: "It has no archive yet.", hint });
    return false;
  });
}

/** The rows that are on their way to the archive. It throws if the tiers differ. */
async function countPending(project: Project, source: Mirrored, waitSeconds: number | undefined): Promise<number> {
  const compared = await compareTiers(project, source, { waitSeconds });
  stayOn(source.table, await mismatch(project, compared));
  return total(tableReport(source.table, compared.segments).chunks, (chunk) => chunk.pending);
}

const PAGES_AT_ONCE = 4096;

/**
 * A text that any write to the shadow changes. It reads a few pages at a time, so that under a lock it can give way:
 * it ends early, with another text, once a writer waits.
 */
async function readVersions(connection: Connection, { shadow }: Mirrored): Promise<string> {
  const statement = pg`
    SELECT count(*) AS n, sum(${ROW_VERSION})::text AS checksum,
      $2::int8 * current_setting('block_size')::int >= pg_relation_size($3::oid) AS "isLast",
      EXISTS (SELECT FROM pg_locks WHERE relation = $3::oid AND NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))) AS "isAwaited"
    FROM ${shadow.relation} WHERE ctid >= format('(%s,0)', $1::int8)::tid AND ctid < format('(%s,0)', $2::int8)::tid`;
  const parts: Record<string, unknown>[] = [];
  for (let page = 0; !parts.at(-1)?.isLast; page += PAGES_AT_ONCE) {
    parts.push(...(await connection.query(statement, [page, page + PAGES_AT_ONCE, shadow.oid])));
    if (parts.at(-1)?.isAwaited) return randomUUID();
  }
  return JSON.stringify(sumOf(parts));
}

/** It opens one partition at a time, as there may be thousands. */
async function hasAnyRow(connection: Connection, source: Mirrored): Promise<boolean> {
  for (const each of [source.shadow, ...(await listPartitions(connection, source))]) {
    if (await hasRow(connection, each)) return true;
  }
  return false;
}
