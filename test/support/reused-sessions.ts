import type { Connection, Lakebase } from "../../src/lakebase/lakebase.ts";
import { SESSION_SETTINGS } from "../../src/lakebase/session.ts";

/** Leaves nothing of a session but its caches. Its statistics are reported, as they would be at its end. */
const RESET = `
  ROLLBACK; SET SESSION AUTHORIZATION DEFAULT; RESET ALL; CLOSE ALL; DISCARD TEMP;
  SELECT pg_advisory_unlock_all(), pg_stat_force_next_flush(); ${SESSION_SETTINGS}`;

interface Session {
  connection: Connection<string>;
  end(): Promise<void>;
}

/**
 * The same Postgres, which lends a session again once it has been reset. A pass of `maintain` opens about fifty, and
 * starting them costs the server several times what their statements do. `close` ends the idle ones.
 */
export function withReusedSessions(lakebase: Lakebase): Lakebase {
  const idle: Session[] = [];

  const open = () =>
    new Promise<Session>((opened, failed) => {
      const hold = (connection: Session["connection"]) =>
        new Promise<void>((release) => {
          const end = () => {
            release();
            return ended;
          };
          opened({ connection, end });
        });
      const ended: Promise<void> = lakebase.withConnection(hold).catch(failed);
    });

  return {
    hasSessions: true,
    async withConnection(work) {
      const session = idle.pop() ?? (await open());
      // A statement may still be running after a failure, so that session ends.
      const result = await work(session.connection).catch((error) => session.end().then(() => Promise.reject(error)));
      await session.connection.script(RESET).then(() => idle.push(session), session.end);
      return result;
    },
    close: async () => void (await Promise.all(idle.splice(0).map((session) => session.end()))),
  };
}
