import { chmodSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { http } from "msw";
import { expect, test } from "vitest";
import { openWorkspace } from "../../../src/databricks/workspace.ts";
import { folderWith } from "../../support/folder.ts";
import { openMock } from "../../support/jobs.ts";
import { useProxy } from "../../support/proxy.ts";
import { json } from "../../support/workspace/http.ts";
import { USER } from "../../support/workspace/mock.ts";

const DATABRICKS_HOST = "adb-1.1.azuredatabricks.net";
const APPLICATION = "2ff814a6-3304-4ab8-85cb-cd0e6f879c1d";

/** The mock plays both the workspace and Entra ID, behind a proxy. */
async function openAzure() {
  const mock = await openMock();
  const Location = "https://login.microsoftonline.com/found-tenant/oauth2/authorize?client_id=1";
  mock.use(http.get("*/aad/auth", () => new Response(null, { status: 302, headers: { Location } })));
  return { mock, tunnels: await useProxy(mock.host) };
}

test.for(["given-tenant", undefined])("a service principal signs in at its tenant (%s)", async (ARM_TENANT_ID) => {
  const { mock, tunnels } = await openAzure();
  const forms = [];
  mock.use(
    http.post(`*/${ARM_TENANT_ID ?? "found-tenant"}/oauth2/token`, async ({ request }) => {
      forms.push(Object.fromEntries(await request.formData()));
      return json({
        access_token: forms.at(-1).resource === APPLICATION ? mock.token : "for-azure",
        expires_in: "3599",
      });
    }),
  );
  const env = { DATABRICKS_HOST, ARM_TENANT_ID, ARM_CLIENT_ID: "app", ARM_CLIENT_SECRET: "arm-secret" };
  const workspace = openWorkspace({ env });
  expect([await workspace.userName(), await workspace.token()]).toEqual([USER, mock.token]);
  const form = { grant_type: "client_credentials", client_id: "app", client_secret: "arm-secret" };
  expect(forms).toEqual(
    [APPLICATION, "https://management.core.windows.net/"].map((resource) => ({ ...form, resource })),
  );
  expect(mock.requests.at(-1)?.headers.get("X-Databricks-Azure-SP-Management-Token")).toBe("for-azure");
  expect(new Set(tunnels)).toEqual(new Set([`${DATABRICKS_HOST}:443`, "login.microsoftonline.com:443"]));
});

/** A PATH that has only this `az`. */
function withAz(script: string) {
  const PATH = folderWith({ az: `#!/bin/sh\necho "$@" >> "$0.calls"\n${script}` });
  chmodSync(join(PATH, "az"), 0o755);
  return { PATH, DATABRICKS_HOST };
}

test("without a Databricks session, the Azure CLI's is asked once", async () => {
  const { mock } = await openAzure();
  const env = withAz(`echo '{"accessToken": "${mock.token}", "expiresOn": "2999-01-01 00:00:00.000000"}'`);
  const workspace = openWorkspace({ env });
  expect([await workspace.userName(), await workspace.token()]).toEqual([USER, mock.token]);
  expect(readFileSync(join(env.PATH, "az.calls"), "utf8")).toBe(
    `account get-access-token --resource ${APPLICATION} --output json --tenant found-tenant\n`,
  );
});

test("an Azure CLI without a session says how to start one", async () => {
  await openAzure();
  const env = { ...withAz("echo Please log in >&2; exit 1"), DATABRICKS_AUTH_TYPE: "azure-cli" };
  await expect(openWorkspace({ env }).token()).rejects.toMatchObject({ hint: "Run `az login --tenant found-tenant`." });
});

test.for([
  [{ DATABRICKS_AUTH_TYPE: "google-id" }, "auth_type google-id"],
  [{ DATABRICKS_USERNAME: "ann", DATABRICKS_PASSWORD: "hunter22" }, "a user name and password"],
  [{ ARM_USE_MSI: "true" }, "an Azure managed identity"],
  [{ GOOGLE_CREDENTIALS: "key.json" }, "Google credentials"],
] as const)("%j is not supported", async ([given, name]) => {
  await openAzure();
  const signIn = async () => openWorkspace({ env: { PATH: folderWith(), DATABRICKS_HOST, ...given } }).token();
  await expect(signIn()).rejects.toMatchObject({
    code: "AUTH_UNSUPPORTED",
    message: `Signing in with ${name} is not supported.`,
  });
});
