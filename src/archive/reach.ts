import { command } from "../command.ts";
import { ColdtierError } from "../errors.ts";
import { extendReach, type Overwritten, reachableUntil } from "../history/versions.ts";
import type { Project } from "../project.ts";
import { displayName, sql } from "../sql/fragment.ts";
import { asText } from "../sql/functions.ts";
import { isoTime } from "../time.ts";
import { booksOf } from "./definition.ts";
import { searchForDrain } from "./lineage.ts";
import type { ArchiveState } from "./state.ts";
import { IS_EDIT } from "./statements/log.ts";

// How long a changed history's last events can be drained, and what to do once Delta says that it is too late.

/** A commit takes its time a moment before it can be read. */
const COMMIT_DELAY_MS = 60_000;

const CAVEAT = "It is not known whether the feed minds a changed property, so check afterwards that it still delivers.";

async function wasApplied(project: Project, { definition }: ArchiveState, { committedAt }: Overwritten) {
  const { log } = booksOf(project, definition.table);
  const statement = sql`SELECT ${asText(sql`max(started_at)`, "TIMESTAMP")} AS at FROM ${log} WHERE outcome = 'done' AND NOT ${IS_EDIT}`;
  const [last] = await (await project.lakehouse()).query(statement, project);
  return Boolean(last?.at) && Date.parse(isoTime(String(last?.at))) > committedAt.getTime() + COMMIT_DELAY_MS;
}

/** The sentences that follow the advice to migrate. */
export async function describeReach(project: Project, state: ArchiveState): Promise<string> {
  const { source, tooOld } = await searchForDrain(project, state);
  if (source && "overwrittenAt" in source) {
    const until = await reachableUntil(await project.lakehouse(), source);
    return `Time travel reaches the events from before the overwrite until ${until.toISOString()}. That counts from the last commit before it.`;
  }
  if (source)
    return `It first drains ${displayName(state.history)}, which needs no time travel: keep that table until then.`;
  if (!tooOld) {
    return "Time travel does not reach the history as it was, so its last events cannot be drained. Archived rows are kept.";
  }
  return (await wasApplied(project, state, tooOld))
    ? "The last refresh began after the last commit before the overwrite, so there is nothing to drain."
    : `Time travel no longer reaches the events from before the overwrite. First bring them back with:\n${extendReach(tooOld, new Date())}`;
}

/** Stops a migration without a drain, while a table property may still bring unapplied events back. */
export async function refuseUndrained(project: Project, state: ArchiveState): Promise<void> {
  const { tooOld } = await searchForDrain(project, state);
  if (!tooOld || (await wasApplied(project, state, tooOld))) return;
  const { table } = state.definition;
  const deploy = (...flags: string[]) => `\`${command(project, "deploy-views", table, ...flags)}\``;
  throw new ColdtierError({
    code: "DRAIN_TOO_LATE",
    kind: "check",
    table,
    message: `Version ${tooOld.version} of ${displayName(tooOld.table)} may hold events that the archive lacks, and Delta refuses to read a commit from ${tooOld.committedAt.toISOString()}. The archive is unchanged.`,
    hint:
      `Unless VACUUM has run, this brings it back:\n${extendReach(tooOld, new Date())}\n` +
      `Then run ${deploy()}. ${CAVEAT} To go on without those events, run ${deploy("--skip-drain")}.`,
  });
}
