import { expect, onTestFinished, test, vi } from "vitest";
import { noticePrinter, withNotices } from "../../../src/cli/notices.ts";

function watch(isTTY: boolean, steps: [milliseconds: number, done: number][]) {
  vi.stubEnv("TERM", "xterm");
  let [output, now] = ["", 0];
  const stream = { isTTY, columns: 80, hasColors: () => false, write: (text: string) => (output += text) };
  const notify = noticePrinter({}, stream as never, () => now);
  for (const [time, done] of steps) {
    now = time;
    notify({ kind: "progress", label: "metrics", done, total: 100_000, unit: "rows" });
  }
  return output;
}

const STEPS: [number, number][] = [
  [0, 0],
  [50, 500],
  [1000, 10_000],
  [5000, 50_000],
  [10_000, 100_000],
];

test("on a terminal, progress is a bar with the rate and the time left, drawn over itself", () => {
  expect(watch(true, STEPS).split("\n\x1b[A\r\x1b[J")).toEqual([
    "[--------------------] 0 of 100,000 rows",
    "[##------------------] 10,000 of 100,000 rows, 10,000/s, 9 s left",
    "[##########----------] 50,000 of 100,000 rows, 10,000/s, 5 s left",
    "metrics: 100,000 of 100,000 rows, 10,000/s\n",
  ]);
});

test("elsewhere it is a plain line every few seconds", () => {
  expect(watch(false, STEPS).split("\n")).toEqual([
    "metrics: 0 of 100,000 rows",
    "metrics: 50,000 of 100,000 rows, 10,000/s, 5 s left",
    "metrics: 100,000 of 100,000 rows, 10,000/s",
    "",
  ]);
});

test("without a terminal, a long step is not silent", async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  let output = "";
  const stream = { write: (text: string) => (output += text) };
  const work = async (notify) => {
    await vi.advanceTimersByTimeAsync(20_000);
    notify({ kind: "step", table: "metrics", message: "loading" });
    await vi.advanceTimersByTimeAsync(70_000);
  };
  await withNotices({}, work, stream as never);
  await vi.advanceTimersByTimeAsync(60_000);
  expect(output.split("\n")).toEqual([
    "metrics: loading",
    "Still working, after 50s. Last: metrics: loading",
    "Still working, after 80s. Last: metrics: loading",
    "",
  ]);
});
