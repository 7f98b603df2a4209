// For Postgres SQL that cannot take parameters. Sessions have standard_conforming_strings on.

export const quoteText = (text: string) => `'${text.replaceAll("'", "''")}'`;
export const quoteName = (name: string) => `"${name.replaceAll('"', '""')}"`;
