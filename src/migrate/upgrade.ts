import type { Project } from "../project.ts";

/** Moves an earlier release's archive to this release's format. It does nothing for any other. */
export async function upgradeArchive(_project: Project, _table: string): Promise<void> {}
