import { z } from "zod";
import type { LakebaseConfig } from "../config/config.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import type { Shadow } from "../lakets/catalog.ts";
import { MARKER_COLUMN } from "../marker-column.ts";
import type { Project } from "../project.ts";
import { pg, quoteText } from "../sql/postgres.ts";

/** The rows that have it in both forms were all written after its retype, and so prove nothing. */
const isUnwitnessed = z.boolean().optional();

/** The shadow whose changes a history carries. A branch shares every OID with its parent, so the endpoint counts too. */
export const feederSchema = z.object({
  endpoint: z.string(),
  database: z.string(),
  /** The shadow's OID. */
  shadow: z.string(),
  /** The shadow's file, which changes when its rows are rewritten, as by `ALTER COLUMN … USING`. */
  file: z.string().optional(),
  /** The history's columns, as far as their numbers in that shadow are known. A rename keeps the number. */
  columns: z.array(z.object({ name: z.string(), number: z.int(), type: z.string().optional(), isUnwitnessed })),
});

export type Feeder = z.infer<typeof feederSchema>;

/** A history's columns, each with its number in the ChronoTable of that OID, and with its type in Postgres. Both outlive any shadow. */
export const tracesSchema = z.object({
  oid: z.string().optional(),
  columns: z.array(
    z.object({
      name: z.string(),
      number: z.int().optional(),
      type: z.string().optional(),
      isUnseen: z.boolean().optional(),
      isUnwitnessed,
    }),
  ),
});

export type Traces = z.infer<typeof tracesSchema>;

const FEEDER = pg`
  SELECT current_database() AS database, coalesce(pg_relation_filenode($1::oid), $1::oid)::text AS file,
    json_agg(json_strip_nulls(json_build_object('name', attname, 'number', attnum, 'type', format_type(atttypid, atttypmod),
      'isUnwitnessed', nullif(col_description(attrelid, attnum) = 'coldtier: unwitnessed', false))) ORDER BY attnum) AS columns
  FROM pg_attribute WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped AND attname <> ${quoteText(MARKER_COLUMN)}`;

export async function readFeeder(
  { config }: Project,
  connection: Connection,
  shadow: Pick<Shadow, "oid">,
): Promise<Feeder> {
  const [found] = await connection.query(FEEDER, [shadow.oid]);
  return feederSchema.parse({ ...found, endpoint: config.lakebase && endpointOf(config.lakebase), shadow: shadow.oid });
}

/** A database, and the way to it. */
export type Address = Pick<Feeder, "endpoint" | "database">;

export const describeAddress = ({ database, endpoint }: Address) => `the database ${database} at ${endpoint}`;

export async function readAddress({ config }: Project, connection: Connection): Promise<Address> {
  const [own] = await connection.query(pg`SELECT current_database() AS database`);
  return { endpoint: config.lakebase ? endpointOf(config.lakebase) : "", database: String(own?.database) };
}

export const isSameAddress = (a: Address, b: Address) => a.endpoint === b.endpoint && a.database === b.database;

/** It is stored, so it holds no credentials. */
function endpointOf(lakebase: LakebaseConfig): string {
  if ("endpoint" in lakebase) return lakebase.endpoint;
  if ("pglite" in lakebase) return "pglite";
  const { hostname, port, searchParams } = new URL(lakebase.url);
  const { PGHOST = "localhost", PGPORT = "5432" } = process.env;
  return `${searchParams.get("host") ?? (hostname || PGHOST)}:${searchParams.get("port") ?? (port || PGPORT)}`;
}

/** How the shadow that Postgres has now stands to the one that an archive has recorded. */
export function standingOf(
  recorded: Feeder | undefined,
  found: Feeder,
): "unrecorded" | "other database" | "other shadow" | "feeder" {
  if (!recorded) return "unrecorded";
  if (!isSameAddress(recorded, found)) return "other database";
  return recorded.shadow === found.shadow ? "feeder" : "other shadow";
}
