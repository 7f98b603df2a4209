import { readBacklog } from "../archive/backlog.ts";
import { lastRun } from "../archive/log.ts";
import { equalsShadow } from "../archive/origin.ts";
import { hasOtherArchive } from "../archive/pairing.ts";
import { readStanding } from "../archive/standing.ts";
import { findState } from "../archive/state.ts";
import { command } from "../command.ts";
import { ColdtierError, toProblem } from "../errors.ts";
import { deployOnceFed } from "../history/feed-advice.ts";
import { ensureInstalled } from "../lakebase/install.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { BRIEF_SECONDS, yielding } from "../lakebase/yielding.ts";
import { feedEntryOf, listSources, namesakesOf, readFeedStatus } from "../lakets/catalog.ts";
import { isMirrored, type Mirrored } from "../lakets/mirror.ts";
import { listRights, reportRights, requireMirrorRights } from "../lakets/mirroring.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { type Pg, pg } from "../sql/postgres.ts";
import { sameName } from "../text.ts";
import { findOwed } from "./awaited.ts";

// A shadow follows its table in two steps: the columns, and then the writes that the mirror has queued.
//
// New columns make the feed overwrite the history, and a delete that it has not delivered by then is never seen. So
// where rows are being corrected, the shadow stands still from its last delivered event until its new snapshot is read.

/** How far a shadow has come. It is `blocked` before its columns have changed, and `reshaped` if it waits after that. */
export type Alignment = "aligned" | "blocked" | "reshaped" | "failed";

/** Takes the shadows of the `named` tables, or of all, as far as they can go now. Trouble is a warning, and `doctor` has the finding. */
export async function alignShadows(
  project: Project,
  named: readonly string[],
  dryRun = false,
): Promise<Map<string, Alignment>> {
  const { config } = project;
  const isCovered = ({ table }: Mirrored) =>
    !config.exclude.includes(table) && (named.length === 0 || named.some((name) => sameName(name, table)));
  const sources = config.lakebase ? await inPostgres(project, listSources).catch(() => []) : [];
  const behind = new Map<string, Alignment>();
  for (const source of sources.filter(isMirrored).filter(isCovered)) {
    const { table, shadow } = source;
    if (shadow.isAligned || source.mirror === "other" || namesakesOf(source, sources).length > 0) continue;
    if (dryRun) {
      project.notify({
        kind: "step",
        table,
        message: "would give the shadow the table's columns, and its queued writes",
      });
      continue;
    }
    try {
      behind.set(table, await inPostgres(project, (connection) => alignShadow(project, connection, source)));
    } catch (error) {
      project.signal?.throwIfAborted();
      behind.set(table, "failed");
      const { message, hint } = toProblem(error);
      project.notify({ kind: "warning", table, message: `The shadow cannot follow the table. ${message} ${hint}` });
    }
  }
  return behind;
}

/** For a command that cannot do without the queued writes. */
export function notAligned(project: Project, table: string): ColdtierError {
  return new ColdtierError({
    code: "SHADOW_OUT_OF_STEP",
    kind: "check",
    table,
    message:
      "The shadow has yet to follow a change to the table's columns, so the archive lacks the writes since then.",
    hint: `Run \`${deployOnceFed(project, table)}\` to wait for it. \`${command(project, "doctor", table)}\` has a way that does not wait.`,
  });
}

/** Autovacuum gives way to whoever has waited a second. No writer queues behind us, as none touches the shadow then. */
const PAST_AUTOVACUUM = pg`SET LOCAL lock_timeout = '2s'`;

const STATE = pg`
  SELECT coldtier.is_shaped($1::oid, $2::oid) AS "isShaped",
    EXISTS (SELECT FROM coldtier.queue WHERE shadow = $2::oid AND NOT is_added) AS "isCorrected"`;

async function alignShadow(project: Project, connection: Connection, source: Mirrored): Promise<Alignment> {
  if (await hasOtherArchive(project, connection, source.table)) return "blocked";
  await ensureInstalled(project, connection, () => requireMirrorRights(connection, source));
  const pair = [source.oid, source.shadow.oid];
  const step = (name: Pg, setting = pg`SELECT`) => {
    const call = () => connection.query(pg`SELECT coldtier.${name}($1::oid, $2::oid)`, pair);
    return yielding(connection, project.signal, () => connection.script(setting).then(call), BRIEF_SECONDS);
  };
  const [{ isShaped, isCorrected }] = (await connection.query(STATE, pair)) as [Record<string, boolean>];
  if (!isShaped) {
    if (!(await mayOverwrite(project, connection, source, Boolean(isCorrected)))) return "blocked";
    await step(pg`reshape`, source.mirror === "coldtier" ? PAST_AUTOVACUUM : undefined);
    project.notify({ kind: "step", table: source.table, message: "gave the shadow the table's columns" });
  }
  if (isCorrected && (await awaitsSnapshot(project, source))) return "reshaped";
  await step(pg`drain`);
  await rebuildMirror(project, connection, source);
  // What was queued while that was on its way to commit.
  await step(pg`drain`);
  return "aligned";
}

/** For a pass: an aligned shadow's mirror follows a change that needed no more, such as a new name, owner or grant. */
export async function keepMirrorBuilt(project: Project, connection: Connection, source: Mirrored): Promise<void> {
  const [own] = await connection.query(
    pg`SELECT coldtier.is_built($1::oid, $2::oid) AND NOT EXISTS (SELECT FROM coldtier.misregistered($1::oid, $2::oid)) AS built`,
    [source.oid, source.shadow.oid],
  );
  if (own?.built) return;
  await requireMirrorRights(connection, source);
  await rebuildMirror(project, connection, source);
}

/** A column that has changed since the caller looked is left for the next time. */
async function rebuildMirror(project: Project, connection: Connection, source: Mirrored): Promise<void> {
  async function rebuild() {
    await connection.script(pg`LOCK ONLY ${source.relation} IN ACCESS SHARE MODE`);
    const rights = source.mirror === "coldtier" ? await listRights(connection, source) : [];
    const statement = pg`SELECT coldtier.resume($1::oid, $2::oid) WHERE coldtier.is_shaped($1::oid, $2::oid)`;
    return (await connection.query(statement, [source.oid, source.shadow.oid])).length > 0 ? rights : [];
  }
  reportRights(project, source, await yielding(connection, project.signal, rebuild, BRIEF_SECONDS));
}

/** Whatever only the history shows must have been settled. */
async function mayOverwrite(project: Project, connection: Connection, source: Mirrored, isCorrected: boolean) {
  const feed = await readFeedStatus(connection);
  // A feed that does not carry the shadow begins with a snapshot anyway.
  if (feed !== "denied" && (feedEntryOf(feed, source)?.status ?? "SKIPPED") === "SKIPPED") return true;
  const state = await findState(project, source.table);
  if (!state || (await readStanding(project, connection, source, state)).is === "estranged") return false;
  const { changed, events } = await readBacklog(project, state);
  // Under LakeTS' own trigger, events may never stop coming.
  const isBehind =
    source.mirror === "coldtier" ? events > 0 : (await lastRun(project, source.table))?.outcome === "stopped";
  if (changed || isBehind) return false;
  return !isCorrected || equalsShadow(project, connection, state.history, source.shadow);
}

async function awaitsSnapshot(project: Project, { table }: Mirrored): Promise<boolean> {
  const state = await findState(project, table);
  return Boolean(state && ((await findOwed(project, table)) || (await readBacklog(project, state)).changed));
}
