import type { Definition } from "../archive/definition.ts";
import { findColumn } from "../archive/names.ts";
import { type ArchiveState, deployedTables, findState } from "../archive/state.ts";
import { convertedColumns, convertedValue, filledValue } from "../archive/statements/filled.ts";
import { selectTables } from "../archive/tables.ts";
import { hasCode } from "../errors.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { columnsOf, listSources, pickSource, type Source, type SourceColumn } from "../lakets/catalog.ts";
import { originsOf } from "../lakets/lineage.ts";
import { isQueueing, refuseNamesakes } from "../lakets/mirror.ts";
import { rollupsOf } from "../lakets/rollups.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import type { Sql } from "../sql/fragment.ts";
import { joinPg, type Pg, pg, quoteText } from "../sql/postgres.ts";
import { all } from "../sql/query.ts";
import type { Column } from "../sql/types.ts";
import { haveSameNames, sameName, suggestion } from "../text.ts";
import { asPrinted, badMatch, hasValue, type Match, valueOfType } from "../values/match.ts";
import { sourceOf } from "../verify/source.ts";
import { findSpellings, PLAIN, TEXT } from "./spellings.ts";

/** A table in Postgres. */
export interface Relation {
  /** Quoted, with its schema. */
  relation: Pg;
  columns: SourceColumn[];
}

/** One column of the match, as one table has it. */
interface Term {
  /** Every name that the column has had. */
  names: string[];
  /** As they were given, as Postgres prints them, and in each other spelling that it takes for equal. */
  values: string[];
  present: Definition["columns"];
  retired: Definition["columns"];
}

/** A table to erase from, in whichever tiers it has. */
export interface Target {
  table: string;
  state: ArchiveState | undefined;
  source: Source | undefined;
  /** A shadow may outlive its table. A plain table is its own. */
  shadow: Relation | undefined;
  terms: Term[];
  /** A RollUp whose query fails, so that any of its columns may be one of the match. */
  isOpaque?: boolean;
}

/** The tables that `where` picks from `pg_class AS own`. */
export const relationsWhere = (connection: Connection, where: Pg, values: readonly unknown[]) =>
  connection.query<Relation>(
    pg`SELECT format('%s.%I', own.relnamespace::regnamespace, own.relname) AS relation, ${columnsOf(pg`own.oid`)} AS columns
      FROM pg_class AS own WHERE own.relkind IN ('r', 'p') AND ${where} ORDER BY 1`,
    values,
  );

/** In the lakehouse: the row matches, in these of each term's columns. Never NULL. */
export const matchesIn = ({ terms }: Target, columnsOf: (term: Term) => readonly Column[]): Sql =>
  all(...terms.map((term) => hasValue(columnsOf(term), term.values)));

export const inPresent = (term: Term) => term.present;
export const inAny = (term: Term) => [...term.present, ...term.retired];

/** The present columns of the archive, as the shadow has them too: a row from before one has its fill. */
export const asMirrored = (term: Term) => term.present.map((column) => ({ ...column, value: filledValue(column) }));

/** Every value that an archived row has or had in a term's column. */
export const asArchived = (definition: Definition) => (term: Term) => [
  ...inAny(term).map((column) => ({ ...column, value: filledValue(column) })),
  ...convertedColumns(definition)
    .filter(({ name }) => term.present.some((each) => each.name === name))
    .map((column) => ({ ...column, value: convertedValue(definition, column) })),
];

/** The one of these columns that goes by one of a term's names, the present name first. */
const columnFor = <T extends { name: string }>(columns: readonly T[], { names }: Pick<Term, "names">) =>
  names.flatMap((wanted) => columns.find(({ name }) => sameName(name, wanted)) ?? [])[0];

/** Types with an `=` that holds of any two values that print alike. */
const INDEXED = [...PLAIN, ...TEXT, "bpchar", "citext", "numeric", "inet", "macaddr"];

/** In Postgres: the row matches. Undefined if the relation lacks one of the columns. `byIndex` changes no answer. */
export async function conditionOn(
  connection: Connection,
  { columns }: Relation,
  { terms }: Target,
  { byIndex = false } = {},
): Promise<Pg | undefined> {
  const tests: Pg[] = [];
  for (const term of terms) {
    const column = columnFor(columns, term);
    if (!column) return undefined;
    const printed = await asPrinted(connection, column, term.values);
    const values = printed.map(quoteText);
    if (byIndex && values.length > 0 && INDEXED.includes(column.baseType))
      tests.push(pg`${column.quoted} IN (${values})`);
    tests.push(values.length > 0 ? pg`concat(${column.quoted}) COLLATE "C" IN (${values})` : pg`false`);
  }
  return joinPg(tests, " AND ");
}

