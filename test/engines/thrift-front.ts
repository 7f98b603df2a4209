import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { createRequire } from "node:module";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { promisify } from "node:util";
import { selfSigned } from "../support/certificate.ts";
import { LOOPBACK, type Service } from "./processes.ts";

const require = createRequire(import.meta.url);
const thrift = require("thrift");
const service = require("@databricks/sql/thrift/TCLIService");

const SPARK_PROTOCOL = 9;
const COLUMN_BASED = 1;
const CALLS = [
  "OpenSession",
  "CloseSession",
  "ExecuteStatement",
  "GetOperationStatus",
  "GetResultSetMetadata",
  "FetchResults",
  "CancelOperation",
  "CloseOperation",
];

/** The id of a warehouse whose administrator has kept the old defaults. */
export const OLD_FASHIONED = "01dfa5410ed";
const OLD_SETTINGS = {
  "set:hiveconf:spark.sql.ansi.enabled": "false",
  "set:hiveconf:spark.sql.legacy.timeParserPolicy": "LEGACY",
};

/** Lets the Databricks driver, which speaks only HTTPS and its own variant of the protocol, reach Spark's server. */
export async function startFront(folder: string, sparkPort: number): Promise<Service> {
  const [key, certificate] = [join(folder, "front.key"), join(folder, "front.crt")];
  const pair = selfSigned([LOOPBACK, "localhost"]);
  writeFileSync(key, pair.key);
  writeFileSync(certificate, pair.cert);

  // Spark serves a connection's calls one at a time, and ends a session with the connection that opened it.
  const connections = [];
  const idle = [];
  function connect() {
    const connection = thrift.createConnection(LOOPBACK, sparkPort, {});
    connection.on("error", (error) => console.error(`Lost Spark: ${error.message}`));
    connections.push(connection);
    return thrift.createClient(service, connection);
  }

  const forward = (call: string, configuration: object) => async (request) => {
    const client = idle.pop() ?? connect();
    if (call === "OpenSession") Object.assign(request, { client_protocol: SPARK_PROTOCOL, configuration });
    const reply = await promisify(client[call]).call(client, request);
    idle.push(client);
    if (call === "GetResultSetMetadata") {
      reply.resultFormat = COLUMN_BASED;
      // Spark counts columns from 0, and the driver from 1.
      for (const column of reply.schema?.columns ?? []) column.position += 1;
    }
    return reply;
  };
  const [usual, old] = [{}, OLD_SETTINGS].map(
    (settings) => new service.Processor(Object.fromEntries(CALLS.map((call) => [call, forward(call, settings)]))),
  );

  const token = `test-token-${randomUUID()}`;
  const server = createServer(pair, async (request, response) => {
    const body = await buffer(request).catch(() => undefined);
    if (!body || !request.url?.startsWith("/sql/")) return void response.writeHead(404).end();
    if (request.headers.authorization !== `Bearer ${token}`) return void response.writeHead(401).end();
    thrift.TBufferedTransport.receiver((input) => {
      const output = new thrift.TBufferedTransport(undefined, (reply) => response.end(reply));
      (request.url?.endsWith(OLD_FASHIONED) ? old : usual).process(
        new thrift.TBinaryProtocol(input),
        new thrift.TBinaryProtocol(output),
      );
    })(body);
  });
  server.keepAliveTimeout = 0;
  await once(server.listen(0, LOOPBACK), "listening");

  return {
    env: {
      DATABRICKS_HOST: `https://${LOOPBACK}:${(server.address() as AddressInfo).port}`,
      DATABRICKS_TOKEN: token,
      DATABRICKS_WAREHOUSE_ID: "0123456789abcdef",
      NODE_EXTRA_CA_CERTS: certificate,
    },
    async stop() {
      server.close().closeAllConnections();
      for (const connection of connections) connection.end();
    },
  };
}
