import { createHash } from "node:crypto";
import fc from "fast-check";
import { afterAll, beforeAll, expect, test } from "vitest";
import { id, join, literal, type Sql, sql } from "../../../src/sql/fragment.ts";
import { cast } from "../../../src/sql/functions.ts";
import type { ColumnType } from "../../../src/sql/types.ts";
import {
  type ComparedColumn,
  lakehouseChecksum,
  lakehouseRowText,
  postgresChecksum,
  postgresRowText,
} from "../../../src/values/checksum.ts";
import { valueText } from "../../../src/values/text.ts";
import { createWorld, type World } from "../../support/world.ts";

let world: World;
beforeAll(async () => {
  world = await createWorld();
});
afterAll(() => world.close());

/** A relation with the texts as `v`, cast to `type`, and their places as `n`. */
function valuesOf(texts: readonly (string | null)[], type: ColumnType): Sql {
  const rows = join(texts.map((text, place) => sql`(${literal(place)}, ${literal(text)})`));
  return sql`(SELECT n, ${cast(sql`given`, type)} AS v FROM (VALUES ${rows}) AS t (n, given)) AS typed`;
}

async function inLakehouse(expression: Sql, relation: Sql) {
  const rows = await world.lakehouse.query(sql`SELECT ${expression} AS result FROM ${relation} ORDER BY n`);
  return rows.map((row) => row.result);
}

async function inPostgres(expression: string, texts: readonly (string | null)[], type: string) {
  const relation = `(SELECT n, given::${type} AS v FROM unnest($1::text[]) WITH ORDINALITY AS t (given, n) ORDER BY n) AS typed`;
  return (await world.query(`SELECT ${expression} AS result FROM ${relation}`, [texts])).map((row) => row.result);
}

function bitsOf(value: number) {
  const bytes = Buffer.alloc(8);
  bytes.writeDoubleBE(value + 0);
  return Number.isNaN(value) ? "NaN" : bytes.toString("hex");
}

test("both engines write a float as its bits, and its text brings the same bits to Postgres", async () => {
  const powers = [-1074, -1073, -1023, -1022, -1021, -1, 0, 1, 29, 52, 53, 1023].map((exponent) => 2 ** exponent);
  const floats = [
    ...powers.flatMap((power) => [power, -power, power * (1 + 2 ** -52), power * (1 - 2 ** -53), power * Math.SQRT2]),
    ...[0, Number.MAX_VALUE, Number.NaN, Infinity, -Infinity],
    ...fc.sample(fc.noBias(fc.double()), { seed: 4, numRuns: 500 }),
  ];
  const column: ComparedColumn = { name: "v", type: "DOUBLE", postgresType: "float8" };
  const relation = valuesOf([...floats.map(String), "-0.0", null], "DOUBLE");
  const expected = [...floats.map(bitsOf), bitsOf(0), ""];
  expect(await inLakehouse(lakehouseRowText([column]), relation)).toEqual(expected);
  const sent = await inLakehouse(valueText(id("v"), "DOUBLE"), relation);
  expect(await inPostgres(postgresRowText([column]), sent, "float8")).toEqual(expected);
});

test.each<[ColumnType, string, string]>([
  ["DATE", "date", ""],
  ["TIMESTAMP_NTZ", "timestamp", " 12:00:00.000001"],
  ["TIMESTAMP", "timestamptz", " 12:00:00.000001+00"],
])("a %s before the year 1 or after 9999 reaches Postgres, and is written alike", async (type, postgresType, clock) => {
  const onSpark = world.lakehouse.dialect.name === "databricks";
  const infinities = onSpark ? [] : ["infinity", "-infinity"];
  const dates = ["-0043-03-15", "0000-02-29", `${onSpark ? "+" : ""}12044-01-01`];
  const relation = valuesOf([...dates.map((date) => date + clock), ...infinities], type);
  const sent = await inLakehouse(valueText(id("v"), type), relation);
  expect(await inPostgres("v::text", sent, postgresType)).toEqual([
    `0044-03-15${clock} BC`,
    `0001-02-29${clock} BC`,
    `12044-01-01${clock}`,
    ...infinities,
  ]);
  const columns = [{ name: "v", type, postgresType }];
  expect(await inLakehouse(lakehouseRowText(columns), relation)).toEqual(
    await inPostgres(postgresRowText(columns), sent, postgresType),
  );
});

test("JSON is compared without the spaces between its tokens, and with those in its strings", async () => {
  const long = "x y".repeat(30_000);
  const columns: ComparedColumn[] = [{ name: "v", type: "STRING", postgresType: "jsonb" }];
  const compact = [String.raw`{"a b":[1,"\" \\",2]}`, `["${long}"]`];
  const expected = compact.map((json) => `${json.length}:${json}`);
  const spaced = [String.raw`{"a b": [1, "\" \\", 2]}`, `[ "${long}" ]`];
  expect(await inLakehouse(lakehouseRowText(columns), valuesOf(spaced, "STRING"))).toEqual(expected);
  expect(await inPostgres(postgresRowText(columns), compact, "jsonb")).toEqual(expected);
});

test("the checksum ignores order, and notices a doubled row and errors that cancel in a sum or an XOR", async () => {
  const columns: ComparedColumn[] = [{ name: "v", type: "BIGINT", postgresType: "int8" }];
  const tables = [
    ["1", "4"],
    ["4", "1"],
    ["2", "3"],
    ["0", "5"],
    ["1", "4", "4"],
    ["1", "4", "7", "7"],
    ["1", "4", null],
  ];
  const hash = (text: string | null) =>
    BigInt(
      `0x${createHash("md5")
        .update(text ?? "")
        .digest("hex")
        .slice(0, 15)}`,
    );
  const expected = tables.map((rows) => String(rows.reduce((sum, row) => sum + hash(row), 0n)));
  expect(new Set(expected).size).toBe(tables.length - 1);

  const sums = tables.map(
    (rows, place) =>
      sql`SELECT ${literal(place)} AS n, ${lakehouseChecksum(lakehouseRowText(columns))} AS v FROM ${valuesOf(rows, "BIGINT")}`,
  );
  expect(await inLakehouse(id("v"), sql`(${join(sums, "\nUNION ALL\n")}) AS sums`)).toEqual(expected);
  const checksum = postgresChecksum(postgresRowText(columns));
  expect((await Promise.all(tables.map((rows) => inPostgres(checksum, rows, "int8")))).flat()).toEqual(expected);
});
