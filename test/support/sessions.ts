import { randomBytes } from "node:crypto";
import pg from "pg";
import { expect, onTestFinished } from "vitest";
import type { Cold } from "./cold.ts";

/** A session of its own on a world's server, for holding a transaction open. */
export async function openSession(url: string | undefined) {
  const session = new pg.Client({ connectionString: url });
  session.on("error", () => {});
  await session.connect();
  onTestFinished(() => session.end());
  return session;
}

export const until = (condition: () => Promise<unknown> | unknown) =>
  expect.poll(async () => Boolean(await condition()), { timeout: 300_000, interval: 50 }).toBe(true);

/** Stops any load at the first row for which `condition` holds, until `open` is called. */
export async function gate(cold: Cold, condition: string) {
  const keeper = await openSession(cold.url);
  await keeper.query(`
    CREATE FUNCTION public.pass_gate() RETURNS boolean LANGUAGE sql SET lock_timeout = 0
      AS 'SELECT pg_advisory_xact_lock_shared(7) IS NOT NULL';
    ALTER TABLE metrics ADD CONSTRAINT gate CHECK (CASE WHEN ${condition} THEN public.pass_gate() ELSE true END);
    SELECT pg_advisory_lock(7)`);
  const waiting = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";
  return {
    waiting,
    reached: () => until(() => cold.count(waiting)),
    open: () => keeper.query("SELECT pg_advisory_unlock(7)"),
  };
}

/** A new role without privileges, and the world's URL for it. */
export async function createRole(cold: Pick<Cold, "admin" | "url">) {
  const [name, password] = [`reader_${randomBytes(4).toString("hex")}`, randomBytes(12).toString("hex")];
  const asAdmin = (text: string) => cold.admin.withConnection((connection) => connection.script(text));
  await asAdmin(`CREATE ROLE ${name} LOGIN PASSWORD '${password}'`);
  onTestFinished(() => asAdmin(`REASSIGN OWNED BY ${name} TO CURRENT_USER; DROP OWNED BY ${name}; DROP ROLE ${name}`));
  return { name, asAdmin, url: Object.assign(new URL(String(cold.url)), { username: name, password }).href };
}
