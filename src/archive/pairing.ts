import { createHash } from "node:crypto";
import { command } from "../command.ts";
import { ColdtierError, type Problem, toProblem } from "../errors.ts";
import { ensureInstalled } from "../lakebase/install.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { BRIEF_SECONDS, yielding } from "../lakebase/yielding.ts";
import { findSource, type Source } from "../lakets/catalog.ts";
import { outlineChunks } from "../lakets/chunks.ts";
import { asIsoText } from "../lakets/partitions.ts";
import { requireOwner } from "../lakets/privileges.ts";
import { inPostgres } from "../lakets/session.ts";
import type { Project } from "../project.ts";
import { displayName } from "../sql/fragment.ts";
import { pg } from "../sql/postgres.ts";
import { sameName } from "../text.ts";
import { fullTime, type Range, shortTime } from "../time.ts";
import { inside, joined, without } from "../values/spans.ts";
import * as estranged from "./estranged.ts";
import { type Address, isSameAddress, readAddress } from "./feeder.ts";
import { readLedger } from "./ledger.ts";
import { archiveName, readProperties, writeProperties } from "./properties.ts";
import { rangesText } from "./seal-marker.ts";
import { type ArchiveState, findState } from "./state.ts";
import { isMarked } from "./statements/objects.ts";
import { amongWriters } from "./writer.ts";

// Each side knows the other. The archive records its feeder, and Postgres the archive that may clear and prune its rows.
// Both hold a mark, which rises after each seal, erasure, expiry and restore. The side with the lower one was rolled back.

const MARK = "coldtier.mark";

export interface PairingRecord {
  table: string;
  /** False for one that a branch or a copy has inherited. */
  isHere: boolean;
  archive: string;
  history: string;
  parent: string;
  seen: number;
  announced: number;
  /** When a person last said that the two sides go together, in ISO 8601. */
  adoptedAt: string | null;
  erasedAt: string | null;
}

const placeOf = ({ endpoint, database }: Address) => `${endpoint}/${database}`;

/** Those of one table, or of all. */
export async function readPairings(project: Project, connection: Connection, table?: string) {
  const [schema] = await connection.query(pg`SELECT to_regclass('coldtier.pairing') IS NOT NULL AS installed`);
  if (!schema?.installed) return [];
  return connection.query<PairingRecord>(
    pg`SELECT table_name AS table, place = $1 AS "isHere", archive, history, parent::oid::text, seen, announced,
        ${asIsoText(pg`adopted_at`)} AS "adoptedAt", ${asIsoText(pg`erased_at`)} AS "erasedAt"
      FROM coldtier.pairing WHERE table_name = coalesce($2, table_name) ORDER BY table_name`,
    [placeOf(await readAddress(project, connection)), table ?? null],
  );
}

export const readOwnPairing = async (project: Project, connection: Connection, table: string) =>
  (await readPairings(project, connection, table)).find(({ isHere }) => isHere);

/** Postgres has recorded another archive than this configuration's. */
export async function hasOtherArchive(project: Project, connection: Connection, table: string): Promise<boolean> {
  const own = await readOwnPairing(project, connection, table);
  return own !== undefined && !sameName(own.archive, archiveName(project, table));
}

/** Undefined if there is no archive. `digest` is of the seals and the erasure that the number was raised for. */
async function readMark(project: Project, table: string) {
  const properties = await readProperties(project, table);
  const [number = 0, digest] = properties[MARK]?.split("/") ?? [];
  return isMarked(properties, table) ? { number: Number(number), digest } : undefined;
}

type Recorded = Pick<ArchiveState, "feeder" | "sealing">;

