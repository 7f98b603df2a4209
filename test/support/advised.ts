import { expect } from "vitest";
import { qualified, sql } from "../../src/sql/fragment.ts";
import { commandsIn, paste } from "./advice.ts";
import { openArchived, type SyncedOptions } from "./synced.ts";
import { withLiveFeed } from "./world.ts";

/** An archived world under a target, in which advice is run as it is printed. */
export async function openAdvised(options: SyncedOptions = {}) {
  const world = await openArchived(options);
  Object.assign(world.project.config, { target: "prod" });
  return {
    ...world,
    coldtier: (line: string) => paste(world.project, `coldtier ${line}`),

    /** Runs the advice's SQL and then its commands, which must all succeed. The feed delivers before each command. */
    async follow(advice: string | undefined, table = "metrics") {
      const scripts = advice?.match(/^BEGIN;$.*?^COMMIT;$|^DO \$.*\$;$/gms) ?? [];
      const commands = commandsIn(advice);
      expect([...scripts, ...commands], advice).not.toEqual([]);
      for (const script of scripts) await world.run(script);
      for (const line of commands) {
        expect(line).toMatch(new RegExp(` ${table} .*--target prod`));
        await world.feed.flush();
        const { code, output } = await paste(withLiveFeed(world.project, world.feed), line);
        expect(code, `${line}\n${output}`).toBe(0);
      }
    },

    /** The archive's values in one column, after a refresh, in order. */
    async archivedValues(table = "metrics") {
      await world.refresh();
      const archive = qualified({ ...world.lake.config.outputSchema, name: `${table}_archive` });
      const rows = await world.inLake(sql`SELECT value FROM ${archive} ORDER BY value`);
      return rows.map((row) => Number(row.value));
    },
  };
}

export type Advised = Awaited<ReturnType<typeof openAdvised>>;

/** The values of `READINGS`, in order. */
export const VALUES = Array.from({ length: 96 }, (_, hour) => [Number(`${hour}.1`), Number(`${hour}.2`)]).flat();
