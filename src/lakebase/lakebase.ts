import type { Pg } from "../sql/postgres.ts";
/**
 * One Postgres session, in UTC. Values go in as parameters; int8, numeric and times come back as text.
 * coldtier's own code sends only `Pg`; a program that has a `Project` may send any text.
 */
export interface Connection<Text extends string = Pg> {
  query<Row = Record<string, unknown>>(text: Text, values?: readonly unknown[]): Promise<Row[]>;
  /** Several statements, without parameters. */
  script(text: Text): Promise<void>;
  /** Feeds COPY's text format into `target`, which is `table (columns)`, already quoted. */
  copy(target: Text, data: AsyncIterable<string | Uint8Array>): Promise<void>;
}

/** Lakebase, any other Postgres, or PGlite standing in for one. */
export interface Lakebase {
  /** False for PGlite, which has one session: calls of `withConnection` then share it. */
  readonly hasSessions: boolean;
  /** Runs `work` on a session of its own. Its transaction, locks, settings and temporary tables end with it. */
  withConnection<T>(work: (connection: Connection<string>) => Promise<T>): Promise<T>;
  close(): Promise<void>;
}
