import { expect, test } from "vitest";
import { maintain } from "../../../src/maintain/maintain.ts";
import { killedAfter } from "../../support/faults.ts";
import { days, openTended, SHADOW } from "../../support/tended.ts";

// The simulation also kills it between Postgres' statements.
test.for([0, 1, 2, 3, 4, 5])(
  "a kill after %i writes to the lakehouse loses nothing, whatever the job then does",
  async (allowed) => {
    const world = await openTended();
    await world.pass();
    const job = await world.job();
    await world.retain(3);
    await world.run("INSERT INTO metrics VALUES ('2024-03-04 23:30Z', 'new', 100)");
    await world.feed.flush();

    const dying = killedAfter(world.lake, allowed);
    await maintain({ ...world.project, lakehouse: async () => dying.lakehouse });
    expect(dying.died()).toBe(true);
    await job();
    expect(await world.values()).toEqual([...days(0, 4), 100]);
    await world.pass();
    expect(await world.pass()).toMatchObject({ outcome: "ok", audited: 2 });
    expect([await world.values(), await world.count(SHADOW)]).toEqual([[...days(0, 4), 100], 97]);
  },
);
