import { randomBytes } from "node:crypto";
import { existsSync, readFileSync, renameSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { type ChangeSource, capturedChanges } from "../../src/demo/changes.ts";
import type { Lakebase } from "../../src/lakebase/lakebase.ts";
import { openPglite } from "../../src/lakebase/pglite.ts";
import { POOL_SIZE } from "../../src/lakebase/pool.ts";
import { openPostgres } from "../../src/lakebase/postgres.ts";
import { SESSION_SETTINGS } from "../../src/lakebase/session.ts";
import { decodedChanges } from "../engines/decoding.ts";
import { openOwnLakebase } from "../engines/lakebase.ts";
import { folderWith } from "./folder.ts";
import { ENGINES, setting } from "./lake.ts";

/** An empty Postgres database for one test. */
export interface Database {
  /** As the database's owner, who on a server is no superuser. */
  lakebase: Lakebase;
  /** As the role that runs the feed: a superuser, except in a workspace. */
  admin: Lakebase;
  source: ChangeSource;
  /** The owner's URL, with its password. PGlite has none. */
  url?: string;
  close(): Promise<void>;
}

/** A branch: a copy of a database on the test server, with a slot of its own. */
export const openCopy = (of: { url?: string }) => openOnServer(nameOf(of));

const nameOf = ({ url }: { url?: string }) => new URL(String(url)).pathname.slice(1);

/** The ways into each database on the test server. */
const entrances = new Map<string, Lakebase[]>();

/** A database cannot be copied while it has a session. */
const endIdleSessions = (name: string) => Promise.all((entrances.get(name) ?? []).map((each) => each.close()));

/** Puts a database back to what a copy has, under its own name. Its slot begins again. */
export async function rollBack(database: Pick<Database, "url" | "admin">, copy: Database) {
  const [name, template] = [database, copy].map(nameOf);
  await Promise.all([name, template].map(endIdleSessions));
  await queryOn(await connectTo(setting("COLDTIER_TEST_POSTGRES_ADMIN")), `DROP DATABASE ${name} WITH (FORCE)`);
  await queryOn(await connectTo(setting("COLDTIER_TEST_POSTGRES")), `CREATE DATABASE ${name} TEMPLATE ${template}`);
  await queryOn(database.admin, "SELECT pg_create_logical_replication_slot($1, 'test_decoding')", [name]);
}

export function openDatabase(engines = ENGINES): Promise<Database> {
  if (engines === "embedded") return openEmbedded();
  return engines === "workspace" ? openOnLakebase() : openOnServer();
}

/** Without a pool it needs no closing. */
export const connectTo = (url: string, poolSize = 0) =>
  openPostgres(async () => ({ connectionString: url }), { poolSize });

export async function queryOn<Row = Record<string, unknown>>(lakebase: Lakebase, text: string, values?: unknown[]) {
  return lakebase.withConnection((connection) => connection.query<Row>(text, values));
}

// PGlite takes seconds to start, so one that a test has finished with is emptied and used again.
const spare: { lakebase: Lakebase; uses: number }[] = [];

/** It slows down with use, VACUUM or not: after a few hundred tests, each takes twenty times as long. */
const MAX_USES = 10;

const EMPTY_EVERYTHING = `
  DO $$
  DECLARE
    name text;
  BEGIN
    FOR name IN SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$)' LOOP
      EXECUTE format('DROP SCHEMA %I CASCADE', name);
    END LOOP;
    CREATE SCHEMA public;
    GRANT USAGE ON SCHEMA public TO PUBLIC;
  END $$`;

/** Most of that time is initdb's, so the first test of a run leaves a dump for the others. */
async function emptyCluster(): Promise<Blob> {
  const path = join(process.env.COLDTIER_TEST_SCRATCH ?? folderWith(), "pglite.tar");
  if (!existsSync(path)) {
    const database = await (await import("@electric-sql/pglite")).PGlite.create();
    const dump = await database.dumpDataDir("none").finally(() => database.close());
    renameSync(join(folderWith({ dump: new Uint8Array(await dump.arrayBuffer()) }), "dump"), path);
  }
  return new Blob([readFileSync(path)]);
}

async function openEmbedded(): Promise<Database> {
  const { lakebase, uses } = spare.pop() ?? { lakebase: await openPglite(await emptyCluster()), uses: 1 };
  return {
    lakebase,
    admin: lakebase,
    source: capturedChanges,
    async close() {
      if (uses === MAX_USES) return lakebase.close();
      await lakebase.withConnection(async (connection) => {
        for (const text of ["ROLLBACK", "DISCARD ALL", SESSION_SETTINGS, EMPTY_EVERYTHING])
          await connection.script(text);
      });
      spare.push({ lakebase, uses: uses + 1 });
    },
  };
}

async function openOnServer(template = "template1"): Promise<Database> {
  const name = `coldtier_test_${randomBytes(6).toString("hex")}`;
  const within = (server: string) => Object.assign(new URL(setting(server)), { pathname: name }).href;
  await endIdleSessions(template);
  await queryOn(await connectTo(setting("COLDTIER_TEST_POSTGRES")), `CREATE DATABASE ${name} TEMPLATE ${template}`);
  const url = within("COLDTIER_TEST_POSTGRES");
  const lakebase = await connectTo(url, POOL_SIZE);
  const admin = await connectTo(within("COLDTIER_TEST_POSTGRES_ADMIN"), POOL_SIZE);
  entrances.set(name, [lakebase, admin]);
  await queryOn(admin, "SELECT pg_create_logical_replication_slot($1, 'test_decoding')", [name]);
  return {
    lakebase,
    admin,
    source: decodedChanges(name),
    url,
    async close() {
      await endIdleSessions(name);
      entrances.delete(name);
      const server = await connectTo(setting("COLDTIER_TEST_POSTGRES_ADMIN"));
      const drop = () => queryOn(server, `DROP DATABASE ${name} WITH (FORCE)`);
      // A flush that is still reading the slot keeps the database for a moment.
      await drop().catch(() => setTimeout(2000).then(drop));
    },
  };
}

/** LakeTS' schemas have fixed names, so the stand-in gets a database of its own, beside the user's. */
async function openOnLakebase(): Promise<Database> {
  const name = `${setting("COLDTIER_TEST_RUN")}_${randomBytes(4).toString("hex")}`;
  const server = await openOwnLakebase();
  await queryOn(server, `CREATE DATABASE ${name}`);
  const lakebase = await openOwnLakebase(name);
  const close = async () => void (await queryOn(server, `DROP DATABASE ${name} WITH (FORCE)`));
  return { lakebase, admin: lakebase, source: capturedChanges, close };
}
