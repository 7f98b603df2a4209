import { command } from "../command.ts";
import { ColdtierError, hasCode } from "../errors.ts";
import type { Project } from "../project.ts";
import { displayName, id, join, literal, type Sql, sql } from "../sql/fragment.ts";
import { cast } from "../sql/functions.ts";
import type { TableAt } from "../sql/query.ts";
import { count } from "../text.ts";
import { readFirstRuns, rejoinSubject } from "./alter.ts";
import { type Definition, historyOf } from "./definition.ts";
import { checkArchive } from "./edited.ts";
import type { Evolved } from "./evolve.ts";
import type { Reshape } from "./reshape.ts";
import type { Stage } from "./stages.ts";
import type { ArchiveState } from "./state.ts";
import { agreementQuery, type Overlap, overlapQuery } from "./statements/overlap.ts";
import { rejoinSurvey } from "./statements/rejoin.ts";
import { beginningOf, OWN, type Subject, subjectOf } from "./statements/subject.ts";

/** Fewer clashes than this, or than there are matches, are taken for rows that changed while no history saw it. */
const FEWEST_CLASHES = 10;

const isWholesale = (clashes: number, matched: number) => clashes >= FEWEST_CLASHES && clashes > matched;

interface Clashes {
  matched: number;
  spare: number;
  clashes: number;
  /** The columns in which they differ. */
  columns: string[];
  /** They agree in something else, so they may well be the same rows. */
  alike: boolean;
}

/**
 * Stops a migration whose snapshot would leave archived rows standing beside their own new forms, or could be matched
 * with them only without the time.
 */
export async function checkSnapshot(project: Project, previous: Definition, stage: Stage): Promise<void> {
  const { definition, source, suspects, reshape } = stage;
  const { table, time } = definition;
  const subject = subjectOf(project.config.lakehouse, definition, source);
  if (stage.losesTime) await checkTime(project, subject, previous);
  if (stage.incomplete && suspects.length > 0) throw snapshotPending(project, table, source);

  const sides = { subject, cursor: beginningOf(definition), archived: archivedValues(definition, reshape) };
  const found = await findClashes(project, sides);
  const inPlace = previous.history === definition.history;

  const [level] = subject.inheritance;
  const converted = reshape.fills.some(({ to }) => to === time) && inPlace;
  const mayHaveMoved = converted ? found.spare > found.matched : isWholesale(found.spare, found.matched);
  if (time && level?.names.includes(time) && mayHaveMoved && (inPlace || reshape.fills.length > 0)) {
    const anchor = level.names.filter((name) => name !== time);
    const { clashes } = await tally(project, { ...sides, level: { ...level, from: level.to }, anchor });
    if (converted ? clashes > found.matched : isWholesale(clashes, found.matched)) {
      throw snapshotDiffers(project, definition, source, { clashes, columns: [time] });
    }
  }

  if (found.columns.length === 0) return;
  const isSuspect = found.columns.some((name) => suspects.includes(name)) && (found.alike || time !== undefined);
  if (isSuspect || (isWholesale(found.clashes, found.matched) && (found.alike || inPlace))) {
    throw snapshotDiffers(project, definition, source, found, stage.respelled);
  }
  if (!found.alike) return;
  const message = `${describe(source, found)} If those rows were changed while no history saw it, the archive holds both forms.${repairAdvice(project, definition)}`;
  project.notify({ kind: "warning", table, message });
}

/** The same for the rest of a snapshot or a backfill, which arrives after the migration. */
export async function checkLateClashes(project: Project, state: ArchiveState): Promise<void> {
  const { definition, entry } = state;
  const subject = subjectOf(project.config.lakehouse, definition);
  const cursor = entry.read_to ?? beginningOf(definition);
  const found = await findClashes(project, { subject, cursor, archived: id }).catch(async (error) => {
    // An archive that is gone or lacks a column stops the refresh, which says how to mend it.
    const fault = await checkArchive(project, state).catch((cause) => cause);
    if (!hasCode(fault, "ARCHIVE_CHANGED", "ARCHIVE_MISSING")) throw error;
  });
  if (!found?.columns.length || !found.alike || !isWholesale(found.clashes, found.matched)) return;
  const present = literal(definition.generation);
  const takenOver = sql`${OWN.generation} = ${present} AND ${OWN.run} < (SELECT min(run) FROM ${subject.log} WHERE generation = ${present})`;
  if (!isWholesale(found.clashes, found.matched + (await countRows(project, subject, takenOver)))) return;
  throw snapshotDiffers(project, definition, { table: historyOf(project.config.lakehouse, definition) }, found);
}

/** Stops the mending of a rename under which most rows have other values than they had before. */
export async function checkRejoin(project: Project, { definition, reshape: { rejoin } }: Evolved): Promise<void> {
  // Without the time, any reading may have taken over any other.
  if (!rejoin || rejoin.moves.some(({ to }) => to === definition.time)) return;
  const survey = rejoinSurvey(
    await rejoinSubject(project, definition),
    rejoin,
    await readFirstRuns(project, definition),
  );
  const [row] = await (await project.lakehouse()).query(survey, project);
  if (!isWholesale(Number(row?.restored), Number(row?.agreeing))) return;
  const { table } = definition;
  const pairs = rejoin.moves.map(({ from, to }) => `${from} and ${to}`).join(", or ");
  throw new ColdtierError({
    code: "RENAME_DIFFERS",
    kind: "check",
    table,
    message: `${count(Number(row?.restored), "archived row")} have different values in ${pairs}, so mending that rename would double them. The archive is unchanged.`,
    hint: `Take it out of tables.${table}.renamed, and run \`${command(project, "deploy-views", table)}\`. The archive keeps both columns.`,
  });
}

