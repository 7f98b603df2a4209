import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { folderWith } from "./folder.ts";
import { setting } from "./lake.ts";
import type { MockWorkspace } from "./workspace/mock.ts";

const RUNTIME = fileURLToPath(new URL("runtime.py", import.meta.url));

/** Serverless compute for the mock's maintenance job, with a token that `renew` replaces. */
export function openCompute(mock: MockWorkspace, { host = mock.host, env = {} } = {}) {
  const [folder, temporary] = [folderWith(), folderWith()];
  const tokenFile = join(folder, "token");
  const tokens: string[] = [];
  function renew() {
    const token = `task-${randomUUID()}`;
    tokens.push(token);
    mock.tokens.add(token);
    writeFileSync(`${tokenFile}.new`, token);
    renameSync(`${tokenFile}.new`, tokenFile);
  }
  renew();

  /** Returns the task's output, or fails with its exception, as the Jobs API has them. */
  async function run({ spark_python_task: { python_file, parameters } }) {
    const file = join(folder, "task.py");
    writeFileSync(file, String(mock.files.get(python_file)));
    const options = { env: { PATH: process.env.PATH, HOME: folder, TMPDIR: temporary, ...env } };
    const task = promisify(execFile)(
      setting("COLDTIER_TEST_PYTHON"),
      [RUNTIME, host, tokenFile, file, ...parameters],
      options,
    );
    const { stdout } = await task.catch(({ stdout: logs, stderr }) => {
      throw Object.assign(new Error(/^ColdtierError: (.*)/ms.exec(stderr)?.[1].trimEnd() ?? stderr), { logs });
    });
    return stdout;
  }
  return { run, renew, tokens, temporary };
}
