import { readBacklog } from "../archive/backlog.ts";
import { earlierForms } from "../archive/conversions.ts";
import { type Definition, outputsOf, timeColumnOf } from "../archive/definition.ts";
import { describeExpired } from "../archive/expiry.ts";
import { findColumn } from "../archive/names.ts";
import { versionOf } from "../archive/seals.ts";
import { type ArchiveState, readState } from "../archive/state.ts";
import { filledRows } from "../archive/statements/filled.ts";
import { stopError } from "../archive/stops.ts";
import { requireConverted } from "../archive/unconverted.ts";
import { ColdtierError, hasCode } from "../errors.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { listSources } from "../lakets/catalog.ts";
import { isQueueing } from "../lakets/mirror.ts";
import { inPostgres } from "../lakets/session.ts";
import { notAligned } from "../migrate/align.ts";
import { hasNewType, tracesOf } from "../migrate/traces.ts";
import { upgradeArchive } from "../migrate/upgrade.ts";
import type { Project } from "../project.ts";
import { freshen } from "../reheat/freshen.ts";
import { archiveName, checkMaxRows, refuseMoreRows } from "../reheat/options.ts";
import { id, join, type Sql, sql } from "../sql/fragment.ts";
import { type Pg, pg } from "../sql/postgres.ts";
import { all, relationOf } from "../sql/query.ts";
import { decimalDigits } from "../sql/types.ts";
import { sameName, suggestion } from "../text.ts";
import { describeRange, ORDINARY_TIMES, parseRange, parseTime, secondsSince, shortTime } from "../time.ts";
import { POSTGRES_FIELDS, type TypeFamily } from "../values/checksum.ts";
import { asPrinted, badMatch, checkMatch, hasValue, type Match, valueOfType } from "../values/match.ts";
import { inRange, type OpenRange } from "../values/ranges.ts";
import { sourceOf } from "../verify/source.ts";
import { rowsAsOf } from "./as-of.ts";
import { type CopiedColumn, loadCopy, surveyCopy } from "./copy.ts";
import { copyComment, freeTableName } from "./new-table.ts";

export interface ReheatIntoOptions {
  /** Any table that has an archive. */
  table: string;
  /** The new table, as `name` or `schema.name`. */
  into: string;
  /** Either end may be left out. */
  from?: string | undefined;
  to?: string | undefined;
  /** The rows as `<table>_all` had them at this time. */
  asOf?: string | undefined;
  match?: Match | undefined;
  maxRows?: number | undefined;
  dryRun?: boolean | undefined;
}

export interface ReheatIntoResult {
  table: string;
  /** With its schema, and quoted where Postgres needs it. */
  into: string;
  from: string | null;
  to: string | null;
  asOf: string | null;
  dryRun: boolean;
  rows: number;
  estimatedBytes: number;
  warnings: string[];
}

/** Loads archived rows into a new ordinary table, which exists only once it is whole. */
export async function reheatInto(project: Project, options: ReheatIntoOptions): Promise<ReheatIntoResult> {
  const { from = null, to = null } = parseRange(options);
  const asOf = parseAsOf(options.asOf);
  const { match = {}, dryRun = false } = options;
  checkMatch(match);
  const maxRows = checkMaxRows(options.maxRows);
  const into = await inPostgres(project, (connection) => freeTableName(connection, options.into));

  if (!dryRun) await upgradeArchive(project, archiveName(options.table));
  const deployed = await readState(project, archiveName(options.table));
  const { table, time } = deployed.definition;
  if (!time && (from || to)) {
    const hint = `Leave out --from and --to, or name the column as \`time\` under tables.${table}.`;
    throw new ColdtierError({
      code: "NO_TIME_COLUMN",
      kind: "usage",
      table,
      message: "The table has no time column.",
      hint,
    });
  }
  const warnings: string[] = [];
  const warn = (message: string) => {
    warnings.push(message);
    project.notify({ kind: "warning", table, message });
  };
  const { changed } = await readBacklog(project, deployed);
  // Hot rows may have changed since the archive's history did. One that is gone has no later word.
  if (changed && (asOf || changed.code === "HISTORY_CHANGED")) throw new ColdtierError(changed);
  if (!asOf)
    await freshen(project, deployed, { from: from ?? ORDINARY_TIMES.from, to: to ?? ORDINARY_TIMES.to, dryRun }, warn);

  const state = await readState(project, table);
  const { definition } = state;
  if (state.isMigrating)
    throw stopError(project, table, { reason: "REDEPLOYED", detail: "A migration is under way, or was cut short." });
  const asked = { from, to, holdsNulls: !from && !to };
  const expired = describeExpired(state, asked);
  if (expired) warn(expired);
  await requireConverted(project, definition, { wanted: inRange(timeColumnOf(definition), asked) });

  const archive = relationOf({
    table: outputsOf(project.config.lakehouse, table).archive,
    version: await versionOf(project, definition),
  });
  const within = (rows: Sql) => (range: OpenRange) =>
    sql`SELECT * FROM ${rows} WHERE ${inRange(timeColumnOf(definition), range)}`;
  const filled = filledRows(definition, archive);
  const rowsIn = asOf ? await rowsAsOf(project, state, { time: asOf, archive: filled, range: asked }) : within(filled);
  const { columns, matches } = await inPostgres(project, async (connection) => {
    const found = await pairColumns(project, connection, state, !changed);
    return { columns: found, matches: await conditionOf(connection, definition, found, match) };
  });
  await warnOfRetired(project, definition, within(archive)(asked), warn);

  const copy = {
    columns,
    time: timeColumnOf(definition),
    range: asked,
    rowsIn: (range: OpenRange) => sql`
      SELECT * FROM (
        ${rowsIn(range)}
      ) AS found
      WHERE ${matches}
    `,
  };
  const survey = await surveyCopy(project, copy);
  const { rows, estimatedBytes } = survey;
  refuseMoreRows(table, rows, estimatedBytes, maxRows);
  const comment = `${copyComment(table)} (${describeRange(asked)})${asOf ? ` as of ${shortTime(asOf)}` : ""}`;
  if (!dryRun) await loadCopy(project, copy, survey, { table, into, comment });
  return { table, into, from, to, asOf, dryRun, rows, estimatedBytes, warnings };
}

