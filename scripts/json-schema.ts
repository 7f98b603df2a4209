import { z } from "zod";
import { fileSchema } from "../src/config/schema.ts";

/** `coldtier.schema.json`. As in the loader, a list may be a single value and a section may be empty. */
export function configJsonSchema() {
  const schema = z.toJSONSchema(fileSchema, {
    io: "input",
    target: "draft-7",
    override({ jsonSchema: node }) {
      if (node.type === "object") Object.assign(node, { type: ["object", "null"] });
      if (node.type === "array") Object.assign(node, { type: ["array", "string"] });
    },
  });
  return { ...JSON.parse(JSON.stringify(schema), withSwitch), title: "coldtier.yml" };
}

/** A section that may be `true` or `false` keeps its keys. zod calls `override` before it has filled those in. */
function withSwitch(_: string, node) {
  if (!node?.switchable) return node;
  const { switchable, anyOf, ...own } = node;
  return { ...own, ...anyOf[0], type: ["object", "boolean", "null"] };
}
