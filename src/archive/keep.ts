import { settingsOf } from "../config/config.ts";
import { total } from "../total.ts";
import { inSlices } from "./claims.ts";
import type { HotTier } from "./hot.ts";
import { record } from "./ledger.ts";
import type { Attempt } from "./run.ts";
import type { Fact } from "./statements/ledger.ts";
import { literally, spanOf } from "./statements/plan.ts";
import { askedQuery, type Choice, transactionsQuery } from "./statements/removals.ts";

/** Deletes whose rows are to stay in the archive, held. */
export interface Keep {
  rows: number;
  /** Rows that the same choice removes, and that the ChronoTable itself has lost in a hot chunk. */
  lostWhileHot: number;
  /** For the ledger. The transactions come after the deletes that they spare, so that any first part of the list is safe. */
  facts: Fact[];
  /** The archive has applied some of these deletes. */
  isApplied: boolean;
}

const DELETES_PER_ROUND = 200_000;
/** Well within the 16 MiB that a statement may have. */
const FACTS_PER_ENTRY = 20_000;

/** Works out what to keep of the chosen removals. It only reads. */
export async function planKeep(
  { project, subject, plan }: Attempt,
  chosen: Pick<Choice, "pending" | "between">,
  hot: HotTier | undefined,
): Promise<Keep> {
  const lakehouse = await project.lakehouse();
  const span = spanOf(subject, literally(plan));
  const guard = { ...settingsOf(project.config, subject.definition), hot: hot?.ranges };
  const choice = { ...chosen, guard, isLate: plan.is_late === "true", rowHash: hot?.rowHash };
  const found = await lakehouse.query(transactionsQuery(subject, span, choice), project);
  const transactions = new Map(
    found.map((row) => [String(row.xid), { row, kept: Number(row.kept), spared: [] as Fact[] }]),
  );

  let lostWhileHot = 0;
  const shares = Math.ceil(total(found, (row) => Number(row.asked)) / DELETES_PER_ROUND);
  const tied = new Map<string, number>();
  for (let share = 0; hot && share < shares; share++) {
    const deletes = await lakehouse.query(askedQuery(subject, span, choice, share, shares), project);
    const inTable = await hot.unmirrored(deletes.map(({ row_hash }) => String(row_hash)));
    for (const { xid, place, row_hash, ties } of deletes) {
      const transaction = transactions.get(String(xid));
      if (!transaction) continue;
      const copies = inTable.get(String(row_hash)) ?? 0;
      if (copies > 0) {
        inTable.set(String(row_hash), copies - 1);
        transaction.kept++;
        continue;
      }
      lostWhileHot++;
      // Deletes that share a place are spared together, or not at all.
      const seen = (tied.get(`${xid}:${place}`) ?? 0) + 1;
      if (seen < Number(ties)) tied.set(`${xid}:${place}`, seen);
      else if (place !== null) transaction.spared.push({ fact: "spared", xid, place });
    }
  }

  const keeping = [...transactions.values()].filter(({ kept, row }) => kept > 0 || row.was_kept === "true");
  return {
    rows: total(keeping, ({ kept }) => kept),
    lostWhileHot,
    facts: [
      ...keeping.flatMap(({ spared }) => spared),
      ...keeping.flatMap(({ row }) =>
        [row.first_lsn, row.last_lsn].map((lsn): Fact => ({ fact: "transaction", act: "kept", xid: row.xid, lsn })),
      ),
    ],
    isApplied: keeping.some(({ row }) => row.applied === "true" && row.was_kept !== "true"),
  };
}

/** From here on no job applies these transactions, and the CLI keeps their rows. */
export async function recordKeep(attempt: Attempt, { facts, isApplied }: Keep): Promise<Attempt> {
  let { state } = attempt;
  for (const slice of inSlices(facts, FACTS_PER_ENTRY))
    state = await record(attempt.project, { ...state, recomputes: isApplied || state.recomputes }, slice);
  return { ...attempt, state, plan: { ...attempt.plan, entry: String(state.entry), logged: String(state.logged) } };
}
