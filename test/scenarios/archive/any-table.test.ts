import fc from "fast-check";
import { expect, test } from "vitest";
import { deletes, inserts, openArchive, transaction } from "../../support/archive.ts";
import type { Columns, Values } from "../../support/history.ts";

const awkward = fc.constantFrom(
  "'",
  "''",
  '"',
  "`",
  "\\",
  ";",
  "${x}",
  "{{x}}",
  "\n",
  "\t",
  "\u001b[2J",
  "--",
  "/*",
  "é",
  "😀",
  " ",
);
const [text, otherText] = fc.sample(fc.string({ unit: awkward, minLength: 40, maxLength: 60 }), {
  seed: 1,
  numRuns: 2,
});

/** Each type with two values that differ as little as they can. */
const TYPES: [string, Columns[string], string, string][] = [
  ["Flag", "BOOLEAN", "true", "false"],
  ["select", "SMALLINT", "-32768", "-32767"],
  ["_sign", "INT", "2147483647", "2147483646"],
  ["change", "BIGINT", "9007199254740993", "9007199254740992"],
  ["back`tick", "FLOAT", "NaN", "Infinity"],
  ["a.b", "DOUBLE", "0.1", "0.10000000000000002"],
  ["it's", "DECIMAL(38,18)", "0.100000000000000001", "0.100000000000000002"],
  ['say "hi"', "STRING", text, otherText],
  ["большой", "STRING", "x".repeat(100_000), `${"x".repeat(99_999)}y`],
  ["uuid", "BINARY", "00ff00ff00ff00ff00ff00ff00ff00ff", "00ff00ff00ff00ff00ff00ff00ff00fe"],
  ["basis", "DATE", "0001-01-01", "9999-12-31"],
  ["seen at", "TIMESTAMP", "2026-03-08 02:30:00.000001Z", "2026-03-08 02:30:00.000002Z"],
];

test("200 columns of every type, with awkward names and values", async () => {
  const filler = Array.from({ length: 198 - TYPES.length }, (_, index) => [`c${index}`, "INT"]);
  const entries = [
    ...TYPES.map(([name, type]) => [name, type]),
    ...filler,
    ["Device Id", "STRING"],
    ["The Time", "TIMESTAMP_NTZ"],
  ];
  const columns = Object.fromEntries(entries);
  // Row n differs from row 0 in the nth column alone. The time is one that North American clocks skip.
  const row = (differs: number): Values => [
    ...TYPES.map(([, , first, second], index) => (index + 1 === differs ? second : first)),
    ...filler.map(() => null),
    "d1",
    "2026-03-08 02:30:00",
  ];
  const rows = Array.from({ length: TYPES.length + 1 }, (_, index) => row(index));
  const archive = await openArchive({ columns, events: inserts(...rows), settings: { time: "the time" } });
  await archive.history.append(deletes(rows[0]));
  expect(await archive.refresh()).toMatchObject({ rowsAdded: 0, rowsRemoved: 1 });
  await archive.expectRows(rows.slice(1));
  await archive.expectRows(rows.slice(1), columns, "current");

  const [value] = await archive.lakehouse.query({
    render: (dialect) =>
      `SELECT min(${dialect.identifier('say "hi"')}) AS text FROM ${Object.values(archive.output("archive")).join(".")}`,
  } as never);
  expect(value.text).toBe([text, otherText].sort((a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b)))[0]);
});

test("a wide table has its time and key where Delta keeps statistics", async () => {
  const filler = Array.from({ length: 40 }, (_, index) => [`c${index}`, "INT"]);
  const columns = Object.fromEntries([...filler, ["device", "STRING"], ["time", "DATE"]]);
  const { lakehouse, output } = await openArchive({ columns, settings: { key: ["device", "time"] } });
  const names = (await lakehouse.columns(output("archive"))).map(({ name }) => name);
  expect(names.slice(0, 3)).toEqual(["time", "device", "_coldtier_run"]);
});

test("the two zeros are one value, and a row may have no time", async () => {
  const columns = { day: "DATE", real: "FLOAT", double: "DOUBLE" } as const;
  const zeros = (zero: string) => [
    ["2026-01-01", zero, zero],
    [null, zero, zero],
  ];
  const { history, refresh, expectRows } = await openArchive({
    columns,
    events: inserts(...zeros("0.0")),
    settings: { retentionSeconds: 1 },
  });
  await history.append(transaction(zeros("-0.0"), zeros("1.0")));
  await refresh();
  await expectRows(zeros("1.0"));
  await expectRows(zeros("1.0"), columns, "current");
});
