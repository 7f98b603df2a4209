import { readdirSync, readFileSync } from "node:fs";
import { expect } from "vitest";
import { qualified, sql } from "../../src/sql/fragment.ts";
import type { Filled } from "./synced.ts";
import { text } from "./time-travel.ts";

const DOCS = new URL("../../docs/", import.meta.url);

export const PAGES = readdirSync(DOCS).map((file) => file.replace(".md", ""));

/** A page of the manual, or what stands under one of its headings, up to the next of any level. */
export function manual(page: string, heading?: string) {
  const whole = readFileSync(new URL(`${page}.md`, DOCS), "utf8");
  if (!heading) return whole;
  const section = whole.split(/^##+ /m).find((each) => each.startsWith(`${heading}\n`));
  expect(section, `${page} has no heading ${heading}`).toBeDefined();
  return String(section);
}

export const blocksOf = (part: string, language: string) =>
  [...part.matchAll(new RegExp(`^\`\`\`(${language})\n(.*?)^\`\`\``, "gms"))].map(([, kind, body]) => ({ kind, body }));

/** Each command line and each block of SQL. */
export const examplesOf = (part: string) =>
  blocksOf(part, "sh|sql").flatMap(({ kind, body }) => (kind === "sh" ? body.trim().split("\n") : [body]));

export type Run = (line: string) => Promise<{ code: unknown; output: string }>;

/** Runs the examples one straight after another, on the tests' schemas and days. Every command must succeed. */
export async function follow(world: Filled, run: Run, part: string) {
  const examples = examplesOf(part.replaceAll("2026-0", "2024-0"));
  expect(examples).not.toEqual([]);
  for (const example of examples) {
    if (example.startsWith("-- In Postgres")) await world.run(example);
    else if (example.includes("main.cold")) {
      const schema = qualified(world.lake.config.outputSchema).render(world.lakehouse.dialect);
      await world.inLake(text(example.replaceAll("main.cold", schema)));
    } else if (!/^(databricks|git|#) /.test(example)) {
      const { code, output } = await run(example);
      expect(code, `${example}\n${output}`).toBe(0);
    }
  }
}

/** The table that the recipe for an import reads: two days of readings from 400 days earlier, and one that is archived. */
export const createOldMetrics = (world: Filled) =>
  world.inLake(sql`
    CREATE TABLE ${qualified({ ...world.lake.config.outputSchema, name: "old_metrics" })} AS
    SELECT time, device, value FROM ${world.archive} WHERE value = 95.1
    UNION ALL SELECT time - INTERVAL 400 DAY, device, -value FROM ${world.archive} WHERE value < 48`);
