import fc from "fast-check";
import { expect, test } from "vitest";
import { evict } from "../../../src/index.ts";
import { openCold } from "../../support/cold.ts";

const IN_NAMES = ["'", '"', "`", "\\", "%s", "%1$I", "$1", "$$", "$&", "--", "/*", " ", ",", ".", "(", "é", " USING "];
const IN_VALUES = [
  ...IN_NAMES,
  ";",
  "${x}",
  "{{y}}",
  "\n",
  "\r",
  "\t",
  "\\N",
  "\\.",
  "\x1b[2J",
  "=",
  "🐢",
  "' OR true",
];

const textOf = (parts: string[], maxLength: number) =>
  fc.array(fc.constantFrom(...parts), { maxLength, size: "max" }).map((chosen) => chosen.join(""));
const quote = (name: string) => `"${name.replaceAll('"', '""')}"`;

test("values and matches stay text", async () => {
  const texts = [...new Set(fc.sample(textOf(IN_VALUES, 5), { seed: 8, numRuns: 200 }))];
  const hex = texts.map((text) => Buffer.from(text).toString("hex")).join();
  const cold = await openCold({
    fill: `INSERT INTO metrics SELECT '2024-03-01Z', convert_from(decode(hex, 'hex'), 'UTF8'), 1 FROM string_to_table('${hex}', ',') AS hex`,
  });
  const devices = async () => (await cold.query("SELECT device FROM metrics")).map((row) => row.device).sort();

  await fc.assert(
    fc.asyncProperty(fc.subarray(texts, { minLength: 1 }), textOf(IN_VALUES, 8), async (wanted, other) => {
      await evict(cold.project, { all: true, force: true });
      await cold.reheat({ match: { device: [...wanted, other] } });
      expect(await devices()).toEqual(texts.filter((text) => wanted.includes(text) || text === other).sort());
    }),
    { seed: 8, numRuns: 8 },
  );
  await cold.reheat();
  expect(await devices()).toEqual(texts.toSorted());
});

test.each(fc.sample(fc.array(textOf(IN_NAMES, 4), { minLength: 5, maxLength: 5 }), { seed: 8, numRuns: 4 }))(
  "names stay text: %j %j %j %j %j",
  async (...parts) => {
    const [schema, name, time, tag, doc] = parts.map((part, place) => `${"snabc"[place]}${part}z`) as string[];
    const relation = `${quote(schema)}.${quote(name)}`;
    const cold = await openCold({
      table: {
        schema,
        name,
        time,
        columns: `${quote(time)} timestamptz NOT NULL, ${quote(tag)} text, ${quote(doc)} jsonb`,
      },
      fill: `
        CREATE UNIQUE INDEX ${quote(tag)} ON ${relation} (${quote(time)}, ${quote(tag)});
        INSERT INTO ${relation} VALUES ('2024-03-01Z', 'a', '1'), ('2024-03-01Z', 'b', '2')`,
    });
    await cold.reheat({ match: { [tag]: ["a"] } });
    await cold.expectRows(1, `${quote(tag)} = 'a'`);
    await cold.run(`ALTER TABLE ${relation} DROP ${quote(doc)}; ALTER TABLE original DROP ${quote(doc)}`);
    await cold.reheat();
    await cold.expectRows(2);
    await evict(cold.project, { all: true });
    await cold.expectRows(0, "false");
  },
);
