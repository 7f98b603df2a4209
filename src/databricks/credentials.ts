import { readFile } from "node:fs/promises";
import { ColdtierError, hasCode, messageOf } from "../errors.ts";
import { rememberSecret } from "../secrets.ts";
import { azureCli, azureSecret, isAzure } from "./azure.ts";
import { requestJson } from "./http.ts";
import { findIssuer, grant, type Token } from "./oauth.ts";
import { type AuthSettings, authProblem, required } from "./settings.ts";
import { askProgram } from "./token-command.ts";

type Method = (settings: AuthSettings) => Promise<Token>;

const RENEW_BEFORE_MS = 60_000;

/** By the names that `auth_type` gives them. */
const METHODS: Record<string, Method> = {
  pat: async ({ values }) => ({ value: required(values.token, "DATABRICKS_TOKEN"), expiresAt: Infinity }),

  async "oauth-m2m"(settings) {
    const { client_id, client_secret } = settings.values;
    const pair = [required(client_id, "DATABRICKS_CLIENT_ID"), required(client_secret, "DATABRICKS_CLIENT_SECRET")];
    const headers = { Authorization: `Basic ${rememberSecret(Buffer.from(pair.join(":")).toString("base64"))}` };
    const { tokenEndpoint, scope } = await findIssuer(settings);
    return grant(tokenEndpoint, { grant_type: "client_credentials", scope }, headers);
  },

  "github-oidc": federated(async ({ env }, audience) => {
    const name = "ACTIONS_ID_TOKEN_REQUEST_URL, which GitHub sets for a job with `permissions: id-token: write`";
    const url = new URL(required(env.ACTIONS_ID_TOKEN_REQUEST_URL, name));
    url.searchParams.set("audience", audience);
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

  "databricks-cli": (settings) =>
    databricksCli(settings).catch((error) =>
      settings.values.auth_type || !hasCode(error, "NO_CREDENTIALS")
        ? Promise.reject(error)
        : lastResort(settings, error),
    ),

  "azure-client-secret": azureSecret,
  "azure-cli": azureCli,
};

async function databricksCli(settings: AuthSettings): Promise<Token> {
  const { host, profile, values } = settings;
  const which = profile === undefined ? ["--host", host] : ["--profile", profile];
  const { access_token, expiry } = await askProgram(settings, {
    title: "Databricks CLI",
    program: values.cli_path ?? "databricks",
    args: ["auth", "token", ...which],
    login: `databricks auth login ${which.join(" ")}`,
  });
  return { value: access_token, expiresAt: Date.parse(String(expiry)) };
}

/** With no method named and no Databricks session: what Databricks' SDKs would try next. */
async function lastResort(settings: AuthSettings, first: ColdtierError): Promise<Token> {
  const { values } = settings;
  const others = {
    "a user name and password": values.password,
    "a metadata service": values.metadata_service_url,
    "an Azure managed identity": /^(true|1)$/i.test(values.azure_use_msi ?? ""),
    "Google credentials": values.google_credentials ?? values.google_service_account,
  };
  const [other] = Object.entries(others).find(([, isSet]) => isSet) ?? [];
  if (!isAzure(settings)) throw other ? unsupported(other) : first;
  return azureCli(settings).catch((second) => {
    if (other) throw unsupported(other);
    throw new ColdtierError({ ...first.toJSON(), message: `${first.message} ${messageOf(second)}` });
  });
}

function unsupported(method: string): ColdtierError {
  const hint = `Set auth_type or DATABRICKS_AUTH_TYPE to one of ${Object.keys(METHODS).join(", ")}, with its credentials.`;
  return authProblem("AUTH_UNSUPPORTED", `Signing in with ${method} is not supported.`, hint);
}

export function chooseMethod(settings: AuthSettings): string {
  const { values, env } = settings;
  const { auth_type, token, client_id, client_secret } = values;
  if (auth_type) {
    if (Object.hasOwn(METHODS, auth_type.toLowerCase())) return auth_type.toLowerCase();
    throw unsupported(`auth_type ${auth_type}`);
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
  if (values.azure_client_secret && isAzure(settings)) return "azure-client-secret";
  if (client_id && env.SYSTEM_OIDCREQUESTURI) throw unsupported("Azure DevOps' own OIDC flow");
  return client_id ? "oauth-m2m" : "databricks-cli";
}

export type Credential = Token & { value: string };

/** Hands out the current token, and renews it shortly before it ends. Callers that overlap share one renewal. */
export function tokenSource(settings: AuthSettings, method: string): () => Promise<Credential> {
  let current: Credential = { value: "", expiresAt: 0 };
  let renewal: Promise<Credential> | undefined;

  async function renew(): Promise<Credential> {
    const { value, ...rest } = await (METHODS[method] as Method)(settings);
    // An HTTP client would quote a token that is not fit for a header.
    if (typeof value !== "string" || !/^[\x21-\x7e]+$/.test(value)) {
      throw authProblem(
        "NO_CREDENTIALS",
        `The token from ${method} is empty, or holds a space or a special character.`,
      );
    }
    current = { value: rememberSecret(value), ...rest };
    return current;
  }

  return async () => {
    if (Date.now() < current.expiresAt - RENEW_BEFORE_MS) return current;
    renewal ??= renew().finally(() => {
      renewal = undefined;
    });
    return renewal;
  };
}

/** Exchanges another provider's identity token for a Databricks one. */
function federated(identify: (settings: AuthSettings, audience: string) => Promise<string>): Method {
  return async (settings) => {
    const { tokenEndpoint, audience, scope } = await findIssuer(settings);
    const form = {
      grant_type: "urn:ietf:params:oauth:grant-type:token-exchange",
      subject_token: rememberSecret(String(await identify(settings, audience)).trim()),
      subject_token_type: "urn:ietf:params:oauth:token-type:jwt",
      ...(settings.values.client_id ? { client_id: settings.values.client_id } : {}),
    };
    return grant(tokenEndpoint, { ...form, scope });
  };
}
