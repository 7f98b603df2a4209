import { command } from "../command.ts";
import type { Project } from "../project.ts";
import { literal, qualified, type Sql, sql } from "../sql/fragment.ts";
import { prepareAllView, rewriteAllView } from "./all-view.ts";
import { FORMAT, outputsOf, revisionOf } from "./definition.ts";
import { type ArchiveState, isOutdated, readState } from "./state.ts";
import { carried, covers, knownBasis, rulesOf } from "./statements/basis.ts";
import {
  appendStatement,
  CHANGES_STATE,
  type EntryValues,
  newRunner,
  partsOf,
  STATE_COLUMNS,
  TALLY,
} from "./statements/log.ts";
import { IS_SEAL, rangesText } from "./statements/sealed.ts";
import { stopError } from "./stops.ts";

/**
 * Appends a definition and its cursor to the log, unless the log has moved past `entry`. With `kept`, the entry also
 * adds these items to the keeps, and counts the lists afresh. With `seals`, it does the same for those, which go into
 * the same commit. The entry has this release's format, whatever the last one had.
 */
export async function record(
  project: Project,
  outcome: "migrating" | "deployed",
  state: ArchiveState,
  { kept, seals }: { kept?: readonly string[] | undefined; seals?: readonly EntryValues[] | undefined } = {},
): Promise<ArchiveState> {
  const { definition, history, feeder, sealing, erasure, expireAfter, entry } = state;
  const { table, generation } = definition;
  const lakehouse = await project.lakehouse();
  const log = qualified(outputsOf(project.config.lakehouse, table).log);
  const runner = newRunner();

  const counted = async (which: Sql) =>
    Number((await lakehouse.query(sql`SELECT count(*) AS n FROM ${log} WHERE ${which}`, project))[0]?.n);
  let { lists, seals: sealed } = partsOf(entry.revision);
  if (entry.keeps !== "true") lists = undefined;
  if (kept) {
    const earlier = await counted(sql`${CHANGES_STATE} AND generation = ${literal(generation)} AND kept IS NOT NULL`);
    lists = String(earlier + Math.sign(kept.length));
  }
  if (!sealing) sealed = undefined;
  else if (seals || !sealed) sealed = String((await counted(IS_SEAL)) + (seals?.length ?? 0));
  const revision = `${revisionOf(definition)}@${FORMAT}${sealed ? `+${sealed}` : ""}${lists ? `.${lists}` : ""}`;
  const basis = knownBasis({
    ...entry,
    format: String(FORMAT),
    revision,
    generation: String(generation),
    keeps: kept ? "true" : entry.keeps,
  });
  // An earlier release's view cannot read the new entry, and this release's reads both. So the view goes first.
  if (isOutdated(entry)) await rewriteAllView(project, state);
  if (!covers(rulesOf(entry), basis.rules)) await prepareAllView(project, state, basis.rules);
  const isTallied = outcome === "deployed" && (entry.outcome === "done" || entry.outcome === "deployed");
  const draft = {
    steps: [],
    values: {
      run: sql`greatest(head.next_run, ${basis.field("run")} + 1)`,
      runner: literal(runner),
      outcome: literal(outcome),
      ...carried(basis, isTallied ? [...STATE_COLUMNS, TALLY] : STATE_COLUMNS),
      ...(kept?.length && { kept: literal(kept.join(",")) }),
      ...(sealing && { detail: literal(rangesText(sealing, generation)) }),
      deployment: literal(
        JSON.stringify({
          definition: { ...definition, policySeconds: undefined },
          history,
          feeder,
          sealing,
          erasure,
          expireAfter,
        }),
      ),
    },
    from: sql`FROM head WHERE coalesce(head.state_entry, 0) = coalesce(${basis.field("entry")}, 0)`,
  };
  await lakehouse.query(appendStatement(log, draft, seals), project);
  const recorded = await readState(project, table);
  const isSame =
    !kept &&
    !seals &&
    outcome === "deployed" &&
    recorded.entry.revision === revision &&
    recorded.expireAfter === expireAfter;
  const isOwn = recorded.entry.runner === runner;
  if (isOwn && isOutdated(entry)) announceUpgrade(project, table);
  if (isOwn || isSame) return recorded;
  throw stopError(project, table, { reason: "OVERTAKEN", detail: null });
}

function announceUpgrade(project: Project, table: string): void {
  const [deploy, generate] = ["deploy-jobs", "generate"].map((verb) => command(project, verb, undefined));
  const message = `Its refresh log now has format ${FORMAT}, at which the jobs of an earlier release stop. If any is still deployed, run \`${deploy}\`, or \`${generate}\` and deploy the bundle.`;
  project.notify({ kind: "warning", table, message });
}
