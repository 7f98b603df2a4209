import {
  countRows,
  describe,
  findClashes,
  isWholesale,
  repairAdvice,
  snapshotDiffers,
  tally,
} from "../archive/clashes.ts";
import type { Definition } from "../archive/definition.ts";
import { timeColumnOf } from "../archive/definition.ts";
import type { ArchiveState } from "../archive/state.ts";
import { BEGINNING, OWN, type Subject, subjectOf } from "../archive/statements/subject.ts";
import { command } from "../command.ts";
import { ColdtierError } from "../errors.ts";
import { deployOnceFed } from "../history/feed-advice.ts";
import type { Project } from "../project.ts";
import { displayName, id, join, literal, type Sql, sql } from "../sql/fragment.ts";
import { cast } from "../sql/functions.ts";
import type { TableAt } from "../sql/query.ts";
import { count } from "../text.ts";
import { inRanges } from "../values/ranges.ts";
import { joined } from "../values/spans.ts";
import { rejoinSubject } from "./alter.ts";
import type { Evolved } from "./evolve.ts";
import { readFirstRuns } from "./first-runs.ts";
import { rejoinSurvey } from "./rejoin-statements.ts";
import type { Reshape } from "./reshape.ts";
import { requireSameValues } from "./retypes.ts";
import type { Stage } from "./stages.ts";

/**
 * Stops a migration whose snapshot would leave archived rows standing beside their own new forms, or could be matched
 * with them only without the time.
 */
export async function checkSnapshot(project: Project, state: ArchiveState, stage: Stage): Promise<void> {
  const previous = state.definition;
  const { definition, source, suspects, reshape } = stage;
  const { table, time } = definition;
  const subject = subjectOf(project.config.lakehouse, definition, source);
  if (stage.losesTime) await checkTime(project, subject, previous);
  if (stage.incomplete && suspects.length > 0)
    throw snapshotPending(project, table, source, "The shadow's rows were rewritten.");

  const sides = {
    subject,
    cursor: BEGINNING,
    archived: archivedValues(definition, reshape),
  };
  await requireSameValues(project, stage, sides);
  const found = await clashesOf(project, stage, sides);
  const inPlace = previous.history === definition.history;

  const [level] = subject.inheritance;
  const converted = reshape.fills.some(({ to }) => to === time) && inPlace;
  const mayHaveMoved = converted ? found.spare > found.matched : isWholesale(found.spare, found.matched);
  if (time && level?.names.includes(time) && mayHaveMoved && (inPlace || reshape.fills.length > 0)) {
    const anchor = level.names.filter((name) => name !== time);
    const { clashes } = await tally(project, { ...sides, level: { ...level, from: level.to }, anchor });
    if (converted ? clashes > found.matched : isWholesale(clashes, found.matched)) {
      throw snapshotDiffers(project, definition, source, { clashes, columns: [time], leading: [] }, stage.respelled);
    }
  }

  if (found.columns.length === 0 || (await areOnlyLate(project, state, stage, sides))) return;
  const isSuspect = found.columns.some((name) => suspects.includes(name)) && (found.alike || time !== undefined);
  // The first rows of a snapshot stand for the rest, however few they are.
  const mostClash = found.alike && found.clashes > found.matched;
  if (stage.incomplete && mostClash) throw snapshotPending(project, table, source, describe(source, found));
  const looksRespelled = isWholesale(found.clashes, found.matched) && (found.alike || inPlace);
  if (isSuspect || looksRespelled || (stage.superseded && mostClash)) {
    const retyped = found.columns.filter((name) => stage.retyped.includes(name));
    const leading = retyped.length > 0 ? retyped : found.leading;
    throw snapshotDiffers(project, definition, source, { ...found, leading }, stage.respelled);
  }
  if (!found.alike) return;
  const message = `${describe(source, found)} If those rows were changed while no history saw it, the archive holds both forms.${repairAdvice(project, definition)}`;
  project.notify({ kind: "warning", table, message });
}

type Sides = Parameters<typeof findClashes>[1];

/** Under a key a changed row takes its old form's place. Rewritten values would do so in the hot rows alone. */
async function clashesOf(project: Project, { suspects, retyped }: Stage, sides: Sides) {
  const { subject } = sides;
  if (subject.key && suspects.length > 0) {
    const inheritance = subject.inheritance.map((level) => ({ ...level, key: undefined }));
    const found = await findClashes(project, { ...sides, subject: { ...subject, inheritance } });
    if (isWholesale(found.clashes, found.matched) || found.columns.some((name) => retyped.includes(name))) return found;
  }
  return findClashes(project, sides);
}

/** Whether all clashes lie in sealed ranges, while other rows are taken over. They are then late rows at pruned rows' times. */
async function areOnlyLate(project: Project, { sealing }: ArchiveState, stage: Stage, sides: Sides): Promise<boolean> {
  const time = timeColumnOf(stage.definition);
  if (!sealing || !time) return false;
  const only = (valueIn: Sides["archived"]) =>
    sql`NOT coalesce(${inRanges({ ...time, value: valueIn(time.name) }, joined(sealing.ranges))}, FALSE)`;
  const { matched, columns } = await clashesOf(project, stage, { ...sides, only });
  return matched > 0 && columns.length === 0;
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

function snapshotPending(project: Project, table: string, source: TableAt, cause: string): ColdtierError {
  return new ColdtierError({
    code: "SNAPSHOT_PENDING",
    kind: "check",
    table,
    message: `${cause} The feed has yet to finish its snapshot in ${displayName(source.table)}, and until then the rows cannot be compared with the archived ones.`,
    hint: `Run \`${deployOnceFed(project, table)}\`.`,
  });
}