/** Before the archive is altered, a column's values lie under its old name, or in the column that it is filled from. */
function archivedValues({ columns }: Definition, { renames, fills }: Reshape) {
  const stored = (name: string) => id(renames.find(({ to }) => to === name)?.from ?? name);
  return (name: string): Sql => {
    const type = columns.find((column) => column.name === name)?.type ?? "STRING";
    const fill = fills.find(({ to }) => to === name);
    if (!fill) return cast(stored(name), type);
    const filled = cast(stored(fill.from), type);
    if (fill.until === undefined) return filled;
    return sql`CASE WHEN ${OWN.generation} < ${literal(fill.until)} THEN ${filled} ELSE ${cast(stored(name), type)} END`;
  };
}

async function tally(project: Project, overlap: Overlap) {
  const [row] = await (await project.lakehouse()).query(overlapQuery(overlap), project);
  return { matched: Number(row?.matched), spare: Number(row?.spare), clashes: Number(row?.clashes) };
}

async function findClashes(project: Project, sides: Omit<Overlap, "level" | "anchor">): Promise<Clashes> {
  const { time, key } = sides.subject.definition;
  const found: Clashes = { matched: 0, spare: Number.POSITIVE_INFINITY, clashes: 0, columns: [], alike: false };
  for (const level of sides.subject.inheritance) {
    const overlap = { ...sides, level, anchor: level.names.filter((name) => name === time) };
    const { matched, spare, clashes } = await tally(project, overlap);
    found.matched += matched;
    found.spare = Math.min(found.spare, spare);
    const others = level.names.filter((name) => name !== time);
    if (clashes === 0 || others.length === 0) continue;

    const rows = await (await project.lakehouse()).query(agreementQuery(overlap, others), project);
    // A few rows that were deleted, beside a few new ones, differ in every column.
    const differing = others.filter(
      (_, place) => Number(rows.find((row) => Number(row.place) === place)?.agreeing) <= clashes * 0.9,
    );
    const decisive = differing.filter((name) => !level.key || key?.includes(name));
    if (decisive.length === 0) continue;
    found.clashes += clashes;
    found.columns = [...new Set([...found.columns, ...differing])];
    found.alike ||= differing.length < others.length || (others.length === 1 && overlap.anchor.length > 0);
  }
  return found;
}

async function countRows(project: Project, { archive }: Subject, which: Sql): Promise<number> {
  const statement = sql`SELECT ${cast(sql`count(*)`, "STRING")} AS found FROM ${archive} WHERE ${which}`;
  return Number((await (await project.lakehouse()).query(statement, project))[0]?.found);
}

async function checkTime(project: Project, subject: Subject, previous: Definition): Promise<void> {
  const ranges = subject.timeless.map(
    ({ from, to }) => sql`${OWN.generation} BETWEEN ${literal(from)} AND ${literal(to)}`,
  );
  const rows = ranges.length > 0 ? await countRows(project, subject, join(ranges, " OR ")) : 0;
  if (rows === 0) return;
  const { table, time } = subject.definition;
  const deploy = (...flags: string[]) => `\`${command(project, "deploy-views", table, ...flags)}\``;
  throw new ColdtierError({
    code: "TIME_COLUMN_LOST",
    kind: "check",
    table,
    message: `The history has lost the time column ${previous.time}, without which it cannot be matched with ${count(rows, "archived row")}. The archive is unchanged.`,
    hint: time
      ? `If ${time} is the same column, run ${deploy("--renamed", `${previous.time}=${time}`)}. If not, ${deploy("--keep-both")} adds every row of the history beside the archived ones.`
      : `Give the table its time column back, and run ${deploy()}. Or else ${deploy("--keep-both")} adds every row of the history beside the archived ones.`,
  });
}

const describe = ({ table }: TableAt, { clashes, columns }: Pick<Clashes, "clashes" | "columns">) =>
  `${displayName(table)} differs from ${count(clashes, "archived row")} in ${columns.join(", ")}.`;

const repairAdvice = (project: Project, { table, kind }: Definition) =>
  kind === "plain"
    ? ""
    : ` \`${command(project, "verify", table, "--repair")}\` then removes the old forms from hot chunks.`;

function snapshotDiffers(
  project: Project,
  definition: Definition,
  source: TableAt,
  found: Pick<Clashes, "clashes" | "columns">,
  respelled: readonly string[] = [],
): ColdtierError {
  const { table, time } = definition;
  const deploy = (...flags: string[]) => `\`${command(project, "deploy-views", table, ...flags)}\``;
  const flags = [...respelled, ...found.columns].flatMap((name) => ["--respelled", name]);
  const same = found.columns.includes(time ?? "")
    ? `If the times were shifted by mistake, shift them back in Postgres and run ${deploy()}.`
    : `If the values were respelled or converted, run ${deploy(...flags)}, which doubles nothing and keeps the archived values in a column of their own. If columns changed names, declare that under tables.${table}.renamed instead.`;
  return new ColdtierError({
    code: "SNAPSHOT_DIFFERS",
    kind: "check",
    table,
    message: `${describe(source, found)} Applying it would double them, so it has not been applied.`,
    hint: `${same} If the rows themselves changed, ${deploy("--keep-both")} keeps both forms.${repairAdvice(project, definition)}`,
  });
}

function snapshotPending(project: Project, table: string, source: TableAt): ColdtierError {
  return new ColdtierError({
    code: "SNAPSHOT_PENDING",
    kind: "check",
    table,
    message: `The shadow's rows were rewritten, and the feed has yet to finish their snapshot in ${displayName(source.table)}. Until then they cannot be compared with the archived ones.`,
    hint: `Run \`${command(project, "deploy-views", table)}\` once it has.`,
  });
}
