import { ERRORS } from "../src/error-codes.ts";

export function errorsPage(): string {
  const sections = Object.entries(ERRORS).map(([heading, codes]) =>
    [
      `## ${heading}`,
      "",
      "| code | means |",
      "| --- | --- |",
      ...Object.entries(codes).map(([code, meaning]) => `| \`${code}\` | ${meaning} |`),
    ].join("\n"),
  );
  const introduction = `<!-- Written by \`npm run generate\`, from src/error-codes.ts. -->

# Errors

With \`--json\` and in the library, an error has a \`code\`, a \`message\` with its cause and a \`hint\` with the next step. Match on
the code, which is stable. Its \`kind\` gives the exit code: 1 for \`failed\`, 2 for \`usage\` and 3 for \`check\`.
\`status --max-lag\` also uses the codes of [\`doctor\`'s findings](monitoring.md#doctor).`;
  return `${[introduction, ...sections].join("\n\n")}\n`;
}
