// The maintenance job runs coldtier as one file, with its libraries and the package's own files inside.
import { mkdirSync, readdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build, type Metafile, type Plugin } from "esbuild";
import { GENERATED } from "../src/jobs/generated.ts";
import { BUNDLED } from "../src/jobs/maintenance.ts";
import { readPackageFile, VERSION } from "../src/package.ts";

const ROOT = fileURLToPath(new URL("..", import.meta.url));

/** Native code and embedded engines. None is loaded on the way to a warehouse and a Postgres server. */
const LEFT_OUT = [
  "@duckdb/*",
  "@electric-sql/*",
  "@databricks/databricks-sql-kernel*",
  "lz4-napi",
  "pg-native",
  "*.node",
];

/** The import takes 10 MB, in base64. */
const MOST_BYTES = 7_000_000;

const packageFiles: Plugin = {
  name: "package files",
  setup({ onLoad }) {
    const paths = readdirSync(join(ROOT, "sql/lakebase"))
      .map((name) => `sql/lakebase/${name}`)
      .sort();
    const files = Object.fromEntries(paths.map((path) => [path, readPackageFile(path)]));
    const contents = `
      const files = ${JSON.stringify(files)};
      export const VERSION = ${JSON.stringify(VERSION)};
      export function readPackageFile(path) {
        if (!files[path]) throw new Error(path + " is not in the bundled file.");
        return files[path];
      }`;
    onLoad({ filter: /[\\/]src[\\/]package\.ts$/ }, () => ({ contents }));
  },
};

function licences({ inputs }: Metafile): string {
  const folders = Object.keys(inputs).flatMap((path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []);
  const notices = [...new Set(folders)].map((folder) => {
    const read = (file: string) => readFileSync(join(ROOT, folder, file), "utf8");
    const { name, version, license } = JSON.parse(read("package.json"));
    const texts = readdirSync(join(ROOT, folder))
      .filter((file) => /^(licen[cs]e|notice|copyright)/i.test(file))
      .sort()
      .map(read);
    return [`${name} ${version} (${license})`, ...texts].join("\n\n");
  });
  return [...new Set(notices)].sort().join("\n\n").replaceAll("\r", "").replace(/^/gm, "// ");
}

export async function buildBundled(): Promise<void> {
  const { outputFiles, metafile } = await build({
    absWorkingDir: ROOT,
    entryPoints: ["src/cli/in-job.ts"],
    bundle: true,
    platform: "node",
    format: "esm",
    target: "node20",
    // That also takes out the paths of the machine that built it.
    minify: true,
    keepNames: true,
    lineLimit: 500,
    legalComments: "none",
    external: LEFT_OUT,
    plugins: [packageFiles],
    // The libraries are CommonJS.
    banner: {
      js: `// ${GENERATED}\nconst require = (await import("node:module")).createRequire(import.meta.url), __dirname = import.meta.dirname;`,
    },
    metafile: true,
    write: false,
  });
  const text = `${outputFiles[0].text}\n// The libraries above, and their licences:\n//\n${licences(metafile)}\n`;
  if (Buffer.byteLength(text) > MOST_BYTES) throw new Error(`${BUNDLED} has grown past what a workspace imports.`);
  // Two test runs may build it at once.
  const draft = join(ROOT, "dist", `${process.pid}.tmp`);
  mkdirSync(join(ROOT, "dist"), { recursive: true });
  writeFileSync(draft, text);
  renameSync(draft, join(ROOT, "dist", BUNDLED));
}
