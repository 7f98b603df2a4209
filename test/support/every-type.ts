/** Per column: its Postgres type, and awkward values as Postgres reads them. */
const PLAIN = {
  flag: ["boolean", "t", "f"],
  small: ["smallint", "-32768", "32767"],
  whole: ["integer", "-2147483648", "2147483647"],
  big: ["bigint", "9007199254740993", "-9223372036854775808", "9223372036854775807"],
  single: ["real", "0.1", "3.4028235e38", "1e-45", "NaN", "Infinity", "-Infinity", "7.038531e-26"],
  double: [
    "float8",
    "0.30000000000000004",
    "-1.7976931348623157e308",
    "5e-324",
    "NaN",
    "Infinity",
    "-Infinity",
    "0",
    "2e23",
  ],
  wide: ["numeric(38,0)", "9".repeat(38), `-${"9".repeat(38)}`, "0", "100"],
  fine: ["numeric(38,38)", `0.${"0".repeat(37)}1`, `-0.${"9".repeat(38)}`, "0", "0.5"],
  price: ["numeric(10,2)", "1.50", "-0.01", "10.00"],
  note: ["text", "", "a\tb", "a\nb\r\n", "\\", "\\N", "\\.", "'\"`;${x}{{y}}", "żółw 🐢", " x ", "x".repeat(100_000)],
  code: ["varchar(5)", "abcde", ""],
  mood: ["mood", "fine", "so so"],
  id: ["uuid", "00000000-0000-0000-0000-000000000000", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380aff"],
  bytes: ["bytea", "\\x", "\\x00ff5c090a", `\\x${"ab".repeat(16)}`],
  day: ["date", "0001-01-01", "1582-10-10", "1999-12-31", "9999-12-31"],
  // The third is an hour that Newfoundland skips, and the fourth one that it repeats.
  local: [
    "timestamp",
    "0001-01-01 00:00",
    "1969-12-31 23:59:59.999999",
    "2024-03-10 02:30:00.000001",
    "2024-11-03 01:30",
  ],
  moment: [
    "timestamptz",
    "1800-01-01 00:00:00.000001Z",
    "2024-11-03 04:00Z",
    "2024-11-03 05:00Z",
    "9999-12-30 23:59:59.999999Z",
  ],
};

/** Types that the feed carries as text, which Postgres parses again. */
const PARSED = {
  unbounded: ["numeric", `1${"0".repeat(60)}.${"0".repeat(40)}1`, "1.500", "NaN", "-Infinity"],
  doc: ["jsonb", '{"a": [1, 2.50, null], "b c": "x\\ty\\" \\\\"}', "null", "12345678901234567890123", '""'],
  tags: ["text[]", '{a,"b c",NULL,"NULL","\\\\","\t"}', "{}"],
  grid: ["float8[]", "{{0.1,NaN},{-0,1e300}}", "[0:1]={1,2}"],
  padded: ["char(4)", "a", ""],
  span: ["interval", "1 year -2 days 00:00:00.000001"],
  address: ["inet", "192.0.2.1", "2001:db8::/32"],
};

const quote = (text: string) => `'${text.replaceAll("'", "''")}'`;

export const EVERY_TYPE_ROWS = 12;

/** A table for `openCold`. Each column takes its values in turn, and NULL after the last. */
export function everyType({ parsed }: { parsed: boolean }) {
  const columns = Object.entries({ ...PLAIN, ...(parsed && PARSED) }).map(([name, [type, ...values]]) => ({
    name,
    type,
    values,
  }));
  const rows = Array.from({ length: EVERY_TYPE_ROWS }, (_, row) => [
    `'2024-03-0${1 + (row % 2)} 00:00:00.00000${row % 10}Z'`,
    ...columns.map(({ values }) => (row < values.length ? quote(values[row]) : "NULL")),
  ]);
  // They are added afterwards, since create_chronotable would lose their lengths and digits.
  const additions = columns.map(({ name, type }) => `ADD "${name}" ${type}`).join(", ");
  return {
    table: { columns: "time timestamptz NOT NULL", sync: false },
    fill: `
      CREATE TYPE mood AS ENUM ('fine', 'so so');
      ALTER TABLE metrics ${additions};
      SELECT lakets.enable_sync('metrics');
      INSERT INTO metrics VALUES ${rows.map((row) => `(${row.join(", ")})`).join(", ")}`,
  };
}
