import { anyRow } from "../archive/any-row.ts";
import { tally } from "../archive/clashes.ts";
import type { Overlap } from "../archive/statements/overlap.ts";
import type { Project } from "../project.ts";
import { id, sql } from "../sql/fragment.ts";
import type { Stage } from "./stages.ts";
import { isUnwitnessed } from "./traces.ts";

// A column that Postgres has retyped may have been converted too. It goes on only if the snapshot shows its old values.

/** The migration has to be planned again, with these columns retired. */
export class Retiring extends Error {
  readonly columns: readonly string[];

  constructor(columns: readonly string[]) {
    super(
      `The new history does not show that ${columns.join(" and ")} kept the old values, so those get a column of their own.`,
    );
    this.columns = columns;
  }
}

/** Throws `Retiring` unless most rows that the snapshot has again have the same value. Where some have not, a person decides. */
export async function requireSameValues(
  project: Project,
  { doubted, respelled, traces }: Stage,
  sides: Pick<Overlap, "subject" | "cursor" | "archived">,
): Promise<void> {
  const { subject, archived } = sides;
  const changed: string[] = [];
  for (const column of doubted) {
    const only = (valueIn: typeof archived) => sql`${valueIn(column)} IS NOT NULL`;
    let lead = 0;
    const levels = isUnwitnessed(traces, column) ? [] : subject.inheritance;
    for (const level of levels.filter(({ names }) => names.includes(column))) {
      const anchor = level.names.filter((name) => !doubted.includes(name));
      const names = [...anchor, column];
      const own = { ...level, names, common: names.map(id), key: undefined };
      const { matched, clashes } = await tally(project, { ...sides, level: own, anchor, only });
      lead += matched - clashes;
    }
    if (lead <= 0 && (await anyRow(project, subject.archive, only(archived)))) changed.push(column);
  }
  if (changed.length > 0) throw new Retiring([...respelled, ...changed]);
}
