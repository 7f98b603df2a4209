import { onTestFinished } from "vitest";
import { startPgBouncer } from "../engines/pgbouncer.ts";
import { openSession } from "./sessions.ts";

export const POOL_SIZE = 3;

export async function openPooler(direct: string | undefined, settings: Record<string, string | number>) {
  const { url, stop } = await startPgBouncer(String(direct), settings);
  onTestFinished(stop);
  return url;
}

/** What each of the pool's sessions has for a setting that coldtier changes. It also fills the pool. */
export async function settingsInPool(url: string) {
  const found: string[] = [];
  const clients = await Promise.all(Array.from({ length: POOL_SIZE }, () => openSession(url)));
  for (const client of clients) {
    await client.query("BEGIN");
    found.push((await client.query("SHOW row_security")).rows[0].row_security);
  }
  for (const client of clients) await client.query("COMMIT");
  return found;
}

export const UNTOUCHED = Array(POOL_SIZE).fill("on");
