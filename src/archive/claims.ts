import { z } from "zod";
import type { Project } from "../project.ts";
import { id, literal, sql, typeName } from "../sql/fragment.ts";
import { cast } from "../sql/functions.ts";
import { relationOf, type TableAt, wrapped } from "../sql/query.ts";
import type { Column, ColumnType } from "../sql/types.ts";
import { sameName } from "../text.ts";
import type { Range } from "../time.ts";
import { lakehouseRowText, sumOf, type Total } from "../values/checksum.ts";
import { inRanges, segmentNumber } from "../values/ranges.ts";
import { inOrder, joined } from "../values/spans.ts";
import { lakehouseTotals } from "../values/totals.ts";
import { columnType, type Definition, outputsOf, timeColumnOf } from "./definition.ts";
import type { SealedRange } from "./state.ts";
import { OWN } from "./statements/subject.ts";

/** What an archive held in a range of time. A clearance has one, and a seal is one. */
export const claimSchema = z.object({
  from: z.string(),
  to: z.string(),
  /** It speaks of the rows that this run, or an earlier one, added. */
  run: z.int(),
  generation: z.int(),
  rows: z.int(),
  checksum: z.string(),
  /** The columns that the checksum covers, the time first. No migration changes a column's first name, or its `since`. */
  columns: z.array(z.object({ name: z.string(), since: z.int(), type: columnType })),
});

export type Claim = z.infer<typeof claimSchema>;

/** More ranges would make one statement too deep for Spark. */
const RANGES_PER_STATEMENT = 200;

export function inSlices<T>(items: readonly T[], size = RANGES_PER_STATEMENT): T[][] {
  return Array.from({ length: Math.ceil(items.length / size) }, (_, index) =>
    items.slice(index * size, (index + 1) * size),
  );
}

/** A column as a claim reads it: the archive's name for it, and the type that it had. */
interface Covered {
  name: string;
  type: ColumnType;
  /** Its type in the archive. */
  stored: ColumnType;
}

/** Follows a claim's columns through the migrations since. One that has been folded into another is undefined. */
function coveredBy({ columns, retired }: Definition, claim: Claim): (Covered | undefined)[] {
  const isIt =
    (wanted: Claim["columns"][number]) =>
    (column: { name: string; since: number; was?: string; formerly?: string[] | undefined }) =>
      column.since === wanted.since && sameName(column.formerly?.[0] ?? column.was ?? column.name, wanted.name);
  return claim.columns.map((wanted) => {
    const [present, aside] = [columns.find(isIt(wanted)), retired.filter(isIt(wanted))];
    const found = aside.find(({ until }) => until > claim.generation) ?? present ?? aside.at(-1);
    return found && { name: found.name, type: wanted.type, stored: found.type };
  });
}

/** Whether a claim's checksum is of just these of the archive's columns, in this order. */
export function isOfColumns(definition: Definition, claim: Claim, columns: readonly Column[]): boolean {
  const covered = coveredBy(definition, claim);
  return (
    covered.length === columns.length &&
    columns.every(({ name, type }, place) => covered[place]?.name === name && covered[place].type === type)
  );
}

/** The rows of a range: those up to its run, and all of them. */
interface Counted {
  claimed: Total;
  all: Total;
}

async function countClaimed(
  project: Project,
  source: TableAt,
  time: Column,
  covered: readonly Covered[],
  ranges: readonly SealedRange[],
) {
  // A column that has been widened gives the same text in its old type.
  const values = covered.map(({ name, type, stored }) => ({
    name,
    type,
    value: stored === type ? id(name) : sql`try_cast(${id(name)} AS ${typeName(type)})`,
  }));
  const runs = ranges.map(({ run }, place) => sql`(${literal(place)}, ${literal(run)})`);
  const statement = lakehouseTotals({
    line: lakehouseRowText(values),
    from: sql`
      (SELECT *, ${segmentNumber(time, ranges)} AS _coldtier_place FROM ${relationOf(source)} WHERE ${inRanges(time, joined(ranges))}) AS archived
      JOIN (VALUES ${wrapped(runs)}) AS claims (_coldtier_place, _coldtier_last) USING (_coldtier_place)
    `,
    by: { part: sql`_coldtier_place`, is_claimed: sql`coalesce(${OWN.run}, 0) <= _coldtier_last` },
  });
  const rows = await (await project.lakehouse()).query(statement, project);
  return ranges.map((_, place): Counted => {
    const own = rows.filter(({ part }) => Number(part) === place);
    return { claimed: sumOf(own.filter((row) => row.is_claimed === "true")), all: sumOf(own) };
  });
}

