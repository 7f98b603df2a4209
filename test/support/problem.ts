import { expect } from "vitest";
import type { ErrorCode } from "../../src/error-codes.ts";

const having = (text: string | RegExp) =>
  typeof text === "string" ? expect.stringContaining(text) : expect.stringMatching(text);

/** Matches an error or a result's problem by its code, the cause in its message and the next step in its hint. */
export const problemLike = (code: ErrorCode, cause: string | RegExp, nextStep: string | RegExp) =>
  expect.objectContaining({ code, message: having(cause), hint: having(nextStep) });
