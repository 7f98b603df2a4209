import { command, type Place } from "../command.ts";
import { ColdtierError } from "../errors.ts";
import { deployOnceFed } from "../history/feed-advice.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { MARKER_COLUMN } from "../marker-column.ts";
import { type Pg, pg } from "../sql/postgres.ts";
import { namesakesOf, type Shadow, type Source, type SourceColumn } from "./catalog.ts";
import { renameAdvice } from "./names.ts";

/** A source that is synced, and has its shadow. */
export type Mirrored = Source & { shadow: Shadow };

export function isMirrored(source: Source | undefined): source is Mirrored {
  return Boolean(source?.synced && source.shadow);
}

export async function hasRow(connection: Connection, { relation }: { relation: Pg }): Promise<boolean> {
  return (await connection.query(pg`SELECT FROM ${relation} LIMIT 1`)).length > 0;
}

/** Refuses a source whose shadow is missing, shared or not aligned. */
export function requireMirror(place: Place, source: Source, sources: readonly Source[]): Mirrored {
  const { table, shadow } = source;
  if (!source.synced || !shadow) {
    const hint = `Run \`${command(place, "sync enable", table)}\`.`;
    const message = source.synced ? "Sync is on, and its shadow is gone." : "Sync is off, so it has no shadow.";
    throw new ColdtierError({ code: "NOT_SYNCED", table, message, hint });
  }
  refuseNamesakes(source, sources);
  if (!shadow.isAligned) {
    throw new ColdtierError({
      code: "SHADOW_OUT_OF_STEP",
      kind: "check",
      table,
      message: `The shadow has yet to follow a change to the columns of ${source.relation}.`,
      hint: `Run \`${deployOnceFed(place, table)}\`, and then this again.`,
    });
  }
  return { ...source, shadow };
}

/**
 * Comes last in a transaction that has gone by the table's rows to change the shadow's. A queued write would be applied
 * a second time.
 */
export async function refuseQueued(connection: Pick<Connection, "query">, source: Mirrored): Promise<void> {
  if (source.mirror !== "coldtier") return;
  const [own] = await connection.query(pg`SELECT coldtier.has_queue($1::oid) AS queued`, [source.shadow.oid]);
  if (!own?.queued) return;
  throw new ColdtierError({
    code: "SHADOW_OUT_OF_STEP",
    kind: "check",
    table: source.table,
    message: `A column of ${source.relation} was changed meanwhile.`,
    hint: "Run it again. What is done so far stays done.",
  });
}

/** The mirror's queue may have writes that neither shadow nor archive has. */
export const isQueueing = (source: Source | undefined) =>
  source?.mirror === "coldtier" && source.shadow?.isAligned === false;

export async function hasMarker(connection: Connection, { oid }: { oid: string }): Promise<boolean> {
  const statement = pg`SELECT FROM pg_attribute WHERE attrelid = $1::oid AND attname = $2`;
  return (await connection.query(statement, [oid, MARKER_COLUMN])).length > 0;
}

export function refuseNamesakes(source: Source, sources: readonly Source[]): void {
  const [other] = namesakesOf(source, sources);
  if (!other) return;
  throw new ColdtierError({
    code: "SHARED_SHADOW",
    kind: "check",
    table: source.table,
    message: `${other.relation} is synced under the same name, so its rows would mix with those of ${source.relation}.`,
    hint: renameAdvice(source, sources),
  });
}

// A type can be compared if it, or the type of its elements, has a default B-tree operator class.
const INCOMPARABLE = pg`
  WITH RECURSIVE parts(name, type) AS (
    SELECT attname, atttypid FROM pg_attribute WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped
    UNION
    SELECT name, inner_type FROM parts JOIN pg_type ON pg_type.oid = type, LATERAL (
      SELECT typbasetype WHERE typtype = 'd'
      UNION ALL SELECT typelem WHERE typcategory = 'A' AND typtype = 'b'
      UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped
    ) AS nested(inner_type)
  )
  SELECT DISTINCT name FROM parts JOIN pg_type ON pg_type.oid = type
  WHERE typtype = 'b' AND typcategory <> 'A' AND NOT EXISTS (
    SELECT FROM pg_opclass JOIN pg_am ON pg_am.oid = opcmethod
    WHERE amname = 'btree' AND opcdefault AND (opcintype = type OR EXISTS (
      SELECT FROM pg_cast WHERE (castsource, casttarget, castmethod, castcontext) = (type, opcintype, 'b', 'i'))))`;

