import { z } from "zod";
import { fileSchema } from "../src/config/schema.ts";

/** `coldtier.schema.json`. As in the loader, a list may be a single value and a section may be empty. */
export function configJsonSchema() {
  const schema = z.toJSONSchema(fileSchema, {
    io: "input",
    target: "draft-7",
    override({ jsonSchema: node }) {
      if (node.type === "object") Object.assign(node, { type: ["object", "null"] });
      if (node.switchable)
        Object.assign(node, node.anyOf?.[0], {
          type: ["object", "boolean", "null"],
          anyOf: undefined,
          switchable: undefined,
        });
      if (node.type === "array") Object.assign(node, { type: ["array", "string"] });
    },
  });
  return { ...schema, title: "coldtier.yml" };
}
