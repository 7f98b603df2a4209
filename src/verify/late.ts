import type { Claim } from "../archive/claims.ts";
import { checkClaims } from "../archive/claims.ts";
import { countRows } from "../archive/clashes.ts";
import { timeColumnOf } from "../archive/definition.ts";
import type { Editing } from "../archive/edit.ts";
import { editArchive } from "../archive/edit.ts";
import { readOwnPairing } from "../archive/pairing.ts";
import type { Proof } from "../archive/proof.ts";
import { proofOf } from "../archive/proof.ts";
import { readSeals } from "../archive/seals.ts";
import type { ArchiveState } from "../archive/state.ts";
import { isInheritedRow, OWN, subjectOf } from "../archive/statements/subject.ts";
import { findInstalled } from "../lakebase/install.ts";
import { outlineChunks } from "../lakets/chunks.ts";
import { readGate } from "../lakets/gate.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import type { Partition } from "../lakets/partitions.ts";
import { countDifferences } from "../lakets/reconcile.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import type { Sql } from "../sql/fragment.ts";
import { literal, sql } from "../sql/fragment.ts";
import { pg } from "../sql/postgres.ts";
import { all } from "../sql/query.ts";
import type { Range } from "../time.ts";
import { describeRange } from "../time.ts";
import { inRange } from "../values/ranges.ts";
import { inside, without } from "../values/spans.ts";
import type { Compared, ComparedSegment } from "./compare.ts";
import { readLevels } from "./level.ts";
import { within } from "./postgres-side.ts";

// A late partition is the truth about the rows that came after its chunk was last dropped. Only the gate knows which those are.

/**
 * The gate's proof of the last drop under a late partition. What the partition lacks may be a loss if that drop is from before
 * an adoption, or if it may have been truncated, unless the shadow is old enough to have whatever that took. Files take OIDs.
 */
const LAST_DROP = pg`
  SELECT proof,
    dropped_at <= coalesce($4::timestamptz, '-infinity') OR pg_relation_filenode($5::oid) <> $5::oid AND $6::oid > $5::oid AS lost
  FROM coldtier.dropped
  WHERE parent = $1::oid AND ((proof ->> 'from')::timestamptz, (proof ->> 'to')::timestamptz) = ($2::timestamptz, $3::timestamptz)`;

/** Archived rows that have left their late partition without a delete in any history. */
export interface OutdatedLate {
  range: Range;
  rows: number;
  /** A condition on an archived row. */
  isOutdated: Sql;
  /** Postgres may have lost them, so only a person removes them. */
  lost: boolean;
}

export async function findOutdatedLate(
  project: Project,
  source: Mirrored,
  state: ArchiveState,
): Promise<OutdatedLate[]> {
  const { definition, sealing } = state;
  if (source.kind !== "chronotable" || definition.generation === 1) return [];
  const subject = subjectOf(project.config.lakehouse, definition);
  const found: OutdatedLate[] = [];
  for (const { proof, partition, lost } of await listRevived(project, source)) {
    const range = { from: proof.from, to: proof.to };
    const sealed = inside(sealing?.ranges ?? [], [range]);
    const run = Math.max(proof.run, ...sealed.map((each) => each.run));
    const isOutdated = all(
      inRange(timeColumnOf(definition), range),
      sql`${isInheritedRow(definition)} AND ${OWN.held} IS NOT TRUE AND ${OWN.run} > ${literal(run)}`,
    );
    const rows = await countRows(project, subject, isOutdated);
    if (rows === 0) continue;

    // The earlier rows must all be there under their own runs, and the history must have taken over every live one.
    const isSealed =
      without(
        [range],
        sealed.filter((each) => each.run >= proof.run),
      ).length === 0;
    const claims: Claim[] = isSealed ? await readSeals(project, state, range) : [proof];
    const isWhole = (await checkClaims(project, definition, claims)).every(({ claim, rows }) => rows === claim.rows);
    const work = { source, partition, only: within(source, range), late: true };
    const { missing } = await inPostgres(project, (connection) => countDifferences(connection, work));
    if (isWhole && missing === 0 && (await readLevels(project, source, state, [range]))[0]?.isLevel)
      found.push({ range, rows, isOutdated, lost });
  }
  return found;
}

function listRevived(project: Project, source: Mirrored) {
  return inPostgres(project, async (connection) => {
    const revived: { proof: Proof; partition: Partition; lost: boolean }[] = [];
    const late = (await outlineChunks(connection, source)).flatMap((chunk) => (chunk.state === "late" ? chunk : []));
    if (late.length === 0 || !(await readGate(connection, source)) || !(await findInstalled(connection))?.isCurrent)
      return revived;
    const { adoptedAt = null } = (await readOwnPairing(project, connection, source.table)) ?? {};
    for (const { from, to, partition } of late) {
      const [drop] = await connection.query(LAST_DROP, [
        source.oid,
        from,
        to,
        adoptedAt,
        partition.oid,
        source.shadow.oid,
      ]);
      const proof = proofOf(project, source.table, drop);
      if (proof) revived.push({ proof, partition, lost: Boolean(drop?.lost) });
    }
    return revived;
  });
}

export async function removeOutdatedLate(
  project: Project,
  { definition }: ArchiveState,
  { range, isOutdated }: OutdatedLate,
) {
  const { archive } = subjectOf(project.config.lakehouse, definition);
  const removal = ({ once }: Editing) => sql`
    MERGE INTO ${archive} USING ${once}
    ON ${isOutdated}
    WHEN MATCHED THEN DELETE
  `;
  const purpose = `Inherited late rows go that the table no longer has: ${describeRange(range)}.`;
  await editArchive(project, definition, { purpose, merges: [removal] });
}

/** Adds those of each late partition that has been compared whole, as findings of its first segment. */
export async function withOutdatedLate(project: Project, compared: Compared): Promise<Compared> {
  const { source, state, segments } = compared;
  if (!segments.some(({ segment }) => segment.late)) return compared;
  const found = await findOutdatedLate(project, source, state);
  const reaches = ({ to }: Range) => segments.some(({ segment }) => segment.to === to);
  function complete(own: ComparedSegment): ComparedSegment {
    const late = found.find(({ range }) => range.from === own.segment.from && reaches(range));
    if (!late) return own;
    return { ...own, late, lost: late.lost, stale: late.rows, counts: { ...own.counts, "stale-inherited": late.rows } };
  }
  return { ...compared, segments: segments.map(complete) };
}
