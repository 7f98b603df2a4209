import { execFile } from "node:child_process";
import { readFile } from "node:fs/promises";
import { promisify } from "node:util";
import { isPrivateChannel } from "../config/host.ts";
import { ColdtierError, hasCode, messageOf } from "../errors.ts";
import { rememberSecret } from "../secrets.ts";
import { requestJson } from "./http.ts";
import { type AuthSettings, authProblem } from "./settings.ts";

interface Token {
  value: string | undefined;
  expiresAt: number;
}

type Method = (settings: AuthSettings) => Promise<Token>;

const RENEW_BEFORE_MS = 60_000;

/** By the names that `auth_type` gives them. */
const METHODS: Record<string, Method> = {
  pat: async ({ values }) => ({ value: required(values.token, "DATABRICKS_TOKEN"), expiresAt: Infinity }),

  async "oauth-m2m"(settings) {
    const { client_id, client_secret } = settings.values;
    const pair = [required(client_id, "DATABRICKS_CLIENT_ID"), required(client_secret, "DATABRICKS_CLIENT_SECRET")];
    const headers = { Authorization: `Basic ${rememberSecret(Buffer.from(pair.join(":")).toString("base64"))}` };
    return grant(await tokenEndpoint(settings), { grant_type: "client_credentials" }, headers);
  },

  "github-oidc": federated(async ({ env, values }, endpoint) => {
    const name = "ACTIONS_ID_TOKEN_REQUEST_URL, which GitHub sets for a job with `permissions: id-token: write`";
    const url = new URL(required(env.ACTIONS_ID_TOKEN_REQUEST_URL, name));
    url.searchParams.set("audience", values.token_audience ?? values.account_id ?? endpoint.href);
    const bearer = rememberSecret(required(env.ACTIONS_ID_TOKEN_REQUEST_TOKEN, "ACTIONS_ID_TOKEN_REQUEST_TOKEN"));
    const headers = async () => ({ Authorization: `Bearer ${bearer}` });
    return (await requestJson<{ value: string }>({ method: "GET", url, headers })).value;
  }),

  "env-oidc": federated(async ({ env, values }) => {
    const name = values.oidc_token_env ?? "DATABRICKS_OIDC_TOKEN";
    return required(env[name], name);
  }),

  "file-oidc": federated(async ({ values }) =>
    readFile(required(values.oidc_token_filepath, "DATABRICKS_OIDC_TOKEN_FILEPATH"), "utf8").catch((error) => {
      throw authProblem("NO_CREDENTIALS", `Cannot read the OIDC token: ${messageOf(error)}`);
    }),
  ),

  async "databricks-cli"({ host, profile, values, env }) {
    const which = profile === undefined ? ["--host", host] : ["--profile", profile];
    const login = `Run \`databricks auth login ${which.join(" ")}\`.`;
    const { stdout } = await promisify(execFile)(values.cli_path ?? "databricks", ["auth", "token", ...which], {
      env,
      timeout: 60_000,
    }).catch((error: { code?: unknown; stderr?: string }) => {
      throw error.code === "ENOENT"
        ? authProblem("NO_CREDENTIALS", `Found no credentials for ${host}, and no Databricks CLI to ask for some.`)
        : authProblem(
            "NO_CREDENTIALS",
            `The Databricks CLI has no session for ${host}: ${error.stderr?.trim()}`,
            login,
          );
    });
    try {
      const { access_token, expiry } = JSON.parse(stdout);
      return { value: access_token, expiresAt: Date.parse(expiry) };
    } catch {
      // The parser's message would quote the output.
      throw authProblem("NO_CREDENTIALS", "`databricks auth token` printed no JSON.", "Upgrade the Databricks CLI.");
    }
  },
};