function termOf(definition: Definition | undefined, wanted: string, values: readonly string[]): Term {
  const column = findColumn(definition?.columns ?? [], wanted);
  const names = [...(column ? [column.name, ...(column.formerly ?? []).toReversed()] : []), wanted];
  const isIt = (name: string) => names.some((each) => sameName(each, name));
  const retired = (definition?.retired ?? []).filter(({ name, was, formerly = [] }) =>
    [name, was, ...formerly].some(isIt),
  );
  const older = retired.flatMap(({ was, formerly = [] }) => [was, ...formerly]);
  return { names: [...names, ...older], values: [...values], present: column ? [column] : [], retired };
}

/** How a table stands now, whether or not it has the columns. */
export async function readTarget(project: Project, table: string, match: Match): Promise<Target> {
  const state = await findState(project, table);
  const termsBy = (nameOf: (column: string) => string) =>
    Object.entries(match).map(([column, values]) => termOf(state?.definition, nameOf(column), values));
  if (!project.config.lakebase) return { table, state, source: undefined, shadow: undefined, terms: termsBy(String) };
  return inPostgres(project, async (connection) => {
    const sources = await listSources(connection);
    const source = await sourceOf(connection, sources, table, state);
    if (source?.synced && state?.definition.kind !== "plain") refuseNamesakes(source, sources);
    const isRollup = source?.kind === "rollup" && state?.definition.kind !== "plain";
    const origins = isRollup ? await originsOf(connection, sources, source) : [];
    const terms = termsBy(
      (wanted) => [...(origins ?? [])].find(([, origin]) => sameName(origin, wanted))?.[0] ?? wanted,
    );
    const isLeft = pg`own.relnamespace = to_regnamespace('lakets_cdf') AND lower(own.relname) = '_shadow_' || $1`;
    const shadow = source?.shadow ?? (await relationsWhere(connection, isLeft, [table]))[0];
    const own = source ?? shadow;
    for (const term of terms) {
      const column = columnFor(own?.columns ?? [], term);
      if (!own || !column) continue;
      const printed = await asPrinted(connection, column, term.values);
      const isAlike = shadow?.columns.some(({ name, type }) => name === column.name && type === column.type);
      const relations = [own.relation, ...(shadow && isAlike ? [shadow.relation] : [])] as const;
      const names = [...term.names, ...term.retired.map(({ name }) => name)];
      const spellings = await findSpellings(project, connection, { table, state, relations, column, names }, printed);
      term.values = [...new Set([...term.values, ...printed, ...spellings])];
    }
    return { table, state, source, shadow, terms, isOpaque: !origins };
  });
}

/** Whether table, shadow and archive have the same columns, as far as there are those, and no row waits in the mirror's queue. */
export function isInStep({ state, source, shadow }: Target): boolean {
  const [first, ...others] = [state?.definition, source, shadow].filter((tier) => tier !== undefined);
  return !isQueueing(source) && others.every(({ columns }) => haveSameNames(columns, first?.columns ?? []));
}

/** The archive lacks a column of the match and has one that the table lacks, so it may have that one under an older name. */
export function mayBeRenamed({ state, source, shadow, terms }: Target): boolean {
  const { columns = [] } = source ?? shadow ?? {};
  const isGone = (old: Column) => !columns.some(({ name }) => sameName(name, old.name));
  const isNew = (term: Term) => term.present.length === 0 && columnFor(columns, term) !== undefined;
  return terms.some(isNew) && Boolean(state?.definition.columns.some(isGone));
}

const columnNames = ({ state, source, shadow }: Target) => [
  ...new Set(
    [state?.definition.columns, state?.definition.retired, source?.columns, shadow?.columns].flatMap((each = []) =>
      each.map(({ name }) => name),
    ),
  ),
];

const has = (target: Target, term: Term) =>
  inAny(term).length > 0 || columnNames(target).some((name) => sameName(name, term.names[0] ?? ""));

export const hasColumns = (target: Target) => target.terms.every((term) => has(target, term));

