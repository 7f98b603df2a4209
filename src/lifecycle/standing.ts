import { type Checked, checkClaims, takeCensus } from "../archive/claims.ts";
import { clearanceDiffers, proofOf } from "../archive/proof.ts";
import type { ArchiveState } from "../archive/state.ts";
import type { Touched } from "../archive/touched.ts";
import { hasCode } from "../errors.ts";
import type { Source } from "../lakets/catalog.ts";
import { clearanceOf, type Ended, type Gate, isCleared } from "../lakets/gate.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { pg } from "../sql/postgres.ts";
import { overlaps, without } from "../values/spans.ts";
import type { Care } from "./care.ts";

// Which clearances still count, and which may be replaced.

/** A clearance stands until its chunk is written to, or the archive may have changed there. */
export async function stillCleared(
  project: Project,
  state: ArchiveState,
  gate: Gate | undefined,
  ended: readonly Ended[],
  touched: Touched,
) {
  const proofFor = (partition: Ended) => proofOf(project, state.definition.table, clearanceOf(gate, partition));
  const cleared = ended.filter(
    (each) => isCleared(gate, each) && proofFor(each) && !touched.ranges.some((range) => overlaps(range, each)),
  );
  if (touched.isAll) return cleared;
  const census = await takeCensus(project, state.definition, cleared).catch((error) => {
    if (!hasCode(error, "LAKEHOUSE_NOT_FOUND", "LAKEHOUSE_FAILED")) throw error;
    return [];
  });
  return cleared.filter((each, index) => {
    const [found, proof] = [census[index], proofFor(each)];
    return found && proof && found.rows === proof.rows && found.newestRun <= proof.run;
  });
}

/** A late partition's clearance takes the place of its chunk's, which is the only count of the cold rows until they are sealed. */
export async function withEarlierRows(
  { project, accept, object }: Care,
  source: Source,
  state: ArchiveState,
  gate: Gate | undefined,
  open: readonly Ended[],
) {
  const earlier = open.flatMap((partition) => {
    const clearance = clearanceOf(gate, partition);
    const proof = clearance?.partition === partition.oid ? undefined : proofOf(project, source.table, clearance);
    return proof && !accept && without([proof], state.sealing?.ranges ?? []).length > 0
      ? [{ ...proof, partition }]
      : [];
  });
  const lacking: Checked<(typeof earlier)[number]>[] = [];
  for (const checked of (await checkClaims(project, state.definition, earlier)).filter(({ holds }) => !holds)) {
    // Rows that were brought back have a later run, as the late ones do.
    const { claim } = checked;
    const [all] = await takeCensus(project, state.definition, [claim]);
    const [late] = await inPostgres(project, (connection) =>
      connection.query(pg`SELECT count(*) FROM ${claim.partition.relation}`),
    );
    if (checked.rows === claim.rows || Number(all?.rows) - Number(late?.count) !== claim.rows) lacking.push(checked);
  }
  if (lacking.length > 0) object(await clearanceDiffers(project, source, state, lacking));
  return open.filter((partition) => !lacking.some(({ claim }) => claim.partition === partition));
}