/** Runs `work` on each set of items that have the same `key`, a slice at a time, and keeps the items' order. */
async function inGroups<T extends Range, R>(
  items: readonly T[],
  key: (item: T) => unknown,
  work: (group: T[]) => Promise<R[]>,
) {
  const groups = new Map<string, T[]>();
  for (const item of inOrder(items)) {
    const name = JSON.stringify(key(item));
    if (!groups.get(name)?.push(item)) groups.set(name, [item]);
  }
  const results = new Map<T, R>();
  for (const slice of [...groups.values()].flatMap((group) => inSlices(group))) {
    for (const [index, result] of (await work(slice)).entries()) results.set(slice[index] as T, result);
  }
  return items.map((item) => results.get(item) as R);
}

const archiveAt = (project: Project, { table }: Definition, version?: number): TableAt => ({
  table: outputsOf(project.config.lakehouse, table).archive,
  version,
});

/** What Delta's statistics can often tell of a range. */
export interface Census {
  rows: number;
  newestRun: number;
  oldestGeneration: number;
}

/** The ranges must not overlap. */
export function takeCensus(project: Project, definition: Definition, ranges: readonly Range[]): Promise<Census[]> {
  const time = timeColumnOf(definition) as Column;
  return inGroups(
    ranges,
    () => null,
    async (slice) => {
      const statement = sql`
      SELECT ${cast(segmentNumber(time, slice), "INT")} AS part, count(*) AS n, max(${OWN.run}) AS run, min(${OWN.generation}) AS generation
      FROM ${relationOf(archiveAt(project, definition))}
      WHERE ${inRanges(time, joined(slice))}
      GROUP BY 1
    `;
      const rows = await (await project.lakehouse()).query(statement, project);
      return slice.map((_, place) => {
        const { n, run, generation } = rows.find(({ part }) => Number(part) === place) ?? {};
        return {
          rows: Number(n ?? 0),
          newestRun: Number(run ?? 0),
          oldestGeneration: Number(generation ?? definition.generation),
        };
      });
    },
  );
}

/** A claim covers only the columns that its oldest row has, since a snapshot may yet fill the later ones. */
export async function takeClaims(
  project: Project,
  definition: Definition,
  ranges: readonly SealedRange[],
): Promise<Claim[]> {
  const time = timeColumnOf(definition) as Definition["columns"][number];
  const census = await takeCensus(project, definition, ranges);
  const wanted = ranges.map(({ from, to, run }, index) => {
    const others = definition.columns.filter(
      (each) => each !== time && each.since <= Number(census[index]?.oldestGeneration),
    );
    return { from, to, run, columns: [time, ...others] };
  });
  return inGroups(
    wanted,
    ({ columns }) => columns,
    async (slice) => {
      const columns = slice[0]?.columns ?? [];
      const covered = columns.map(({ name, type }) => ({ name, type, stored: type }));
      const counted = await countClaimed(project, archiveAt(project, definition), time, covered, slice);
      return slice.map((range, index) => ({
        ...range,
        ...(counted[index] as Counted).claimed,
        generation: definition.generation,
        columns: columns.map(({ name, formerly, since, type }) => ({ name: formerly?.[0] ?? name, since, type })),
      }));
    },
  );
}

export interface Checked<T extends Claim = Claim> {
  claim: T;
  /** The archive has the claimed rows. They may have been put back by a later run. */
  holds: boolean;
  /** It has no others in the range. */
  isAll: boolean;
  /** It holds, and should be taken again: its rows were put back, or its columns can no longer be told. */
  isOutdated: boolean;
  /** The rows that the archive has from up to the claim's run. */
  rows: number;
}

/** Holds claims against the archive, or against an earlier version of it. They must not overlap. */
export function checkClaims<T extends Claim>(
  project: Project,
  definition: Definition,
  claims: readonly T[],
  version?: number,
) {
  const isTime = ({ name, since }: Claim["columns"][number]) => {
    const present = timeColumnOf(definition);
    return present?.since === since && sameName(present.formerly?.[0] ?? present.name, name);
  };
  return inGroups(
    claims,
    (claim) => coveredBy(definition, claim),
    async (slice): Promise<Checked<T>[]> => {
      const [first] = slice as [T];
      const covered = coveredBy(definition, first);
      const known = covered.filter((each) => each !== undefined);
      const [was] = covered;
      const time =
        was && !first.columns.slice(0, 1).some(isTime)
          ? { name: was.name, type: was.stored }
          : (timeColumnOf(definition) as Column);
      const counted = await countClaimed(
        project,
        archiveAt(project, definition, version),
        time,
        known.length > 0 ? known : [{ ...time, stored: time.type }],
        slice,
      );
      const isKnown = known.length === covered.length;
      return slice.map((claim, index) => {
        const { claimed, all } = counted[index] as Counted;
        const matches = ({ rows, checksum }: Total) => rows === claim.rows && (!isKnown || checksum === claim.checksum);
        const holds = matches(claimed) || matches(all);
        return {
          claim,
          holds,
          isAll: matches(all),
          isOutdated: holds && !(isKnown && matches(claimed)),
          rows: claimed.rows,
        };
      });
    },
  );
}
