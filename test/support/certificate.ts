import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";

/** Names that only a test's own proxy answers to. */
const NAMES = ["adb-1.1.azuredatabricks.net", "login.microsoftonline.com", "workspace.test", "storage.test"];

/** Makes the certificate of the run's HTTPS mocks, and returns its path. */
export function createCertificate(folder: string) {
  const names = ["IP:127.0.0.1", ...NAMES.map((name) => `DNS:${name}`)];
  const request = `req -x509 -newkey rsa:2048 -nodes -days 2 -keyout key -out cert -subj /CN=mocks -addext subjectAltName=${names}`;
  execFileSync("openssl", request.split(" "), { cwd: folder, stdio: "ignore" });
  return join(folder, "cert");
}

export function certificate() {
  const [key, cert] = ["key", "cert"].map((name) =>
    readFileSync(join(String(process.env.COLDTIER_TEST_SCRATCH), name)),
  );
  return { key, cert };
}
