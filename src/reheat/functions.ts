import { ColdtierError, type ErrorKind, messageOf, type Problem } from "../errors.ts";
import type { Connection } from "../lakebase/lakebase.ts";
import type { Column, ColumnType } from "../sql/types.ts";

// What the functions of the `coldtier` schema return, as far as a mover reads it. It passes the rest on untouched.

/** Enough to claim a ChronoTable. */
export interface Target {
  table: string;
  parent: number;
}

export interface Source extends Target {
  version: number | null;
  carried: (Column & { uuid: boolean })[];
  direct: boolean;
  time: { origins: Column[] };
}

export type Filter =
  | { any: Filter[] }
  | { all: Filter[] }
  | { column: string; type: ColumnType; test: ">=" | "<" | "in"; values: string[] };

export interface Chunk {
  from: string;
  to: string;
  filter?: Filter;
  partial?: boolean;
  rows?: number;
  textBytes?: number;
  estimatedBytes?: number | null;
  leasedRows?: number;
  action: "load" | "reload" | "renew" | "skip" | "evict" | "compare" | "keep";
  reason: string;
  /** Its rows must be staged before it can advance. */
  loads?: boolean;
  expiresAt?: string | null;
  problem?: Problem;
}

export interface Stage {
  table: string;
  columns: string[];
}

export interface Step {
  stage?: Stage | undefined;
  waitSeconds?: number;
  statement?: string;
  done?: true;
  expiresAt?: string;
}

interface Results {
  prepare_session: true;
  find_chronotable: Target;
  describe: Source;
  request: { from: string; to: string; filter: Filter };
  chunks: Chunk[];
  plan: { chunks: Chunk[]; warnings: string[] };
  claim: boolean;
  release: boolean;
  sweep: string[];
  leftovers: string[];
  stage: Stage;
  seal: Stage;
  advance: Step;
  leased_tables: Target[];
  due: Chunk[];
  with_filters: Chunk[];
  plan_eviction: Chunk[];
}

/** Calls a function of the `coldtier` schema. They all take and return JSON. */
export type Call = <Name extends keyof Results>(name: Name, ...values: unknown[]) => Promise<Results[Name]>;

export function callerOn(connection: Connection): Call {
  return async (name, ...values) => {
    const parameters = values.map((_, index) => `$${index + 1}::text::jsonb`).join(", ");
    const statement = `SELECT coldtier.${name}(${parameters}) AS result`;
    const texts = values.map((value) => JSON.stringify(value));
    const [row] = await connection.query(statement, texts).catch(throwPostgresFailure);
    return row?.result as never;
  };
}

const FAILURES = [
  { pattern: /^(22|23)/, code: "VALUE_REFUSED", hint: "Nothing of this chunk was attached." },
  { pattern: /^(55P03|40P01)/, code: "LOCK_BUSY", hint: "Another transaction holds a lock. Run it again." },
  { pattern: /^42501/, code: "LAKEBASE_DENIED", hint: "`coldtier doctor` lists the privileges that are missing." },
  {
    pattern: /^(08|57P0|ECONN|EPIPE|ETIMEDOUT)|Connection terminated|not queryable|Premature close/,
    code: "LAKEBASE_UNREACHABLE",
    hint: "Run it again. Finished chunks are not loaded again.",
  },
];

export function throwPostgresFailure(cause: unknown): never {
  if (cause instanceof ColdtierError || (cause instanceof Error && cause.name === "AbortError")) throw cause;
  const { code: state, detail, hint } = cause as { code?: string; detail?: string; hint?: string };
  if (state === "CT000") {
    const [kind, code] = String(detail).split(" ") as [ErrorKind, string];
    throw new ColdtierError({ kind, code, message: messageOf(cause), hint, cause });
  }
  const known = FAILURES.find(({ pattern }) => pattern.test(state ?? messageOf(cause)));
  throw new ColdtierError({
    code: known?.code ?? "LAKEBASE_FAILED",
    message: `Postgres answered: ${messageOf(cause)}${detail ? ` (${detail})` : ""}`,
    hint: known?.hint ?? "Mend the cause and run it again. Finished chunks are not loaded again.",
    cause,
  });
}
