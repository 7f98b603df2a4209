export { type DeployedTable, type DeployViewsOptions, type DeployViewsResult, deployViews } from "./archive/deploy.ts";
export { type RefreshedTable, type RefreshOptions, type RefreshResult, refresh } from "./archive/refresh.ts";
export type { Config, TableSettings } from "./config/config.ts";
export { ColdtierError, type Problem } from "./errors.ts";
export { type OpenOptions, withProject } from "./open.ts";
export type { Notice, Project } from "./project.ts";
