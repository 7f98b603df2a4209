import type { Project } from "../project.ts";
import { type Sql, sql } from "../sql/fragment.ts";
import { all } from "../sql/query.ts";
import { OWN, type Subject } from "./statements/subject.ts";

/** The generations of the archived rows that meet a condition. An import without an id has 0. */
export async function generationsWithin(project: Project, { archive }: Subject, within: Sql): Promise<number[]> {
  const statement = sql`SELECT DISTINCT ${OWN.generation} AS generation FROM ${archive} WHERE ${all(sql`TRUE`, within)}`;
  return (await (await project.lakehouse()).query(statement, project)).map((row) => Number(row.generation));
}

/** The subject, with only those levels of inheritance that have such a row. Each level costs a statement several steps. */
export function narrowedTo(subject: Subject, generations: readonly number[]): Subject {
  const inheritance = subject.inheritance.filter(({ from, to }) =>
    generations.some((each) => each >= from && each <= to),
  );
  return { ...subject, inheritance };
}

export async function narrowInheritance(project: Project, subject: Subject, within: Sql): Promise<Subject> {
  return subject.inheritance.length === 0
    ? subject
    : narrowedTo(subject, await generationsWithin(project, subject, within));
}
