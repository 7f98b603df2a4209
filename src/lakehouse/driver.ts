import type { ClientRequest } from "node:http";
import type { DBSQLClient } from "@databricks/sql";
import { type Patience, patiently } from "../databricks/patience.ts";
import { proxyAgent } from "../databricks/proxy.ts";
import { ColdtierError, messageOf } from "../errors.ts";
import { lakehouseFailure } from "./failure.ts";

// Databricks' driver, with what it lacks: proxies, patience with a busy warehouse, and notice of a broken download.

export interface WarehouseAccess {
  /** The workspace's origin: `https://name.cloud.databricks.com`. */
  host: string;
  workspaceId?: string | undefined;
  /** Asked before every request, so it should cache. */
  token(): Promise<string>;
}

/** How rows arrive: as Thrift's columns, as Arrow from the warehouse, or as Arrow that may come from cloud storage. */
export type ResultForm = "columns" | "arrow" | "links";

type Driver = Awaited<ReturnType<DBSQLClient["getDriver"]>>;
type Page = Awaited<ReturnType<Driver["fetchResults"]>>["results"];

const DOWNLOAD_SILENCE_MS = 30_000;

export async function connectDriver(
  { host, workspaceId, token }: WarehouseAccess,
  { warehouseId, form, signal }: { warehouseId: string; form: ResultForm; signal: AbortSignal | undefined },
) {
  const { DBSQLClient } = await import("@databricks/sql");
  // The driver's own logger writes to stdout, which is for results.
  const client = new DBSQLClient({ logger: { log() {} } });
  client.on("error", () => {});
  // By default it holds ten result files in memory at once.
  const results = {
    arrowEnabled: form !== "columns",
    useCloudFetch: form === "links",
    cloudFetchConcurrentDownloads: 2,
  };
  Object.assign(client.getConfig(), results, { retryDelayMin: 100, retryMaxAttempts: 7 });
  const { hostname, port } = new URL(host);
  await client.connect({
    host: hostname,
    port: Number(port || 443),
    path: `/sql/1.0/warehouses/${warehouseId}${workspaceId ? `?o=${workspaceId}` : ""}`,
    authType: "custom",
    provider: { authenticate: async () => ({ Authorization: `Bearer ${await token()}` }) },
    userAgentEntry: "coldtier",
    telemetryEnabled: false,
  });
  const agent = proxyAgent(watchRequest);
  // Its own option for a proxy knows no NO_PROXY. Downloads ask the provider for an agent, and Thrift has taken one already.
  const provider = await client.getConnectionProvider();
  provider.getAgent = async () => agent;
  (await provider.getThriftConnection()).config.agent = agent;
  retryWhileBusy(await client.getDriver(), signal);
  return { client, close: () => client.close().finally(() => agent.destroy()) };
}

/** The driver listens for errors on the request alone, and would wait for ever on a body that breaks off. */
function watchRequest(request: ClientRequest): void {
  request.on("response", (response) => response.on("error", (error) => request.emit("error", error)));
  if (request.method !== "GET") return;
  const giveUp = () => request.destroy(Object.assign(new Error("no answer"), { code: "ETIMEDOUT" }));
  const connecting = setTimeout(giveUp, DOWNLOAD_SILENCE_MS).unref();
  request.on("response", () => clearTimeout(connecting)).setTimeout(DOWNLOAD_SILENCE_MS, giveUp);
}

/** A 429 or a 503 means that the request was turned away, so even a statement can be sent again. */
function retryWhileBusy(driver: Driver, signal: AbortSignal | undefined): void {
  const patience: Patience = {
    passes: (error) => /(HTTP status code|^Hive driver): (429|503)/.test(messageOf(error)),
    retryAfter: (error) => (error as { response?: { headers?: Headers } }).response?.headers?.get("retry-after"),
    signal,
  };
  const send = <T>(call: (attempt: number) => Promise<T>) => patiently(call, patience);

  const plain: Driver = Object.getPrototypeOf(driver);
  const received = new WeakMap<object, number>();
  driver.openSession = (request) => send(() => plain.openSession.call(driver, request));
  driver.getOperationStatus = (request) => send(() => plain.getOperationStatus.call(driver, request));
  driver.getResultSetMetadata = (request) => send(() => plain.getResultSetMetadata.call(driver, request));
  driver.executeStatement = async (request) => {
    const reply = await send(() => plain.executeStatement.call(driver, request));
    if (reply.operationHandle) received.set(reply.operationHandle, rowsIn(reply.directResults?.resultSet?.results));
    return reply;
  };
  // A gateway may give its 503 after the warehouse has moved on to the next page.
  driver.fetchResults = (request) =>
    send(async (attempt) => {
      const reply = await plain.fetchResults.call(driver, request);
      const before = received.get(request.operationHandle) ?? 0;
      const start = (reply.results?.resultLinks?.[0] ?? reply.results)?.startRowOffset;
      if (attempt > 1 && Number(start) !== before) throw new Error("a page of the result was lost on its way");
      received.set(request.operationHandle, before + rowsIn(reply.results));
      return reply;
    });
}

function rowsIn(page: Page): number {
  const parts = [...(page?.arrowBatches ?? []), ...(page?.resultLinks ?? [])];
  const column: { values: unknown[] } | undefined = Object.values(page?.columns?.[0] ?? {}).find(Boolean);
  return parts.reduce((sum, { rowCount }) => sum + Number(rowCount), column?.values.length ?? 0);
}

/** The session had ended before the statement was sent. */
export const isSessionGone = (error: unknown) =>
  /Invalid SessionHandle|Session\b.{0,80}\b(is closed|has expired|not found|does not exist)/i.test(messageOf(error));

/** Sorts whatever the driver throws. */
export function driverFailure(error: unknown): Error {
  const { response, payload } = error as {
    response?: { displayMessage?: string; errorMessage?: string };
    /** Only a download's error has this: the last of its attempts. */
    payload?: { code?: string; message?: string; request?: { url: string }; response?: { status: number } };
  };
  const status = payload?.response?.status ?? /^CloudFetch HTTP error (\d+)/.exec(messageOf(error))?.[1];
  // Its message for a failed statement is generic; the server's is in the response that it carries.
  if (!payload && !status)
    return lakehouseFailure(error, response?.displayMessage || response?.errorMessage || messageOf(error));

  // A link is a credential, so nothing that holds one is kept.
  const host = /https?:\/\/([\w.:-]+)/.exec(payload?.request?.url ?? payload?.message ?? "")?.[1];
  return new ColdtierError({
    code: "STORAGE_UNREACHABLE",
    message: `The warehouse left its result in cloud storage${host ? ` (${host})` : ""}, and this machine cannot download it: ${status ? `HTTP ${status}` : (payload?.code ?? "no answer")}.`,
    hint: "Open the firewall or the proxy to the workspace's storage. Or set `cloud_fetch: false` under `lakehouse` in the configuration, to have the warehouse send the rows itself.",
  });
}
