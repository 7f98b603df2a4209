import { expect, test } from "vitest";
import { literal, qualified, sql } from "../../../src/sql/fragment.ts";
import { deletes, inserts, openArchive, reading, transaction } from "../../support/archive.ts";
import { METRICS, type Values } from "../../support/history.ts";

const [a, b, c] = [reading(1), reading(2), reading(3)];

async function openImported(options: Parameters<typeof openArchive>[0] = {}) {
  const archive = await openArchive(options);
  const imports = async (...rows: Values[]) => {
    for (const [time, device, cpu] of rows)
      await archive.lakehouse.query(
        sql`INSERT INTO ${qualified(archive.output("archive"))} (time, device, cpu) VALUES (${literal(time)}, ${literal(device)}, ${literal(cpu)})`,
      );
  };
  return { ...archive, imports };
}

test.for(["cli", "job"] as const)(
  "an insert takes over one imported row, and a delete then removes it (%s)",
  async (runner) => {
    const archive = await openImported({ runner });
    await archive.imports(a, b, b);
    await archive.history.append(inserts(b, c));
    await archive.expectAll([a, b, b, c]);
    expect((await archive.refresh()).problem?.code).toBe(runner === "job" ? "BEYOND_THE_JOB" : undefined);
    await archive.refresh({});
    await archive.expectRows([a, b, b, c]);

    await archive.deploy();
    await archive.history.append(inserts(a));
    await archive.history.append(deletes(a));
    await archive.refresh();
    await archive.expectRows([b, b, c]);
  },
);

test("of three imported twins, two stay when the history inserts one and deletes it", async () => {
  const archive = await openImported();
  await archive.imports(a, a, a);
  await archive.history.append([...inserts(a), ...deletes(a)]);
  await archive.expectAll([a, a]);
  await archive.refresh();
  await archive.refresh({ full: true });
  await archive.expectRows([a, a]);
});

test("an import of rows that are archived already doubles none, and one of rows that the history had deleted stays", async () => {
  const archive = await openImported();
  await archive.history.append(inserts(a, b));
  await archive.history.append(deletes(a));
  await archive.refresh();
  await archive.imports(a, b);
  await archive.deploy();
  await archive.refresh({ full: true });
  await archive.expectRows([a, b]);
});

test("an import stays though the last runs, which left no mark, inserted and deleted its equal", async () => {
  const archive = await openImported({ events: inserts(b) });
  for (const events of [inserts(a), deletes(a)]) {
    await archive.history.append(events);
    await archive.refresh();
  }
  await archive.imports(a);
  await archive.expectAll([a, b]);
  await archive.refresh();
  await archive.expectRows([a, b]);
});

test("with a key, the history's row takes the place of the imported one", async () => {
  const archive = await openImported({ settings: { key: ["time", "device"] } });
  await archive.imports(a, b);
  await archive.history.append(transaction([], [reading(1, "d1", "9")]));
  await archive.refresh();
  await archive.expectRows([reading(1, "d1", "9"), b]);
});

test("after a column was added, a snapshot takes imported rows over as it does inherited ones", async () => {
  const archive = await openImported();
  await archive.history.append(inserts(c));
  await archive.refresh();
  await archive.imports(a, b);
  const columns = { ...METRICS, site: "STRING" } as const;
  await archive.history.overwrite(
    transaction(
      [],
      [
        [...b, "here"],
        [...c, "here"],
      ],
      0,
    ),
    columns,
  );
  expect((await archive.deploy()).problem).toBeUndefined();
  await archive.expectRows(
    [
      [...a, null],
      [...b, "here"],
      [...c, "here"],
    ],
    columns,
  );
});
