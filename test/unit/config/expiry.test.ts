import { expect, test } from "vitest";
import { dueAt, horizonOf, isConfirmed, parseExpiry } from "../../../src/config/expiry.ts";

test("expire_after is whole years or a duration", () => {
  const read = ["7y", "7 Years", "1 year", "13w", "36 h"].map(parseExpiry);
  expect(read).toEqual(["7y", "7y", "1y", "91d", "36h"]);
  expect(["7", "0y", "0d", "6M", "6 months", "1.5y", "-1y", "999999999w"].map(parseExpiry)).toEqual(
    Array(8).fill(undefined),
  );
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
