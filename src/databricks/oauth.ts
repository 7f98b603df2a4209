import { isPrivateChannel } from "../config/host.ts";
import { ColdtierError, hasCode } from "../errors.ts";
import { requestJson } from "./http.ts";
import { type AuthSettings, authProblem, required } from "./settings.ts";

export interface Token {
  value: string | undefined;
  expiresAt: number;
  /** Further headers for the workspace's REST API. */
  headers?: Record<string, string>;
}

export interface Issuer {
  tokenEndpoint: URL;
  /** What another provider's identity token has to be meant for. */
  audience: string;
  scope: string;
}

interface HostMetadata {
  oidc_endpoint?: string;
  account_id?: string;
  workspace_id?: string;
  token_federation_default_oidc_audiences?: string[];
}

/** Where a host's OAuth tokens come from. One that serves many workspaces has an issuer for each account. */
export async function findIssuer({ host, values }: AuthSettings): Promise<Issuer> {
  const secure = (address: string | undefined) => {
    if (address && URL.canParse(address) && isPrivateChannel(new URL(address))) return new URL(address);
    throw authProblem(
      "HOST_INVALID",
      `${host} names no HTTPS endpoint for OAuth tokens.`,
      "Check the workspace's host.",
    );
  };
  // Older hosts do not have this page.
  const asked = { method: "GET", url: new URL("/.well-known/databricks-config", host), once: true } as const;
  const metadata = await requestJson<HostMetadata>(asked).catch((): HostMetadata => ({}));
  const account = values.account_id ?? metadata.account_id;
  const root = () =>
    (metadata.oidc_endpoint || `${host}/oidc`).replace("{account_id}", () =>
      required(account, "DATABRICKS_ACCOUNT_ID"),
    );
  const url = secure(values.discovery_url ?? `${root().replace(/\/+$/, "")}/.well-known/oauth-authorization-server`);
  const tokenEndpoint = secure((await requestJson<{ token_endpoint?: string }>({ method: "GET", url })).token_endpoint);

  const [advertised] = metadata.token_federation_default_oidc_audiences ?? [];
  const ofAccount = metadata.workspace_id ? values.account_id : account;
  return {
    tokenEndpoint,
    audience: values.token_audience ?? advertised ?? ofAccount ?? tokenEndpoint.href,
    scope: (values.scopes?.match(/[^\s,]+/g) ?? ["all-apis"]).join(" "),
  };
}

export async function grant(
  url: URL,
  form: Record<string, string>,
  headers: Record<string, string> = {},
): Promise<Token> {
  const asked = Date.now();
  try {
    const request = { method: "POST", url, body: new URLSearchParams(form), headers: async () => headers } as const;
    const reply = await requestJson<{ access_token?: string; expires_in?: number | string }>(request);
    return { value: reply.access_token, expiresAt: asked + Number(reply.expires_in) * 1000 };
  } catch (cause) {
    if (!hasCode(cause, "WORKSPACE_DENIED", "WORKSPACE_FAILED")) throw cause;
    const hint = "Check the client id, its secret or federation policy, and that it is added to this workspace.";
    throw new ColdtierError({ code: "WORKSPACE_DENIED", message: `Signing in failed. ${cause.message}`, hint, cause });
  }
}
