import { type Definition, hasShape } from "../archive/definition.ts";
import type { Traces } from "../archive/feeder.ts";
import { type Feeder, standingOf } from "../archive/feeder.ts";
import { sameTable } from "../archive/lineage.ts";
import type { Declared } from "../archive/names.ts";
import { type ColumnSettings, timeAmong } from "../archive/settings.ts";
import { subjectOf } from "../archive/statements/subject.ts";
import { command } from "../command.ts";
import type { Histories } from "../history/discover.ts";
import type { Source } from "../lakets/catalog.ts";
import type { Project } from "../project.ts";
import type { TableName } from "../sql/fragment.ts";
import { isTemporal } from "../sql/types.ts";
import { sameName } from "../text.ts";
import { type Evolved, holdsValuesOf, type Lineage, nextGeneration } from "./evolve.ts";
import { continuedFeeder, type Found, resnapshotFeeder } from "./feeding.ts";
import { hasNames, type Numbering, numberAfresh } from "./numbering.ts";
import { absorb } from "./rejoin.ts";
import { type Clues, type Matches, matchColumns } from "./renames.ts";
import type { Stretch } from "./stretches.ts";
import { hasNewType, isRetyped, nextTraces, numbersInTable } from "./traces.ts";

/** A new generation of the archive, and the history that feeds it. */
export interface Stage extends Stretch, Evolved {
  feeder?: Feeder | undefined;
  traces: Traces;
  /** Columns whose values there is reason to think rewritten, so that one row that differs in them is too many. */
  suspects: string[];
  /** The columns that have another type in Postgres or in the history. */
  retyped: string[];
  /** Those of them that go on, if Postgres has been asked. The snapshot has to show that they have kept their values. */
  doubted: string[];
  /** The columns that are retired on request. */
  respelled: readonly string[];
  /** The feed has yet to finish the snapshot. */
  incomplete: boolean;
  /** Another stage follows, or the shadow is gone. Either may have cut this one's snapshot short. */
  superseded: boolean;
  losesTime: boolean;
  warnings: string[];
}

/** What a stage goes on from. Only an archive with a log has a history. */
export interface Predecessor {
  definition: Lineage | Definition;
  history?: TableName | undefined;
  feeder?: Feeder | undefined;
  traces?: Traces | undefined;
}

export interface StageClues {
  source: Source | undefined;
  /** The shadow that Postgres has, and the history that the feed writes to now. */
  found: Found | undefined;
  present: Stretch;
  declared: Declared;
  respelled: readonly string[];
  fills?: ReadonlyMap<string, string> | undefined;
}

const isFeeder = (recorded: Feeder | undefined, found: Found | undefined) =>
  found !== undefined && standingOf(recorded, found.feeder) === "feeder";

const namesOf = ({ columns }: { columns: readonly { name: string }[] }) => columns.map(({ name }) => name);

/** For how many of the earlier columns a numbering can say what has become of them. */
const reachOf = ({ before = [], after = [] }: Clues) => (after.length > 0 ? before.length : 0);

/** The key and the time column follow their columns. A new key is counted against the archive before it is deployed. */
export function stageOf(
  project: Project,
  { table, kind }: Histories,
  previous: Predecessor,
  stretch: Stretch,
  clues: StageClues,
): Stage {
  const { shape, source } = stretch;
  const { declared, respelled } = clues;
  const old = previous.definition;
  const inPlace = previous.history !== undefined && sameTable(previous.history, source.table);
  // A feed that is created again writes the same shadow to a new table.
  const sameShadow =
    inPlace ||
    (isFeeder(previous.feeder, clues.found) &&
      hasNames(clues.found?.feeder.columns ?? [], namesOf(clues.present.shape)));
  const feeder = feederOf(previous, stretch, clues, sameShadow);
  const inShadow = sameShadow ? numbersOf(previous, feeder, clues) : {};
  const inTable = numbersInTable(previous.traces, clues.source, namesOf(shape));
  const numbers = reachOf(inTable) > reachOf(inShadow) ? inTable : inShadow;
  const { matches, dropped } = matchColumns(old, namesOf(shape), { ...numbers, declared });
  // Beside a column that has left unexplained, a new one may be that one, and have other values than its default.
  const isExplained = old.columns.every((column) => dropped.has(column) || [...matches.values()].includes(column));
  const next = nextGeneration(old, shape, matches, respelled, isExplained ? clues.fills : undefined);

  const wantedKey = "key" in old ? old.key : undefined;
  const key = namesOf(shape).filter((name) => wantedKey?.includes(matches.get(name)?.name ?? ""));
  const { system, timestampType } = shape;
  const time = next.definition.time ?? timeAmong(project, table, next.definition.columns, declared);
  const settings: ColumnSettings = { time, key: key.length === wantedKey?.length ? key : undefined };
  const history = source.table.name;
  const filled = absorb({ table, kind, history, system, timestampType, ...next.definition, ...settings }, declared);

  const now = { source: clues.source, shadow: clues.found?.feeder.columns, span: stretch.span };
  const retyped = shape.columns.flatMap(({ name, type }) => {
    const was = matches.get(name);
    return was && (was.type !== type || isRetyped(previous.traces, now, was.name, name)) ? name : [];
  });
  const goingOn = filled.definition.columns.filter(
    ({ name, since }) => since < next.definition.generation && name !== time,
  );
  const successors = shape.columns.map(({ name, type }) => {
    const was = matches.get(name);
    const isChanged = was?.type !== type;
    const isKept = was !== undefined && !isChanged && goingOn.some((column) => column.name === name);
    return { name, was: was?.name, isChanged, isUnseen: isKept && hasNewType(previous.traces, now, was.name, name) };
  });
  const losesTime = old.time !== undefined && next.definition.time === undefined;
  const unexplained = old.columns.filter((column) => !dropped.has(column) && !(losesTime && column.name === old.time));
  return {
    ...stretch,
    definition: filled.definition,
    reshape: { ...next.reshape, fills: [...next.reshape.fills, ...filled.reshape.fills] },
    steps: [...next.steps, ...filled.steps],
    feeder,
    suspects: [...(suspectsOf(previous, stretch, clues, inPlace) ?? []), ...retyped],
    traces: nextTraces(previous.traces, stretch === clues.present ? now : { ...now, shadow: undefined }, successors),
    retyped,
    doubted: clues.source || clues.found ? namesOf({ columns: goingOn }).filter((name) => retyped.includes(name)) : [],
    respelled,
    incomplete:
      stretch === clues.present && Boolean(clues.found?.snapshotting || (clues.found?.filled && !stretch.span)),
    superseded: stretch !== clues.present || Boolean(project.config.lakebase && previous.feeder && !clues.found),
    losesTime,
    warnings: possibleRenames(project, filled.definition, unexplained, matches),
  };
}

