import { readStanding } from "../../archive/standing.ts";
import { command } from "../../command.ts";
import { feedEntryOf, namesakesOf } from "../../lakets/catalog.ts";
import type { Chunk } from "../../lakets/chunks.ts";
import { isMirrored, type Mirrored, virtualColumns } from "../../lakets/mirror.ts";
import { inPostgres } from "../../lakets/session.ts";
import type { Project } from "../../project.ts";
import { pg } from "../../sql/postgres.ts";
import { covers, joined } from "../../values/spans.ts";
import { findGaps } from "../../verify/gaps.ts";
import { readDelivery } from "../delivery.ts";
import type { Overview, TableOverview } from "../overview.ts";
import { readArchived } from "../timeline.ts";
import type { Patient } from "./check.ts";

// Partitions are read directly, so a policy on a partitioned table itself hides nothing.
const HIDDEN = pg`
  SELECT format('%s.%I', relnamespace::regnamespace, relname) AS relation, relowner::regrole::text AS owner,
    pg_has_role(relowner, 'USAGE') AS "isOwner", relforcerowsecurity AS "isForced"
  FROM pg_class
  WHERE relrowsecurity AND row_security_active(oid)
    AND (oid = $2::oid OR oid = $1::oid AND relkind = 'r' OR oid IN (SELECT inhrelid FROM pg_inherits WHERE inhparent = $1::oid))
  ORDER BY 1`;

function once<T>(read: () => Promise<T>): () => Promise<T> {
  let result: Promise<T> | undefined;
  return () => {
    result ??= read();
    return result;
  };
}

/** No check looks into sealed chunks, so a run of them is one, and thousands cost no more than a few. */
function withSealedJoined({ chunks, state }: TableOverview): Chunk[] {
  const sealed = joined(state?.sealing?.ranges ?? []);
  const isPlain = (chunk: Chunk) =>
    chunk.state === "dropped" && !chunk.lease && sealed.some((range) => covers(range, chunk));
  const result: Chunk[] = [];
  for (const chunk of chunks) {
    const last = result.at(-1);
    if (last?.to === chunk.from && isPlain(last) && isPlain(chunk)) last.to = chunk.to;
    else result.push({ ...chunk });
  }
  return result;
}

export function patientOf(project: Project, overview: Overview, found: TableOverview, watchSeconds: number): Patient {
  const { source, state } = found;
  const own = { ...found, chunks: withSealedJoined(found) };
  const mirrored = isMirrored(source) ? source : undefined;
  const patient: Patient = {
    ...own,
    project,
    overview,
    mirrored,
    watchSeconds,
    entry: mirrored && overview.feed && feedEntryOf(overview.feed, mirrored),
    suggest: (verb, ...flags) => command(project, verb, own.table, ...flags),
    inPostgres: (work) => inPostgres(project, work),
    delivery: once(() => readDelivery(project, mirrored as Mirrored, own)),
    archived: once(() => readArchived(project, own)),
    standing: once(async () =>
      source && overview.read.includes("lakehouse")
        ? inPostgres(project, (each) => readStanding(project, each, source, state))
        : { is: "unrecorded" },
    ),
    hidden: once(async () =>
      source ? inPostgres(project, (each) => each.query(HIDDEN, [source.oid, source.shadow?.oid ?? null])) : [],
    ),
    gaps: once(async () => {
      if (!mirrored?.shadow.isAligned) return undefined;
      if (namesakesOf(mirrored, overview.sources).length > 0 || (await patient.hidden()).length > 0) return undefined;
      const virtual = await inPostgres(project, (each) => virtualColumns(each, mirrored));
      return virtual.length > 0 ? undefined : findGaps(project, mirrored);
    }),
  };
  return patient;
}
