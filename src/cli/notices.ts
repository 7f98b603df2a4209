import type { Notice } from "../project.ts";
import { print, Styled } from "./terminal.ts";

/** Prints notices to stderr. Statements show only with --verbose. */
export function noticePrinter({ verbose }: { verbose?: boolean | undefined }): (notice: Notice) => void {
  return (notice) => {
    if (notice.kind === "statement") {
      if (verbose) print(process.stderr, [[new Styled(`-- ${notice.engine}\n${notice.text}`, "dim")]]);
    } else if (notice.kind === "progress") {
      print(process.stderr, [`${notice.label}: ${notice.done} of ${notice.total} ${notice.unit}`]);
    } else {
      const text = notice.table ? `${notice.table}: ${notice.message}` : notice.message;
      print(process.stderr, [notice.kind === "warning" ? [new Styled("warning: ", "yellow"), text] : text]);
    }
  };
}
