import { copyFileSync, existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { vi } from "vitest";
import { literal, sql } from "../../src/sql/fragment.ts";
import { openArchive } from "./archive.ts";
import { folderWith } from "./folder.ts";
import * as lakes from "./lake.ts";

/** An archive that a test can put back to an earlier state, in place of setting it up again. It is on DuckDB in every suite. */
export async function openRewindable(options: Parameters<typeof openArchive>[0]) {
  const folder = folderWith();
  const [file, copy] = ["lake.duckdb", "copy.duckdb"].map((name) => join(folder, name));
  const { openLake } = lakes;
  vi.spyOn(lakes, "openLake").mockImplementationOnce(() => openLake("embedded", file));
  const archive = await openArchive(options);
  const lockFile = join(dirname(archive.project.config.path), "coldtier.lock.json");

  async function copyDetached(from: string, to: string) {
    await archive.lakehouse.query(sql`DETACH lake`);
    copyFileSync(from, to);
    await archive.lakehouse.query(sql`ATTACH ${literal(file)} AS lake`);
  }

  /** Notes the lake and the lock file as they are. The result puts them back. */
  async function save() {
    const lock = existsSync(lockFile) ? readFileSync(lockFile) : undefined;
    await copyDetached(file, copy);
    return async () => {
      await copyDetached(copy, file);
      if (lock) writeFileSync(lockFile, lock);
      else rmSync(lockFile, { force: true });
    };
  }
  return { ...archive, save };
}
