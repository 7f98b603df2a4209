import type { Candidate } from "../history/choose.ts";
import { readShape } from "../history/inspect.ts";
import { readNetTotals } from "../history/net.ts";
import { eventColumns } from "../history/system-columns.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import {
  type FeedEntry,
  feedEntryOf,
  listSources,
  lsnValue,
  readFeedStatus,
  type Shadow,
  sourceAmong,
} from "../lakets/catalog.ts";
import { findPlain } from "../lakets/plain.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { literal, qualified, sql, type TableName } from "../sql/fragment.ts";
import { asText, cast } from "../sql/functions.ts";
import { pg } from "../sql/postgres.ts";
import { haveSameNames } from "../text.ts";
import { isoTime } from "../time.ts";
import {
  lakehouseRowHash,
  lakehouseRowText,
  postgresRowHash,
  postgresRowText,
  sameTotal,
  sumOf,
} from "../values/checksum.ts";
import { postgresTotals } from "../values/totals.ts";
import { twinColumns } from "./compared.ts";
import { isSameAddress, readAddress } from "./feeder.ts";
import { ifRefused } from "./lineage.ts";
import { isFedElsewhere, readPairings } from "./pairing.ts";
import type { ArchiveState } from "./state.ts";

// A branch's feed may write to the same schema, and a history does not say which database it comes from.

/** `awaited` is one that the feed here may be writing, and that its next delivery may prove. `unknown` cannot be told. */
export type Origin = "own" | "foreign" | "awaited" | "unknown";

interface Inquiry {
  table: string;
  state: ArchiveState | undefined;
  /** The history that the archive reads, if it is still there. */
  deployed: Candidate | undefined;
  /** Take this database for the archive's feeder, whichever is on record. */
  adopts: boolean;
}

/** Whose each of these histories is, by name. */
export async function traceOrigins(project: Project, rivals: readonly Candidate[], inquiry: Inquiry) {
  const { table, state, deployed, adopts } = inquiry;
  const all = (origin: Origin) => new Map(rivals.map(({ name }) => [name, origin]));
  // An archive that knows no database has only the histories to go by.
  if (!project.config.lakebase || rivals.length === 0) return all(state?.feeder ? "unknown" : "own");
  return inPostgres(project, async (connection) => {
    const source =
      state?.definition.kind === "plain"
        ? await findPlain(connection, state.definition)
        : sourceAmong(await listSources(connection), table);
    const isFeeder = !state?.feeder || isSameAddress(state.feeder, await readAddress(project, connection));
    const shadow = source?.shadow;
    if (!shadow || !(isFeeder || adopts)) return all(state?.feeder ? "unknown" : "own");
    const records = adopts ? [] : await readPairings(project, connection, table);
    const { catalog, schema } = project.config.lakehouse.historySchema;
    const goesOn = isFeeder && state?.feeder?.shadow === shadow.oid ? deployed?.span : undefined;
    const readEntry = async () => feedEntryOf(await readFeedStatus(connection), source);

    const origins = new Map<string, Origin>();
    for (const { name, span } of rivals) {
      // A shadow has one history at a time.
      const isBeside = span && goesOn && span.first < goesOn.last;
      const isForeign = isBeside || isFedElsewhere(records, `${catalog}.${schema}.${name}`);
      origins.set(
        name,
        isForeign
          ? "foreign"
          : await weigh(project, connection, name, shadow, readEntry).catch(ifRefused((): Origin => "own")),
      );
    }
    return origins;
  }).catch(() => {
    project.signal?.throwIfAborted();
    return all("unknown");
  });
}

const SAMPLE = 100;

/** The history is read before Postgres, which is therefore never behind its own. */
async function weigh(
  project: Project,
  connection: Connection,
  name: string,
  shadow: Shadow,
  readEntry: () => Promise<FeedEntry | undefined>,
): Promise<Origin> {
  const lakehouse = await project.lakehouse();
  const table = { ...project.config.lakehouse.historySchema, name };
  const { system, timestampType, columns: fed } = await readShape(lakehouse, { table });
  const event = eventColumns(system);
  const columns = haveSameNames(shadow.columns, fed) ? twinColumns(shadow.columns, fed) : undefined;

  // A row remembers the transaction that wrote it. No other database has that row from a transaction of that id.
  if (columns) {
    const newest = sql`
      SELECT ${cast(sql`(${cast(event.xid, "BIGINT")} + 4294967296) % 4294967296`, "STRING")} AS xid, ${cast(lakehouseRowHash(lakehouseRowText(columns)), "STRING")} AS row_hash
      FROM (SELECT * FROM ${qualified(table)} WHERE ${event.adds} AND ${event.xid} <> 0 ORDER BY ${event.position} DESC LIMIT ${literal(SAMPLE)}) AS newest
    `;
    const writes = await lakehouse.query(newest, project);
    const sharing = pg`
      SELECT FROM ${shadow.relation}
      WHERE xmin = ANY ($1::xid[]) AND xmin::text || ':' || ${postgresRowHash(postgresRowText(columns))} = ANY ($2::text[]) LIMIT 1`;
    const values = [
      [...new Set(writes.map(({ xid }) => xid))],
      writes.map(({ xid, row_hash }) => `${xid}:${row_hash}`),
    ];
    if (writes.length > 0 && (await connection.query(sharing, values)).length > 0) return "own";
  }

  const ends = sql`SELECT ${cast(sql`max(${event.lsn})`, "STRING")} AS lsn, ${asText(sql`max(${event.timestamp})`, timestampType)} AS arrived FROM ${qualified(table)}`;
  const [end] = await lakehouse.query(ends, project);
  const entry = await readEntry();
  if (!entry) return "unknown";
  if (entry.status !== "STREAMING") return "awaited";
  const isAhead =
    (entry.committedLsn && BigInt(end?.lsn ?? 0) > lsnValue(entry.committedLsn)) ||
    (entry.lastWriteAt && end?.arrived && Date.parse(isoTime(end.arrived)) > Date.parse(entry.lastWriteAt));
  if (isAhead) return "foreign";

  // A snapshot names no transaction, so it has to equal the shadow.
  return (await equalsShadow(project, connection, table, shadow)) ? "own" : "awaited";
}

/** Whether a history's events leave just the rows that the shadow has. It reads both whole. */
export async function equalsShadow(project: Project, connection: Connection, table: TableName, shadow: Shadow) {
  const { system, columns: fed } = await readShape(await project.lakehouse(), { table });
  const columns = haveSameNames(shadow.columns, fed) ? twinColumns(shadow.columns, fed) : undefined;
  if (!columns) return false;
  const delivered = await readNetTotals(project, { table, system, columns });
  const whole = postgresTotals({ line: postgresRowText(columns), from: shadow.relation });
  return sameTotal(delivered(0), sumOf(await connection.query(whole)));
}
