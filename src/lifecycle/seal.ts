import { checkClaims, takeClaims } from "../archive/claims.ts";
import { clearanceDiffers, proofOf } from "../archive/proof.ts";
import { commitSeals, findUnsealedRows, lastWholeRun, type Seal, sealsAround, versionOf } from "../archive/seals.ts";
import { forgetShortfalls } from "../archive/shortfalls.ts";
import { readState } from "../archive/state.ts";
import type { Clearance } from "../lakets/gate.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { pg } from "../sql/postgres.ts";
import { describeRanges } from "../time.ts";
import { covers, inOrder, overlaps, without } from "../values/spans.ts";
import { type Care, isAccepted } from "./care.ts";
import { recoverPurged } from "./recover.ts";
import { agreedWithShadow } from "./uncleared.ts";
import { findUnsealed } from "./unsealed.ts";

export interface Sealed {
  sealed: number;
  /** Rows that a pruner had taken out of the archive before their seal. */
  recovered: number;
  /** Seals that were to take in late rows, and do not hold. */
  doubted: Seal[];
}

/**
 * Seals the dropped chunks that have no seal, and those with late rows again. With `clearedOnly` it goes by clearances
 * alone, which needs no history: done before a refresh, that keeps someone else's prune from reaching the guard.
 */
export async function sealChunks(care: Care, source: Mirrored, { clearedOnly = false } = {}): Promise<Sealed> {
  const { project, dryRun } = care;
  const state = await readState(project, source.table);
  const { definition } = state;
  const { fresh, proofs, isCold, gate } = await findUnsealed(care, source, state, { clearedOnly });
  if (clearedOnly && proofs.length === 0) return { sealed: 0, recovered: 0, doubted: [] };
  const late = inOrder(await findUnsealedRows(project, state));
  const earlier = await checkClaims(project, definition, (await sealsAround(project, state, late)).filter(isCold));
  const doubted = earlier.flatMap(({ claim, holds }) => (holds ? [] : claim));
  const renewed = earlier.flatMap(({ claim, holds, isAll, isOutdated }) =>
    holds && (!isAll || isOutdated) ? { from: claim.from, to: claim.to } : [],
  );
  const pieces = inOrder([...fresh, ...renewed]).filter(
    (piece) => !clearedOnly || proofs.some((proof) => overlaps(proof, piece)),
  );

  // The count comes first. A change that follows it is seen by the checks, or else when the seal commits.
  const version = pieces.length > 0 ? await versionOf(project, definition) : undefined;
  const claims = await takeClaims(
    project,
    definition,
    pieces.map((piece) => ({ ...piece, run: lastWholeRun(state) })),
  );
  const checked = await checkClaims(
    project,
    definition,
    proofs.filter((proof) => pieces.some((piece) => overlaps(proof, piece))),
  );
  let lacking = checked.filter(({ holds }) => !holds);
  if (lacking.length > 0 && !clearedOnly) {
    const recovered = await recoverPurged(
      care,
      state,
      lacking.map(({ claim }) => claim),
    );
    if (recovered > 0 && !dryRun) return { ...(await sealChunks(care, source)), recovered };
    if (recovered === 0 && isAccepted(care, await clearanceDiffers(project, source, state, lacking))) lacking = [];
  }

  const vouched = claims.filter((claim) => checked.some(({ claim: proof, isAll }) => isAll && covers(proof, claim)));
  const others = claims.filter(
    (claim) => !vouched.includes(claim) && !lacking.some(({ claim: proof }) => overlaps(proof, claim)),
  );
  const seals: Seal[] = [
    ...vouched.map((claim) => ({ ...claim, basis: "clearance" as const })),
    ...(clearedOnly ? [] : await agreedWithShadow(care, source, state, others)),
  ];
  if (dryRun) return { sealed: seals.length, recovered: 0, doubted };

  const committed =
    seals.length > 0
      ? await commitSeals(
          project,
          state,
          seals.map((seal) => ({ ...seal, version })),
        )
      : [];
  const overtaken = without(seals, committed);
  if (overtaken.length > 0 && !clearedOnly)
    care.await({
      key: "OVERTAKEN",
      message: `A refresh changed ${describeRanges(inOrder(overtaken))} during the check for their seals.`,
    });
  const open = without([...fresh, ...renewed], committed);
  const spent = (gate?.clearances ?? []).filter((clearance) => {
    const proof = proofOf(project, source.table, clearance);
    return proof && isCold(proof) && !open.some((piece) => overlaps(piece, proof));
  });
  if (spent.length > 0) await forget(project, spent);
  if (committed.length > 0) await forgetShortfalls(project, source, committed);
  return { sealed: committed.length, recovered: 0, doubted };
}

/** A sealed chunk needs its clearance no more. */
function forget(project: Project, clearances: readonly Clearance[]) {
  const statement = pg`
    WITH gone AS (DELETE FROM coldtier.clearance WHERE chunk_id = ANY ($1::int[]) AND relations[1]::oid = ANY ($2::oid[]) RETURNING relations)
    DELETE FROM coldtier.write USING gone WHERE relation = ANY (relations)`;
  const values = [clearances.map(({ chunk }) => chunk), clearances.map(({ partition }) => partition)];
  return inPostgres(project, (connection) => connection.query(statement, values));
}
