import { command } from "../command.ts";
import type { Problem } from "../errors.ts";
import { deployOnceFed } from "../history/feed-advice.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import type { Source } from "../lakets/catalog.ts";
import type { Project } from "../project.ts";
import { findEstrangement } from "./pairing.ts";
import type { ArchiveState } from "./state.ts";

/** How a table in this Postgres stands to its archive. */
export interface Standing {
  is: "feeder" | "unrecorded" | "other shadow" | "estranged";
  /** Why its word does not count for the archive. Undefined where it may. */
  problem?: Problem | undefined;
}

export async function readStanding(
  project: Project,
  connection: Connection,
  { table, shadow }: Source,
  state: Pick<ArchiveState, "feeder" | "sealing"> | undefined,
): Promise<Standing> {
  const problem = await findEstrangement(project, connection, table, state);
  if (problem) return { is: "estranged", problem };
  if (!state?.feeder) return { is: "unrecorded" };
  if (state.feeder.shadow === shadow?.oid) return { is: "feeder" };
  const message = "The archive is fed by an earlier shadow: sync was restarted, or the table was created again.";
  const hint = `To follow this one, run \`${deployOnceFed(project, table)}\`. If the old history goes on instead, run \`${command(project, "sync resnapshot", table)}\`.`;
  return { is: "other shadow", problem: { code: "OTHER_FEEDER", kind: "check", table, message, hint } };
}
