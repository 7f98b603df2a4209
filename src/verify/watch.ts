import { lastRun } from "../archive/log.ts";
import { command } from "../command.ts";
import type { ErrorCode } from "../error-codes.ts";
import type { Problem } from "../errors.ts";
import { feedEntryOf, readFeedStatus } from "../lakets/catalog.ts";
import { isPlain } from "../lakets/plain.ts";
import { inPostgres } from "../lakets/session.ts";
import { findUnmirrored } from "../lakets/triggers.ts";
import type { Project } from "../project.ts";
import { count } from "../text.ts";
import { describeRange } from "../time.ts";
import { total } from "../total.ts";
import type { Compared } from "./compare.ts";
import type { TableReport } from "./report.ts";

/** What keeps the next write from the archive, though the tiers may agree on every row so far. */
export async function stoppedWrites(project: Project, compared: Compared): Promise<Problem | undefined> {
  const { source } = compared;
  const { table } = source;
  const stop = (code: ErrorCode, message: string): Problem => {
    return { code, kind: "check", table, message, hint: `Run \`${command(project, "doctor", table)}\`.` };
  };
  return inPostgres(project, async (connection) => {
    if (!isPlain(source) && (await findUnmirrored(connection, source)).length > 0)
      return stop("NOT_MIRRORING", "LakeTS has sync on, and not every write to the table reaches the shadow.");
    const entry = feedEntryOf(await readFeedStatus(connection), source);
    if (!source.shadow.fullIdentity || entry?.status === "SKIPPED")
      return stop("FEED_SKIPPED", `The feed does not carry ${source.shadow.relation}.`);
    return compared.standing.problem;
  });
}

/** Pending rows that are not simply on their way: the refresh has stopped, or retention has overtaken it. */
export async function notArchived(project: Project, { table, chunks }: TableReport): Promise<Problem | undefined> {
  const pending = chunks.filter((chunk) => chunk.pending > 0);
  if (pending.length === 0) return undefined;
  const problem = { kind: "check", table, hint: `Run \`${command(project, "refresh", table)}\`.` } as const;
  const last = await lastRun(project, table);
  if (last?.outcome === "stopped" || last?.outcome === "failed") {
    const message = `Rows are waiting, and the last refresh ${last.outcome} (${last.reason}).`;
    return { ...problem, code: "REFRESH_STOPPED", message };
  }
  const dropped = pending.filter(
    ({ state, shadowRows, lateRows = 0, archiveRows }) => state === "dropped" && archiveRows < shadowRows - lateRows,
  );
  if (dropped.length === 0) return undefined;
  const range = describeRange({ from: dropped[0]?.from ?? null, to: dropped.at(-1)?.to ?? null });
  const message = `The archive lacks rows of ${count(dropped.length, "dropped chunk")} (${range}).`;
  return { ...problem, code: "NOT_ARCHIVED", message };
}

/** For `--strict`. */
export function notVerified(project: Project, { table, chunks }: TableReport): Problem | undefined {
  const pending = total(chunks, (chunk) => chunk.pending);
  const unchecked = chunks.filter((chunk) => chunk.outcome === "unchecked" || chunk.unchecked > 0).length;
  if (pending + unchecked === 0) return undefined;
  const found = [pending && `${count(pending, "row")} pending`, unchecked && `${count(unchecked, "chunk")} unchecked`];
  return {
    code: "NOT_VERIFIED",
    kind: "check",
    table,
    message: `Not everything is proved to be archived: ${found.filter(Boolean).join(", and ")}.`,
    hint: pending
      ? `Once the feed has delivered those rows, run \`${command(project, "refresh", table)}\`.`
      : "Postgres has no copy left to compare them with. A range that begins after them leaves them out.",
  };
}
