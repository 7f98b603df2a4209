// Reads the tiers for the model, in plain SQL.

import { text } from "../support/time-travel.ts";
import type { World } from "../support/world.ts";
import { toMinute } from "./calendar.ts";
import type { Held, Values } from "./model.ts";

export const SHADOW = "lakets_cdf._shadow_metrics";

/** A number is spelled without its scale, and JSON without spaces. */
function othersIn(row: Record<string, unknown>): Values {
  const spell = (name: string, value: unknown) =>
    name.startsWith("level")
      ? String(Number(value))
      : (typeof value === "object" ? JSON.stringify(value) : String(value)).replaceAll(" ", "");
  const others = Object.entries(row).filter(([name]) => /^(level|tags|note|site|zone)/.test(name));
  return Object.fromEntries(others.map(([name, value]) => [name, value === null ? null : spell(name, value)]));
}

/** By position, as a table and its shadow may disagree on the names. */
export const readingsOf = (relation: string) => `
  SELECT to_char(at_, 'YYYY-MM-DD HH24:MI') AS time, by_ AS device, of_ AS value, to_jsonb(t) AS others
  FROM ${relation} AS t (at_, by_, of_)`;

export const readTable = async (world: World, relation = "metrics") =>
  (await world.query<Held>(readingsOf(relation))).map((row) => ({ ...row, others: othersIn(row.others) }));

export const exists = async (world: World, relation: string) =>
  (await world.query("SELECT WHERE to_regclass($1) IS NOT NULL", [relation])).length > 0;

export const readShadow = async (world: World) => ((await exists(world, SHADOW)) ? readTable(world, SHADOW) : []);

/** The shadow's readings once the mirror's queue has been applied. */
export async function readMirrored(world: World) {
  if (!(await exists(world, "coldtier.queue")) || !(await exists(world, SHADOW))) return readShadow(world);
  const queued = (isAdded: boolean) => `
    SELECT image[1]::timestamptz, image[2], image[3]::float8 FROM coldtier.queue
    WHERE shadow = to_regclass('${SHADOW}') AND is_added = ${isAdded}`;
  const held = `SELECT at_, by_, of_ FROM ${SHADOW} AS t (at_, by_, of_)`;
  return readTable(world, `(${held} UNION ALL ${queued(true)} EXCEPT ALL ${queued(false)})`);
}

/** Whose trigger is at work on the table, if any. */
export async function readMirror(world: World) {
  const [trigger] = await world.query<{ is_ours: boolean }>(`
    SELECT tgfoid::regproc::text ~ '^_coldtier_mirror' AS is_ours FROM pg_trigger
    WHERE tgrelid = 'metrics'::regclass AND tgname = 'trg_lakets_sync' AND tgenabled = 'O'`);
  return trigger && (trigger.is_ours ? "coldtier" : "LakeTS");
}

export const isGated = async (world: World) =>
  (await exists(world, "coldtier.gate")) && (await world.count("coldtier.gate")) > 0;

/** Where each partition begins that the application can write to. */
export async function readWritable(world: World) {
  const found = await world.query<{ start: string }>(`
    SELECT to_char(split_part(pg_get_expr(relpartbound, oid), chr(39), 2)::timestamptz, 'YYYY-MM-DD HH24:MI') AS start
    FROM pg_class JOIN pg_inherits ON inhrelid = oid
    WHERE inhparent = 'metrics'::regclass
      AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = pg_class.oid AND tgfoid::regproc::text ~ 'refuse_write')`);
  return found.map(({ start }) => start);
}

/** When each chunk begins by LakeTS' record, in milliseconds. */
export async function readRecorded(world: World) {
  const found = await world.query("SELECT extract(epoch FROM range_start) * 1000 AS start FROM lakets._chunk_metadata");
  return found.map(({ start }) => Number(start));
}

/** The rows of a lakehouse's table. Where it has a column under both its names, the new one counts. */
export async function readLake(world: World, relation: string) {
  const rows = await world.lakehouse.query(
    text(`SELECT *, epoch_ms(COLUMNS('^(time|at)$')) AS "epoch_\\1" FROM ${relation}`),
  );
  return rows.map((row) => {
    const value = "reading" in row ? row.reading : row.value;
    return {
      row,
      time: toMinute(Number("at" in row ? row.epoch_at : row.epoch_time)),
      device: String(row.device),
      value: value === null ? null : Number(value),
      others: othersIn(row),
    };
  });
}

export const listTables = async ({ lakehouse }: World, schema = "cold") =>
  (await lakehouse.query(text(`SELECT table_name FROM duckdb_tables() WHERE schema_name = '${schema}'`))).map(
    ({ table_name }) => String(table_name),
  );

export const isInLake = async (world: World, name = "metrics_archive") => (await listTables(world)).includes(name);

/** The archive, or while that is dropped, what UNDROP would bring back. */
export async function readArchive(world: World) {
  const tables = await listTables(world);
  const name = ["dropped_metrics_archive", "metrics_archive"].find((each) => tables.includes(each));
  return name ? readLake(world, `lake.cold.${name}`) : [];
}
