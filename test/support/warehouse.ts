import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:https";
import { createRequire } from "node:module";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { Binary, Table, tableToIPC, Utf8, vectorFromArray } from "apache-arrow";
import { onTestFinished } from "vitest";
import { openWarehouse, type WarehouseOptions } from "../../src/lakehouse/warehouse.ts";
import { certificate } from "./certificate.ts";

const require = createRequire(import.meta.url);
const thrift = require("thrift");
const service = require("@databricks/sql/thrift/TCLIService");
const {
  TProtocolVersion,
  TSparkRowSetType,
  TTypeId,
  TOperationState,
} = require("@databricks/sql/thrift/TCLIService_types");

const OK = { statusCode: 0 };
const ROWS_PER_PAGE = 2;

/** A status refuses a call, and `{ after }` gives one once the call has taken effect. `cut` ends a download halfway. */
type Fault = number | { after: number } | "cut";

/** A SQL warehouse and its cloud storage, for the real driver. Every query's result is the one column of `lines`. */
export async function startWarehouse() {
  const state = {
    lines: [] as string[],
    /** Each call's name, or `download`. */
    calls: [] as string[],
    /** The statements that ran, and the form of each result. */
    ran: [] as { statement: string; form: string }[],
    sessions: new Set<string>(),
    /** By the name of a call. */
    faults: {} as Record<string, Fault[]>,
    storage: "",
    linksExpired: false,
  };
  const operations = new Map();
  const files: Uint8Array[] = [];
  const newHandle = () => ({ guid: Buffer.from(randomUUID().replaceAll("-", ""), "hex"), secret: Buffer.alloc(16) });
  const operationOf = ({ operationHandle }) => operations.get(operationHandle.operationId.guid.toString("hex"));
  const arrowOf = (lines: string[], binary: boolean) =>
    tableToIPC(
      new Table({
        line: binary
          ? vectorFromArray(
              lines.map((line) => Buffer.from(line)),
              new Binary(),
            )
          : vectorFromArray(lines, new Utf8()),
      }),
    );
  /** An IPC stream starts with its schema, behind a marker and a length. */
  const split = (stream: Uint8Array) => {
    const bytes = Buffer.from(stream);
    return [bytes.subarray(0, 8 + bytes.readInt32LE(4)), bytes.subarray(8 + bytes.readInt32LE(4), -8)];
  };

  const handlers = {
    OpenSession() {
      const sessionId = newHandle();
      state.sessions.add(sessionId.guid.toString("hex"));
      return { serverProtocolVersion: TProtocolVersion.SPARK_CLI_SERVICE_PROTOCOL_V8, sessionHandle: { sessionId } };
    },
    ExecuteStatement({ sessionHandle, statement, canDownloadResult, canReadArrowResult }) {
      if (!state.sessions.has(sessionHandle.sessionId.guid.toString("hex"))) {
        return { status: { statusCode: 3, errorMessage: "Invalid SessionHandle: SessionHandle [01ef]" } };
      }
      const form = canDownloadResult ? "URL_BASED_SET" : canReadArrowResult ? "ARROW_BASED_SET" : "COLUMN_BASED_SET";
      if (!statement.startsWith("SET")) state.ran.push({ statement, form });
      const operationId = newHandle();
      operations.set(operationId.guid.toString("hex"), {
        form,
        lines: state.lines,
        at: 0,
        binary: /AS BINARY/.test(statement),
      });
      return { operationHandle: { operationId, operationType: 0, hasResultSet: true } };
    },
    GetOperationStatus: () => ({ operationState: TOperationState.FINISHED_STATE, hasResultSet: true }),
    GetResultSetMetadata(request) {
      const { form, binary } = operationOf(request);
      const typeDesc = { types: [{ primitiveEntry: { type: binary ? TTypeId.BINARY_TYPE : TTypeId.STRING_TYPE } }] };
      const schema = { columns: [{ columnName: "line", position: 1, typeDesc }] };
      return { resultFormat: TSparkRowSetType[form], schema, arrowSchema: split(arrowOf(["x"], binary))[0] };
    },
    FetchResults(request) {
      const operation = operationOf(request);
      const { form, binary, at: startRowOffset } = operation;
      const lines = operation.lines.slice(startRowOffset, startRowOffset + ROWS_PER_PAGE);
      operation.at += lines.length;
      const [rowCount, arrow] = [lines.length, arrowOf(lines.length > 0 ? lines : [""], binary)];
      const fileLink = `${state.storage || host}/files/${files.push(arrow) - 1}?se=2030&key=link-secret`;
      const link = { fileLink, expiryTime: Date.now() + 900_000, startRowOffset, rowCount, bytesNum: arrow.length };
      const parts = {
        URL_BASED_SET: { resultLinks: [link] },
        ARROW_BASED_SET: { arrowBatches: [{ batch: split(arrow)[1], rowCount }] },
        COLUMN_BASED_SET: { columns: [{ stringVal: { values: lines, nulls: Buffer.alloc(1) } }] },
      };
      const results = { startRowOffset, rows: [], ...(rowCount > 0 && parts[form]) };
      return { hasMoreRows: operation.at < operation.lines.length, results };
    },
    CancelOperation: () => ({}),
    CloseOperation: () => ({}),
    CloseSession: () => ({}),
  };
  const types = require("@databricks/sql/thrift/TCLIService_types");
  const processor = new service.Processor(
    Object.fromEntries(
      Object.entries(handlers).map(([call, handle]) => [
        call,
        (request) => new types[`T${call}Resp`]({ status: OK, ...handle(request) }),
      ]),
    ),
  );

  const server = createServer(certificate(), async (request, response) => {
    const body = await buffer(request);
    // A Thrift message starts with its version, and its name behind a length.
    const call = request.method === "GET" ? "download" : body.toString("utf8", 8, 8 + body.readInt32BE(4));
    state.calls.push(call);
    const fault = state.faults[call]?.shift();
    if (typeof fault === "number") return void response.writeHead(fault).end();
    if (call === "download") {
      if (state.linksExpired || request.headers.authorization) return void response.writeHead(403).end();
      const file = files[Number(/\d+/.exec(String(request.url)))];
      response.writeHead(200, { "Content-Length": file.length });
      return void (fault ? response.write(file.subarray(0, 50), () => response.socket?.end()) : response.end(file));
    }
    thrift.TBufferedTransport.receiver((input) => {
      const send = (reply) => (typeof fault === "object" ? response.writeHead(fault.after).end() : response.end(reply));
      processor.process(
        new thrift.TBinaryProtocol(input),
        new thrift.TBinaryProtocol(new thrift.TBufferedTransport(undefined, send)),
      );
    })(body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const host = `https://127.0.0.1:${(server.address() as AddressInfo).port}`;
  onTestFinished(() => void server.close().closeAllConnections());

  return Object.assign(state, {
    host,
    async open({ address = host, ...options }: WarehouseOptions & { address?: string } = {}) {
      const lakehouse = await openWarehouse({ host: address, token: async () => "mock-token" }, "abc", options);
      onTestFinished(() => lakehouse.close());
      return lakehouse;
    },
  });
}
