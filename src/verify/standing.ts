import { readFeeder, standingOf } from "../archive/feeder.ts";
import type { ArchiveState } from "../archive/state.ts";
import { command } from "../command.ts";
import type { Problem } from "../errors.ts";
import { deployOnceFed } from "../history/feed-advice.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import type { Project } from "../project.ts";

export type Standing = ReturnType<typeof standingOf>;

export async function readStanding(project: Project, connection: Connection, source: Mirrored, state: ArchiveState) {
  return standingOf(state.feeder, await readFeeder(project, connection, source.shadow));
}

/** Why this Postgres' word does not count for the archive; undefined where it may. */
export function otherFeeder(
  project: Project,
  { state, standing }: { state: ArchiveState; standing: Standing },
): Problem | undefined {
  const { feeder, definition } = state;
  const { table } = definition;
  const move = `run \`${deployOnceFed(project, table)}\`.`;
  const problem = { code: "OTHER_FEEDER", kind: "check", table } as const;
  if (standing === "other database") {
    return {
      ...problem,
      message: `The archive is fed by the database ${feeder?.database} at ${feeder?.endpoint}, and this is another.`,
      hint: `Check \`lakebase\` in the configuration. If this database has taken the place of that one, then ${move}`,
    };
  }
  if (standing !== "other shadow") return undefined;
  return {
    ...problem,
    message: "The archive is fed by an earlier shadow: sync was restarted, or the table was created again.",
    hint: `To follow this one, ${move} If the old history goes on instead, run \`${command(project, "sync resnapshot", table)}\`.`,
  };
}
