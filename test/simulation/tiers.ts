// Reads the tiers for the model, in plain SQL.

import { text } from "../support/time-travel.ts";
import type { World } from "../support/world.ts";
import type { Held, Model } from "./model.ts";

export const SHADOW = "lakets_cdf._shadow_metrics";

/** By position, as a table and its shadow may disagree on the names. */
export const readingsOf = (relation: string) =>
  `SELECT to_char(at_, 'YYYY-MM-DD HH24:MI') AS time, by_ AS device, of_ AS value FROM ${relation} AS t (at_, by_, of_)`;

export const exists = async (world: World, relation: string) =>
  (await world.query("SELECT WHERE to_regclass($1) IS NOT NULL", [relation])).length > 0;

export const readShadow = async (world: World) =>
  (await exists(world, SHADOW)) ? world.query<Held>(readingsOf(SHADOW)) : [];

/** The shadow's rows once the mirror's queue has been applied. */
export async function readMirrored(world: World) {
  if (!(await exists(world, "coldtier.queue"))) return readShadow(world);
  const queued = (isAdded: boolean) =>
    readingsOf(`(SELECT image[1]::timestamptz, image[2], image[3]::float8 FROM coldtier.queue
      WHERE shadow = to_regclass('${SHADOW}') AND is_added = ${isAdded})`);
  if (!(await exists(world, SHADOW))) return [];
  return world.query<Held>(`${readingsOf(SHADOW)} UNION ALL ${queued(true)} EXCEPT ALL ${queued(false)}`);
}

/** Whether coldtier's own mirror is at work. */
export const isOurMirror = async (world: World) =>
  (await world.count(
    "pg_trigger WHERE tgrelid = 'metrics'::regclass AND tgfoid::regproc::text ~ '^_coldtier_mirror' AND tgenabled = 'O'",
  )) > 0;

/** The days whose partition the application can write to. */
export async function writableDays(world: World) {
  const found = await world.query<{ day: number }>(`
    SELECT substr(relname, 15, 2)::int - 1 AS day FROM pg_class
    WHERE relispartition AND relkind = 'r' AND relname ~ '^metrics_202403\\d\\d_000000$'
      AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = pg_class.oid AND tgfoid::regproc::text ~ 'refuse_write')`);
  return found.map(({ day }) => day);
}

/** The rows of a lakehouse's table. Where it has a column under both its names, the new one counts. */
export async function readLake(world: World, relation: string) {
  const rows = await world.lakehouse.query(
    text(`SELECT *, strftime(COLUMNS('^(time|at)$'), '%Y-%m-%d %H:%M') AS "minute_\\1" FROM ${relation}`),
  );
  return rows.map((row) => {
    const value = "reading" in row ? row.reading : row.value;
    return {
      row,
      time: String("at" in row ? row.minute_at : row.minute_time),
      device: String(row.device),
      value: value === null ? null : Number(value),
      others: { level: row.level, note: row.note, tags: (row.tags__v1 ?? row.tags)?.replaceAll(" ", "") ?? null },
    };
  });
}

export const readArchive = (world: World) => readLake(world, "lake.cold.metrics_archive");

export async function checkPostgres(world: World, model: Model) {
  model.checkTable(await world.query<Held>(readingsOf("metrics")), await writableDays(world));
  model.checkShadow(await readShadow(world));
}

/** The newest history has the column of a resnapshot that has not finished. */
export async function isMarked({ lakehouse }: World) {
  const [newest] = await lakehouse.query(
    text(`SELECT bool_or(column_name = '_coldtier_resnapshot') AS marked FROM duckdb_columns()
      WHERE schema_name = 'cdf' AND regexp_full_match(table_name, 'lb__shadow_metrics_history(_[0-9])?')
      GROUP BY table_name ORDER BY table_name DESC LIMIT 1`),
  );
  return newest?.marked === "true";
}