/** The clocks of this machine and of the feed may differ by so many seconds. */
const CLOCK_SKEW = 60;

function parseAsOf(text: string | undefined): string | null {
  const time = text === undefined ? null : parseTime(text, "--as-of");
  if (!time || secondsSince(time) > -CLOCK_SKEW) return time;
  const message = `--as-of (${shortTime(time)}) has yet to come.`;
  throw new ColdtierError({ code: "BAD_TIME", kind: "usage", message, hint: "A time without a zone is in UTC." });
}

/** Each column takes the type that it has in the source, if that is there and `isInStep`, and else the nearest to Delta's. */
async function pairColumns(
  project: Project,
  connection: Connection,
  state: ArchiveState,
  isInStep: boolean,
): Promise<CopiedColumn[]> {
  const sources = await listSources(connection).catch((error) =>
    hasCode(error, "LAKETS_DENIED") ? [] : Promise.reject(error),
  );
  const source = isInStep ? await sourceOf(connection, sources, state.definition.table, state) : undefined;
  if (isQueueing(source)) throw notAligned(project, state.definition.table);
  return state.definition.columns.map(({ name, type }) => {
    const own = source?.columns.find((column) => sameName(column.name, name));
    if (own && hasNewType(tracesOf(state), { source, shadow: undefined }, name, own.name))
      throw notAligned(project, state.definition.table);
    if (own) return { name, type, postgresName: own.name, postgresType: own.baseType, declared: own.type };
    const digits = decimalDigits(type);
    const { twin } = POSTGRES_FIELDS[digits ? "DECIMAL" : (type as TypeFamily)];
    const declared = digits ? pg`numeric(${digits.whole + digits.scale}, ${digits.scale})` : (twin as Pg);
    return { name, type, postgresName: name, postgresType: twin, declared };
  });
}

async function conditionOf(
  connection: Connection,
  definition: Definition,
  columns: readonly CopiedColumn[],
  match: Match,
): Promise<Sql> {
  const tests = [sql`TRUE`];
  const names = columns.map(({ name }) => name);
  for (const [wanted, given] of Object.entries(match)) {
    const column = columns.find(({ name }) => name === findColumn(definition.columns, wanted)?.name);
    if (!column)
      throw badMatch(
        `There is no column ${wanted}.${suggestion(wanted, names)}`,
        `Write column=value, with one of: ${names.join(", ")}`,
      );
    const values: string[] = [];
    for (const text of given) {
      const printed = await asPrinted(
        connection,
        { name: column.name, type: column.declared, baseType: column.postgresType },
        [text],
      );
      if (![text, ...printed].some((each) => valueOfType(each, column.type)))
        throw badMatch(
          `${JSON.stringify(text)} is no value of ${column.name}, which is of type ${column.declared}.`,
          "Write the value as Postgres prints it, without quotes.",
        );
      values.push(text, ...printed);
    }
    tests.push(hasValue([column], [...new Set(values)]));
  }
  return all(...tests);
}

async function warnOfRetired(project: Project, definition: Definition, rows: Sql, warn: (message: string) => void) {
  const converted = definition.columns.flatMap((column) => earlierForms(definition, column));
  const retired = definition.retired.filter((column) => !converted.includes(column));
  if (retired.length === 0) return;
  const counts = retired.map(({ name }, place) => sql`count(${id(name)}) AS ${id(`n${place}`)}`);
  const [found] = await (await project.lakehouse()).query(sql`SELECT ${join(counts)} FROM (${rows}) AS found`, project);
  const names = retired.filter((_, place) => Number(found?.[`n${place}`]) > 0).map(({ name }) => name);
  if (names.length > 0)
    warn(`The archive also has values in ${names.join(", ")}, from before a column was dropped. Those are not loaded.`);
}
