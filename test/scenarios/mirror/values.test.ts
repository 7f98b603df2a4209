import { expect, test } from "vitest";
import { enableSync } from "../../../src/index.ts";
import { EVERY_TYPE_ROWS, everyType } from "../../support/every-type.ts";
import { openFilled } from "../../support/synced.ts";

/** Names that PL/pgSQL, format() or the mirror's own statements use. */
const NAMES = ["found", "new", "old", "held", "image", "key", "place", "shadow", "100%s", "$1", "a\"b'c", "$sql$"];

test("every value and every name goes through the mirror, its queue and a rewrite unchanged", async () => {
  const world = await openFilled(everyType({ parsed: true }));
  const quoted = NAMES.map((name) => `"${name.replaceAll('"', '""')}"`);
  const change = (statement: string) => world.query(statement);
  const moveOn = () => change("UPDATE metrics SET time = time + interval '1 second'");
  const expectMirrored = async () => {
    await world.expectMirrored(EVERY_TYPE_ROWS);
    expect(await world.count("coldtier.queue")).toBe(0);
  };
  await enableSync(world.project, { table: "metrics" });

  await change(
    `ALTER TABLE metrics ${quoted.map((name) => `ADD ${name} text DEFAULT '%s'`)}, ADD spot point DEFAULT '(1,2)'`,
  );
  await moveOn();
  await change("SELECT coldtier.align('metrics')");
  await expectMirrored();

  await moveOn();
  await expectMirrored();

  await change(`ALTER TABLE metrics ALTER ${quoted[8]} SET DEFAULT 'other'`);
  await moveOn();
  await expectMirrored();

  await change(
    `ALTER TABLE metrics ${quoted.map((name) => `ALTER ${name} DROP DEFAULT, ALTER ${name} TYPE int USING length(note)`)}, ALTER doc TYPE json`,
  );
  await change("UPDATE metrics SET time = time + interval '1 hour' WHERE flag");
  await change("ALTER TABLE metrics ALTER grid TYPE text, ALTER found TYPE bigint USING found + 1");
  await change("SELECT coldtier.align('metrics')");
  await expectMirrored();
});
