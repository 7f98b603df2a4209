import { chmodSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { http } from "msw";
import { afterEach, beforeEach, describe, expect, test } from "vitest";
import { resolveSettings } from "../../../src/databricks/settings.ts";
import { openWorkspace } from "../../../src/databricks/workspace.ts";
import { folderWith } from "../../support/folder.ts";
import { problemLike } from "../../support/problem.ts";
import { json } from "../../support/workspace/http.ts";
import { type MockWorkspace, startWorkspace, USER } from "../../support/workspace/mock.ts";

const PROFILES = `; written by hand
[DEFAULT]
host = https://default.example.com
token = default-token

[prod]
host = https://prod.example.com
token = prod#token

[bare]
host = https://bare.example.com
`;

const withFile = (text: string) => ({ DATABRICKS_CONFIG_FILE: join(folderWith({ cfg: text }), "cfg") });

function resolve(wanted = {}, env = {}, text = PROFILES) {
  const { host, values } = resolveSettings(wanted, { ...withFile(text), ...env });
  return [host, values.token];
}

describe("which workspace and credentials", () => {
  const PROD = ["https://prod.example.com", "prod#token"];

  test("the named profile, else default_profile, else DEFAULT, from which none inherits", () => {
    expect(resolve()).toEqual(["https://default.example.com", "default-token"]);
    expect(resolve({}, {}, `${PROFILES}[__settings__]\ndefault_profile = prod`)).toEqual(PROD);
    expect(resolve({}, { DATABRICKS_CONFIG_PROFILE: "prod" })).toEqual(PROD);
    expect(resolve({ profile: "prod" }, { DATABRICKS_CONFIG_PROFILE: "bare" })).toEqual(PROD);
    expect(resolve({ profile: "bare" })).toEqual(["https://bare.example.com", undefined]);
  });

  test("the environment comes first, and without a named profile the file is not read", () => {
    expect(resolve({}, { DATABRICKS_HOST: "env.example.com" }, "broken")).toEqual([
      "https://env.example.com",
      undefined,
    ]);
    expect(resolve({ profile: "prod" }, { DATABRICKS_TOKEN: "env-token\n" })).toEqual([PROD[0], "env-token"]);
    const { warnings } = resolveSettings(
      { profile: "prod" },
      { ...withFile(PROFILES), DATABRICKS_HOST: "env.example.com" },
    );
    expect(warnings).toEqual([expect.stringContaining("overrides the host of the profile prod")]);
  });

  test("a configured host picks its profile, and refuses another workspace's credentials", () => {
    expect(resolve({ host: PROD[0] })).toEqual(PROD);
    expect(resolve({ host: "https://new.example.com" })).toEqual(["https://new.example.com", undefined]);
    expect(() => resolve({ host: PROD[0], profile: "bare" })).toThrow(
      problemLike("WRONG_WORKSPACE", /credentials are for https:\/\/bare.*cfg:11/, "another --target or --profile"),
    );
    expect(() => resolve({ host: PROD[0] }, { DATABRICKS_HOST: "dev.example.com" })).toThrow("DATABRICKS_HOST");

    const twice = `${PROFILES}[again]\nhost = ${PROD[0]}`;
    expect(() => resolve({ host: PROD[0] }, {}, twice)).toThrow(
      problemLike("PROFILE_AMBIGUOUS", "prod, again", "--profile"),
    );
    expect(resolve({ host: PROD[0], profile: "prod" }, {}, twice)).toEqual(PROD);
  });

  test.each(
    Object.entries({
      "a BOM": `\ufeff${PROFILES}`,
      CRLF: PROFILES.replaceAll("\n", "\r\n"),
      "trailing spaces and comments": PROFILES.replaceAll("\n", "  \n").replace("#token", "#token # until May"),
      "other letter case": PROFILES.replace("[prod]", "[Prod]").replaceAll("host", "HOST"),
      quotes: PROFILES.replace("prod#token", '"prod#token"'),
      "an address from the browser": PROFILES.replace("prod.example.com", "prod.example.com/jobs/1?o=2#tab"),
    }),
  )("a profile saved with %s", (_, text) => expect(resolve({ profile: "prod" }, {}, text)).toEqual(PROD));

  test("mistakes name the cause and the line, and never the token", () => {
    expect(() => resolve({ profile: "prdo" })).toThrow(
      problemLike("PROFILE_UNKNOWN", "has no profile prdo. Did you mean prod?", "DEFAULT, prod, bare"),
    );
    expect(() => resolve({}, {}, "[DEFAULT]\ndapi123456")).toThrow(
      problemLike("PROFILE_INVALID", /cfg:2: expected `key = value`.$/, "Correct the file"),
    );
    expect(() => resolve({}, {}, "[DEFAULT]\nhost = http://example.com")).toThrow(
      problemLike("HOST_INVALID", /cfg:2: expected a workspace's address/, "Correct the host"),
    );
    expect(() => resolve({}, {}, "")).toThrow("No Databricks workspace is set.");
    const env = { DATABRICKS_HOST: "a.example.com", DATABRICKS_TOKEN: "a-token", DATABRICKS_CLIENT_ID: "id" };
    expect(() => openWorkspace({ env })).toThrow(
      problemLike("AUTH_AMBIGUOUS", "Both a token and", "DATABRICKS_AUTH_TYPE"),
    );
    expect(openWorkspace({ env: { ...env, DATABRICKS_AUTH_TYPE: "pat" } }).authType).toBe("pat");
    expect(() => openWorkspace({ env: { ...env, DATABRICKS_AUTH_TYPE: "azure-msi" } })).toThrow("azure-msi");
  });
});

describe("signing in", () => {
  let mock: MockWorkspace;
  let grants = [];
  let lifetime: number;

  beforeEach(async () => {
    [mock, grants, lifetime] = [await startWorkspace(), [], 3600];
    mock.use(
      http.get("*/oidc/.well-known/oauth-authorization-server", () =>
        json({ token_endpoint: `${mock.host}/oidc/v9/token` }),
      ),
      http.post("*/oidc/v9/token", async ({ request }) => {
        const form = Object.fromEntries(new URLSearchParams(await request.text()));
        const access_token = `oauth-token-${grants.push({ ...form, basic: request.headers.get("Authorization") ?? undefined })}`;
        mock.tokens.clear();
        mock.tokens.add(access_token);
        return json({ access_token, expires_in: lifetime });
      }),
    );
  });
  afterEach(() => mock.close());

  const open = (env) => openWorkspace({ env: { DATABRICKS_HOST: mock.host, ...env } });
  const SECRET = { DATABRICKS_CLIENT_ID: "client", DATABRICKS_CLIENT_SECRET: "client-secret" };

  test("a service principal's secret gives one token for all callers", async () => {
    const workspace = open(SECRET);
    expect(await Promise.all([workspace.userName(), workspace.token(), workspace.uninterrupted().token()])).toEqual([
      USER,
      "oauth-token-1",
      "oauth-token-1",
    ]);
    const basic = `Basic ${btoa("client:client-secret")}`;
    expect(grants).toEqual([{ grant_type: "client_credentials", scope: "all-apis", basic }]);
  });

  test("a token that is about to end is renewed", async () => {
    lifetime = 30;
    const workspace = open(SECRET);
    expect([await workspace.token(), await workspace.token()]).toEqual(["oauth-token-1", "oauth-token-2"]);
  });

  test("a refused secret is not repeated", async () => {
    mock.fail("/token", () => json({ error: "invalid_client", error_description: "Bad client-secret" }, 401));
    await expect(open(SECRET).userName()).rejects.toThrow(/^Signing in failed.*invalid_client: Bad \*\*\*$/);
  });

  const exchange = (subject_token: string) => ({
    grant_type: "urn:ietf:params:oauth:grant-type:token-exchange",
    subject_token_type: "urn:ietf:params:oauth:token-type:jwt",
    scope: "all-apis",
    client_id: "client",
    subject_token,
  });

  test.each([
    [{}, "HOST/oidc/v9/token"],
    [{ DATABRICKS_ACCOUNT_ID: "account" }, "account"],
    [{ DATABRICKS_ACCOUNT_ID: "account", DATABRICKS_TOKEN_AUDIENCE: "chosen" }, "chosen"],
  ])("GitHub's identity token is exchanged (%j)", async (env, audience) => {
    mock.use(
      http.get("*/github", ({ request }) =>
        json({ value: `${request.headers.get("Authorization")} ${[...new URL(request.url).searchParams.values()]}` }),
      ),
    );
    const github = {
      ACTIONS_ID_TOKEN_REQUEST_URL: `${mock.host}/github?v=2`,
      ACTIONS_ID_TOKEN_REQUEST_TOKEN: "runner",
    };
    expect(await open({ DATABRICKS_CLIENT_ID: "client", ...github, ...env }).userName()).toBe(USER);
    expect(grants).toEqual([exchange(`Bearer runner 2,${audience.replace("HOST", mock.host)}`)]);
  });

  test("so is another CI's, from a variable or a file", async () => {
    await open({ DATABRICKS_CLIENT_ID: "client", DATABRICKS_OIDC_TOKEN_ENV: "JWT", JWT: "from-variable" }).token();
    const file = join(folderWith({ jwt: "from-file\n" }), "jwt");
    await open({ DATABRICKS_CLIENT_ID: "client", DATABRICKS_OIDC_TOKEN_FILEPATH: file }).token();
    expect(grants).toEqual([exchange("from-variable"), exchange("from-file")]);
  });

  test("a host of many workspaces names its account's issuer and audience, and a profile its scopes", async () => {
    const metadata = { oidc_endpoint: `${mock.host}/oidc/accounts/{account_id}`, account_id: "a1" };
    mock.fail("/oidc/.well-known/oauth-authorization-server", () => json({}, 404));
    mock.use(
      http.get("*/.well-known/databricks-config", () => json(metadata)),
      http.get("*/oidc/accounts/a1/.well-known/oauth-authorization-server", () =>
        json({ token_endpoint: `${mock.host}/oidc/v9/token` }),
      ),
      http.get("*/github", ({ request }) => json({ value: new URL(request.url).searchParams.get("audience") })),
    );
    const github = { ACTIONS_ID_TOKEN_REQUEST_URL: `${mock.host}/github`, ACTIONS_ID_TOKEN_REQUEST_TOKEN: "runner" };
    const signIn = (lines: string, env = {}) =>
      openWorkspace({
        env: { ...withFile(`[DEFAULT]\nhost = ${mock.host}\nclient_id = client\n${lines}`), ...env },
      }).userName();
    await signIn("workspace_id = none", github);
    expect(mock.requests.at(-1)?.headers.has("X-Databricks-Workspace-Id")).toBe(false);
    await signIn("audience = chosen", github);
    await signIn(`scopes = sql, jobs\ndatabricks_id_token_filepath = ${join(folderWith({ jwt: "from-file" }), "jwt")}`);
    expect(grants).toEqual([exchange("a1"), exchange("chosen"), { ...exchange("from-file"), scope: "sql jobs" }]);
  });

  function fakeCli(script: string) {
    const path = join(folderWith({ databricks: `#!/bin/sh\necho "$@" >> "$0.calls"\n${script}` }), "databricks");
    chmodSync(path, 0o755);
    return path;
  }

  test("a `databricks auth login` session is asked once, by profile or by host", async () => {
    const cli = fakeCli(
      `echo '{"access_token": "${mock.token}", "token_type": "Bearer", "expiry": "2999-01-01T00:00:00.123456+01:00"}'`,
    );
    const env = withFile(`[me]\nhost = ${mock.host}\nauth_type = databricks-cli\ndatabricks_cli_path = ${cli}`);
    const workspace = openWorkspace({ profile: "me", env });
    expect([await workspace.userName(), await workspace.token()]).toEqual([USER, mock.token]);
    await open({ DATABRICKS_CLI_PATH: cli }).token();
    expect(readFileSync(`${cli}.calls`, "utf8")).toBe(`auth token --profile me\nauth token --host ${mock.host}\n`);
  });

  test("an ended session, and no credentials at all, say how to sign in", async () => {
    await expect(
      open({ DATABRICKS_CLI_PATH: fakeCli("echo token expired >&2; exit 1") }).token(),
    ).rejects.toMatchObject({
      message: expect.stringContaining("token expired"),
      hint: `Run \`databricks auth login --host ${mock.host}\`.`,
    });
    const missing = join(folderWith(), "databricks");
    await expect(open({ DATABRICKS_CLI_PATH: missing }).token()).rejects.toMatchObject({ code: "NO_CREDENTIALS" });
  });
});
