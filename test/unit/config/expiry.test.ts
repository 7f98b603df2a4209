import { expect, test } from "vitest";
import { dueAt, horizonOf, isConfirmed, parseExpiry } from "../../../src/config/expiry.ts";
import { parseConfig } from "../../../src/config/load.ts";
import { LAKEHOUSE } from "../../support/jobs.ts";

test("expire_after is whole years, months, weeks or days, or never", () => {
  const read = ["7y", "7 Years", "1 year", "18mo", "6 Months", "13w", "400 days", "Never"].map(parseExpiry);
  expect(read).toEqual(["7y", "7y", "1y", "18mo", "6mo", "91d", "400d", "never"]);
  const refused = ["7", "0y", "0d", "0mo", "18m", "6M", "18 min", "48h", "90000s", "1.5y", "-1y", "999999999w", ""];
  expect(refused.filter(parseExpiry)).toEqual([]);
});

test.for([
  ["defaults: { expire_after: 1y }\ntables:\n  m:\n    expire_after:", "tables.m.expire_after: Expected a value"],
  ["tables: { m: { expire_after: 7y } }\ntargets: { a: { tables: { m: { expire_after: ~ } } } }", "write `never`"],
  ["defaults: { expire_after: }", "defaults.expire_after: Expected a value"],
  ["tables: { m: { expire_after: 18m } }", "such as 7y, 18mo or 400d"],
  ["tables: { m: { expire_after: 29d, retention: 30d } }", "under the retention of m, 30d"],
  [
    "defaults: { expire_after: 1w }\ntargets: { a: { tables: { m: { retention: 8d } } } }",
    "defaults.expire_after: This is under",
  ],
])("a file with %j is refused", ([text, message]) => {
  expect(() => parseConfig(LAKEHOUSE + text, "coldtier.yml")).toThrow(message);
});

test("months are calendar months, and a short one lets nothing go early", () => {
  expect(horizonOf("18mo", new Date("2027-01-02T12:00Z"))).toBe("2025-07-02T12:00:00.000000Z");
  expect(horizonOf("1mo", new Date("2027-03-31T12:00Z"))).toBe("2027-02-28T12:00:00.000000Z");
  expect(dueAt("1mo", "2027-01-31T00:00:00.000000Z")).toBe("2027-03-01T00:00:00.000000Z");
});

test("years are calendar years, and a leap day lets nothing go early", () => {
  expect(horizonOf("7y", new Date("2031-03-01T12:00Z"))).toBe("2024-03-01T12:00:00.000000Z");
  expect(horizonOf("1y", new Date("2028-02-29T12:00Z"))).toBe("2027-02-28T12:00:00.000000Z");
  expect(dueAt("1y", "2024-02-29T00:00:00.000000Z")).toBe("2025-03-01T00:00:00.000000Z");
  const now = new Date("2031-03-01Z");
  expect([isConfirmed("2555d", "7y", now), isConfirmed("7y", "2555d", now), isConfirmed("7y", undefined, now)]).toEqual(
    [false, true, false],
  );
});
