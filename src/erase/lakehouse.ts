import { sealsBroken } from "../archive/broken-seals.ts";
import { checkClaims, inSlices } from "../archive/claims.ts";
import { timeColumnOf } from "../archive/definition.ts";
import { type Editing, editArchive } from "../archive/edit.ts";
import { erasingDeletes, markErased, withErasure } from "../archive/erasure.ts";
import { endingsOf, readSeals, renewSeals, type Seal } from "../archive/seals.ts";
import type { ArchiveState } from "../archive/state.ts";
import { amendState } from "../archive/state.ts";
import { isMirroredRow, OWN, subjectOf } from "../archive/statements/subject.ts";
import type { Project } from "../project.ts";
import { id, join, literal, nothing, type Sql, sql } from "../sql/fragment.ts";
import { cast, ROW_NUMBER, same } from "../sql/functions.ts";
import { all, step, withSteps, wrapped } from "../sql/query.ts";
import type { Range } from "../time.ts";
import { type ComparedColumn, lakehouseRowHash, lakehouseRowText } from "../values/checksum.ts";
import { inRange, inRanges, segmentNumber } from "../values/ranges.ts";
import { inOrder, joined } from "../values/spans.ts";
import { asArchived, asMirrored, inAny, inPresent, matchesIn, type Target } from "./targets.ts";

export type ArchiveSide = ReturnType<typeof archiveSide>;

export const countRows = async (project: Project, rows: Sql) =>
  Number((await (await project.lakehouse()).query(sql`SELECT count(*) AS n FROM ${rows}`, project))[0]?.n);

