import type { Lakehouse } from "../../src/lakehouse/lakehouse.ts";
import type { Lake } from "./lake.ts";

/** Stands for the death of the process: nothing that it sends afterwards arrives. */
export class Killed extends Error {}

/** A lake that calls `around` for each statement, with its text, its number from 0 and a way to run it. */
export function intercepted(
  lake: Lake,
  around: (statement: {
    text: string;
    index: number;
    run: () => ReturnType<Lakehouse["query"]>;
  }) => ReturnType<Lakehouse["query"]>,
): Lake {
  const { lakehouse } = lake;
  let index = 0;
  const query: Lakehouse["query"] = (statement, options) =>
    around({
      text: statement.render(lakehouse.dialect),
      index: index++,
      run: () => lakehouse.query(statement, options),
    });
  return { ...lake, lakehouse: { ...lakehouse, query } };
}

export const writes = (text: string) => /^(INSERT|MERGE|CREATE|ALTER|DROP|BEGIN)\b/.test(text);

/** A lake on which the process dies once so many writing statements have run, before the last one's reply arrives. */
export function killedAfter(lake: Lake, allowed: number) {
  let written = 0;
  let dead = false;
  const dying = intercepted(lake, async ({ text, run }) => {
    dead ||= writes(text) && written === allowed;
    if (dead) throw new Killed();
    const rows = await run();
    dead = writes(text) && ++written === allowed;
    if (dead) throw new Killed();
    return rows;
  });
  return { ...dying, died: () => dead };
}
