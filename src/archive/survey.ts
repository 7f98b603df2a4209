import { type Definition, revisionOf } from "./definition.ts";
import { EDIT_WORDS } from "./statements/edits.ts";
import { AUDIT_TO, type Entry, partsOf, TALLY } from "./statements/log.ts";
import { beginningOf } from "./statements/subject.ts";
import { EVERY_TRANSACTION, type Facts } from "./statements/survey.ts";

/** The range that a run of the CLI will apply, or why it stops. A job decides the same in its first task. */
export function planRun(
  definition: Definition,
  state: Entry,
  facts: Facts,
  { runner, full }: { runner: string; full?: boolean | undefined },
): Entry {
  const beginning = beginningOf(definition);
  const [events, surplus] = [BigInt(facts.events ?? 0), BigInt(facts.surplus ?? 0)];
  const unfinished = state.outcome === "started";
  const late = surplus > 0;
  const resumes = unfinished && surplus === 0n;

  const left = unfinished ? null : state[TALLY];
  const [has, before, end] = EDIT_WORDS;
  const edit = left !== null && left !== facts.tally ? has + facts.archived + before + left.split("/")[0] + end : null;
  const inDoubt = unfinished && state.rows_before !== null && state.rows_before !== facts.archived;
  const audits = (edit !== null || inDoubt) && !late && !full;

  const range = resumes
    ? { run: state.run, rows_before: state.rows_before }
    : {
        run: null,
        rows_before: null,
        read_to: facts.read_to ?? state.read_to,
        events_seen: String(BigInt(state.events_seen ?? 0) + events + surplus),
        newest_at: facts.newest_at ?? state.newest_at,
      };
  // Without a delete among the new events there is nothing for the guard to read.
  const first_xid = facts.removes === "0" ? null : facts.first_xid;
  const guarded = late
    ? { guard_from: beginning, ...EVERY_TRANSACTION }
    : { guard_from: state.read_to, first_xid, last_xid: facts.last_xid, first_lsn: facts.first_lsn };
  return {
    ...state,
    ...range,
    ...guarded,
    ...(obstacleTo(definition, state, facts) ?? { reason: null, detail: edit }),
    runner,
    outcome: "surveyed",
    started_at: facts.now,
    follows: state.entry,
    origin: state.origin ?? facts.oldest_at,
    applied_to: late || (full && !resumes) ? beginning : state.applied_to,
    [AUDIT_TO]: audits ? state.applied_to : beginning,
    late: String(late),
    resumed: String(resumes),
    events_read: null,
    appends: null,
  };
}

function obstacleTo(definition: Definition, state: Entry, { overwritten, fault }: Facts) {
  const isDeployed = state.outcome !== "migrating" && partsOf(state.revision).definition === revisionOf(definition);
  if (!isDeployed) return { reason: "REDEPLOYED", detail: null };
  if (overwritten === "true") return { reason: "HISTORY_CHANGED", detail: null };
  return fault ? { reason: "ARCHIVE_CHANGED", detail: fault } : undefined;
}
