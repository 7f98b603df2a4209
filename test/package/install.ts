import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));

export function run(cwd: string, command: string, ...args: string[]) {
  const { status, stdout, stderr, error } = spawnSync(command, args, { cwd, encoding: "utf8", maxBuffer: 1 << 28 });
  assert.equal(status, 0, `${command} ${args.join(" ")} failed in ${cwd}\n${error ?? ""}${stdout}${stderr}`);
  return { stdout, stderr };
}

/** A repository with the working tree's files, so that changes not yet committed are checked too. */
function snapshot(folder: string) {
  const files = run(ROOT, "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard").stdout.split("\0");
  for (const file of files) if (file && existsSync(join(ROOT, file))) cpSync(join(ROOT, file), join(folder, file));
  run(folder, "git", "init", "--quiet");
  run(folder, "git", "add", ".");
  run(
    folder,
    "git",
    "-c",
    "user.name=test",
    "-c",
    "user.email=test@example.com",
    "commit",
    "--no-gpg-sign",
    "-qm",
    "Snapshot",
  );
}

/** Returns the folder of the installed package. */
export function install(folder: string, source: string, ...flags: string[]) {
  mkdirSync(folder);
  writeFileSync(join(folder, "package.json"), '{ "private": true, "type": "module" }');
  run(folder, "npm", "install", "--omit=dev", "--no-audit", "--no-fund", "--prefer-offline", ...flags, source);
  assert(!existsSync(join(folder, "node_modules/typescript")), "A development dependency was installed.");
  assert(existsSync(join(folder, "node_modules/coldtier/coldtier.schema.json")), "The JSON Schema is missing.");
  run(folder, join(folder, "node_modules/.bin/coldtier"), "--version");
  return join(folder, "node_modules/coldtier");
}

export function pack(scratch: string) {
  const repository = join(scratch, "repository");
  snapshot(repository);
  // Packing builds, which needs the compiler.
  symlinkSync(join(ROOT, "node_modules"), join(repository, "node_modules"));
  const name = run(repository, "npm", "pack", "--silent").stdout.trim().split("\n").at(-1);
  return { repository, tarball: join(repository, name) };
}
