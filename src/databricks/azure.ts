import { messageOf } from "../errors.ts";
import { rememberSecret } from "../secrets.ts";
import { redirectOf } from "./http.ts";
import { grant, type Token } from "./oauth.ts";
import { type AuthSettings, required } from "./settings.ts";
import { askProgram } from "./token-command.ts";

// Signing in with Microsoft Entra ID.

/** Azure Databricks' own application id, the same in every tenant. */
const DATABRICKS = "2ff814a6-3304-4ab8-85cb-cd0e6f879c1d";

const PUBLIC = { zone: ".azuredatabricks.net", login: "login.microsoftonline.com", management: "core.windows.net" };
const CLOUDS = [
  PUBLIC,
  { zone: ".databricks.azure.us", login: "login.microsoftonline.us", management: "core.usgovcloudapi.net" },
  { zone: ".databricks.azure.cn", login: "login.chinacloudapi.cn", management: "core.chinacloudapi.cn" },
];

const cloudOf = (host: string) => CLOUDS.find(({ zone }) => new URL(host).hostname.endsWith(zone));

export const isAzure = ({ host, values }: AuthSettings) => Boolean(cloudOf(host) ?? values.azure_workspace_resource_id);

/** A workspace's login page redirects to its tenant's. */
async function tenantOf({ host, values }: AuthSettings): Promise<string | undefined> {
  return (
    values.azure_tenant_id ??
    (await redirectOf(new URL("/aad/auth", host)))?.pathname.match(/^\/(\w[\w.-]*)\/oauth2/)?.[1]
  );
}

const resourceHeader = ({ values: { azure_workspace_resource_id: id } }: AuthSettings): Record<string, string> =>
  id ? { "X-Databricks-Azure-Workspace-Resource-Id": id } : {};

export async function azureSecret(settings: AuthSettings): Promise<Token> {
  const { login, management } = cloudOf(settings.host) ?? PUBLIC;
  const form = {
    grant_type: "client_credentials",
    client_id: required(settings.values.azure_client_id, "ARM_CLIENT_ID"),
    client_secret: required(settings.values.azure_client_secret, "ARM_CLIENT_SECRET"),
  };
  const tenant = required(await tenantOf(settings), "ARM_TENANT_ID");
  const url = new URL(`https://${login}/${encodeURIComponent(tenant)}/oauth2/token`);
  const token = await grant(url, { ...form, resource: DATABRICKS });
  // With this, a principal that may manage the workspace in Azure need not have been added to it.
  const manager = await grant(url, { ...form, resource: `https://management.${management}/` });
  const headers = {
    "X-Databricks-Azure-SP-Management-Token": rememberSecret(String(manager.value)),
    ...resourceHeader(settings),
  };
  return { value: token.value, expiresAt: Math.min(token.expiresAt, manager.expiresAt), headers };
}

export async function azureCli(settings: AuthSettings): Promise<Token> {
  const tenant = await tenantOf(settings);
  const ask = (flags: string[]) =>
    askProgram(settings, {
      title: "Azure CLI",
      program: "az",
      args: ["account", "get-access-token", "--resource", DATABRICKS, "--output", "json", ...flags],
      login: ["az login", ...flags].join(" "),
    });
  // A session under a managed identity has its own tenant, and refuses to be told one.
  const { accessToken, expires_on, expiresOn } = await ask(tenant ? ["--tenant", tenant] : []).catch((error) =>
    /Tenant shouldn't be specified/i.test(messageOf(error)) ? ask([]) : Promise.reject(error),
  );
  // Before version 2.54 it gives only the local time.
  const expiresAt = Number(expires_on) * 1000 || Date.parse(String(expiresOn));
  return { value: accessToken, expiresAt, headers: resourceHeader(settings) };
}
