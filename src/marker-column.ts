/** The column that `sync resnapshot` adds and drops again. Meanwhile, everything else takes no notice of it. */
export const MARKER_COLUMN = "_coldtier_resnapshot";
