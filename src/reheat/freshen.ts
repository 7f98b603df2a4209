import { type Bounds, readBacklog } from "../archive/backlog.ts";
import type { Definition } from "../archive/definition.ts";
import type { ArchiveState } from "../archive/state.ts";
import { ColdtierError, type Problem, toProblem } from "../errors.ts";
import type { Project } from "../project.ts";
import { refresh } from "../refresh/refresh.ts";
import { literal, type Sql } from "../sql/fragment.ts";
import { cast, zonelessBound } from "../sql/functions.ts";
import { count } from "../text.ts";
import type { Range } from "../time.ts";

/** Two ISO times in UTC, as bounds on the time column that do not depend on the session's zone. */
export function timeBounds({ columns, time }: Definition, from: Sql, to: Sql): Bounds {
  const type = columns.find((column) => column.name === time)?.type ?? "TIMESTAMP";
  const bound = (iso: Sql) =>
    type === "TIMESTAMP" ? cast(iso, type) : zonelessBound(cast(iso, "TIMESTAMP_NTZ"), type);
  return { from: bound(from), to: bound(to) };
}

/** Refreshes the archive if it is behind within the range. Whatever stops that is only a warning: an incident cannot wait. */
export async function freshen(
  project: Project,
  state: ArchiveState,
  { from, to, dryRun }: Range & { dryRun: boolean },
  warn: (message: string) => void,
): Promise<void> {
  const { table } = state.definition;
  let problem: Problem | undefined;
  try {
    const { events, changed } = await readBacklog(
      project,
      state,
      timeBounds(state.definition, literal(from), literal(to)),
    );
    const behind = `${count(events, "event")} behind in this range`;
    problem = changed;
    if (events > 0 && dryRun) {
      warn(`The archive is ${behind}. A real run refreshes it first, so its figures may differ.`);
    } else if (events > 0) {
      project.notify({ kind: "step", table, message: `refreshing the archive, which is ${behind}` });
      problem = (await refresh(project, { tables: [table] })).tables[0]?.problem;
    }
  } catch (error) {
    problem = toProblem(error, table);
  }
  project.signal?.throwIfAborted();
  if (!problem) return;
  if (problem.code === "ARCHIVE_MISSING") throw new ColdtierError(problem);
  warn(
    `The archive cannot be refreshed, so it is loaded as it stands. ${problem.message} ${problem.hint ?? ""}`.trim(),
  );
}
