import { expect } from "vitest";
import { openTended, SHADOW } from "./tended.ts";
import { text } from "./time-travel.ts";

/** The same as `openTended`, after a first pass, and so under coldtier's own mirror. Nothing is pruned. */
export async function openMirrored(options: Parameters<typeof openTended>[0] = {}) {
  const world = await openTended({ ...options, settings: { prune: false, ...options.settings } });
  expect((await world.pass()).mirror).toBe("installed");

  return {
    ...world,
    queued: () => world.count("coldtier.queue"),

    /** Passes, with the feed in between, until none has more to do. */
    async settle() {
      for (let passes = 0; passes < 5; passes++) {
        const { outcome, eventsRead, waiting } = await world.pass();
        if (outcome === "ok" && eventsRead === 0) return;
        expect(passes, String(waiting)).toBeLessThan(4);
      }
    },

    /** What `_all` has in one column, as text, for the rows that meet a condition. */
    async shown(column: string, where = "true") {
      const rows = await world.inLake(
        text(`SELECT CAST(${column} AS STRING) AS found FROM lake.cold.metrics_all WHERE ${where} ORDER BY 1`),
      );
      return rows.map(({ found }) => found);
    },

    /** The shadow has just the table's rows in the live chunks, and `verify` finds them in the archive. */
    async expectExact(table = "metrics", live = "true") {
      expect(await world.rows(`${SHADOW} WHERE ${live}`)).toEqual(await world.rows(table));
      expect(await world.verify()).toMatchObject({ outcome: "ok", problem: undefined });
    },
  };
}