/** Why this database and the configured archive are no pair: one of them is missing, foreign or behind. */
export async function findEstrangement(
  project: Project,
  connection: Connection,
  table: string,
  { feeder, sealing }: Recorded = {},
): Promise<Problem | undefined> {
  const own = await readOwnPairing(project, connection, table);
  if (own && !sameName(own.archive, archiveName(project, table))) return estranged.otherArchive(project, own);
  if (feeder && !isSameAddress(feeder, await readAddress(project, connection)))
    return estranged.otherDatabase(project, table, feeder);
  const mark = await readMark(project, table);
  if (!mark) return own && estranged.archiveMissing(project, table);
  if (mark.number < (own?.seen ?? 0)) return estranged.archiveBehind(project, table);
  // A pass may have raised the mark between the two readings.
  const announced =
    mark.number > (own?.announced ?? 0) ? (await readOwnPairing(project, connection, table))?.announced : Infinity;
  // Until the first mark, only the chunks themselves can tell.
  const isBehind =
    mark.number > (announced ?? 0) || (!own && (await findHotAgain(connection, table, sealing)).length > 0);
  return isBehind ? estranged.databaseBehind(project, table) : undefined;
}

/** The same, whatever state the ledger is in. */
export async function askEstrangement(project: Project, table: string): Promise<Problem | undefined> {
  const { state } = await readLedger(project, table);
  return inPostgres(project, (connection) => findEstrangement(project, connection, table, state));
}

export async function requirePair(project: Project, table: string): Promise<void> {
  const problem = await askEstrangement(project, table);
  if (problem) throw new ColdtierError(problem);
}

/** The sealed ranges whose chunks this database has never dropped. */
async function findHotAgain(connection: Connection, table: string, sealing: Recorded["sealing"]): Promise<Range[]> {
  const source = sealing && (await findSource(connection, table));
  if (!source) return [];
  const hot = (await outlineChunks(connection, source)).filter(
    (chunk) => chunk.state === "hot" && !chunk.partition.isDefault,
  );
  const sealed = without(sealing.ranges, sealing.expired ?? []).map(({ from, to }) => ({ from, to }));
  return inside(joined(sealed), hot);
}

/** The same, if either side is from before the other's mark. Where neither is, such a partition has late rows. */
export async function findRevived(project: Project, { definition: { table }, sealing }: ArchiveState) {
  return inPostgres(project, async (connection) => {
    const { number = 0 } = (await readMark(project, table)) ?? {};
    const own = (await readPairings(project, connection, table)).filter(
      ({ archive, announced }) => sameName(archive, archiveName(project, table)) && announced >= number,
    );
    const isLevel = own.some(({ seen }) => seen <= number);
    return {
      revived: isLevel ? [] : await findHotAgain(connection, table, sealing),
      isDatabaseBehind: own.length === 0,
    };
  });
}

/** Whether Postgres knows this history to be fed from another address: it is a branch of that database, or an alias. */
export const isFedElsewhere = (records: readonly PairingRecord[], history: string) =>
  records.some((each) => !each.isHere && sameName(each.history, history));

const digestOf = ({ sealing, erasure }: ArchiveState) =>
  createHash("sha256")
    .update(JSON.stringify([sealing && rangesText(sealing), erasure?.at]))
    .digest("hex")
    .slice(0, 12);

/**
 * Brings both sides' records up to date, and returns whether they are a pair. It throws if they are estranged, unless
 * a person `adopts` the pairing.
 */
export async function witness(project: Project, table: string, { adopts = false } = {}): Promise<boolean> {
  if (!project.config.lakebase) return false;
  return inPostgres(project, async (connection) => {
    const source = await findSource(connection, table);
    if (!source) return false;
    const key = [`coldtier pairing ${table}`];
    await connection.query(pg`SELECT pg_advisory_lock(hashtextextended($1, 0))`, key);
    try {
      const state = await findState(project, table);
      if (!state || state.definition.kind === "plain" || !(state.feeder || adopts)) return false;
      const problem = !adopts && (await findEstrangement(project, connection, table, state));
      if (problem) throw new ColdtierError(problem);
      await raiseMark(project, connection, source, state, adopts);
      return true;
    } finally {
      await connection.query(pg`SELECT pg_advisory_unlock(hashtextextended($1, 0))`, key).catch(() => {});
    }
  });
}

