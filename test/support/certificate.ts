import { generateKeyPairSync, randomBytes, sign, X509Certificate } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { isIPv4 } from "node:net";
import { join } from "node:path";

/** Names that only a test's own proxy answers to. */
const NAMES = ["adb-1.1.azuredatabricks.net", "login.microsoftonline.com", "workspace.test", "storage.test"];

const DAY_MS = 86_400_000;

/** One value in DER: its tag, its length and its content. */
function der(tag: number, ...parts: (Buffer | string)[]) {
  const content = Buffer.concat(parts.map((part) => Buffer.from(part)));
  const { length } = content;
  const size = length < 128 ? [length] : length < 256 ? [0x81, length] : [0x82, length >> 8, length & 0xff];
  return Buffer.concat([Buffer.from([tag, ...size]), content]);
}

const sequence = (...parts: Buffer[]) => der(0x30, ...parts);
const oid = (hex: string) => der(0x06, Buffer.from(hex, "hex"));
const utcTime = (ms: number) => der(0x17, `${new Date(ms).toISOString().replace(/\D/g, "").slice(2, 14)}Z`);
const alternativeName = (host: string) =>
  isIPv4(host) ? der(0x87, Buffer.from(host.split(".").map(Number))) : der(0x82, host);

const ECDSA_WITH_SHA256 = sequence(oid("2a8648ce3d040302"));
const [COMMON_NAME, ALTERNATIVE_NAMES, BASIC_CONSTRAINTS] = ["550403", "551d11", "551d13"].map(oid);
const VERSION_3 = der(0xa0, der(0x02, Buffer.from([2])));
const TRUE = der(0x01, Buffer.from([0xff]));

/** A key, and a certificate for these hosts that is its own authority for two days. Node reads certificates, but makes none. */
export function selfSigned(hosts: string[]) {
  const { publicKey, privateKey } = generateKeyPairSync("ec", { namedCurve: "prime256v1" });
  const serial = Buffer.concat([Buffer.from([1]), randomBytes(8)]);
  const name = sequence(der(0x31, sequence(COMMON_NAME, der(0x0c, `coldtier tests ${serial.toString("hex")}`))));
  const extensions = sequence(
    sequence(BASIC_CONSTRAINTS, TRUE, der(0x04, sequence(TRUE))),
    sequence(ALTERNATIVE_NAMES, der(0x04, sequence(...hosts.map(alternativeName)))),
  );
  const body = sequence(
    VERSION_3,
    der(0x02, serial),
    ECDSA_WITH_SHA256,
    name,
    sequence(utcTime(Date.now() - DAY_MS), utcTime(Date.now() + 2 * DAY_MS)),
    name,
    publicKey.export({ type: "spki", format: "der" }),
    der(0xa3, extensions),
  );
  const signature = der(0x03, Buffer.from([0]), sign("sha256", body, privateKey));
  return {
    key: privateKey.export({ type: "pkcs8", format: "pem" }) as string,
    cert: new X509Certificate(sequence(body, ECDSA_WITH_SHA256, signature)).toString(),
  };
}

/** Makes the certificate of the run's HTTPS mocks, and returns its path. */
export function createCertificate(folder: string) {
  for (const [name, text] of Object.entries(selfSigned(["127.0.0.1", ...NAMES])))
    writeFileSync(join(folder, name), text);
  return join(folder, "cert");
}

export function certificate() {
  const [key, cert] = ["key", "cert"].map((name) =>
    readFileSync(join(String(process.env.COLDTIER_TEST_SCRATCH), name)),
  );
  return { key, cert };
}
