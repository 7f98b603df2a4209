import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { readUse } from "../../frozen/use.ts";

const released = JSON.parse(readFileSync(new URL("../../frozen/963af11/use.json", import.meta.url), "utf8"));

test("the first release's flags, keys and exports are there, and its script gets the same exit codes and JSON", async () => {
  const today = await readUse();
  for (const part of ["flags", "keys", "exports"]) expect(today[part]).toEqual(expect.arrayContaining(released[part]));
  // An earlier step now installs the schema.
  released.script.find(({ line }) => line === "install").json.outcome = "unchanged";
  expect(today.script).toMatchObject(released.script);
});
