import { homedir } from "node:os";
import { join } from "node:path";
import type { WorkspaceConfig } from "../config/config.ts";
import { HOST_FORM, parseHost, type WorkspaceAddress } from "../config/host.ts";
import type { ErrorCode } from "../error-codes.ts";
import { ColdtierError } from "../errors.ts";
import { rememberSecret } from "../secrets.ts";
import { sameName, suggestion } from "../text.ts";
import { type Profile, readProfiles } from "./profiles.ts";

/** A profile's keys. Each has an environment variable: the one in `VARIABLES`, else `DATABRICKS_` and the key in capitals. */
const KEYS = [
  ...(["host", "workspace_id", "account_id", "warehouse_id", "auth_type", "token", "cli_path"] as const),
  ...([
    "client_id",
    "client_secret",
    "scopes",
    "discovery_url",
    "token_audience",
    "oidc_token_env",
    "oidc_token_filepath",
  ] as const),
  ...([
    "azure_client_id",
    "azure_client_secret",
    "azure_tenant_id",
    "azure_workspace_resource_id",
    "azure_use_msi",
  ] as const),
  ...(["password", "google_credentials", "google_service_account", "metadata_service_url"] as const),
] as const;

type Key = (typeof KEYS)[number];
type Values = { [key in Key]?: string | undefined };

const VARIABLES: Partial<Record<string, string>> = {
  azure_client_id: "ARM_CLIENT_ID",
  azure_client_secret: "ARM_CLIENT_SECRET",
  azure_tenant_id: "ARM_TENANT_ID",
  azure_use_msi: "ARM_USE_MSI",
  azure_workspace_resource_id: "DATABRICKS_AZURE_RESOURCE_ID",
  google_credentials: "GOOGLE_CREDENTIALS",
};

/** What the Databricks CLI calls these keys in a profile. Either name will do. */
const OTHER_NAMES: Values = {
  token_audience: "audience",
  oidc_token_filepath: "databricks_id_token_filepath",
  cli_path: "databricks_cli_path",
};

export type Environment = Readonly<Record<string, string | undefined>>;

export interface AuthSettings extends WorkspaceAddress {
  /** The profile that was read, if any. */
  profile: string | undefined;
  values: Values;
  env: Environment;
  warnings: string[];
}

const SIGN_IN_HINT =
  "Run `databricks auth login --host <workspace>`, pass --profile, or set DATABRICKS_HOST with DATABRICKS_TOKEN " +
  "(or with DATABRICKS_CLIENT_ID and DATABRICKS_CLIENT_SECRET).";

export function required(value: string | undefined, name: string): string {
  if (value) return value;
  throw authProblem("NO_CREDENTIALS", `Signing in needs ${name}.`);
}

export function authProblem(code: ErrorCode, message: string, hint = SIGN_IN_HINT): ColdtierError {
  return new ColdtierError({ code, kind: "usage", message, hint });
}

/** Finds the workspace and the credentials as Databricks' tools do: each from the environment, else from a profile. */
export function resolveSettings(wanted: WorkspaceConfig, env: Environment): AuthSettings {
  const fromEnv = (key: string) => env[VARIABLES[key] ?? `DATABRICKS_${key.toUpperCase()}`]?.trim() || undefined;
  const path = fromEnv("config_file")?.replace(/^~(?=[/\\])/, homedir()) ?? join(homedir(), ".databrickscfg");
  const name = wanted.profile ?? fromEnv("config_profile");
  const envSuffices = ["host", "token", "client_id", "client_secret"].some(fromEnv);
  const profile = name === undefined && envSuffices ? undefined : chooseProfile(path, name, wanted.host);

  const fromProfile = (key = "") => profile?.values.get(key)?.value || undefined;
  const values: Values = Object.fromEntries(
    KEYS.map((key) => [key, fromEnv(key) ?? fromProfile(OTHER_NAMES[key]) ?? fromProfile(key)]),
  );
  // The Databricks CLI writes this where a login chose no workspace.
  if (sameName(values.workspace_id ?? "", "none")) values.workspace_id = undefined;
  for (const secret of [values.token, values.client_secret, values.azure_client_secret])
    if (secret) rememberSecret(secret);

  const origin = fromEnv("host") ? "DATABRICKS_HOST" : `${path}:${profile?.values.get("host")?.line}`;
  const found = values.host === undefined ? undefined : parseHost(values.host);
  if (values.host && !found)
    throw authProblem("HOST_INVALID", `${origin}: expected ${HOST_FORM}.`, "Correct the host.");
  if (found && wanted.host && found.host !== wanted.host) {
    throw authProblem(
      "WRONG_WORKSPACE",
      `The configuration is for ${wanted.host}, but the credentials are for ${found.host} (${origin}).`,
      "Choose another --target or --profile, or unset the DATABRICKS_* variables.",
    );
  }
  const host = wanted.host ?? found?.host;
  if (!host) {
    const where = profile ? `The profile ${profile.name} in ${path} has no host.` : "No Databricks workspace is set.";
    throw authProblem("NO_CREDENTIALS", where);
  }

  const overridden = profile && hostOf(profile) !== undefined && hostOf(profile) !== host;
  return {
    host,
    workspaceId: wanted.workspaceId ?? values.workspace_id ?? found?.workspaceId,
    profile: profile?.name,
    values,
    env,
    warnings: overridden ? [`DATABRICKS_HOST overrides the host of the profile ${profile.name}: using ${host}.`] : [],
  };
}

function hostOf(profile: Profile): string | undefined {
  return parseHost(profile.values.get("host")?.value ?? "")?.host;
}

function chooseProfile(path: string, name: string | undefined, host: string | undefined): Profile | undefined {
  const sections = readProfiles(path);
  const profiles = sections.filter((section) => section.name !== "__settings__");
  const find = (wanted: string) => {
    const alike = profiles.filter((profile) => sameName(profile.name, wanted));
    return alike.length === 1 ? alike[0] : alike.find((profile) => profile.name === wanted);
  };
  const require = (wanted: string) => {
    const names = profiles.map((profile) => profile.name);
    const profile = find(wanted);
    if (profile) return profile;
    const hint = names.length > 0 ? `Its profiles are ${names.join(", ")}.` : SIGN_IN_HINT;
    throw authProblem("PROFILE_UNKNOWN", `${path} has no profile ${wanted}.${suggestion(wanted, names)}`, hint);
  };
  if (name !== undefined) return require(name);

  const preferred = sections.find((section) => section.name === "__settings__")?.values.get("default_profile")?.value;
  const usual = preferred ? require(preferred) : find("DEFAULT");
  if (host === undefined || (usual && hostOf(usual) === host)) return usual;
  // As for a bundle, a configured host picks the profile that has it.
  const matching = profiles.filter((profile) => hostOf(profile) === host);
  if (matching.length <= 1) return matching[0];
  const names = matching.map((profile) => profile.name).join(", ");
  throw authProblem("PROFILE_AMBIGUOUS", `The profiles ${names} are all for ${host}.`, "Choose one with --profile.");
}
