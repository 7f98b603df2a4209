export type { Config, TableSettings } from "./config/config.ts";
export { ColdtierError, type Problem } from "./errors.ts";
export { type OpenOptions, withProject } from "./open.ts";
export type { Notice, Project } from "./project.ts";
