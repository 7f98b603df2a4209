import type { Project } from "../project.ts";
import { literal, type Sql, sql } from "../sql/fragment.ts";
import { all } from "../sql/query.ts";
import { OWN, type Subject } from "./statements/subject.ts";

/**
 * The subject, with only those levels of inheritance that have a row `within` a condition. Each level costs a statement
 * several steps, and they do nothing without one.
 */
export async function narrowInheritance(project: Project, subject: Subject, within: Sql): Promise<Subject> {
  if (subject.inheritance.length === 0) return subject;
  const statement = sql`
    SELECT DISTINCT ${OWN.generation} AS generation
    FROM ${subject.archive}
    WHERE ${all(sql`${OWN.generation} < ${literal(subject.definition.generation)}`, within)}
  `;
  const found = (await (await project.lakehouse()).query(statement, project)).map((row) => Number(row.generation));
  const inheritance = subject.inheritance.filter(({ from, to }) => found.some((each) => each >= from && each <= to));
  return { ...subject, inheritance };
}
