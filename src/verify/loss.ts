import { booksOf } from "../archive/definition.ts";
import { feederSchema, standingOf } from "../archive/feeder.ts";
import type { Mirrored } from "../lakets/mirror.ts";
import { countDifferences, isLoss } from "../lakets/reconcile.ts";
import type { Project } from "../project.ts";
import { sql } from "../sql/fragment.ts";
import { asText } from "../sql/functions.ts";
import { pg } from "../sql/postgres.ts";
import { isoTime } from "../time.ts";
import { type Comparison, type Findings, narrow } from "./narrow.ts";
import { within } from "./postgres-side.ts";
import type { Segment } from "./segments.ts";

export interface Loss {
  /** The chunk has had a loss in Postgres, so the table is not the truth about the rows that it lacks. */
  lost: boolean;
  /** Of the rows that only the shadow has, those that look updated rather than gone. */
  replaced: number;
}

/** What following the table would take out of the shadow and the archive. */
export const removalsOf = ({ counts, stale }: Findings) => (counts["not-in-table"] ?? 0) + stale;

/** Whether a partition has a new file, and got it `alone`: one that was there by then still has its first. Files take OIDs. */
const FILE = pg`
  SELECT file <> $1::oid AS anew, EXISTS (
    SELECT FROM pg_inherits WHERE inhparent = $2::oid AND inhrelid < file AND pg_relation_filenode(inhrelid) = inhrelid) AS alone
  FROM pg_relation_filenode($1::oid) AS file`;

/** Tells a loss in Postgres from deletes that were not mirrored. It always judges the whole chunk. */
export function lossJudge(project: Project, source: Mirrored, comparison: Comparison) {
  const { snapshot } = comparison;
  let succession: number | undefined;

  async function judge(segment: Segment, findings: Findings): Promise<Loss> {
    const { partition } = segment;
    if (!partition || removalsOf(findings) === 0) return { lost: false, replaced: 0 };
    const counted = await countDifferences(snapshot, { source, partition, only: within(source, segment), exact: true });
    const { replaced } = counted;
    if (segment.whole) {
      const whole = await narrow({ ...comparison, waitSeconds: undefined, listsStale: false }, segment.whole, 0);
      return { ...(await judge(segment.whole, whole)), replaced };
    }
    if (isLoss({ ...counted, surplus: removalsOf(findings) + findings.unjudged })) return { lost: true, replaced };
    if (source.kind !== "chronotable") return { lost: false, replaced };

    // New writes can outnumber what was lost: in a table that began again, or in a partition that may have been truncated.
    // A retype gives it a new file too, and its snapshot hides deletes, so inherited rows then count only as a hole in time,
    // or if the oldest are all among them.
    succession ??= await succeededAt(project, source, comparison);
    const [file] = await snapshot.query(FILE, [partition.oid, source.oid]);
    const isEvident = file?.alone || counted.surplus > replaced || findings.emptySlices > 1;
    const isTruncated = Boolean(file?.anew) && Boolean(isEvident || !(await comparison.lakehouse.hasOldest(segment)));
    return { lost: isTruncated || Date.parse(segment.from ?? "") < succession, replaced };
  }
  return judge;
}

/** When the table last took the place of another that the archive had followed, in milliseconds. */
async function succeededAt(project: Project, source: Mirrored, { state }: Comparison): Promise<number> {
  const { ledger } = booksOf(project, source.table);
  const statement = sql`
    SELECT feeder, ${asText(sql`min(logged_at)`, "TIMESTAMP")} AS logged FROM ${ledger} WHERE fact = 'state' GROUP BY feeder, generation ORDER BY min(entry)
  `;
  const deployments = (await (await project.lakehouse()).query(statement, project)).map((row) => ({
    at: Date.parse(isoTime(String(row.logged))),
    feeder: feederSchema.safeParse(JSON.parse(String(row.feeder))).data,
  }));
  const elsewhere = deployments.findLastIndex(
    ({ feeder }) => state.feeder && standingOf(feeder, state.feeder) === "other database",
  );
  const adopted = elsewhere < 0 ? undefined : deployments[elsewhere + 1]?.at;
  const created = source.registeredAt ?? -Infinity;
  return Math.max(adopted ?? -Infinity, created > (deployments[0]?.at ?? Infinity) ? created : -Infinity);
}
