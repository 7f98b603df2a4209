import { stringify } from "lossless-json";
import type { WorkspaceConfig } from "../config/config.ts";
import type { WorkspaceAddress } from "../config/host.ts";
import { type Credential, chooseMethod, tokenSource } from "./credentials.ts";
import { type HttpRequest, requestJson } from "./http.ts";
import { type AuthSettings, type Environment, resolveSettings } from "./settings.ts";

export type Query = Record<string, string | number | boolean | undefined>;

/**
 * A Databricks workspace's REST API, signed in. Paths start with `/api/`. In a reply, an integer too large for a
 * `number` is text; in a request, write it as a `bigint`.
 *
 * A call fails with one of `WORKSPACE_DENIED`, `WORKSPACE_NOT_FOUND`, `WORKSPACE_UNREACHABLE` or `WORKSPACE_FAILED`,
 * or with a usage error about the credentials.
 */
export interface Workspace {
  readonly host: string;
  readonly workspaceId: string | undefined;
  /** The profile that was read, if any. */
  readonly profile: string | undefined;
  /** The method of signing in, as `auth_type` names it. */
  readonly authType: string;
  /** The warehouse that the environment or the profile names. */
  readonly defaultWarehouseId: string | undefined;
  token(): Promise<string>;
  get<T>(path: string, query?: Query): Promise<T>;
  /** With `once`, a request that may have taken effect is not sent again. */
  post<T>(path: string, body: object, options?: { once?: boolean }): Promise<T>;
  put<T>(path: string, body: object): Promise<T>;
  patch<T>(path: string, body: object): Promise<T>;
  /** The array `field` of every page. */
  list<T>(path: string, field: string, query?: Query): Promise<T[]>;
  /** The caller's e-mail address, or application id. It is also the caller's role in Lakebase. */
  userName(): Promise<string>;
  /** The same workspace, for calls that must go out after the signal has fired. */
  uninterrupted(): Workspace;
}

export interface WorkspaceOptions extends WorkspaceConfig {
  env?: Environment | undefined;
  signal?: AbortSignal | undefined;
  /** Called with the method and path of each call. */
  trace?: ((call: string) => void) | undefined;
  warn?: ((message: string) => void) | undefined;
}

/** Reads the environment and the profile. Nothing is sent until the first call. */
export function openWorkspace(options: WorkspaceOptions = {}): Workspace {
  const settings = resolveSettings(options, options.env ?? process.env);
  for (const warning of settings.warnings) options.warn?.(warning);
  const authType = chooseMethod(settings);
  return client(settings, authType, tokenSource(settings, authType), options);
}

/** A workspace as an identity that another program holds. `signIn` is asked for each request. */
export function borrowWorkspace(
  address: WorkspaceAddress,
  signIn: () => Promise<Credential>,
  options: WorkspaceOptions,
): Workspace {
  return client({ ...address, profile: undefined, values: {} }, "runtime", signIn, options);
}

function client(
  settings: Omit<AuthSettings, "env" | "warnings">,
  authType: string,
  signIn: () => Promise<Credential>,
  options: WorkspaceOptions,
): Workspace {
  const { host, workspaceId, profile } = settings;
  const token = async () => (await signIn()).value;

  function call<T>(method: HttpRequest["method"], path: string, query: Query, body?: object, once?: boolean) {
    const url = new URL(host + path);
    for (const [name, value] of Object.entries(query)) if (value !== undefined) url.searchParams.set(name, `${value}`);
    options.trace?.(`${method} ${url.pathname}${url.search}`);
    const headers = async () => ({
      Authorization: `Bearer ${await token()}`,
      ...(await signIn()).headers,
      ...(body && { "Content-Type": "application/json" }),
      ...(workspaceId && { "X-Databricks-Workspace-Id": workspaceId }),
    });
    return requestJson<T>({ method, url, headers, body: body && stringify(body), once, signal: options.signal });
  }

  let userName: string | undefined;
  return {
    host,
    workspaceId,
    profile,
    authType,
    defaultWarehouseId: settings.values.warehouse_id,
    token,
    get: (path, query = {}) => call("GET", path, query),
    post: (path, body, { once } = {}) => call("POST", path, {}, body, once),
    put: (path, body) => call("PUT", path, {}, body),
    patch: (path, body) => call("PATCH", path, {}, body),

    async list<T>(path: string, field: string, query: Query = {}) {
      const items: T[] = [];
      let page_token: string | undefined;
      do {
        const page = await call<Record<string, unknown>>("GET", path, { ...query, page_token });
        items.push(...((page[field] ?? []) as T[]));
        page_token = page.next_page_token as string | undefined;
      } while (page_token);
      return items;
    },

    async userName() {
      userName ??= (await call<{ userName: string }>("GET", "/api/2.0/preview/scim/v2/Me", {})).userName;
      return userName;
    },

    uninterrupted: () => client(settings, authType, signIn, { ...options, signal: undefined }),
  };
}
