import { type ChildProcess, execFileSync, type SpawnOptions, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, openSync, readFileSync } from "node:fs";
import { type AddressInfo, connect, createServer } from "node:net";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";

export const LOOPBACK = "127.0.0.1";

/** Where downloads are kept between runs. Git ignores it. */
export const ENGINES_FOLDER =
  process.env.COLDTIER_ENGINES_FOLDER ?? fileURLToPath(new URL("../../.engines", import.meta.url));
mkdirSync(ENGINES_FOLDER, { recursive: true });

/** A running server, and the variables through which tests find it. */
export interface Service {
  env: Record<string, string>;
  stop(): Promise<void>;
}

export function runTool(command: string, args: string[], need: string) {
  try {
    execFileSync(command, args, { stdio: ["ignore", "inherit", "inherit"] });
  } catch (cause) {
    throw new Error(`${command} failed. This step needs ${need}.`, { cause });
  }
}

export async function freePort() {
  const server = createServer().listen(0, LOOPBACK);
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  server.close();
  return port;
}

/** Starts a server with its output in `log`, and returns once it listens on `port`. */
export async function startServer(
  command: string,
  args: string[],
  options: SpawnOptions & { log: string; port: number },
) {
  const output = openSync(options.log, "w");
  const child = spawn(command, args, { ...options, stdio: ["ignore", output, output] });
  await once(child, "spawn");
  for (let attempt = 0; attempt < 1200 && isRunning(child); attempt++) {
    if (await isListening(options.port)) return child;
    await setTimeout(250);
  }
  await stopServer(child, "SIGKILL");
  throw new Error(`${command} did not start:\n${readFileSync(options.log, "utf8").slice(-4000)}`);
}

export async function stopServer(child: ChildProcess, signal: NodeJS.Signals) {
  if (!isRunning(child)) return;
  child.kill(signal);
  await once(child, "exit");
}

const isRunning = (child: ChildProcess) => child.exitCode === null && child.signalCode === null;

function isListening(port: number) {
  const socket = connect(port, LOOPBACK);
  return once(socket, "connect")
    .then(
      () => true,
      () => false,
    )
    .finally(() => socket.destroy());
}
