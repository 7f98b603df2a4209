import type { EndpointConfig } from "../config/config.ts";
import type { Workspace } from "../databricks/workspace.ts";
import { ColdtierError, hasCode } from "../errors.ts";
import { retrying } from "../retry.ts";
import { rememberSecret } from "../secrets.ts";
import type { Lakebase } from "./lakebase.ts";
import { openPostgres } from "./postgres.ts";

export const DEFAULT_DATABASE = "databricks_postgres";

const WAKE_ATTEMPTS = 6;
/** How a compute that has scaled to zero turns a client away while it starts. */
const WAKING = /^(57P03|08\w{3}|ECONNRESET|ECONNREFUSED|ETIMEDOUT)\b|terminated unexpectedly|compute node/i;

interface Endpoint {
  status?: { hosts?: { host?: string } };
}

/** Lakebase as the caller's Databricks identity. Each connection gets a credential of its own, over verified TLS. */
export async function openEndpoint(
  workspace: Workspace,
  { endpoint, database = DEFAULT_DATABASE }: EndpointConfig,
  { trace, signal }: { trace?: (statement: string) => void; signal?: AbortSignal | undefined } = {},
): Promise<Lakebase> {
  const [host, user] = await Promise.all([hostOf(workspace, endpoint), workspace.userName()]);
  // Cleaning up after Ctrl-C needs connections too.
  const issuer = workspace.uninterrupted();
  const postgres = await openPostgres(
    async () => {
      const { token } = await issuer.post<{ token: string }>("/api/2.0/postgres/credentials", { endpoint });
      return { host, user, database, password: rememberSecret(token), ssl: { rejectUnauthorized: true } };
    },
    { trace },
  );

  return {
    ...postgres,
    async withConnection(work) {
      let connected = false;
      const attempt = () =>
        postgres.withConnection((connection) => {
          connected = true;
          return work(connection);
        });
      function shouldRetry({ error }: { error: Error }) {
        if (connected || !hasCode(error, "LAKEBASE_UNREACHABLE")) return false;
        const { code, message } = error.cause as { code?: string; message?: string };
        if (code === "28P01") throw roleMissing(error, user);
        return WAKING.test(`${code} ${message}`);
      }
      return retrying(attempt, { retries: WAKE_ATTEMPTS - 1, minTimeout: 250, shouldRetry, signal });
    },
  };
}

/** The direct host. The pooled one would not keep a session's locks and settings. */
async function hostOf(workspace: Workspace, endpoint: string): Promise<string> {
  const { status } = await workspace.get<Endpoint>(`/api/2.0/postgres/${endpoint}`);
  if (status?.hosts?.host) return status.hosts.host;
  throw new ColdtierError({
    code: "LAKEBASE_UNREACHABLE",
    message: `The Lakebase endpoint ${endpoint} has no host.`,
    hint: "Check that it is enabled and has finished starting, then run it again.",
  });
}

/** Lakebase answers for a role that does not exist as it does for a wrong password. */
function roleMissing({ code, message, cause }: ColdtierError, user: string): ColdtierError {
  const hint = `The credential is new, so ${user} probably has no role on this branch. Add one with databricks_create_role.`;
  return new ColdtierError({ code, message, hint, cause });
}
