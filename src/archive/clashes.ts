import { command } from "../command.ts";
import { ColdtierError, hasCode } from "../errors.ts";
import type { Project } from "../project.ts";
import { displayName, id, literal, type Sql, sql } from "../sql/fragment.ts";
import { cast } from "../sql/functions.ts";
import type { TableAt } from "../sql/query.ts";
import { count } from "../text.ts";
import { type Definition, historyOf } from "./definition.ts";
import { checkArchive } from "./edited.ts";
import { narrowInheritance } from "./inheritance.ts";
import type { ArchiveState } from "./state.ts";
import { agreementQuery, amongInserts, type Overlap, overlapQuery } from "./statements/overlap.ts";
import { OWN, type Subject, subjectOf } from "./statements/subject.ts";

/** Fewer clashes than this, or than there are matches, are taken for rows that changed while no history saw it. */
const FEWEST_CLASHES = 10;

export const isWholesale = (clashes: number, matched: number) => clashes >= FEWEST_CLASHES && clashes > matched;

interface Clashes {
  matched: number;
  spare: number;
  clashes: number;
  /** The columns in which they differ. */
  columns: string[];
  /** Of those, the ones that differ in the most. A few corrections among respelled rows do not put their column here. */
  leading: string[];
  /** They agree in something else, so they may well be the same rows. */
  alike: boolean;
}

/** Stops a refresh whose rest of a snapshot or a backfill would leave archived rows beside their own new forms. */
export async function checkLateClashes(project: Project, state: ArchiveState): Promise<void> {
  const { definition, progress } = state;
  const subject = subjectOf(project.config.lakehouse, definition);
  const cursor = String(progress.reached);
  const found = await narrowInheritance(project, subject, amongInserts(subject, cursor))
    .then((met) => findClashes(project, { subject: met, cursor, archived: id }))
    .catch(async (error) => {
      // An archive that is gone or lacks a column stops the refresh, which says how to mend it.
      const fault = await checkArchive(project, state).catch((cause) => cause);
      if (!hasCode(fault, "ARCHIVE_CHANGED", "ARCHIVE_MISSING")) throw error;
    });
  if (!found?.columns.length || !found.alike || !isWholesale(found.clashes, found.matched)) return;
  const present = literal(definition.generation);
  const takenOver = sql`${OWN.generation} = ${present} AND ${OWN.run} <= (SELECT min(run) FROM ${subject.ledger} WHERE fact = 'state' AND generation = ${present})`;
  if (!isWholesale(found.clashes, found.matched + (await countRows(project, subject, takenOver)))) return;
  throw snapshotDiffers(project, definition, { table: historyOf(project.config.lakehouse, definition) }, found);
}

export async function tally(project: Project, overlap: Overlap) {
  const [row] = await (await project.lakehouse()).query(overlapQuery(overlap), project);
  return { matched: Number(row?.matched), spare: Number(row?.spare), clashes: Number(row?.clashes) };
}

export async function findClashes(project: Project, sides: Omit<Overlap, "level" | "anchor">): Promise<Clashes> {
  const { time, key } = sides.subject.definition;
  const found: Clashes = {
    matched: 0,
    spare: Number.POSITIVE_INFINITY,
    clashes: 0,
    columns: [],
    leading: [],
    alike: false,
  };
  const rowsDiffering = new Map<string, number>();
  let most = 0;
  for (const level of sides.subject.inheritance) {
    const overlap = { ...sides, level, anchor: level.names.filter((name) => name === time) };
    const { matched, spare, clashes } = await tally(project, overlap);
    found.matched += matched;
    found.spare = Math.min(found.spare, spare);
    const others = level.names.filter((name) => name !== time);
    if (clashes === 0 || others.length === 0) continue;

    const rows = await (await project.lakehouse()).query(agreementQuery(overlap, others), project);
    const agreeing = (name: string) => Number(rows.find((row) => Number(row.place) === others.indexOf(name))?.agreeing);
    // A few rows that were deleted, beside a few new ones, differ in every column.
    const differing = others.filter((name) => agreeing(name) <= clashes * 0.9);
    const decisive = differing.filter((name) => !level.key || key?.includes(name));
    if (decisive.length === 0) continue;
    found.clashes += clashes;
    found.columns = [...new Set([...found.columns, ...differing])];
    for (const name of differing) rowsDiffering.set(name, (rowsDiffering.get(name) ?? 0) + clashes - agreeing(name));
    most = Math.max(most, ...decisive.map((name) => rowsDiffering.get(name) ?? 0));
    found.alike ||= differing.length < others.length || (others.length === 1 && overlap.anchor.length > 0);
  }
  return { ...found, leading: found.columns.filter((name) => (rowsDiffering.get(name) ?? 0) >= most) };
}

export async function countRows(project: Project, { archive }: Subject, which: Sql): Promise<number> {
  const statement = sql`SELECT ${cast(sql`count(*)`, "STRING")} AS found FROM ${archive} WHERE ${which}`;
  return Number((await (await project.lakehouse()).query(statement, project))[0]?.found);
}

export const describe = ({ table }: TableAt, { clashes, columns }: Pick<Clashes, "clashes" | "columns">) =>
  `${displayName(table)} differs from ${count(clashes, "archived row")} in ${columns.join(", ")}.`;

export const repairAdvice = (project: Project, { table, kind }: Definition) =>
  kind === "plain"
    ? ""
    : ` \`${command(project, "verify", table, "--repair")}\` then removes the old forms from hot chunks.`;

export function snapshotDiffers(
  project: Project,
  definition: Definition,
  source: TableAt,
  found: Pick<Clashes, "clashes" | "columns" | "leading">,
  respelled: readonly string[] = [],
): ColdtierError {
  const { table, time } = definition;
  const retiring = (names: readonly string[]) => names.flatMap((name) => ["--respelled", name]);
  // Whichever way is taken next, the columns that were declared so far must stay retired.
  const deploy = (...flags: string[]) =>
    `\`${command(project, "deploy-views", table, ...retiring(respelled), ...flags)}\``;
  const same = found.columns.includes(time ?? "")
    ? `If the times were shifted by mistake, shift them back in Postgres and run ${deploy()}.`
    : `If the values were respelled or converted, run ${deploy(...retiring(found.leading))}, which doubles nothing and keeps the archived values in a column of their own. If columns changed names, declare that under tables.${table}.renamed instead.`;
  return new ColdtierError({
    code: "SNAPSHOT_DIFFERS",
    kind: "check",
    table,
    message: `${describe(source, found)} Applying it would double them, so it has not been applied.`,
    hint: `${same} If the rows themselves changed, or are new ones, ${deploy("--keep-both")} keeps both.${repairAdvice(project, definition)}`,
  });
}