/** A table that may have such rows, and is not looked at. */
export interface PassedOver {
  table: string;
  /** The columns of the match that it does not have. Empty for one that the configuration excludes. */
  lacks: string[];
}

/** The named tables, or every archived or synced one that has the columns, with its RollUps. ChronoTables come first. */
export async function chooseTargets(project: Project, named: readonly string[], match: Match) {
  const { exclude, lakebase } = project.config;
  const deployed = await deployedTables(project);
  const { sources, covered } = lakebase
    ? await inPostgres(project, (connection) => coveredSources(connection, deployed))
    : { sources: [], covered: [] };
  const known = [...new Set([...deployed, ...(named.length > 0 ? sources : covered).map(({ table }) => table)])].sort();
  const allowed = known.filter((table) => !exclude.includes(table));
  const tables =
    named.length > 0
      ? selectTables(
          project,
          allowed,
          named.map((name) => ownName(sources, name)),
        )
      : allowed;

  const targets: Target[] = [];
  for (const table of tables) targets.push(await readTarget(project, table, match));
  const chosen = targets.filter(hasColumns);
  const lacking = named.length > 0 ? targets.filter((target) => !chosen.includes(target)).slice(0, 1) : targets;
  if (chosen.length === 0 || (named.length > 0 && lacking.length > 0))
    throw noSuchColumn(lacking, match, named.length > 0);
  await requireValues(project, chosen, match);

  const wanted = Object.keys(match);
  const passedOver: PassedOver[] = [
    ...(named.length > 0 ? [] : known.filter((table) => exclude.includes(table))).map((table) => ({
      table,
      lacks: [],
    })),
    ...targets
      .map((own) => ({ table: own.table, lacks: wanted.filter((_, place) => !has(own, own.terms[place] as Term)) }))
      .filter(({ lacks }) => lacks.length > 0 && lacks.length < wanted.length),
  ];
  const isRollup = ({ source, state }: Target) => Number((source ?? state?.definition)?.kind !== "chronotable");
  return { chosen: chosen.toSorted((a, b) => isRollup(a) - isRollup(b)), passedOver };
}

async function coveredSources(connection: Connection, deployed: readonly string[]) {
  const sources = await listSources(connection);
  const covered = sources.filter(({ synced, table }) => synced || deployed.includes(table));
  for (const source of [...covered]) covered.push(...(await rollupsOf(connection, sources, source)));
  return { sources, covered };
}

function ownName(sources: readonly Source[], name: string): string {
  try {
    return pickSource(sources, name).table;
  } catch (error) {
    if (hasCode(error, "UNKNOWN_TABLE")) return name;
    throw error;
  }
}

function noSuchColumn(targets: readonly Target[], match: Match, isNamed: boolean) {
  const names = [...new Set(targets.flatMap(columnNames))];
  const wanted = Object.keys(match);
  const unknown = wanted.find((_, place) => !targets.some((target) => has(target, target.terms[place] as Term)));
  const message =
    unknown === undefined
      ? `No table has all of ${wanted.join(", ")}.`
      : `${isNamed ? `${targets[0]?.table} has no` : "No table has a"} column ${unknown}.${suggestion(unknown, names)}`;
  return badMatch(
    `${message} Nothing is erased.`,
    isNamed ? `Write column=value, with one of: ${names.join(", ")}` : "Write column=value.",
  );
}

/** A value that no table's column can hold is a slip, and would pass for one that has no rows. */
async function requireValues(project: Project, targets: readonly Target[], match: Match): Promise<void> {
  for (const [place, [name, values]] of Object.entries(match).entries()) {
    for (const value of values) {
      const holds = async (target: Target) => {
        const term = target.terms[place] as Term;
        if (inAny(term).some(({ type }) => valueOfType(value, type))) return true;
        const column = columnFor((target.source ?? target.shadow)?.columns ?? [], term);
        return (
          column !== undefined &&
          (await inPostgres(project, (connection) => asPrinted(connection, column, [value]))).length > 0
        );
      };
      let isHeld = false;
      for (const target of targets) isHeld ||= await holds(target);
      if (!isHeld)
        throw badMatch(
          `${JSON.stringify(value)} is no value that ${name} can hold. Nothing is erased.`,
          "Write the value as Postgres prints it, without quotes.",
        );
    }
  }
}