/** What an erasure asks of an archive and its ledger, and does to them. */
export function archiveSide(project: Project, target: Target, state: ArchiveState) {
  const { definition } = state;
  const { table } = definition;
  const subject = subjectOf(project.config.lakehouse, definition, { table: state.history });
  const { archive, history } = subject;
  const columns = wrapped(subject.columns);
  const matches = matchesIn(target, asArchived(definition));
  /** The row matches only in a column that the history and Postgres no longer have. */
  const isHidden = sql`${matches} AND NOT (${matchesIn(target, asMirrored)})`;
  const mayHide = target.terms.some(({ retired }) => retired.length > 0);

  /** The relation `hidden`: each such row in its present columns, and how many equal rows do not match. */
  const hiddenStep = step(
    sql`hidden`,
    sql`
      SELECT ${columns}, count_if(NOT (${matches})) AS _coldtier_others
      FROM ${archive}
      GROUP BY ${columns}
      HAVING bool_or(${isHidden})
    `,
  );

  /** Those of these ranges in which the archive has a match. They must not overlap. */
  async function withMatches<T extends Range>(ranges: readonly T[]): Promise<T[]> {
    const time = timeColumnOf(definition);
    const found: T[] = [];
    for (const slice of time ? inSlices(inOrder(ranges)) : []) {
      const statement = sql`
        SELECT DISTINCT ${cast(segmentNumber(time, slice), "INT")} AS part
        FROM ${archive}
        WHERE ${all(time ? inRanges(time, joined(slice)) : nothing, matches)}
      `;
      const parts = (await (await project.lakehouse()).query(statement, project)).map(({ part }) => Number(part));
      found.push(...slice.filter((_, place) => parts.includes(place)));
    }
    return found;
  }

  /** A subquery takes the value, since Delta writes a MERGE's own condition into the table's log. */
  function removal({ once }: Editing): Sql {
    const matched = target.terms.flatMap(inAny).map(({ name }) => name);
    const identity = [...new Set([...matched, definition.time ?? []].flat())].map(id);
    return sql`
      MERGE INTO ${archive} AS archive
      USING (
        SELECT DISTINCT ${wrapped([OWN.run, OWN.row, ...identity])}
        FROM ${archive} CROSS JOIN ${once}
        WHERE ${matches}
      ) AS erased
      ON ${all(...[OWN.run, OWN.row, ...identity].map((column) => same(sql`archive.${column}`, sql`erased.${column}`)))}
      WHEN MATCHED THEN DELETE
    `;
  }

  /** A MERGE into the hidden rows that share their present columns with someone else's, where a delete takes one of them. */
  function forTwins({ once, state: { sealing } }: Editing, change: Sql): Sql {
    const time = timeColumnOf(definition);
    const isSealed = (sealing?.ranges ?? []).map(
      (range) => sql`${inRange(time, range)} AND ${OWN.run} <= ${literal(range.run)}`,
    );
    const isMirrored = isMirroredRow(definition);
    return sql`
      MERGE INTO ${archive} AS archive
      USING (
        SELECT ${OWN.run}, ${OWN.row}, ${ROW_NUMBER} AS _coldtier_number
        FROM (
          SELECT
            ${OWN.run}, ${OWN.row},
            ${isHidden} AND ${isMirrored}
              AND bool_or(NOT (${matches}) AND ${isMirrored}) OVER equal
              AND NOT bool_or(coalesce(${join([sql`FALSE`, ...isSealed], "\nOR ")}, FALSE)) OVER equal AS _coldtier_twin
          FROM ${archive}
          WINDOW equal AS (PARTITION BY ${columns})
        ) AS equals CROSS JOIN ${once}
        WHERE _coldtier_twin
      ) AS twin
      ON archive.${OWN.run} = twin.${OWN.run} AND archive.${OWN.row} = twin.${OWN.row}
      WHEN MATCHED THEN UPDATE SET ${change}
    `;
  }

  const hasTwins = async () => {
    const statement = withSteps([hiddenStep], sql`SELECT 1 AS twin FROM hidden WHERE _coldtier_others > 0 LIMIT 1`);
    return mayHide && (await (await project.lakehouse()).query(statement, project)).length > 0;
  };

  return {
    withMatches,
    count: () => countRows(project, sql`${archive} WHERE ${matches}`),
    hasHidden: async () => mayHide && (await countRows(project, sql`${archive} WHERE ${isHidden}`)) > 0,

    /** For COPY: the hash of each hidden row, and how many copies of it are someone else's. */
    hiddenLines: (compared: readonly ComparedColumn[]) =>
      withSteps(
        [hiddenStep],
        sql`SELECT concat_ws(chr(9), ${cast(lakehouseRowHash(lakehouseRowText(compared)), "STRING")}, ${cast(sql`_coldtier_others`, "STRING")}) AS line FROM hidden`,
      ),

    /** For COPY: the hashes of the matching rows, in these columns alone. */
    hashLines: (compared: readonly ComparedColumn[]) =>
      sql`SELECT DISTINCT ${cast(lakehouseRowHash(lakehouseRowText(compared)), "STRING")} AS line FROM ${archive} WHERE ${matches}`,

    /** A renewed seal would hide whatever else has happened to its rows. */
    async requireWholeSeals(): Promise<void> {
      const checked = await checkClaims(project, definition, await withMatches(await readSeals(project, state)));
      const broken = checked.filter(({ holds }) => !holds);
      if (broken.length > 0) throw await sealsBroken(project, state, broken);
    },

    /** Records how many of the erasure's deletes the history needs before no matching row is alive there. */
    async noteEvents(): Promise<void> {
      const isEqual = all(...subject.columns.map((column) => same(sql`h.${column}`, sql`e.${column}`)));
      const ofHidden = mayHide
        ? sql`OR EXISTS (SELECT 1 FROM hidden AS h WHERE _coldtier_others = 0 AND ${isEqual})`
        : nothing;
      const statement = withSteps(
        [
          hiddenStep,
          step(
            sql`alive`,
            sql`SELECT sum(${subject.event.sign}) AS net FROM ${history} AS e WHERE ${matchesIn(target, inPresent)} ${ofHidden} GROUP BY ${columns}`,
          ),
        ],
        sql`SELECT count(*) AS found, coalesce(sum(greatest(net, 0)), 0) + (SELECT count(*) FROM ${erasingDeletes(subject)}) AS owed FROM alive`,
      );
      const [row] = await (await project.lakehouse()).query(statement, project);
      if (row?.found === "0") return;
      await markErased(
        project,
        await amendState(project, definition, (now) => withErasure(now, { deletesOwed: Number(row?.owed) })),
      );
    },

    /** A delete takes the newest of equal rows, and Postgres' must not take someone else's. */
    async putTwinsLast(): Promise<void> {
      if (!(await hasTwins())) return;
      await editArchive(project, definition, {
        purpose: "An erasure sets rows apart from their equals.",
        merges: [(editing) => forTwins(editing, sql`${OWN.run} = ${editing.run}, ${OWN.row} = _coldtier_number`)],
      });
    },

    /**
     * The seals end before the rows go, so that after a kill none is taken for broken, and any pass renews them. A twin
     * that `awaitsDeletes` only loses its retired values: it then says no more than its equal, until its delete takes it.
     */
    async removeRows({ awaitsDeletes }: { awaitsDeletes: boolean }): Promise<void> {
      const blanks = join(definition.retired.map(({ name }) => sql`${id(name)} = NULL`));
      const blanking = awaitsDeletes && (await hasTwins()) ? [(editing: Editing) => forTwins(editing, blanks)] : [];
      let ended: Seal[] = [];
      async function prepare(settled: ArchiveState) {
        const seals = await withMatches(await readSeals(project, settled));
        ended = [...ended, ...seals];
        const { sealing } = settled;
        const hasGaps = sealing && seals.length > 0 && { sealing: { ...sealing, hasGaps: true } };
        return { state: withErasure({ ...settled, ...hasGaps }), facts: endingsOf(seals, "erased") };
      }
      const names = target.terms.map((term) => term.names[0]).join(", ");
      await editArchive(project, definition, {
        purpose: `An erasure removes the rows that match on ${names}.`,
        prepare,
        merges: [...blanking, removal],
      });
      await amendState(project, definition, (now) => withErasure(now));
      await renewSeals(project, table, ended);
    },
  };
}
