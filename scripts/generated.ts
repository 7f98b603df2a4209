import { errorsPage } from "./errors-page.ts";
import { configJsonSchema } from "./json-schema.ts";
import { commandsPage, configurationPage } from "./reference.ts";

/** The files that are generated from the code, by their path from the repository's root. */
export const GENERATED_FILES = {
  "coldtier.schema.json": () => `${JSON.stringify(configJsonSchema(), null, 2)}\n`,
  "docs/errors.md": errorsPage,
  "docs/commands.md": commandsPage,
  "docs/configuration.md": configurationPage,
};
