import { amendState, listsOf } from "../archive/amend.ts";
import { sealsBroken } from "../archive/broken-seals.ts";
import { checkClaims, inSlices } from "../archive/claims.ts";
import { timeColumnOf } from "../archive/definition.ts";
import { editArchive } from "../archive/edit.ts";
import { markErased, withErasure } from "../archive/erasure.ts";
import { record } from "../archive/record.ts";
import { endingsOf, readSeals, renewSeals, type Seal } from "../archive/seals.ts";
import type { ArchiveState } from "../archive/state.ts";
import { knownBasis } from "../archive/statements/basis.ts";
import { isVoid, keptSteps, voidItem } from "../archive/statements/kept.ts";
import { OWN, subjectOf } from "../archive/statements/subject.ts";
import type { Project } from "../project.ts";
import { id, nothing, type Sql, sql } from "../sql/fragment.ts";
import { cast, same } from "../sql/functions.ts";
import { all, step, withSteps, wrapped } from "../sql/query.ts";
import type { Range } from "../time.ts";
import { type ComparedColumn, lakehouseRowHash, lakehouseRowText } from "../values/checksum.ts";
import { inRanges, segmentNumber } from "../values/ranges.ts";
import { inOrder, joined } from "../values/spans.ts";
import { inAny, inPresent, matchesIn, type Target } from "./targets.ts";

export type ArchiveSide = ReturnType<typeof archiveSide>;

export const countRows = async (project: Project, rows: Sql) =>
  Number((await (await project.lakehouse()).query(sql`SELECT count(*) AS n FROM ${rows}`, project))[0]?.n);

/** What an erasure asks of an archive and its log, and does to them. */
export function archiveSide(project: Project, target: Target, state: ArchiveState) {
  const { definition } = state;
  const { table } = definition;
  const subject = subjectOf(project.config.lakehouse, definition, { table: state.history });
  const { archive, history } = subject;
  const columns = wrapped(subject.columns);
  const [matches, showsMatch] = [matchesIn(target, inAny), matchesIn(target, inPresent)];
  /** The row matches only in a column that the history and Postgres no longer have. */
  const isHidden = sql`${matches} AND NOT (${showsMatch})`;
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
  function removal(stands: Sql): Sql {
    const matched = target.terms.flatMap(inAny).map(({ name }) => name);
    const identity = [...new Set([...matched, definition.time ?? []].flat())].map(id);
    return sql`
      MERGE INTO ${archive} AS archive
      USING (
        SELECT DISTINCT ${wrapped([OWN.run, OWN.row, ...identity])}
        FROM ${archive}
        WHERE ${all(matches, stands)}
      ) AS erased
      ON ${all(...[OWN.run, OWN.row, ...identity].map((column) => same(sql`archive.${column}`, sql`erased.${column}`)))}
      WHEN MATCHED THEN DELETE
    `;
  }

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

    /** Logs the history's events of matching rows as void. `now` has the lists so far. */
    async voidEvents(now: ArchiveState): Promise<void> {
      const basis = knownBasis(now.entry);
      const isNew = basis.rules.keeps ? sql`NOT ${isVoid(subject)}` : sql`TRUE`;
      const isEqual = all(...subject.columns.map((column) => same(sql`h.${column}`, sql`e.${column}`)));
      const ofHidden = sql`
        UNION ALL
        SELECT ${voidItem(subject)}
        FROM ${history} AS e
        SEMI JOIN hidden AS h ON _coldtier_others = 0 AND ${isEqual}
        WHERE ${isNew}
      `;
      const items = withSteps(
        [...keptSteps(subject, basis), hiddenStep],
        sql`
          SELECT ${voidItem(subject)} AS item
          FROM ${history} AS e
          WHERE ${all(showsMatch, isNew)}
          ${mayHide ? ofHidden : nothing}
        `,
      );
      for await (const kept of listsOf(project, items))
        await markErased(
          project,
          await amendState(project, definition, (each) => withErasure(each, { lists: 1 }), { kept }),
        );
    },

    /** The seals end before the rows go, so that after a kill none is taken for broken, and any pass renews them. */
    async removeRows(): Promise<void> {
      let ended: Seal[] = [];
      async function prepare(settled: ArchiveState) {
        const seals = await withMatches(await readSeals(project, settled));
        ended = [...ended, ...seals];
        const { sealing } = settled;
        if (!sealing || seals.length === 0) return record(project, "deployed", withErasure(settled));
        return record(project, "deployed", withErasure({ ...settled, sealing: { ...sealing, hasGaps: true } }), {
          seals: endingsOf(seals, "ERASED"),
        });
      }
      const names = target.terms.map((term) => term.names[0]).join(", ");
      await editArchive(project, definition, {
        purpose: `An erasure removes the rows that match on ${names}.`,
        prepare,
        merges: [removal],
      });
      await amendState(project, definition, withErasure);
      await renewSeals(project, table, ended);
    },
  };
}
