import { ColdtierError } from "../errors.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import { MARKER_COLUMN } from "../marker-column.ts";
import { type Pg, pg, quoteText } from "../sql/postgres.ts";
import { sameName, suggestion } from "../text.ts";

export interface SourceColumn {
  name: string;
  /** A rename keeps it, and a dropped column's is never used again. */
  number: number;
  /** The name, quoted where Postgres needs it. */
  quoted: Pg;
  /** The type as DDL writes it. */
  type: Pg;
  /** The `typname` of the type; for a domain, of the type beneath. */
  baseType: string;
  /** The expression of its default. */
  default: string | null;
}

export interface Shadow {
  oid: string;
  name: string;
  /** The table has been renamed since. */
  hasOldName: boolean;
  /** Quoted, with its schema. */
  relation: Pg;
  fullIdentity: boolean;
  columns: SourceColumn[];
  /** It has the table's columns, and no write is queued for it. */
  isAligned: boolean;
}

/** A table that LakeTS can sync: a ChronoTable or a RollUp. */
export interface Source {
  /** coldtier's name for it, which comes from the shadow's. */
  table: string;
  kind: "chronotable" | "rollup";
  /** Its id, schema and name in LakeTS' registry. */
  id: number;
  schema: string;
  name: string;
  oid: string;
  /** When LakeTS registered it, in milliseconds. */
  registeredAt?: number | null;
  /** Its present name, quoted, with its schema. */
  relation: Pg;
  columns: SourceColumn[];
  /** A ChronoTable's partition key, or a RollUp's bucket. */
  time: string | null;
  /** What LakeTS' registry calls that column. It does not follow a rename. */
  registeredTime: string | null;
  synced: boolean;
  /** The table that has its shadow's name, whether or not it is synced. */
  shadow: Shadow | null;
  /** Whose function the trigger trg_lakets_sync runs. One that has been changed by hand is `other`. */
  mirror: "coldtier" | "lakets" | "other" | null;
  /** The policy that drops its chunks. */
  retention: { type: string; seconds: number; enabled: boolean } | null;
}

/** A JSON array of a relation's `SourceColumn`s. */
export const columnsOf = (oid: Pg) => pg`(
  SELECT json_agg(json_build_object(
    'name', attname, 'number', attnum, 'quoted', quote_ident(attname), 'type', format_type(atttypid, atttypmod),
    'baseType', coalesce(base.typname, declared.typname),
    'default', CASE WHEN attgenerated = '' THEN pg_get_expr(adbin, adrelid) END) ORDER BY attnum)
  FROM pg_attribute
  JOIN pg_type AS declared ON declared.oid = atttypid
  LEFT JOIN pg_type AS base ON base.oid = declared.typbasetype
  LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
  WHERE attrelid = ${oid} AND attnum > 0 AND NOT attisdropped AND attname <> ${quoteText(MARKER_COLUMN)})`;

/** AFTER INSERT OR UPDATE OR DELETE, FOR EACH ROW, in `tgtype`. */
const AFTER_EACH_WRITE = 29;

