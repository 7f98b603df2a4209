import type { Client } from "pg";
import { SESSION_SETTINGS } from "./session.ts";

export interface Session {
  client: Client;
  backend: number;
}

/** A pass over four tables has a lock and a statement going for each. */
export const POOL_SIZE = 8;

/** A backend keeps some 30 kB for each partition that it has opened, so one that has done this much in one loan is ended. */
export const LONG_LOAN_STATEMENTS = 500;

/** A library's caller may keep its project open for days. */
const IDLE_MS = 60_000;

/** Leaves nothing of a session but its caches. Its statistics are reported, as they would be at its end. */
const RESET = `
  SET SESSION AUTHORIZATION DEFAULT; RESET ALL; CLOSE ALL; DISCARD TEMP;
  SELECT pg_advisory_unlock_all(), pg_stat_force_next_flush(); ${SESSION_SETTINGS}`;

/**
 * Keeps up to `size` sessions for the next piece of work. It never makes one wait, since work that holds a session may
 * need a second.
 */
export function createPool(open: () => Promise<Session>, size: number) {
  const idle = new Map<Session, NodeJS.Timeout>();

  function withdraw(session: Session): Session {
    clearTimeout(idle.get(session));
    idle.delete(session);
    return session;
  }

  async function answers({ client }: Session, statement: string): Promise<boolean> {
    return client.query(statement).then(
      () => true,
      () => client.end().then(() => false),
    );
  }

  return {
    async take(): Promise<Session> {
      // The server may have ended one meanwhile.
      for (const session of idle.keys()) if (await answers(withdraw(session), "")) return session;
      return open();
    },

    /** For a session on which no statement is running. */
    async giveBack(session: Session): Promise<void> {
      const { client } = session;
      if (idle.size >= size) return client.end();
      if (await answers(session, client.getTransactionStatus() === "I" ? RESET : `ROLLBACK; ${RESET}`))
        idle.set(session, setTimeout(() => withdraw(session).client.end(), IDLE_MS).unref());
    },

    close: async () => void (await Promise.all([...idle.keys()].map((session) => withdraw(session).client.end()))),
  };
}
