import type { Connection } from "../lakebase/lakebase.ts";
import { type Pg, pg } from "../sql/postgres.ts";

/** A table in `lakets_cdf`, as the feed sees it. */
export interface FedTable {
  oid: number;
  name: string;
  /** Quoted, with its schema. */
  relation: Pg;
  fullIdentity: boolean;
  columns: { name: string; type: string }[];
}

/** Values as Postgres prints them, in the order of the table's columns. */
export type Values = (string | null)[];

export interface Change {
  oid: number;
  type: "insert" | "delete" | "update_preimage" | "update_postimage";
  lsn: string;
  xid: string;
  /** The WAL position that the feed has passed once it has delivered this change. */
  committed: string;
  values: Values;
}

/** Where the feed learns of writes. */
export interface ChangeSource {
  /** Called before a table's snapshot. */
  watch(connection: Connection, table: FedTable): Promise<void>;
  /** Consumes all committed changes, and returns those of `tables` in order of commit. */
  take(connection: Connection, tables: readonly FedTable[]): Promise<Change[]>;
}

/** Splits the text of a row, such as `(1,,"a ""b""")`. */
export function parseRow(text: string): Values {
  return Array.from(text.slice(1).matchAll(/(?:"([^"]*(?:""[^"]*)*)"|([^,)]*))[,)]/gy), ([, quoted, bare]) =>
    quoted === undefined ? bare || null : quoted.replace(/(["\\])\1/g, "$1"),
  );
}

const CAPTURE = pg`
  CREATE SCHEMA IF NOT EXISTS wal2delta;
  CREATE TABLE IF NOT EXISTS wal2delta.captured (
    place bigint GENERATED ALWAYS AS IDENTITY,
    table_oid oid,
    change text,
    image text,
    lsn pg_lsn DEFAULT pg_current_wal_insert_lsn(),
    xid bigint DEFAULT txid_current()
  );
  CREATE OR REPLACE FUNCTION wal2delta.capture() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
  BEGIN
    IF TG_OP = 'UPDATE' THEN
      INSERT INTO wal2delta.captured (table_oid, change, image)
      VALUES (TG_RELID, 'update_preimage', OLD::text), (TG_RELID, 'update_postimage', NEW::text);
    ELSE
      INSERT INTO wal2delta.captured (table_oid, change, image) VALUES (TG_RELID, lower(TG_OP), coalesce(NEW, OLD)::text);
    END IF;
    RETURN NULL;
  END $$`;

/** Changes from a trigger on each table, for PGlite, which cannot decode its WAL. */
export const capturedChanges: ChangeSource = {
  async watch(connection, { relation }) {
    await connection.script(pg`${CAPTURE};
      CREATE OR REPLACE TRIGGER wal2delta_capture AFTER INSERT OR UPDATE OR DELETE ON ${relation}
      FOR EACH ROW EXECUTE FUNCTION wal2delta.capture()`);
  },

  async take(connection, tables) {
    await connection.script(CAPTURE);
    const rows = await connection.query<Omit<Change, "values"> & { image: string }>(
      pg`WITH taken AS (DELETE FROM wal2delta.captured RETURNING *)
       SELECT table_oid AS oid, change AS type, lsn - '0/0' AS lsn, xid, pg_current_wal_lsn()::text AS committed, image
       FROM taken WHERE table_oid = ANY ($1::oid[]) ORDER BY place`,
      [tables.map((table) => table.oid)],
    );
    return rows.map(({ image, ...change }) => ({ ...change, values: parseRow(image) }));
  },
};