// Names go through the type `name`, which cuts them to 63 bytes as Postgres did when LakeTS created the tables.
// A table that no longer has its registered name is found by our mirror, which is named for its shadow.
const SOURCES = pg`
  WITH registered AS (
    SELECT 'chronotable' AS kind, id, schema_name::text AS schema, table_name::text AS name, table_name::name AS relname,
      (CASE WHEN sync_enabled AND starts_with(shadow_table_name, '_shadow_') THEN shadow_table_name
        ELSE '_shadow_' || table_name END)::name AS shadow, time_column::text AS time, sync_enabled, created_at
    FROM lakets._chronotable_registry
    UNION ALL
    SELECT 'rollup', id, 'public', name, ('_rollup_' || name)::name, ('_shadow_rollup_' || name)::name, bucket_column,
      sync_enabled, created_at
    FROM lakets._rollup_registry
  )
  SELECT lower(substr(shadow, 9)) AS table, kind, id::int, schema, name, own.oid::text,
    format('%s.%I', own.relnamespace::regnamespace, own.relname) AS relation, ${columnsOf(pg`own.oid`)} AS columns, time AS "registeredTime",
    coalesce((
      SELECT attname::text FROM pg_partitioned_table JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0])
      WHERE partrelid = own.oid), time) AS time,
    coalesce(sync_enabled, false) AS synced, extract(epoch FROM created_at)::float8 * 1000 AS "registeredAt",
    (SELECT CASE WHEN starts_with(proname, '_coldtier_mirror_') THEN 'coldtier'
       WHEN (pronamespace, tgtype, tgattr) = ('lakets'::regnamespace, ${AFTER_EACH_WRITE}, '') AND tgqual IS NULL THEN 'lakets' ELSE 'other' END
     FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid WHERE tgrelid = own.oid AND tgname = 'trg_lakets_sync') AS mirror,
    (SELECT json_build_object(
       'oid', held.oid::text, 'relation', format('lakets_cdf.%I', shadow), 'fullIdentity', held.relreplident = 'f',
       'name', shadow, 'hasOldName', kind = 'chronotable' AND shadow <> ('_shadow_' || name)::name,
       'columns', ${columnsOf(pg`held.oid`)})
     WHERE held.oid IS NOT NULL) AS shadow,
    (SELECT json_build_object(
       'type', policy_type, 'seconds', extract(epoch FROM (config ->> 'drop_after')::interval)::int8,
       'enabled', enabled IS NOT false)
     FROM lakets._policy_registry
     WHERE kind = 'chronotable' AND chronotable_id = registered.id AND config ->> 'drop_after' IS NOT NULL
     ORDER BY enabled IS false, (config ->> 'drop_after')::interval LIMIT 1) AS retention
  FROM registered
  LEFT JOIN pg_class AS held ON held.relname = shadow AND held.relnamespace = to_regnamespace('lakets_cdf')
  JOIN pg_class AS own ON own.oid = coalesce(
    (SELECT named.oid FROM pg_class AS named JOIN pg_namespace ON pg_namespace.oid = named.relnamespace
     WHERE (nspname, named.relname) = (schema::name, registered.relname) AND named.relkind IN ('r', 'p')),
    (SELECT min(tgrelid) FROM pg_proc JOIN pg_trigger ON tgfoid = pg_proc.oid
     WHERE sync_enabled AND proname = ('_coldtier_mirror_' || held.oid)::name AND tgparentid = 0 AND tgname = 'trg_lakets_sync'
       AND has_table_privilege(proowner, held.oid, 'INSERT')))
  ORDER BY 1, schema`;

const INSTALLATION = pg`
  SELECT has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(oid, 'SELECT') AS readable,
    quote_ident(current_user) AS role, to_regproc('coldtier.alignment_of') IS NOT NULL AS aligns,
    EXISTS (SELECT FROM pg_attribute WHERE attrelid = oid AND attname = 'compression_enabled') AS preview
  FROM pg_class WHERE relname = '_chronotable_registry' AND relnamespace = to_regnamespace('lakets')`;

/** Every ChronoTable and RollUp; none where LakeTS is not installed. */
export async function listSources(connection: Connection): Promise<Source[]> {
  const [lakets] = await connection.query<Record<"readable" | "preview" | "aligns", boolean> & { role: Pg }>(
    INSTALLATION,
  );
  if (!lakets) return [];
  if (lakets.preview) {
    throw new ColdtierError({
      code: "LAKETS_UNSUPPORTED",
      message: "This database has a LakeTS from before its public release, whose shadows record a delete as an insert.",
      hint: "Upgrade LakeTS to a release that has the schema lakets_cdf.",
    });
  }
  if (!lakets.readable) {
    throw new ColdtierError({
      code: "LAKETS_DENIED",
      message: `The role ${lakets.role} may not read LakeTS' catalog.`,
      hint: pg`GRANT USAGE ON SCHEMA lakets TO ${lakets.role}; GRANT SELECT ON ALL TABLES IN SCHEMA lakets TO ${lakets.role};`,
    });
  }
  const alignment = lakets.aligns ? pg`coldtier.alignment_of(oid::oid, (shadow ->> 'oid')::oid)` : pg`NULL`;
  const rows = await connection.query<Source & { alignment: "aligned" | "behind" | null }>(
    pg`SELECT *, ${alignment} AS alignment FROM (${SOURCES}) AS sources`,
  );
  return rows.map(({ alignment, shadow, ...source }) => ({
    ...source,
    shadow: shadow && {
      ...shadow,
      isAligned: alignment ? alignment === "aligned" : fitsByPosition(source.columns, shadow.columns),
    },
  }));
}

const withoutDigits = (type: string) => type.replace(/\([\d,-]+\)/, "");

