import { execFile } from "node:child_process";
import { cp, mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { SetupError } from "../../shared/util/setup-error.ts";
import { messageOf } from "../../shared/util/text.ts";
import { VERSION } from "../build/version.ts";

const MANIFEST = createRequire(import.meta.url).resolve("kubelatch/package.json");
const PACKED = `kubelatch-${VERSION}.tgz`;

/** The folder of the kubelatch that is running. */
export const PACKAGE_ROOT = dirname(MANIFEST);
/** Where a project keeps its kubelatch. */
export const TARBALL = `vendor/${PACKED}`;

/**
 * The running kubelatch as an npm tarball, which a new project keeps in `vendor/`. The npm package of this name is not
 * ours, and a path to this copy would break on another machine or once npx clears its cache.
 */
export async function packSelf(): Promise<Buffer> {
  try {
    const stage = await mkdtemp(join(tmpdir(), "kubelatch-pack-"));
    return await packIn(stage).finally(() => rm(stage, { recursive: true, force: true }));
  } catch (error) {
    throw new SetupError(
      `cannot pack kubelatch for the project: ${messageOf(error).trim()}\nThat needs npm on the PATH, and a writable TMPDIR. Nothing was written`,
    );
  }
}

/** Packs a copy that has no scripts, since npm 10 runs `prepare` even under --ignore-scripts. */
async function packIn(stage: string): Promise<Buffer> {
  const manifest: { files: string[] } = JSON.parse(await readFile(MANIFEST, "utf8"));
  for (const path of [...manifest.files, "README.md"]) {
    await cp(join(PACKAGE_ROOT, path), join(stage, path), { recursive: true, dereference: true });
  }
  await writeFile(join(stage, "package.json"), JSON.stringify({ ...manifest, scripts: undefined }, null, 2));
  const flags = ["--pack-destination=.", "--offline", "--no-update-notifier", "--loglevel=error"];
  await promisify(execFile)("npm", ["pack", ...flags], { cwd: stage });
  return readFile(join(stage, PACKED));
}