export function chooseMethod({ values, env }: AuthSettings): string {
  const { auth_type, token, client_id, client_secret } = values;
  if (auth_type) {
    if (Object.hasOwn(METHODS, auth_type.toLowerCase())) return auth_type.toLowerCase();
    const hint = `Use one of ${Object.keys(METHODS).join(", ")}.`;
    throw authProblem("AUTH_UNSUPPORTED", `coldtier cannot sign in with auth_type ${auth_type}.`, hint);
  }
  if (token && (client_id || client_secret)) {
    const hint = "Unset one, or choose with DATABRICKS_AUTH_TYPE (pat or oauth-m2m).";
    throw authProblem("AUTH_AMBIGUOUS", "Both a token and a service principal's credentials are set.", hint);
  }
  if (token) return "pat";
  if (client_secret) return "oauth-m2m";
  if (env.ACTIONS_ID_TOKEN_REQUEST_URL && client_id) return "github-oidc";
  if (env[values.oidc_token_env ?? "DATABRICKS_OIDC_TOKEN"]) return "env-oidc";
  if (values.oidc_token_filepath) return "file-oidc";
  return client_id ? "oauth-m2m" : "databricks-cli";
}

/** Hands out the current token, and renews it shortly before it ends. Callers that overlap share one renewal. */
export function tokenSource(settings: AuthSettings, method: string): () => Promise<string> {
  let current = { value: "", expiresAt: 0 };
  let renewal: Promise<string> | undefined;

  async function renew(): Promise<string> {
    const { value, expiresAt } = await (METHODS[method] as Method)(settings);
    // fetch would quote a token that is not fit for a header.
    if (typeof value !== "string" || !/^[\x21-\x7e]+$/.test(value)) {
      throw authProblem(
        "NO_CREDENTIALS",
        `The token from ${method} is empty, or holds a space or a special character.`,
      );
    }
    current = { value: rememberSecret(value), expiresAt };
    return value;
  }

  return async () => {
    if (Date.now() < current.expiresAt - RENEW_BEFORE_MS) return current.value;
    renewal ??= renew().finally(() => {
      renewal = undefined;
    });
    return renewal;
  };
}

function required(value: string | undefined, name: string): string {
  if (value) return value;
  throw authProblem("NO_CREDENTIALS", `Signing in needs ${name}.`);
}

/** Exchanges another provider's identity token for a Databricks one. */
function federated(identify: (settings: AuthSettings, endpoint: URL) => Promise<string>): Method {
  return async (settings) => {
    const endpoint = await tokenEndpoint(settings);
    const form = {
      grant_type: "urn:ietf:params:oauth:grant-type:token-exchange",
      subject_token: rememberSecret(String(await identify(settings, endpoint)).trim()),
      subject_token_type: "urn:ietf:params:oauth:token-type:jwt",
      ...(settings.values.client_id ? { client_id: settings.values.client_id } : {}),
    };
    return grant(endpoint, form, {});
  };
}

async function tokenEndpoint({ host }: AuthSettings): Promise<URL> {
  const url = new URL("/oidc/.well-known/oauth-authorization-server", host);
  const { token_endpoint = "" } = await requestJson<{ token_endpoint?: string }>({ method: "GET", url });
  if (URL.canParse(token_endpoint) && isPrivateChannel(new URL(token_endpoint))) return new URL(token_endpoint);
  throw authProblem("HOST_INVALID", `${host} names no HTTPS endpoint for OAuth tokens.`, "Check the workspace's host.");
}

async function grant(url: URL, form: Record<string, string>, headers: Record<string, string>): Promise<Token> {
  const body = new URLSearchParams({ ...form, scope: "all-apis" });
  const asked = Date.now();
  try {
    const request = { method: "POST", url, body, headers: async () => headers } as const;
    const reply = await requestJson<{ access_token?: string; expires_in?: number }>(request);
    return { value: reply.access_token, expiresAt: asked + Number(reply.expires_in) * 1000 };
  } catch (cause) {
    if (!hasCode(cause, "WORKSPACE_DENIED", "WORKSPACE_FAILED")) throw cause;
    const hint = "Check the client id, its secret or federation policy, and that it is added to this workspace.";
    throw new ColdtierError({ code: "WORKSPACE_DENIED", message: `Signing in failed. ${cause.message}`, hint, cause });
  }
}
