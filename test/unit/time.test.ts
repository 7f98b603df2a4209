import { afterAll, beforeAll, expect, test } from "vitest";
import { install } from "../../src/index.ts";
import { parseRange, parseTime } from "../../src/time.ts";
import { problemLike } from "../support/problem.ts";
import { createWorld, type World } from "../support/world.ts";

// The CLI reads a time in TypeScript, and the job in Postgres. Both must read it alike.
let world: World;
beforeAll(async () => {
  world = await createWorld();
  await install(world.project);
});
afterAll(() => world.close());

async function inPostgres(text: string) {
  const statement = `
    SELECT to_char(coldtier.parse_time($1, 'from'), 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"') AS time,
      extract(epoch FROM now() - coldtier.parse_time($1, 'from'))::float8 AS age`;
  return (await world.query(statement, [text]))[0];
}

test.each([
  ["2026-03-04", "2026-03-04T00:00:00.000000Z"],
  [" 2026-03-04 12:30 ", "2026-03-04T12:30:00.000000Z"],
  ["2026-03-04t12:30:59.000001z", "2026-03-04T12:30:59.000001Z"],
  ["2026-03-04T00:30:00.5+05:45", "2026-03-03T18:45:00.500000Z"],
  ["2026-03-04 23:00:00-0330", "2026-03-05T02:30:00.000000Z"],
  ["2024-02-29 12:00 UTC", "2024-02-29T12:00:00.000000Z"],
  ["2026-03-04T12:00+01", "2026-03-04T11:00:00.000000Z"],
])("%j is %s", async (text, time) => {
  expect(parseTime(text, "--from")).toBe(time);
  expect(await inPostgres(text)).toMatchObject({ time });
});

test.each([
  ["90d", 90 * 86_400],
  ["90d ago", 90 * 86_400],
  ["2 weeks", 14 * 86_400],
  ["now", 0],
])("%j is %d seconds ago", async (text, age) => {
  const now = new Date("2026-06-01T00:00:00.123Z");
  expect(Date.parse(parseTime(text, "--from", now))).toBe(+now - age * 1000);
  expect(await inPostgres(text)).toMatchObject({ age });
});

test.each([
  ...["03/04/2026", "3.4.26", "03-04-2026 12:00"].map((text) => [text, /is ambiguous/]),
  ...[
    "",
    "2026-02-30",
    "2026-13-01",
    "2026-03",
    "20260304",
    "2026-03-04T25:00",
    "2026-03-04T12:00:00.0000001",
    "0000-01-01",
  ]
    .concat("3M", "yesterday", "infinity", "999999999w", "2026-03-04 12:00 PST", "2026-03-04'; --")
    .map((text) => [text, /is not a time/]),
] as [string, RegExp][])("%j is refused", async (text, reason) => {
  expect(() => parseTime(text, "--from")).toThrow(problemLike("BAD_TIME", reason, /2026-03-04/));
  await expect(inPostgres(text)).rejects.toMatchObject({
    detail: "usage BAD_TIME",
    message: expect.stringMatching(reason),
    hint: expect.stringContaining("2026-03-04"),
  });
});

test("a range must end after it starts", () => {
  const refusal = problemLike("BAD_RANGE", "is not before --to", "stops short of --to");
  expect(() => parseRange({ from: "2026-03-04", to: "2026-03-04T01:00+01" })).toThrow(refusal);
  expect(() => parseRange({ from: "1d", to: "2d" })).toThrow(refusal);
});