function feederOf(previous: Predecessor, stretch: Stretch, { found, present }: StageClues, sameShadow: boolean) {
  const names = namesOf(stretch.shape);
  // Unless it is on record, a shadow is known to feed only the table that the feed writes to now.
  const isPresent = sameTable(stretch.source.table, present.source.table);
  if (!sameShadow) {
    const begun = isPresent ? continuedFeeder(undefined, found?.feeder, names) : undefined;
    // A table's first file has its OID for a number.
    return begun && stretch !== present ? { ...begun, file: begun.shadow } : begun;
  }

  // Columns are lined up by their places, which takes the numbers of them all.
  const isWhole = hasNames(previous.feeder?.columns ?? [], namesOf(previous.definition));
  const feeder = previous.feeder && { ...previous.feeder, columns: isWhole ? previous.feeder.columns : [] };
  const next = resnapshotFeeder(feeder, isPresent || isFeeder(feeder, found) ? found?.feeder : undefined, names);
  // Whether the rows were rewritten is still to be asked of the stages that follow.
  return next && feeder && stretch !== present ? { ...next, file: feeder.file } : next;
}

function numbersOf({ definition, feeder }: Predecessor, next: Feeder | undefined, { found, present }: StageClues) {
  if (!found || !isFeeder(next, found)) return {};
  const standing = standingOf(feeder, found.feeder);
  const names = namesOf(definition);
  if (standing === "feeder" && hasNames(feeder?.columns ?? [], names)) {
    return { before: feeder?.columns, after: next?.columns };
  }
  const isSure =
    standing === "feeder" || (standing === "unrecorded" && hasNames(found.feeder.columns, namesOf(present.shape)));
  const before: Numbering = isSure ? numberAfresh(names, found.feeder.columns) : [];
  return { before, after: next?.columns };
}

/** Undefined where there is no telling whether the rows were rewritten. */
function suspectsOf(previous: Predecessor, { shape }: Stretch, { found }: StageClues, inPlace: boolean) {
  const before = previous.feeder;
  if (before?.file && isFeeder(before, found)) return before.file === found?.feeder.file ? [] : namesOf(shape);
  // An archive that began while sync was off has no record of the types that its history was written in.
  if (found && !before && !inPlace && "system" in previous.definition) return namesOf(shape);
  // The feed overwrites a history only when columns change. If none shows it, one was retyped within its Delta type.
  return inPlace && "system" in previous.definition && hasShape(previous.definition, shape)
    ? namesOf(shape)
    : undefined;
}

function possibleRenames(project: Project, next: Definition, unexplained: Definition["columns"], matches: Matches) {
  const followed = (name: string) =>
    next.columns.some(({ formerly }) => formerly?.some((each) => sameName(each, name)));
  const added = next.columns.filter(({ name }) => !matches.has(name));
  return unexplained
    .filter((column) => ![...matches.values()].includes(column) && !followed(column.name))
    .flatMap(({ name, type }) => {
      const index = added.findIndex(
        (each) => holdsValuesOf(type, each.type) || (isTemporal(type) && each.name === next.time),
      );
      const [to] = index < 0 ? [] : added.splice(index, 1);
      if (!to) return [];
      return [
        `${name} is gone and ${to.name} is new, which may be a rename. Rows that only the archive has keep their values in ${name}, and have NULL in ${to.name}. ` +
          `If it is one column, write \`renamed: {${JSON.stringify(name)}: ${JSON.stringify(to.name)}}\` under tables.${next.table}, or run \`${command(project, "deploy-views", next.table, "--renamed", `${name}=${to.name}`)}\`.`,
      ];
    });
}

/** For an archive that has taken a new time column for another than its old one. */
export function splitTimeWarning(project: Project, definition: Definition): string[] {
  const { table, time, retired, columns } = definition;
  const column = columns.find(({ name }) => name === time);
  const old = retired.findLast(({ type, since }) => isTemporal(type) && since < (column?.since ?? 0));
  if (!old || subjectOf(project.config.lakehouse, definition).timeless.length === 0) return [];
  return [
    `Older rows have their time in ${old.name}, and NULL in ${time}, so no range finds them and no backfill takes them over. ` +
      `If the two are one column, run \`${command(project, "deploy-views", table, "--renamed", `${old.name}=${time}`)}\`.`,
  ];
}
