import type { Lakehouse } from "../../src/lakehouse/lakehouse.ts";
import { text } from "./time-travel.ts";

const READS = /^(SELECT|WITH)\b/;
const WRITES = /\b(INSERT INTO|MERGE INTO|UPDATE|DELETE FROM)\b/;
/** A write of rows to one table, by that table's last name. */
const WRITES_ROWS = /^(?:--.*\n)*(?:INSERT INTO|MERGE INTO|UPDATE|DELETE FROM) (?:[\w"`]+\.)+["`]?(\w+)["`]?\s[^;]*$/;
/** The clock, chance, and the views, which may hide either. */
const MAY_VARY = /now\(|current_(date|time)|random\(|uuid\(|_(all|current|latest)\b/i;

/**
 * The same lakehouse, which answers a read from memory if nothing that it names has been written since it last answered that one.
 * Such reads are two in five of a scenario's statements. It is only for a lake that has no other client.
 */
export function withRememberedReads(lakehouse: Lakehouse): Lakehouse {
  let answers = new Map<string, unknown>();

  async function remembered<T>(question: unknown[], ask: () => Promise<T>): Promise<T> {
    // A write that is sent meanwhile discards these answers.
    const [known, key] = [answers, JSON.stringify(question)];
    if (!known.has(key)) known.set(key, await ask());
    return structuredClone(known.get(key) as T);
  }

  function forget(write: string) {
    const table = WRITES_ROWS.exec(write)?.[1].toLowerCase();
    const stands = (key: string) => table && !(key.startsWith('["query"') && key.toLowerCase().includes(table));
    answers = new Map([...answers].filter(([key]) => stands(key)));
  }

  return {
    ...lakehouse,
    list: (schema) => remembered(["list", schema], () => lakehouse.list(schema)),
    columns: (table, version) => remembered(["columns", table, version], () => lakehouse.columns(table, version)),
    properties: (table) => remembered(["properties", table], () => lakehouse.properties(table)),
    async query(statement, options) {
      options?.signal?.throwIfAborted();
      const rendered = statement.render(lakehouse.dialect);
      const send = () => lakehouse.query(text(rendered), options);
      if (READS.test(rendered) && !WRITES.test(rendered))
        return MAY_VARY.test(rendered) ? send() : remembered(["query", rendered], send);
      // A read that overlaps the write may see either side of it.
      forget(rendered);
      return send().finally(() => forget(rendered));
    },
  };
}
