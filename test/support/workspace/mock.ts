import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { getResponse, http, type RequestHandler } from "msw";
import { z } from "zod";
import { openWorkspace, type WorkspaceOptions } from "../../../src/databricks/workspace.ts";
import { mockFiles } from "./files.ts";
import { apiError, bodyOf, json, page, queryOf } from "./http.ts";
import { mockJobs } from "./jobs.ts";

export const USER = "deployer@example.com";
export const WAREHOUSE_ID = "0123456789abcdef";
export const ENDPOINT = "projects/p/branches/b/endpoints/e";

/** `lost`: the call takes effect, and its reply never arrives. `dropped`: it has no effect either. */
export type Fault = "lost" | "dropped" | (() => Response);

export const rateLimited = () => json({ error_code: "REQUEST_LIMIT_EXCEEDED" }, 429, { "Retry-After": "0" });

export type MockWorkspace = Awaited<ReturnType<typeof startWorkspace>>;

/** A stateful workspace: msw handlers behind a loopback port, so that child processes can reach it too. */
export async function startWorkspace() {
  const [jobs, files] = [mockJobs(USER), mockFiles()];
  const token = `dapi-${randomUUID()}`;
  const faults: { call: string; fault: Fault }[] = [];
  const state = Object.assign(jobs.state, files.state, {
    /** The bearer tokens that are accepted. */
    tokens: new Set([token]),
    /** `METHOD /path` of every call. */
    calls: [] as string[],
    requests: [] as Request[],
    warehouses: [
      { id: WAREHOUSE_ID, name: "Small", state: "RUNNING", warehouse_type: "PRO", enable_serverless_compute: true },
    ],
    lakebaseHost: "localhost",
    credentials: [] as string[],
  });

  const warehouseOf = (id) => {
    const warehouse = state.warehouses.find((each) => each.id === id);
    if (!warehouse) throw apiError(404, "RESOURCE_DOES_NOT_EXIST", `SQL warehouse ${id} does not exist.`);
    return warehouse;
  };
  const handlers: RequestHandler[] = [
    ...jobs.handlers,
    ...files.handlers,
    http.get("*/api/2.0/preview/scim/v2/Me", () => json({ userName: USER })),
    http.get("*/api/2.0/sql/warehouses", ({ request }) =>
      json(page("warehouses", state.warehouses, queryOf(request).page_token, 20)),
    ),
    http.get("*/api/2.0/sql/warehouses/:id", ({ params }) => {
      const warehouse = warehouseOf(params.id);
      const reply = json(warehouse);
      if (warehouse.state === "STARTING") warehouse.state = "RUNNING";
      return reply;
    }),
    http.post("*/api/2.0/sql/warehouses/:id/start", ({ params }) => {
      warehouseOf(params.id).state = "STARTING";
      return json({});
    }),
    http.get(`*/api/2.0/postgres/${ENDPOINT}`, () => {
      const hosts = { host: state.lakebaseHost, read_write_pooled_host: "pooled.invalid" };
      return json({ name: ENDPOINT, status: { endpoint_type: "ENDPOINT_TYPE_READ_WRITE", hosts } });
    }),
    http.post("*/api/2.0/postgres/credentials", async ({ request }) => {
      await bodyOf(request, z.strictObject({ endpoint: z.literal(ENDPOINT) }));
      state.credentials.push(`pg-${randomUUID()}`);
      return json({ token: state.credentials.at(-1), expire_time: new Date(Date.now() + 3_600_000).toISOString() });
    }),
  ];

  async function answer(request: Request, path: string): Promise<Response> {
    const bearer = request.headers.get("Authorization")?.replace("Bearer ", "");
    if (path.startsWith("/api/") && !state.tokens.has(bearer)) return apiError(401, "UNAUTHENTICATED", "Invalid token");
    return (
      (await getResponse(handlers, request).catch((error) => apiError(500, "INTERNAL_ERROR", error.stack))) ??
      apiError(404, "ENDPOINT_NOT_FOUND", `No API found for ${path}`)
    );
  }

  const server = createServer(async (incoming, outgoing) => {
    const url = new URL(incoming.url, host);
    const body = await buffer(incoming);
    const request = new Request(url, {
      method: incoming.method,
      headers: incoming.headers,
      body: body.length ? body : null,
    });
    const call = `${request.method} ${url.pathname}`;
    state.calls.push(call);
    state.requests.push(request.clone());
    const index = faults.findIndex((each) => call.endsWith(each.call));
    const fault = index < 0 ? undefined : faults.splice(index, 1)[0].fault;
    if (fault === "lost") await answer(request, url.pathname);
    if (typeof fault === "string") return void outgoing.destroy();
    const response = fault?.() ?? (await answer(request, url.pathname));
    outgoing.writeHead(response.status, Object.fromEntries(response.headers)).end(await response.text());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const host = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const env = { DATABRICKS_HOST: host, DATABRICKS_TOKEN: token };

  return Object.assign(state, {
    host,
    token,
    /** What signs a process in to it. */
    env,
    open: (options: WorkspaceOptions = {}) => openWorkspace({ env, ...options }),
    /** Adds routes, which come before the built-in ones. Write their paths as `*` + `/api/…`. */
    use: (...more: RequestHandler[]) => void handlers.unshift(...more),
    /** Spoils the next calls whose path ends in `call`, one for each fault. */
    fail: (call: string, ...each: Fault[]) => void faults.push(...each.map((fault) => ({ call, fault }))),
    writes: () => state.calls.filter((call) => !call.startsWith("GET")),
    close: () => void server.close().closeAllConnections(),
  });
}
