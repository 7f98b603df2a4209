import { expect, test } from "vitest";
import { deletes, inserts, openArchive, reading, transaction } from "../../support/archive.ts";
import { METRICS } from "../../support/history.ts";

const [A, B, C, D] = [1, 10, 20, 21].map((day) => reading(day));
const corrected = (row: (string | null)[]) => row.with(2, "9");

test.for(["current", "pg", "beta"] as const)(
  "it has unrefreshed readings and corrections, old and new, and the source's columns alone (%s)",
  async (system) => {
    const timeless = [null, "d1", "1"];
    const { lakehouse, history, output, expectAll } = await openArchive({
      system,
      events: inserts(A, B, B, C, timeless),
    });
    await history.append([
      ...inserts(D, D),
      ...transaction([A, C, timeless], [A, C, timeless].map(corrected)),
      ...deletes(B),
    ]);
    await expectAll([corrected(A), B, corrected(C), D, D, corrected(timeless)]);
    expect(await lakehouse.columns(output("all"))).toEqual(
      Object.entries(METRICS).map(([name, type]) => ({ name, type })),
    );
  },
);

test("with events behind the cursor it is the archive as it stands, until a refresh", async () => {
  const { history, refresh, expectAll } = await openArchive({ system: "pg", events: inserts(A, B) });
  await history.append(transaction([A], [C]), history.firstFlush());
  await expectAll([A, B]);
  await refresh();
  await expectAll([B, C]);
});

test("while the guard objects it is the archive as it stands, and then follows the choice", async () => {
  const { history, refresh, expectAll } = await openArchive({ events: inserts(A, B, C), settings: { maxRemoved: 1 } });
  await history.append([...deletes(A, B), ...inserts(D)]);
  await expectAll([A, B, C]);

  await refresh({ removals: "keep" });
  await history.append([...inserts(corrected(A)), ...deletes(C)]);
  await expectAll([A, corrected(A), B, D]);
});

test("with a key, a waiting snapshot takes over inherited rows", async () => {
  const { history, deploy, expectAll } = await openArchive({
    events: inserts(A, B, C),
    settings: { key: ["time", "device"] },
  });
  const columns = { ...METRICS, note: "STRING" } as const;
  await history.overwrite(inserts([...C, "c"]), columns);
  await deploy();
  await history.append(inserts([...corrected(A), "a"], [...B, "b"]));
  await expectAll(
    [
      [...corrected(A), "a"],
      [...B, "b"],
      [...C, "c"],
    ],
    columns,
  );
});

test("once the history is overwritten, with whatever columns, it is the archive as it stands", async () => {
  const { history, expectAll } = await openArchive({ events: inserts(A, B) });
  await history.append(inserts(C));
  for (const [columns, rows] of [
    [METRICS, [B, D, D]],
    [{ ...METRICS, note: "STRING" }, [[...B, "x"]]],
    [{ time: "TIMESTAMP", device: "STRING", load: "DOUBLE" }, [A, B]],
    [{ ...METRICS, cpu: "STRING" }, [A, B, C].map((row) => row.with(2, "high"))],
  ] as const) {
    await history.overwrite(inserts(...rows), columns);
    await expectAll([A, B]);
  }
});
