import { createInterface } from "node:readline/promises";
import type { Ask } from "../setup/discover.ts";
import { print } from "./terminal.ts";

export const onTerminal = () => Boolean(process.stdin.isTTY && process.stderr.isTTY);

/** Ctrl-C and Ctrl-D reject with an AbortError. */
async function answer(prompt: string): Promise<string> {
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  const closed = new AbortController();
  terminal.once("close", () => closed.abort());
  try {
    return (await terminal.question(prompt, { signal: closed.signal })).trim();
  } finally {
    terminal.close();
  }
}

export const ask: Ask = async (question, choices) => {
  print(process.stderr, [question, ...choices.map(({ label }, index) => `  ${index + 1}. ${label}`)]);
  for (;;) {
    const choice = choices[Number(await answer(`Enter 1 to ${choices.length}: `)) - 1];
    if (choice) return choice.value;
  }
};

export async function confirm(question: string): Promise<boolean> {
  return /^y(es)?$/i.test(await answer(`${question} [y/N] `));
}
