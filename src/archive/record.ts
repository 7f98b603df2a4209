import type { Project } from "../project.ts";
import { literal, qualified, sql } from "../sql/fragment.ts";
import { cast } from "../sql/functions.ts";
import { formatOf, outputsOf, revisionOf } from "./definition.ts";
import { type ArchiveState, readState } from "./state.ts";
import { carried, knownBasis } from "./statements/basis.ts";
import { appendStatement, CHANGES_STATE, newRunner, STATE_COLUMNS, TALLY } from "./statements/log.ts";
import { stopError } from "./stops.ts";

/** The first format whose revision counts the keeps, by which a log that has lost one is told. */
const COUNTS_KEEPS = 2;

/**
 * Appends a definition and its cursor to the log, unless the log has moved past `entry`. With `kept`, the entry also
 * adds these items to the keeps, and counts the lists afresh.
 */
export async function record(
  project: Project,
  outcome: "migrating" | "deployed",
  state: ArchiveState,
  kept?: readonly string[],
): Promise<ArchiveState> {
  const { definition, history, feeder, entry } = state;
  const { table, generation } = definition;
  const lakehouse = await project.lakehouse();
  const log = qualified(outputsOf(project.config.lakehouse, table).log);
  const runner = newRunner();

  let lists = entry.keeps === "true" ? entry.revision?.split(".")[1] : undefined;
  if (kept) {
    const earlier = sql`
      SELECT ${cast(sql`count(kept)`, "STRING")} AS lists
      FROM ${log}
      WHERE ${CHANGES_STATE} AND generation = ${literal(generation)}
    `;
    lists = String(Number((await lakehouse.query(earlier, project))[0]?.lists) + Math.sign(kept.length));
  }
  const revision = [revisionOf(definition), lists ?? []].flat().join(".");
  const basis = knownBasis({
    ...entry,
    format: String(Math.max(formatOf(definition), lists ? COUNTS_KEEPS : 1)),
    revision,
    generation: String(generation),
    keeps: kept ? "true" : entry.keeps,
  });
  const isTallied = outcome === "deployed" && (entry.outcome === "done" || entry.outcome === "deployed");
  const draft = {
    steps: [],
    values: {
      run: sql`greatest(head.next_run, ${basis.field("run")} + 1)`,
      runner: literal(runner),
      outcome: literal(outcome),
      ...carried(basis, isTallied ? [...STATE_COLUMNS, TALLY] : STATE_COLUMNS),
      ...(kept?.length && { kept: literal(kept.join(",")) }),
      deployment: literal(JSON.stringify({ definition, history, feeder })),
    },
    from: sql`FROM head WHERE coalesce(head.state_entry, 0) = coalesce(${basis.field("entry")}, 0)`,
  };
  await lakehouse.query(appendStatement(log, draft), project);
  const recorded = await readState(project, table);
  const isSame = !kept && outcome === "deployed" && recorded.entry.revision === revision;
  if (recorded.entry.runner === runner || isSame) return recorded;
  throw stopError(project, table, { reason: "OVERTAKEN", detail: null });
}
