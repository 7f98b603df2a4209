import type { ErrorCode } from "./error-codes.ts";
import { redact } from "./secrets.ts";

/** `failed`: the work could not be done. `usage`: wrong arguments or configuration. `check`: a guard or check objected. */
export type ErrorKind = "failed" | "usage" | "check";

export const EXIT_CODES = { failed: 1, usage: 2, check: 3 } as const satisfies Record<ErrorKind, number>;

/** An error as plain data: what `--json` prints, and what results hold for a table that did not go through. */
export interface Problem {
  /** Stable, for programs to match on. */
  code: ErrorCode;
  kind: ErrorKind;
  /** The cause. */
  message: string;
  /** The next step. */
  hint?: string | undefined;
  table?: string | undefined;
}

export class ColdtierError extends Error implements Problem {
  override readonly name = "ColdtierError";
  readonly code: ErrorCode;
  readonly kind: ErrorKind;
  readonly hint: string | undefined;
  readonly table: string | undefined;

  constructor(problem: Omit<Problem, "kind"> & { kind?: ErrorKind; cause?: unknown }) {
    super(redact(problem.message), { cause: problem.cause });
    this.code = problem.code;
    this.kind = problem.kind ?? "failed";
    this.hint = problem.hint && redact(problem.hint);
    this.table = problem.table;
  }

  toJSON(): Problem {
    return { code: this.code, kind: this.kind, message: this.message, hint: this.hint, table: this.table };
  }
}

export function messageOf(error: unknown): string {
  if (error instanceof AggregateError && !error.message) return error.errors.map(messageOf).join("; ");
  // Some drivers throw objects that have a message without being an Error.
  return redact(String((error as { message?: unknown } | undefined)?.message ?? error));
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is ColdtierError {
  return error instanceof ColdtierError && codes.includes(error.code);
}

export function toProblem(error: unknown, table?: string): Problem {
  if (error instanceof ColdtierError) return { ...error.toJSON(), table: error.table ?? table };
  if (error instanceof Error && error.name === "AbortError") {
    return { code: "INTERRUPTED", kind: "failed", message: "Interrupted.", hint: "Run it again to finish.", table };
  }
  const hint = "Run it again with --verbose to see the last statement.";
  return { code: "UNEXPECTED", kind: "failed", message: messageOf(error), hint, table };
}

/** The exit code for several outcomes: a failure outranks a wrong setting, which outranks a guard. */
export function exitCodeFor(problems: readonly (Problem | undefined)[]): number {
  const codes = problems.flatMap((problem) => (problem ? [EXIT_CODES[problem.kind]] : []));
  return codes.length === 0 ? 0 : Math.min(...codes);
}
