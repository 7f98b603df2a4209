import type { Definition } from "../archive/definition.ts";
import { type Declared, findColumn } from "../archive/names.ts";
import { ColdtierError } from "../errors.ts";
import type { Project } from "../project.ts";
import { isColumnType } from "../sql/types.ts";
import { sameName, suggestion } from "../text.ts";
import { archiveColumns } from "./alter.ts";
import { type Evolved, retireNow } from "./evolve.ts";
import { absorb, rejoin } from "./rejoin.ts";

/** The changes to a deployed archive that need no new history: renames that it missed, and respelled columns. */
export async function planAmendments(
  project: Project,
  deployed: Definition,
  { declared, respelled, goesOn }: { declared: Declared; respelled: readonly string[]; goesOn: boolean },
): Promise<Evolved[]> {
  const amendments: Evolved[] = [];
  const latest = () => amendments.at(-1)?.definition ?? deployed;

  const stored = respelled.length > 0 ? await archiveColumns(project, deployed) : [];
  // Where a new history waits, that is where a column is retired, unless a widening has failed on it.
  const leaving = deployed.columns.flatMap((column) => {
    const { name, since } = column;
    if (name === deployed.time || since === deployed.generation) return [];
    if (!respelled.some((each) => sameName(each, name))) return [];
    const type = stored.find((each) => sameName(each.name, name))?.type ?? column.type;
    return isColumnType(type) && (goesOn || type !== column.type) ? [{ ...column, type }] : [];
  });
  if (leaving.length > 0) amendments.push(retireNow(deployed, leaving));

  for (let next = rejoin(latest(), declared); next; next = rejoin(latest(), declared)) amendments.push(next);
  const filled = absorb(latest(), declared);
  return filled.steps.length > 0 ? [...amendments, filled] : amendments;
}

/** Refuses a `--respelled` or a `--renamed` that names no column which it could apply to. */
export function checkNamed(
  { table, columns, time }: Definition,
  respelled: readonly string[],
  renamed: Declared,
): void {
  const names = columns.map(({ name }) => name);
  const refuse = (message: string, hint: string) =>
    new ColdtierError({ code: "UNKNOWN_COLUMN", kind: "usage", table, message, hint });
  const unknown = [...respelled, ...Object.values(renamed)].find((name) => !findColumn(columns, name));
  if (unknown !== undefined) {
    throw refuse(
      `The history has no column ${unknown}.${suggestion(unknown, names)}`,
      `Choose from: ${names.join(", ")}.`,
    );
  }
  if (respelled.some((name) => sameName(name, time ?? ""))) {
    throw refuse(`${time} is the time column, without which no row can be matched.`, "Leave it out of --respelled.");
  }
}
