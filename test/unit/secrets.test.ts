import { expect, test } from "vitest";
import { redact, rememberSecret } from "../../src/secrets.ts";

test.each([
  ["postgres://app:p@ss@db.example.com/x", "postgres://app:***@db.example.com/x"],
  ["postgres://db/x?password=abc&sslmode=require", "postgres://db/x?password=***&sslmode=require"],
  ["https://store.example.com/f?X-Amz-Signature=abc", "https://store.example.com/f?X-Amz-Signature=***"],
])("%s is hidden without being registered", (text, hidden) => expect(redact(text)).toBe(hidden));

test("a registered secret is hidden, also encoded, but a password that is one of our words garbles nothing", () => {
  for (const secret of ["open/sesame", "coldtier"]) rememberSecret(secret);
  expect(redact("open/sesame open%2Fsesame: run `coldtier doctor`")).toBe("*** ***: run `coldtier doctor`");
});
