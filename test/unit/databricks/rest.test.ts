import { afterEach, beforeEach, expect, test } from "vitest";
import { getJob, listJobs } from "../../../src/databricks/jobs.ts";
import { awaitWarehouse } from "../../../src/databricks/warehouses.ts";
import { json } from "../../support/workspace/http.ts";
import { type MockWorkspace, rateLimited, startWorkspace, USER, WAREHOUSE_ID } from "../../support/workspace/mock.ts";

let mock: MockWorkspace;
beforeEach(async () => {
  mock = await startWorkspace();
});
afterEach(() => mock.close());

const reply =
  (status: number, text: string, headers = {}) =>
  () =>
    new Response(text, { status, headers });

test("rate limits, a busy workspace and dropped connections are waited out", async () => {
  mock.fail("/Me", "dropped", reply(502, ""), reply(503, "", { "Retry-After": "0" }), ...Array(10).fill(rateLimited));
  expect(await mock.open().userName()).toBe(USER);
  expect(mock.calls).toHaveLength(14);
});

test("Ctrl-C ends the wait that Retry-After asks for, and a wait that is too long is not begun", async () => {
  const interruption = new AbortController();
  mock.fail("/Me", () => {
    setTimeout(() => interruption.abort(), 500);
    return json({}, 429, { "Retry-After": "200" });
  });
  await expect(mock.open({ signal: interruption.signal }).userName()).rejects.toMatchObject({ name: "AbortError" });
  mock.fail("/Me", reply(429, "", { "Retry-After": "3600" }));
  await expect(mock.open().userName()).rejects.toMatchObject({ code: "WORKSPACE_UNREACHABLE" });
  expect(mock.calls).toHaveLength(2);
});

test("a call that is not safe to repeat is repeated only when it was refused", async () => {
  mock.fail("/jobs/create", rateLimited, "lost");
  const create = mock.open().post("/api/2.2/jobs/create", { name: "one" }, { once: true });
  await expect(create).rejects.toMatchObject({ code: "WORKSPACE_UNREACHABLE" });
  expect([mock.calls.length, mock.jobs.size]).toEqual([2, 1]);
});

test("every page is read, and 64-bit ids stay exact", async () => {
  const tasks = Array.from({ length: 250 }, (_, index) => ({ task_key: `t${index}` }));
  const ids = tasks.map(() => mock.addJob({ name: "job", tasks }));
  expect((await listJobs(mock.open())).map((job) => job.job_id).sort()).toEqual(ids);
  expect((await getJob(mock.open(), ids[1])).settings.tasks).toMatchObject(tasks);
  await mock.open().post("/api/2.2/jobs/delete", { job_id: BigInt(ids[1]) });
  expect([...mock.jobs.keys()]).toEqual(ids.toSpliced(1, 1));
});

test.each([
  [
    reply(500, "<html><title>Gateway broke</title><body>…</body></html>"),
    "WORKSPACE_UNREACHABLE",
    "HTTP 500: Gateway broke",
  ],
  [reply(200, "<html><title>Sign in</title></html>"), "WORKSPACE_UNREACHABLE", "HTTP 200: Sign in"],
  [
    reply(302, "", { Location: "/login.html?error=private-link-validation-error" }),
    "WORKSPACE_UNREACHABLE",
    "HTTP 302.",
  ],
  [reply(403, "Invalid access token.\n"), "WORKSPACE_DENIED", "HTTP 403: Invalid access token."],
  [reply(404, ""), "WORKSPACE_NOT_FOUND", "HTTP 404."],
  [
    () => json({ error_code: 400, message: "Job 1 does not exist." }, 400),
    "WORKSPACE_NOT_FOUND",
    "Job 1 does not exist.",
  ],
  [() => json({ error: "old style" }, 400), "WORKSPACE_FAILED", "HTTP 400: old style"],
  [() => json({ detail: "from SCIM", status: "409" }, 409), "WORKSPACE_FAILED", "HTTP 409: from SCIM"],
])("error page %#", async (fault, code, text) => {
  mock.fail("/Me", fault);
  await expect(mock.open().userName()).rejects.toMatchObject({ code, message: expect.stringContaining(text) });
  expect(mock.calls).toHaveLength(1);
});

test("the workspace id from a pasted address and the product's name go with each call", async () => {
  await mock.open({ env: { ...mock.env, DATABRICKS_HOST: `${mock.host}/jobs?o=42` } }).userName();
  expect(Object.fromEntries(mock.requests[0].headers)).toMatchObject({
    "x-databricks-workspace-id": "42",
    "user-agent": expect.stringMatching(/^coldtier\/\d+\.\d+\.\d+( [\w-]+\/[\w.+-]+)+$/),
  });
});

test("a stopped warehouse is started and waited for, and a running one is not touched", async () => {
  const messages = [];
  const wait = () => awaitWarehouse(mock.open(), WAREHOUSE_ID, { onWait: (message) => messages.push(message) });
  await wait();
  expect([messages, mock.writes()]).toEqual([[], []]);
  mock.warehouses[0].state = "STOPPED";
  await wait();
  expect([messages, mock.warehouses[0].state]).toEqual([["Waiting for the warehouse Small to start."], "RUNNING"]);
});
