import { onTestFinished } from "vitest";
import { wordsOf } from "./advice.ts";
import { folderWith } from "./folder.ts";
import { runInProcess } from "./in-process.ts";

/** Makes a new folder the working one until the test ends. The result runs a command line there, on what its coldtier.yml names. */
export function enterFolder(files: Parameters<typeof folderWith>[0] = {}) {
  const home = process.cwd();
  process.chdir(folderWith(files));
  onTestFinished(() => process.chdir(home));
  return async (line: string) => {
    const { status, stdout, stderr } = await runInProcess(wordsOf(line));
    return { code: status, output: stdout + stderr };
  };
}
