import { readStanding } from "../../archive/standing.ts";
import { command } from "../../command.ts";
import { feedEntryOf, namesakesOf } from "../../lakets/catalog.ts";
import { isMirrored, type Mirrored, virtualColumns } from "../../lakets/mirror.ts";
import { inPostgres } from "../../lakets/session.ts";
import type { Project } from "../../project.ts";
import { pg } from "../../sql/postgres.ts";
import { findGaps } from "../../verify/gaps.ts";
import { readDelivery } from "../delivery.ts";
import type { Overview, TableOverview } from "../overview.ts";
import { readArchived } from "../timeline.ts";
import type { Patient, Shortcuts } from "./check.ts";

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

export function patientOf(
  project: Project,
  overview: Overview,
  own: TableOverview,
  watchSeconds: number,
  shortcuts?: Shortcuts,
): Patient {
  const { source, state } = own;
  const mirrored = isMirrored(source) ? source : undefined;
  const patient: Patient = {
    ...own,
    project,
    overview,
    mirrored,
    watchSeconds,
    shortcuts,
    entry: mirrored && overview.feed && feedEntryOf(overview.feed, mirrored),
    suggest: (verb, ...flags) => command(project, verb, own.table, ...flags),
    inPostgres: (work) => inPostgres(project, work),
    delivery: once(() => {
      const count = () => readDelivery(project, mirrored as Mirrored, own);
      return shortcuts?.delivery(mirrored as Mirrored, state, count) ?? count();
    }),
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
      if (virtual.length > 0) return undefined;
      return shortcuts?.gaps(mirrored) ?? findGaps(project, mirrored);
    }),
  };
  return patient;
}
