import { buffer } from "node:stream/consumers";
import { inspect } from "node:util";
import { expect, test, vi } from "vitest";
import type { Lakehouse } from "../../../src/lakehouse/lakehouse.ts";
import { sql } from "../../../src/sql/fragment.ts";
import { openCold } from "../../support/cold.ts";
import { skipPauses } from "../../support/hurry.ts";
import { useProxy } from "../../support/proxy.ts";
import { startWarehouse } from "../../support/warehouse.ts";

const LINES = ["\ufeffmarked", "é😀", "", "\ufeff", "last"];
const TEXT = "\ufeffmarked\né😀\n\n\ufeff\nlast\n";
const SELECT = sql`SELECT line FROM archive`;

const openMock = async () => Object.assign(await startWarehouse(), { lines: LINES });
/** The pauses between attempts end at once. Time limits are longer than those. */
const skipBackoff = () => skipPauses((delay) => delay <= 10_000);
const streamed = async (lakehouse: Lakehouse) => (await buffer(lakehouse.stream(SELECT))).toString();
const queried = async (lakehouse: Lakehouse) => (await lakehouse.query(SELECT)).map(({ line }) => line);

test("every character arrives, a leading U+FEFF too, through links, Arrow and columns", async () => {
  const mock = await openMock();
  const [usual, direct] = [await mock.open(), await mock.open({ cloudFetch: false })];
  expect([await streamed(usual), await streamed(direct), await queried(usual)]).toEqual([TEXT, TEXT, LINES]);
  expect(mock.ran.map(({ form }) => form)).toEqual(["URL_BASED_SET", "ARROW_BASED_SET", "COLUMN_BASED_SET"]);
  expect(mock.calls.filter((call) => call === "download")).toHaveLength(3);
});

test("a 429 or a 503 is waited out at every step, and the statement runs once", async () => {
  const mock = await openMock();
  const lakehouse = await mock.open();
  skipBackoff();
  for (const read of [queried, streamed]) {
    const pages = [undefined, 503, undefined, 429];
    mock.faults = {
      OpenSession: [429, 503],
      ExecuteStatement: [503, undefined, 429],
      GetOperationStatus: [503],
      FetchResults: pages,
    };
    expect(await read(lakehouse)).toEqual(read === queried ? LINES : TEXT);
    expect(Object.values(mock.faults).flat()).toEqual([]);
  }
  expect(mock.ran).toHaveLength(2);
});

test("a statement that may have run is not sent again, and a page that went missing fails the query", async () => {
  const mock = await openMock();
  const lakehouse = await mock.open();
  await queried(lakehouse);
  mock.faults = { ExecuteStatement: [{ after: 502 }] };
  await expect(queried(lakehouse)).rejects.toMatchObject({ code: "LAKEHOUSE_UNREACHABLE" });
  expect(mock.ran).toHaveLength(2);
  for (const read of [queried, streamed]) {
    mock.faults = { FetchResults: [undefined, { after: 503 }] };
    await expect(read(lakehouse)).rejects.toMatchObject({ code: "LAKEHOUSE_UNREACHABLE" });
  }
});

test("Ctrl-C ends the wait for a busy warehouse", async () => {
  const mock = await openMock();
  mock.faults = { OpenSession: Array(100).fill(503) };
  const interruption = new AbortController();
  setTimeout(() => interruption.abort(), 300);
  const { signal } = interruption;
  await expect(queried(await mock.open({ signal }))).rejects.toMatchObject({ name: "AbortError" });
});

test("an expired session is replaced", async () => {
  const mock = await openMock();
  const lakehouse = await mock.open();
  await Promise.all([queried(lakehouse), queried(lakehouse)]);
  mock.sessions.clear();
  expect([await queried(lakehouse), mock.sessions.size, mock.ran.length]).toEqual([LINES, 1, 3]);
});

test("a re-heat fetches a broken download again before its COPY begins, and needs no link after that", async () => {
  const [mock, cold] = [await openMock(), await openCold()];
  const warehouse = await mock.open();
  async function* stream(statement) {
    mock.lines = (await buffer(cold.lakehouse.stream(statement))).toString().split("\n").slice(0, -1);
    yield* warehouse.stream(SELECT);
  }
  const copying = (connection) => ({
    ...connection,
    copy(target, data) {
      mock.linksExpired = true;
      return connection.copy(target, data);
    },
  });
  const lakebase = {
    ...cold.lakebase,
    withConnection: (work) => cold.lakebase.withConnection((each) => work(copying(each))),
  };
  const project = {
    ...cold.project,
    lakehouse: async () => ({ ...cold.lakehouse, stream }),
    lakebase: async () => lakebase,
  };
  skipBackoff();
  mock.faults = { download: [undefined, undefined, "cut", "cut"] };
  await cold.reheat({ to: "2024-03-02" }, project);
  await cold.expectRows(48, "time < '2024-03-02Z'");
  expect([mock.ran.length, mock.calls.filter((call) => call === "download").length]).toEqual([1, 24 + 2]);
});

test.for([
  ["refuses", 403, /HTTP 403/],
  ["keeps breaking off", "cut", /127\.0\.0\.1.*ECONNRESET/],
] as const)("storage that %s is named as the cause, with the setting and without the link", async ([, fault, says]) => {
  const mock = await openMock();
  skipBackoff();
  mock.faults = { download: Array(100).fill(fault) };
  const error = await streamed(await mock.open()).catch((thrown) => thrown);
  expect(error).toMatchObject({ code: "STORAGE_UNREACHABLE", message: expect.stringMatching(says) });
  expect(error.hint).toContain("cloud_fetch: false");
  expect(inspect(error, { depth: 9 })).not.toContain("link-secret");
  expect(await streamed(await mock.open({ cloudFetch: false }))).toBe(TEXT);
});

test("the warehouse and its storage are reached through HTTPS_PROXY, unless NO_PROXY names them", async () => {
  const mock = await openMock();
  const tunnels = await useProxy(mock.host);
  mock.storage = "https://storage.test";
  expect(await streamed(await mock.open({ address: "https://workspace.test" }))).toBe(TEXT);
  expect([...new Set(tunnels.splice(0))]).toEqual(["workspace.test:443", "storage.test:443"]);
  vi.stubEnv("NO_PROXY", "127.0.0.1");
  expect(await streamed(await mock.open())).toBe(TEXT);
  expect([...new Set(tunnels)]).toEqual(["storage.test:443"]);
});