/** Postgres announces the next mark before the archive takes it, so that a kill at any point leaves them a pair. */
async function raiseMark(
  project: Project,
  connection: Connection,
  source: Source,
  state: ArchiveState,
  adopts: boolean,
) {
  const { table, oid } = source;
  const [own, mark] = [await readOwnPairing(project, connection, table), await readMark(project, table)];
  const [archive, history, digest] = [archiveName(project, table), displayName(state.history), digestOf(state)];
  const isCurrent =
    own?.history === history && own.parent === oid && mark?.digest === digest && own.seen === mark.number;
  if (isCurrent && !adopts) return;

  await requireOwner(connection, source);
  await ensureInstalled(project, connection);
  const next = Math.max(mark?.number ?? 0, own?.announced ?? 0) + 1;
  const place = placeOf(await readAddress(project, connection));
  const known = own ?? (await readPairings(project, connection, table)).find((each) => each.archive === archive);
  const erasedAt = known || adopts ? known?.erasedAt : state.erasure?.at;
  async function announce() {
    if (adopts || !own)
      await connection.query(pg`SELECT coldtier.shut_chunks($1::oid, $2)`, [oid, adopts ? null : archive]);
    // What was on record for this archive under an earlier address gives way too.
    await connection.query(pg`DELETE FROM coldtier.pairing WHERE table_name = $1 AND (place = $2 OR archive = $3)`, [
      table,
      place,
      archive,
    ]);
    await connection.query(
      pg`INSERT INTO coldtier.pairing VALUES ($1, $2, $3::oid, $4, $5, $6, $7, CASE WHEN $8 THEN now() ELSE $9::timestamptz END, $10)`,
      [table, place, oid, archive, history, mark?.number ?? 0, next, adopts, own?.adoptedAt ?? null, erasedAt ?? null],
    );
  }
  await yielding(connection, project.signal, announce, BRIEF_SECONDS);
  await amongWriters(project, table, () => writeProperties(project, table, { [MARK]: `${next}/${digest}` }));
  await connection.query(pg`UPDATE coldtier.pairing SET seen = $3 WHERE table_name = $1 AND place = $2`, [
    table,
    place,
    next,
  ]);
}

/** Says so if only one side has the last erasure to its end. */
export async function findOpenErasure(project: Project, connection: Connection, { definition, erasure }: ArchiveState) {
  const own = await readOwnPairing(project, connection, definition.table);
  const times = [own?.erasedAt, erasure?.at].map((time) => (time ? fullTime(time) : "")).sort();
  if (!own || times[0] === times[1]) return undefined;
  return `The erasure of ${shortTime(String(times[1]))} was cut short, or Postgres or the archive is from before it.`;
}

/** An erasure has run to its end. It records no value, so it has to stand for any that was open. */
export async function settleErasure(project: Project, table: string): Promise<void> {
  const state = await findState(project, table);
  await inPostgres(project, async (connection) => {
    if (!state || !(await findOpenErasure(project, connection, state))) return;
    await connection.query(pg`UPDATE coldtier.pairing SET erased_at = $3 WHERE table_name = $1 AND place = $2`, [
      table,
      placeOf(await readAddress(project, connection)),
      state.erasure?.at ?? null,
    ]);
  }).catch((error) => {
    project.signal?.throwIfAborted();
    const message = `Postgres has no record that the erasure has ended, so each pass calls for it until the table's owner has run it. ${toProblem(error).message}`;
    project.notify({ kind: "warning", table, message });
  });
}

/** For a command that has done its own work. The next pass makes up for it, or fails. */
export async function witnessOrWarn(project: Project, table: string): Promise<void> {
  await witness(project, table).catch((error) => {
    project.signal?.throwIfAborted();
    const next = `Until \`${command(project, "maintain", table)}\` has run as the table's owner, a lost or second archive would go unnoticed.`;
    const message = `Postgres has no record of the archive as it is now. ${toProblem(error).message} ${next}`;
    project.notify({ kind: "warning", table, message });
  });
}