/** What LakeTS' own trigger needs. A shadow's column may lack the table's length or precision. */
export function fitsByPosition(table: readonly SourceColumn[], shadow: readonly SourceColumn[]): boolean {
  const fits = ({ name, type }: SourceColumn, twin?: SourceColumn) =>
    name === twin?.name && (type === twin.type || withoutDigits(type) === twin.type);
  return table.length === shadow.length && table.every((column, index) => fits(column, shadow[index]));
}

/** The source that a user means by `name` or `schema.name`. Of several, the synced one, or the one so spelled. */
export function pickSource(sources: readonly Source[], wanted: string): Source {
  const names = (source: Source) => [source.table, source.name, `${source.schema}.${source.name}`, source.relation];
  const all = sources.filter((source) => names(source).some((name) => sameName(name, wanted)));
  const choices = [all, all.filter((each) => each.synced), all.filter((each) => names(each).slice(1).includes(wanted))];
  // A RollUp may have a ChronoTable's name, which to coldtier is the ChronoTable's.
  choices.push(all.filter((each) => sameName(each.table, wanted)));
  const [source] = choices.find((choice) => choice.length === 1) ?? [];
  if (source) return source;
  const known = sources.map((each) => each.table);
  throw new ColdtierError({
    kind: "usage",
    ...(all.length > 1
      ? {
          code: "AMBIGUOUS_TABLE",
          message: `${wanted} could be ${all.map((each) => each.relation).join(" or ")}.`,
          hint: "Give its schema as well.",
        }
      : {
          code: "UNKNOWN_TABLE",
          message: `LakeTS has no ChronoTable or RollUp called ${wanted}.${suggestion(wanted, known)}`,
          hint:
            known.length > 0 ? `It has: ${known.join(", ")}.` : "Check that `lakebase` names the database with LakeTS.",
        }),
  });
}

/** The source that has coldtier's name `table`. Of several, the synced one. */
export function sourceAmong(sources: readonly Source[], table: string): Source | undefined {
  const namesakes = sources.filter((each) => each.table === table);
  return namesakes.find((each) => each.synced) ?? namesakes[0];
}

export const findSource = async (connection: Connection, table: string) =>
  sourceAmong(await listSources(connection), table);

/** The other synced tables that would write to this one's shadow or history: LakeTS leaves the schema out of the name. */
export function namesakesOf(source: Source, sources: readonly Source[]): Source[] {
  return sources.filter((other) => other.synced && other.table === source.table && other.oid !== source.oid);
}

/** What the feed says of one shadow. */
export interface FeedEntry {
  status: string;
  detail: string | null;
  committedLsn: string | null;
  lastWriteAt: string | null;
}

/** `absent` until a feed has been started in the database. */
export type FeedStatus = ReadonlyMap<string, FeedEntry> | "absent" | "denied";

/** The feed's entries, by the OID of the shadow. */
export async function readFeedStatus(connection: Connection): Promise<FeedStatus> {
  const [status] = await connection.query(pg`
    SELECT has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(oid, 'SELECT') AS readable
    FROM pg_class WHERE relname = 'tables' AND relnamespace = to_regnamespace('wal2delta')`);
  if (!status?.readable) return status ? "denied" : "absent";
  // Only the first three columns are in every release of the feed.
  const entries = await connection.query<FeedEntry & { oid: string }>(pg`
    SELECT table_oid::oid::text AS oid, upper(status::text) AS status, committed_lsn::text AS "committedLsn",
      to_jsonb(entry) ->> 'status_detail' AS detail, to_jsonb(entry) ->> 'last_write_time' AS "lastWriteAt"
    FROM wal2delta.tables AS entry`);
  return new Map(entries.map(({ oid, ...entry }) => [oid, entry]));
}

export function feedEntryOf(feed: FeedStatus, { shadow }: Source): FeedEntry | undefined {
  return typeof feed === "string" || !shadow ? undefined : feed.get(shadow.oid);
}

/** A WAL position such as `0/23DBBC8`, as a number. */
export function lsnValue(lsn: string): bigint {
  const [high, low = ""] = lsn.split("/");
  return BigInt(`0x${high}${low.padStart(8, "0")}`);
}

export const registryOf = (kind: Source["kind"]) =>
  kind === "rollup" ? pg`lakets._rollup_registry` : pg`lakets._chronotable_registry`;
