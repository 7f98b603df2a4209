// The maintenance job's entry, which jobs/maintain.py starts. Its argument is the descriptor of a socket to that launcher.
import { Socket } from "node:net";
import { resolve } from "node:path";
import { createInterface } from "node:readline";
import pLimit from "p-limit";
import { CONFIG_FILE } from "../config/load.ts";
import { borrowWorkspace } from "../databricks/workspace.ts";
import { ColdtierError, toProblem } from "../errors.ts";
import type { CarriedConfig } from "../jobs/maintenance.ts";
import { type MaintainResult, maintain } from "../maintain/maintain.ts";
import { withProjectIn } from "../open.ts";
import { rememberSecret } from "../secrets.ts";
import { maintainOutput, pageOf } from "./maintain.ts";
import { withNotices } from "./notices.ts";
import { jsonOf, print } from "./terminal.ts";

interface Task extends Record<"host" | "warehouse" | "tables" | "wait", string> {
  workspaceId: string | number | null;
  config: CarriedConfig;
}

const launcher = new Socket({ fd: Number(process.argv[2]) });
const answers = createInterface({ input: launcher })[Symbol.asyncIterator]();
const inTurn = pLimit(1);
// Without its launcher it has no credentials, and nobody to tell. A pass may be killed at any point.
const giveUp = () => process.exit(1);
launcher.on("close", giveUp).on("error", giveUp);

const ask = <T>(request: unknown): Promise<T> =>
  inTurn(async () => {
    launcher.write(`${jsonOf(request)}\n`);
    return JSON.parse((await answers.next()).value);
  });

async function signIn() {
  const { Authorization = "", ...headers } = await ask<Record<string, string>>("credentials");
  for (const value of Object.values(headers)) rememberSecret(value);
  return { value: rememberSecret(Authorization.replace(/^Bearer /, "")), headers, expiresAt: 0 };
}

function parseTables(text: string): string[] {
  if (!text.trimStart().startsWith("[")) return text.split(",").flatMap((name) => name.trim() || []);
  try {
    return (JSON.parse(text) as unknown[]).map(String);
  } catch {
    const hint = 'Write a,b or ["a", "b"], or leave it empty for every table.';
    throw new ColdtierError({ code: "JOB_PARAMETER", kind: "usage", message: "`tables` is not a list.", hint });
  }
}

const { host, workspaceId, warehouse, tables, wait, config: carried } = await ask<Task>("task");
const config = {
  ...carried,
  // The lock file that a pass writes beside it goes with the launcher's folder.
  path: resolve(CONFIG_FILE),
  lakehouse: { ...carried.lakehouse, warehouseId: warehouse },
  tables: new Map(Object.entries(carried.tables)),
};
const workspace = borrowWorkspace({ host: new URL(host).origin, workspaceId: workspaceId?.toString() }, signIn, {});

const { result, lines, problems } = await withNotices({}, async (onNotice) => {
  const pass = await withProjectIn(workspace, { config, onNotice }, (project) =>
    maintain(project, { tables: parseTables(tables), wait: wait.trim() || undefined }),
  ).catch((error): MaintainResult => ({ dryRun: false, tables: [], problems: [toProblem(error)] }));
  return maintainOutput(pass, onNotice);
});

// `maintain --remote` finds the result by how this line begins.
process.stdout.write(`{"tables": ${jsonOf(result.tables)}, "problems": ${jsonOf(result.problems)}, "dryRun": false}\n`);
print(process.stdout, lines);
const mayPass = problems.length > 0 && problems.every(({ kind }) => kind === "failed");
await ask({ message: pageOf(problems), may_pass: mayPass });
launcher.off("close", giveUp).end();
