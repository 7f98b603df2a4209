import { ColdtierError, messageOf } from "./errors.ts";

/** Runs `write`, and names `path` if the file system refuses it. */
export function writing(path: string, write: () => void): void {
  try {
    write();
  } catch (cause) {
    throw new ColdtierError({
      code: "WRITE_FAILED",
      message: `Cannot write ${path}: ${messageOf(cause)}`,
      hint: "Check the folder and its permissions, then run it again.",
      cause,
    });
  }
}
