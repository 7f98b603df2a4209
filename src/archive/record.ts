import type { Project } from "../project.ts";
import { literal, qualified, sql } from "../sql/fragment.ts";
import { formatOf, outputsOf, revisionOf } from "./definition.ts";
import { executeAll } from "./objects.ts";
import { newRunner } from "./run.ts";
import { type ArchiveState, readState } from "./state.ts";
import { carried, knownBasis } from "./statements/basis.ts";
import { appendStatement, STATE_COLUMNS } from "./statements/log.ts";
import { stopError } from "./stops.ts";

/** Appends a definition and its cursor to the log, unless the log has moved past `entry`. */
export async function record(
  project: Project,
  outcome: "migrating" | "deployed",
  state: ArchiveState,
): Promise<ArchiveState> {
  const { definition, history, feeder, entry } = state;
  const { table, generation } = definition;
  const runner = newRunner();
  const basis = knownBasis({
    ...entry,
    format: String(formatOf(definition)),
    revision: revisionOf(definition),
    generation: String(generation),
  });
  const draft = {
    steps: [],
    values: {
      run: sql`greatest(head.next_run, ${basis.field("run")} + 1)`,
      runner: literal(runner),
      outcome: literal(outcome),
      ...carried(basis, STATE_COLUMNS),
      deployment: literal(JSON.stringify({ definition, history, feeder })),
    },
    from: sql`FROM head WHERE coalesce(head.state_entry, 0) = coalesce(${basis.field("entry")}, 0)`,
  };
  await executeAll(project, [appendStatement(qualified(outputsOf(project.config.lakehouse, table).log), draft)]);
  const recorded = await readState(project, table);
  const holds =
    recorded.entry.runner === runner || (outcome === "deployed" && recorded.entry.revision === revisionOf(definition));
  if (!holds) throw stopError(project, table, { reason: "OVERTAKEN", detail: null });
  return recorded;
}
