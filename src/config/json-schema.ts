/** The JSON Schema of `coldtier.yml` in this installation, for an editor. `npm run generate` writes the file. */
export const SCHEMA_URL = new URL("../../coldtier.schema.json", import.meta.url).href;
