import { z } from "zod";
import { sameName } from "../text.ts";
import type { Definition } from "./definition.ts";

// A retyped column is a new one, and older rows have their values in the retired one. A conversion leads from that to it.

/** It names its column by its first name and its `since`, which no migration changes. */
export const conversionSchema = z.object({
  name: z.string(),
  since: z.int(),
  /** An expression in the lakehouse's SQL, on an archived row. Absent for as long as none has passed the check. */
  by: z.string().optional(),
  /** Why the last one did not. */
  objection: z.string().optional(),
  /** A person has vouched for it, though it fails for some rows. */
  isAccepted: z.boolean().optional(),
});

export type Conversion = z.infer<typeof conversionSchema>;

export type Retired = Definition["retired"][number];
type AnyColumn = Definition["columns"][number] | Retired;

const namesOf = (column: AnyColumn) => [...(column.formerly ?? []), "was" in column ? column.was : column.name];

export const originalOf = (column: AnyColumn) => ({ name: String(namesOf(column)[0]), since: column.since });

export function conversionOf({ conversions }: Definition, column: AnyColumn): Conversion | undefined {
  const own = originalOf(column);
  return conversions?.find(({ name, since }) => since === own.since && sameName(name, own.name));
}

/** The retired columns that have its values of earlier times, newest first. One that was added, and so has a `fill`, has none. */
export function earlierForms(definition: Definition, column: AnyColumn): Retired[] {
  if (column.fill !== undefined) return [];
  const [earlier] = namesOf(column).flatMap((name) =>
    definition.retired.filter(
      ({ was, since, until }) => until === column.since && since < until && sameName(was, name),
    ),
  );
  return earlier ? [earlier, ...earlierForms(definition, earlier)] : [];
}

export const retypedColumns = (definition: Definition) =>
  definition.columns.filter((column) => earlierForms(definition, column).length > 0);

/** Finds a column's name in an expression, in quotes or not. */
export function mentionOf(name: string): RegExp {
  const escaped = name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return new RegExp(`(?<![\\p{L}\\d_])([\`"]?)${escaped}\\1(?![\\p{L}\\d_])`, "giu");
}
