import { z } from "zod";
import { type Definition, outputsOf, revisionOf } from "../archive/definition.ts";
import { appendStatement, lastEntryQuery } from "../archive/statements/log.ts";
import type { Project } from "../project.ts";
import { literal, qualified, sql } from "../sql/fragment.ts";
import { sameName } from "../text.ts";

const move = z.object({ from: z.string(), to: z.string() });

const reshapeSchema = z.object({
  /** In the log: in an order in which each finds its new name free. */
  renames: z.array(move),
  /** Renames that close a cycle. A finished swap looks like one not begun, so the log says when these are due. */
  closing: z.array(move).optional(),
  /** Copies into the NULLs of `to`, in the rows of generations from `since` and before `until`. */
  fills: z.array(move.extend({ since: z.int().optional(), until: z.int().optional() })),
  /** Renames that were taken for a drop and an add at `generation`. The `emptied` columns go afterwards. */
  rejoin: z.object({ generation: z.int(), moves: z.array(move), emptied: z.array(z.string()) }).optional(),
});

/** What a migration does to the archive that its definition does not show. Each part may be run again. */
export type Reshape = z.infer<typeof reshapeSchema>;
export type Rejoin = NonNullable<Reshape["rejoin"]>;

export const NO_RESHAPE: Reshape = { renames: [], fills: [] };

export const isEmpty = ({ renames, fills, rejoin }: Reshape) => renames.length + fills.length === 0 && !rejoin;

/** Orders renames that are meant to happen at once. */
export function inSequence(renames: Reshape["renames"]): Pick<Reshape, "renames" | "closing"> {
  const first: Reshape["renames"] = [];
  const closing: Reshape["renames"] = [];
  let [rest, into] = [[...renames], first];
  for (let [any] = rest; any; [any] = rest) {
    const free = rest.find(({ to }) => !rest.some(({ from }) => sameName(from, to)));
    rest = rest.filter((each) => each !== (free ?? any));
    if (free) into.push(free);
    else {
      const aside = `_coldtier_moving_${first.length}`;
      first.push({ from: any.from, to: aside });
      rest.push({ from: aside, to: any.to });
      into = closing;
    }
  }
  return { renames: first, closing };
}

const logOf = (project: Project, { table }: Definition) => qualified(outputsOf(project.config.lakehouse, table).log);

/** An entry that changes no state: it counts only once a `migrating` entry has the same revision. */
export async function logReshape(project: Project, definition: Definition, reshape: Reshape): Promise<void> {
  const values = {
    outcome: sql`'planned'`,
    revision: literal(revisionOf(definition)),
    detail: literal(JSON.stringify(reshape)),
  };
  const draft = { steps: [], values, from: sql`FROM head` };
  await (await project.lakehouse()).query(appendStatement(logOf(project, definition), draft), project);
}

/** What is left to do of a migration that was cut short. */
export async function readReshape(project: Project, definition: Definition): Promise<Reshape> {
  const which = sql`outcome = 'deployed' OR outcome = 'planned' AND revision = ${literal(revisionOf(definition))}`;
  const [entry] = await (await project.lakehouse()).query(lastEntryQuery(logOf(project, definition), which), project);
  if (entry?.outcome === "planned") return reshapeSchema.parse(JSON.parse(entry.detail ?? ""));
  if (Number(entry?.generation) === definition.generation) return NO_RESHAPE;

  // A migration of format 1 may have logged nothing. It only moves aside the columns whose names new ones take.
  const renames = definition.columns
    .filter(({ since }) => since === definition.generation)
    .flatMap(({ name }) => {
      const aside = definition.retired.findLast((each) => sameName(each.name.replace(/__v\d+$/, ""), name));
      return aside ? [{ from: name, to: aside.name }] : [];
    });
  // Nor has a log that was started again, whose definition knows only of the renames that are due.
  const due = definition.columns.flatMap(({ name, since, formerly = [] }) =>
    entry || since === definition.generation ? [] : formerly.slice(-1).map((from) => ({ from, to: name })),
  );
  return { ...NO_RESHAPE, renames: [...due, ...renames] };
}
