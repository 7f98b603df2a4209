import { expect, onTestFinished, test } from "vitest";
import { connectTo, openDatabase, queryOn } from "../../support/database.ts";
import { openPooler, POOL_SIZE, settingsInPool, UNTOUCHED } from "../../support/pooler.ts";
import { openSession } from "../../support/sessions.ts";

test.for([
  { roundRobin: 0, others: 0 },
  { roundRobin: 1, others: 0 },
  { roundRobin: 0, others: 2 },
  { roundRobin: 1, others: 6 },
])("a pooler in transaction mode is refused before anything is set (%o)", async ({ roundRobin, others }) => {
  const database = await openDatabase();
  onTestFinished(database.close);
  const url = await openPooler(database.url, {
    pool_mode: "transaction",
    default_pool_size: POOL_SIZE,
    server_round_robin: roundRobin,
  });
  await settingsInPool(url);
  let isBusy = true;
  const traffic = Array.from({ length: others }, async () => {
    const client = await openSession(url);
    while (isBusy) await client.query("SELECT pg_sleep(random() / 200)");
  });
  const outcomes: unknown[] = [];
  for (let attempt = 0; attempt < 10; attempt++)
    outcomes.push(await queryOn(await connectTo(url), "SELECT").catch((error) => error));
  isBusy = false;
  await Promise.all(traffic);
  expect(outcomes).toMatchObject(
    Array(10).fill({ code: "LAKEBASE_POOLED", hint: expect.stringContaining("direct host") }),
  );
  expect(await settingsInPool(url)).toEqual(UNTOUCHED);
});
