import type { Config } from "./config/config.ts";
import type { Workspace } from "./databricks/workspace.ts";
import type { Lakebase } from "./lakebase/lakebase.ts";
import type { Lakehouse } from "./lakehouse/lakehouse.ts";

/** What happens on the way to a result. The CLI prints these to stderr. */
export type Notice =
  | { kind: "step" | "warning"; message: string; table?: string | undefined }
  | { kind: "progress"; label: string; done: number; total: number; unit: string }
  | { kind: "statement"; engine: "lakehouse" | "lakebase" | "workspace"; text: string };

/** A configuration and its connections, which open on first use. Every feature takes one. */
export interface Project {
  readonly config: Config;
  /** The `--config` and `--profile` that it was opened with, for the commands that messages suggest. */
  readonly opened?: { config?: string | undefined; profile?: string | undefined };
  /** Set off by Ctrl-C. Work stops at the next safe point. */
  readonly signal?: AbortSignal | undefined;
  lakehouse(): Promise<Lakehouse>;
  /** Fails with a configuration error where `config.lakebase` is absent. */
  lakebase(): Promise<Lakebase>;
  /** Fails with a usage error where no workspace or no credentials are set. */
  workspace(): Promise<Workspace>;
  notify(notice: Notice): void;
}