/** Columns such as `json`, which have no equality. LakeTS' own trigger fails every update and delete of such a table. */
export async function incomparableColumns(
  connection: Pick<Connection, "query">,
  source: Source,
): Promise<SourceColumn[]> {
  const names = (await connection.query<{ name: string }>(INCOMPARABLE, [source.oid])).map((row) => row.name);
  return source.columns.filter((column) => names.includes(column.name));
}

/** Generated columns that are not stored, from Postgres 18 on. A trigger sees NULL in them. */
export async function virtualColumns(connection: Connection, source: Source): Promise<SourceColumn[]> {
  const virtual = pg`SELECT attname AS name FROM pg_attribute WHERE attrelid = $1::oid AND attgenerated = 'v'`;
  const names = (await connection.query<{ name: string }>(virtual, [source.oid])).map((row) => row.name);
  return source.columns.filter((column) => names.includes(column.name));
}

/** The shadow gets NULL in a virtual column, so a backfill doubles each row, and a delete misses a backfilled one. */
export async function refuseVirtual(connection: Connection, source: Source): Promise<void> {
  const columns = await virtualColumns(connection, source);
  if (columns.length === 0) return;
  throw new ColdtierError({
    code: "VIRTUAL_COLUMN",
    kind: "check",
    table: source.table,
    message: `The mirror trigger sees NULL in a virtual generated column (${columns.map(({ name }) => name).join(", ")}), so rows would be doubled and deletes lost.`,
    hint: `Store its values, which rewrites the table, and then run this again:\n${await storeVirtual(connection, source, columns)}`,
  });
}

/** SQL that turns virtual columns into stored ones, and gives the shadow's rows the same values. */
export async function storeVirtual(connection: Connection, source: Source, columns: readonly SourceColumn[]) {
  const generated = await connection.query<{ name: string; expression: Pg }>(
    pg`SELECT attname AS name, pg_get_expr(adbin, adrelid) AS expression
     FROM pg_attribute JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) WHERE attrelid = $1::oid`,
    [source.oid],
  );
  const statements = columns.flatMap(({ name, quoted, type }) => {
    const expression = generated.find((each) => each.name === name)?.expression as Pg;
    const store = pg`DROP IF EXISTS ${quoted}, ADD ${quoted} ${type} GENERATED ALWAYS AS (${expression}) STORED;`;
    const shadow = source.shadow?.relation;
    const inShadow = shadow ? [pg`${shadow} ${store}`, pg`${shadow} ALTER ${quoted} DROP EXPRESSION;`] : [];
    return [pg`ALTER TABLE ${source.relation} ${store}`, ...inShadow.map((change) => pg`ALTER TABLE ${change}`)];
  });
  return [pg`BEGIN;`, ...statements, pg`COMMIT;`].join("\n");
}

/** Runs `work` while no other coldtier command changes this table's shadow. */
export async function withShadowLock<T>(connection: Connection, { table }: Source, work: () => Promise<T>): Promise<T> {
  const key = [`coldtier shadow ${table}`];
  const [lock] = await connection.query(pg`SELECT pg_try_advisory_lock(hashtextextended($1, 0)) AS taken`, key);
  if (!lock?.taken) {
    throw new ColdtierError({
      code: "SHADOW_BUSY",
      table,
      message: "Another backfill, repair or change of sync is at work on this table.",
      hint: "Let it finish, then run this again.",
    });
  }
  try {
    return await work();
  } finally {
    await connection.query(pg`SELECT pg_advisory_unlock(hashtextextended($1, 0))`, key).catch(() => {});
  }
}
