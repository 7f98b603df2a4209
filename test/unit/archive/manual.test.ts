import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { inserts, openArchive, reading } from "../../support/archive.ts";

test("the queries in docs/querying.md and docs/archive.md run", async () => {
  const columns = { time: "TIMESTAMP", device: "STRING", value: "DOUBLE" } as const;
  const { lakehouse, history } = await openArchive({ columns, events: inserts(reading(1)) });
  await history.append(inserts(["2999-01-01 00:00:00Z", "unrefreshed", "1"]));

  const page = ["querying", "archive"]
    .map((name) => readFileSync(new URL(`../../../docs/${name}.md`, import.meta.url), "utf8"))
    .join();
  const results = [];
  for (const [, query] of page.matchAll(/```sql\n(.*?)```/gs)) {
    results.push(await lakehouse.query({ render: () => query.replaceAll("main.", "lake.") } as never));
  }
  expect(results).toMatchObject([
    [{ device: "d1" }, { device: "unrefreshed" }],
    [{ outcome: "done", rows_added: "1" }],
  ]);
});
