import type { Claim } from "../archive/claims.ts";
import type { Seal } from "../archive/seals.ts";
import type { ArchiveState } from "../archive/state.ts";
import { command } from "../command.ts";
import type { Problem } from "../errors.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import { asIsoText } from "../lakets/partitions.ts";
import { writtenChunks } from "../lakets/retention.ts";
import { inPostgres } from "../lakets/session.ts";
import { pg } from "../sql/postgres.ts";
import { type Range, shortTime } from "../time.ts";
import { overlaps } from "../values/spans.ts";
import { type Flow, readFlows, withDrops } from "../verify/flow.ts";
import { type Held, matchShadow } from "../verify/held.ts";
import { type Care, describeRanges } from "./care.ts";
import { lossHint } from "./proof.ts";

/** A dropped chunk whose rows stay on their way for longer is stuck. */
const OVERDUE_SECONDS = 86_400;

/** For chunks that no clearance vouches for. The claims are in order. */
export async function agreedWithShadow(
  care: Care,
  source: Mirrored,
  state: ArchiveState,
  claims: readonly Claim[],
): Promise<Seal[]> {
  const { project, accept } = care;
  const { table } = source;
  if (claims.length === 0) return [];
  const held = await matchShadow(project, source, state, claims);
  const drops = await withDrops(project, source, claims);
  const flows = await readFlows(project, state, drops);
  const middle = asIsoText(pg`range_start + (range_end - range_start) / 2`);
  const written = await inPostgres(project, (connection) =>
    connection.query<{ part: string }>(writtenChunks(middle), [source.id]),
  );

  const verdicts = claims.map((claim, index) => {
    const [{ rows, unheld }, flow] = [held[index] as Held, flows[index] as Flow];
    const isSettled = flow.unapplied === 0 && flow.net === rows;
    if (unheld > 0) return "pending";
    if (accept) return "agreed";
    if (claim.rows > rows && !isSettled) return "pending";
    if (state.sealing?.ranges.some((range) => overlaps(range, claim))) return "agreed";
    if (claim.rows < flow.net + flow.purged && flow.purged > 0) return "purged";
    if (claim.rows > 0 || flow.erased > 0) return "agreed";
    if (flow.deletes > 0) return "emptied";
    // `doctor` reports a chunk that had rows of which nothing is left.
    return written.some(({ part }) => claim.from <= part && part < claim.to) ? "missing" : "agreed";
  });
  const those = (verdict: (typeof verdicts)[number]) => drops.filter((_, index) => verdicts[index] === verdict);
  const problem = (message: string, hint: string): Problem => ({
    code: "NOT_SEALED",
    kind: "check",
    table,
    message,
    hint,
  });
  const verifying = (ranges: readonly Range[], ...flags: string[]) =>
    command(
      project,
      "verify",
      table,
      "--from",
      shortTime(ranges[0]?.from ?? ""),
      "--to",
      shortTime(ranges.at(-1)?.to ?? ""),
      ...flags,
    );

  const pending = those("pending");
  if (pending.length > 0) {
    const message = `The archive has yet to agree with the shadow on ${describeRanges(pending)} that retention has dropped.`;
    const overdue = problem(
      `${message} That has been so for a day.`,
      `This says why:\n${verifying(pending, "--wait", "1m")}`,
    );
    care.await({
      key: `NOT_SEALED ${pending[0]?.from}`,
      message,
      overdue: { seconds: OVERDUE_SECONDS, problem: overdue },
    });
  }
  for (const verdict of ["purged", "emptied"] as const) {
    const ranges = those(verdict);
    if (ranges.length === 0) continue;
    const message =
      verdict === "purged"
        ? `Rows were deleted from the shadow of ${describeRanges(ranges)} after retention dropped them, and the archive has followed.`
        : `Every row of ${describeRanges(ranges)} that retention has dropped was deleted from the shadow, and the archive has followed.`;
    care.object(problem(message, await lossHint(project, state, ranges, verdict === "purged" ? "their drops" : 0n)));
  }
  return claims.flatMap((claim, index) =>
    verdicts[index] === "agreed"
      ? { ...claim, basis: claim.rows === held[index]?.rows ? "shadow" : "as they stood" }
      : [],
  );
}
