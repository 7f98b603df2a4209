import type { Claim } from "../archive/claims.ts";
import { type Flow, readFlows } from "../archive/flow.ts";
import type { Seal } from "../archive/seals.ts";
import { findShortfalls, notSealed, readShortfalls, recordShortfalls } from "../archive/shortfalls.ts";
import type { ArchiveState } from "../archive/state.ts";
import { command } from "../command.ts";
import type { Problem } from "../errors.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import { asIsoText } from "../lakets/partitions.ts";
import { writtenChunks } from "../lakets/retention.ts";
import { inPostgres } from "../lakets/session.ts";
import { pg } from "../sql/postgres.ts";
import { describeRanges, type Range, shortTime } from "../time.ts";
import { overlaps } from "../values/spans.ts";
import { type Held, matchShadow } from "../verify/held.ts";
import { readLevels } from "../verify/level.ts";
import { type Care, isAccepted } from "./care.ts";

/** A dropped chunk whose rows stay on their way for longer is stuck. */
const OVERDUE_SECONDS = 86_400;

/** For chunks that no clearance vouches for. The claims are in order. */
export async function agreedWithShadow(
  care: Care,
  source: Mirrored,
  state: ArchiveState,
  claims: readonly Claim[],
): Promise<Seal[]> {
  const { project, accept, dryRun } = care;
  const { table } = source;
  if (claims.length === 0) return [];
  const held = await matchShadow(project, source, state, claims);
  const levels = await readLevels(project, source, state, claims);
  const flows = await readFlows(project, state, claims);
  const isUnsealed = (claim: Claim) => !state.sealing?.ranges.some((range) => overlaps(range, claim));
  const unsealed = claims.filter(isUnsealed);
  const shown = await findShortfalls(project, source, state, unsealed);
  if (!dryRun) await recordShortfalls(project, source, shown);
  const known = [...shown, ...(await readShortfalls(project, source))];
  const shortfallOf = (claim: Claim) => known.find((each) => overlaps(each, claim) && each.rows > claim.rows);
  const middle = asIsoText(pg`range_start + (range_end - range_start) / 2`);
  const written = await inPostgres(project, (connection) =>
    connection.query<{ part: string }>(writtenChunks(middle), [source.id]),
  );

  const verdicts = claims.map((claim, index) => {
    const [{ rows, unheld }, flow] = [held[index] as Held, flows[index] as Flow];
    const isSettled = flow.unapplied === 0 && levels[index]?.isLevel;
    if (unheld > 0 || (claim.rows > rows && !isSettled)) return "pending";
    if (!isUnsealed(claim)) return "agreed";
    if (shortfallOf(claim)) return "short";
    if (claim.rows > 0 || flow.erased > 0 || accept) return "agreed";
    // `doctor` reports a chunk that had rows of which nothing is left.
    return written.some(({ part }) => claim.from <= part && part < claim.to) ? "missing" : "agreed";
  });
  const those = (verdict: (typeof verdicts)[number]) => claims.filter((_, index) => verdicts[index] === verdict);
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
  const short = those("short").map((claim) => ({
    from: claim.from,
    to: claim.to,
    rows: Number(shortfallOf(claim)?.rows),
  }));
  const givesUp = short.length > 0 && isAccepted(care, await notSealed(project, source, state, short));
  return claims.flatMap((claim, index) =>
    verdicts[index] === "agreed" || (givesUp && verdicts[index] === "short")
      ? { ...claim, basis: claim.rows === held[index]?.rows ? "shadow" : "as they stood" }
      : [],
  );
}
