import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import type { AddressInfo } from "node:net";
import { dirname, join } from "node:path";
import { onTestFinished } from "vitest";
import { setting } from "../lake.ts";
import type { MockWorkspace } from "./mock.ts";

/** One address for the mock's REST API and for Spark as its warehouse. Both take the mock's tokens, and no others. */
export async function startWorkspaceFront(mock: MockWorkspace, onRequest: (token: string) => void) {
  // Spark's own front has a certificate for this address, with its key beside it.
  const certFile = setting("NODE_EXTRA_CA_CERTS");
  const tls = { cert: readFileSync(certFile), key: readFileSync(join(dirname(certFile), "front.key")) };
  const server = https.createServer(tls, (request, response) => {
    const token = String(request.headers.authorization).replace("Bearer ", "");
    const isSql = request.url?.startsWith("/sql/");
    if (isSql && !mock.tokens.has(token)) return void response.writeHead(401).end();
    onRequest(token);
    const headers = { ...request.headers, ...(isSql && { authorization: `Bearer ${setting("DATABRICKS_TOKEN")}` }) };
    const url = `${isSql ? setting("DATABRICKS_HOST") : mock.host}${request.url}`;
    const onward = (isSql ? https : http).request(url, { method: request.method, headers }, (reply) =>
      reply.pipe(response.writeHead(Number(reply.statusCode), reply.headers)),
    );
    request.pipe(onward.on("error", () => response.destroy()));
  });
  server.keepAliveTimeout = 0;
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return { host: `https://127.0.0.1:${(server.address() as AddressInfo).port}`, certFile };
}
