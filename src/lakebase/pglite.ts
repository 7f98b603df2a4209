import { explainAbsence } from "../optional-engine.ts";
import type { Connection, Lakebase } from "./lakebase.ts";
import { SESSION_SETTINGS, TEXT_TYPES } from "./session.ts";

/** Opens PGlite on a folder, or in memory from a dump of one. */
export async function openPglite(data: string | Blob, trace?: (statement: string) => void): Promise<Lakebase> {
  const { PGlite } = await import("@electric-sql/pglite").catch(explainAbsence("PGlite"));
  const parsers = Object.fromEntries(TEXT_TYPES.map((oid) => [oid, String]));
  const database = await PGlite.create({
    ...(typeof data === "string" ? { dataDir: data } : { loadDataDir: data }),
    parsers,
  });
  await database.exec(SESSION_SETTINGS);

  const connection: Connection<string> = {
    async query<Row>(text: string, values: readonly unknown[] = []) {
      trace?.(text);
      return (await database.query<Row>(text, [...values])).rows;
    },
    async script(text) {
      trace?.(text);
      await database.exec(text);
    },
    // PGlite has no COPY FROM STDIN; it reads a whole blob instead.
    async copy(target, data) {
      const text = `COPY ${target} FROM '/dev/blob'`;
      trace?.(text);
      const parts = [];
      for await (const part of data) parts.push(Buffer.from(part));
      await database.query(text, [], { blob: new Blob(parts) });
    },
  };
  return { hasSessions: false, withConnection: (work) => work(connection), close: () => database.close() };
}
