// Re-heats in a process of its own, and prints its peak memory in bytes. Takes a configuration and the options, as JSON.
import { reheat, withProject } from "../dist/index.js";

const [config, options] = process.argv.slice(2).map((text) => JSON.parse(text));
await withProject({ config: { ...config, tables: new Map() } }, (project) => reheat(project, options));
console.log(process.resourceUsage().maxRSS * 1024);
