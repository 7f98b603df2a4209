import { readClock } from "../archive/clock.ts";
import { proofOf } from "../archive/proof.ts";
import { findInstalled } from "../lakebase/install.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { yielding } from "../lakebase/yielding.ts";
import { readGate } from "../lakets/gate.ts";
import { boundsOf, listLeases } from "../lakets/leases.ts";
import { isMirrored } from "../lakets/mirror.ts";
import { inPostgres } from "../lakets/session.ts";
import { sealChunks } from "../lifecycle/seal.ts";
import type { Project } from "../project.ts";
import { evictOrStop } from "../reheat/evict.ts";
import { pg } from "../sql/postgres.ts";
import type { ArchiveSide } from "./lakehouse.ts";
import type { Target } from "./targets.ts";

// What has to go before the rows do.

/** A clearance that counts an erased row would have a pass recover it from the history. Dropped chunks are sealed by theirs first. */
export async function withdrawProofs(project: Project, { table, source }: Target, archive: ArchiveSide): Promise<void> {
  if (source?.kind !== "chronotable") return;
  const readClearances = async () =>
    (await inPostgres(project, (connection) => readGate(connection, source)))?.clearances ?? [];
  if (isMirrored(source) && (await readClearances()).length > 0) {
    const care = { project, dryRun: false, accept: false, now: await readClock(project), object() {}, await() {} };
    await sealChunks(care, source, { clearedOnly: true });
  }
  const proofs = (await readClearances()).flatMap((each) => {
    const proof = proofOf(project, table, each);
    return proof ? { ...proof, chunk: each.chunk } : [];
  });
  const outdated = (await archive.withMatches(proofs)).map(({ chunk }) => chunk);
  // A writer to a cleared chunk has its row, so this holds only one at a time.
  const statement = pg`UPDATE coldtier.clearance SET proof = NULL WHERE chunk_id = $1`;
  await inPostgres(project, async (connection) => {
    for (const chunk of outdated)
      await yielding(connection, project.signal, () => connection.query(statement, [chunk]));
  });
}

// A role that does not own the table is shown empty lists, which may stand for any value.
const ASKED_FOR = pg`
  SELECT coldtier.name_of(relation) AS partition FROM coldtier.live_leases()
  WHERE jsonb_path_query_array(selections, '$[*].match.*[*]') ?| $1::text[]
    OR selections @? 'strict $[*].match.* ? (@.size() == 0)'`;

/** A lease's record outlives a partition that someone else has dropped, and so do the values that it was asked for by. */
async function forgetLostLeases(connection: Connection, table: string): Promise<void> {
  if (!(await findInstalled(connection))) return;
  const statement = pg`DELETE FROM coldtier.lease WHERE table_name = $1 AND NOT coldtier.is_ours(relation, id, parent)`;
  await connection.query(statement, [table]);
}

/**
 * Evicts the leases that cannot stay: one that was asked for by an erased value records it, and a row that matches in a
 * retired column may have converted or default values in a lease, by which it cannot be told.
 */
export async function evictTelltales(project: Project, { table, terms }: Target, archive: ArchiveSide): Promise<void> {
  await inPostgres(project, (connection) => forgetLostLeases(connection, table));
  const leases = (await inPostgres(project, listLeases)).filter((lease) => lease.table === table);
  if (leases.length === 0) return;
  const named = await inPostgres(project, (connection) =>
    connection.query(ASKED_FOR, [terms.flatMap(({ values }) => values)]),
  );
  const bounded = leases.map((lease) => ({
    ...boundsOf(lease),
    isNamed: named.some(({ partition }) => partition === lease.partition),
  }));
  const hiding = (await archive.hasHidden()) ? await archive.withMatches(bounded) : [];
  for (const lease of bounded) if (lease.isNamed || hiding.includes(lease)) await evictOrStop(project, table, lease);
}
