import { roughly } from "../duration.ts";
import type { Notice } from "../project.ts";
import { type Line, print, Styled } from "./terminal.ts";

type Progress = Extract<Notice, { kind: "progress" }>;

const BAR_WIDTH = 20;
const MILLISECONDS_BETWEEN = { terminal: 100, log: 5000 };
/** Clears the line and what follows. A bar leaves the cursor at its start, so whatever is printed next replaces it. */
const ERASE = "\r\x1b[J";

/** One statement can take an hour, and a silent log looks like a hung job. */
const MILLISECONDS_OF_SILENCE = 30_000;

/** Runs `work` with a printer of notices. Whenever it has long been silent, it says that it is still at its last step. */
export async function withNotices<T>(
  flags: { verbose?: boolean | undefined },
  work: (onNotice: (notice: Notice) => void) => Promise<T>,
  stream: NodeJS.WriteStream = process.stderr,
): Promise<T> {
  const printNotice = noticePrinter(flags, stream);
  const startedAt = Date.now();
  let last = "";
  const beat = () =>
    printNotice({ kind: "step", message: `Still working, after ${roughly((Date.now() - startedAt) / 1000)}${last}` });
  // On a terminal it could be a prompt that waits.
  const heart = stream.isTTY ? undefined : setInterval(beat, MILLISECONDS_OF_SILENCE).unref();
  try {
    return await work((notice) => {
      if (notice.kind === "progress" || notice.kind === "step") {
        const text = notice.kind === "progress" ? `${notice.label}: ${figures(notice, 0)}` : withTable(notice);
        last = `. Last: ${text.split("\n", 1)[0]}`;
        heart?.refresh();
      }
      printNotice(notice);
    });
  } finally {
    clearInterval(heart);
  }
}

const withTable = ({ table, message }: { table?: string | undefined; message: string }) =>
  table ? `${table}: ${message}` : message;

/** Prints notices to stderr. Statements show only with --verbose. Progress is a bar on a terminal, and lines elsewhere. */
export function noticePrinter(
  { verbose }: { verbose?: boolean | undefined },
  stream: NodeJS.WriteStream = process.stderr,
  now: () => number = Date.now,
): (notice: Notice) => void {
  const isTerminal = stream.isTTY && process.env.TERM !== "dumb";
  // Several tables may be at work at once.
  const tasks = new Map<string, { total: number; startedAt: number; doneAtStart: number; shownAt: number }>();
  let hasBar = false;

  function show(line: Line): void {
    if (hasBar) stream.write(ERASE);
    hasBar = false;
    print(stream, [line]);
  }

  function progress(notice: Progress): void {
    const { label, done, total } = notice;
    let task = tasks.get(label);
    if (task?.total !== total || done < task.doneAtStart) {
      task = { total, startedAt: now(), doneAtStart: done, shownAt: -Infinity };
      tasks.set(label, task);
    }
    const isOver = done >= total;
    if (!isOver && now() - task.shownAt < MILLISECONDS_BETWEEN[isTerminal ? "terminal" : "log"]) return;
    task.shownAt = now();
    const text = figures(notice, ((done - task.doneAtStart) * 1000) / (now() - task.startedAt));
    if (isOver) tasks.delete(label);
    if (isOver || !isTerminal) {
      show(`${label}: ${text}`);
      return;
    }
    const bar = "#".repeat(Math.floor((BAR_WIDTH * done) / total)).padEnd(BAR_WIDTH, "-");
    // A line that wrapped could not be drawn over.
    show(`[${bar}] ${text}`.slice(0, (stream.columns || 80) - 1));
    stream.write("\x1b[A");
    hasBar = true;
  }

  return (notice) => {
    if (notice.kind === "statement") {
      if (verbose) show([new Styled(`-- ${notice.engine}\n${notice.text}`, "dim")]);
    } else if (notice.kind === "progress") {
      progress(notice);
    } else {
      const text = withTable(notice);
      show(notice.kind === "warning" ? [new Styled("warning: ", "yellow"), text] : text);
    }
  };
}

function figures({ done, total, unit }: Progress, perSecond: number): string {
  const whole = (amount: number) => Math.round(amount).toLocaleString("en-US");
  const amount = `${whole(done)} of ${whole(total)} ${unit}`;
  if (!(perSecond > 0 && Number.isFinite(perSecond))) return amount;
  const seconds = Math.ceil((total - done) / perSecond);
  const left = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
  return `${amount}, ${whole(perSecond)}/s${done < total ? `, ${left} left` : ""}`;
}
