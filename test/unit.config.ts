import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import base from "../vitest.config.ts";

const ROOT = join(import.meta.dirname, "..");
/** These start a control plane of their own, or install packages. */
const HEAVY = /^test\/(package|init)\/|cli\/dev|intermediate-ca|lambda-package/;

/** Whether a file, or a helper that it imports, uses the shared control plane. */
function needsCluster(file: string): boolean {
  if (file === "test/support/cluster.ts") return true;
  const imports = readFileSync(join(ROOT, file), "utf8").matchAll(/^(?:import|export|\}).* from "(\.[^"]+\.ts)"/gm);
  const helpers = [...imports].map(([, path]) => join(dirname(file), path)).filter((path) => path.startsWith("test/"));
  return helpers.some(needsCluster);
}

const files = readdirSync(join(ROOT, "test"), { recursive: true }).map((name) => `test/${name}`);
const include = files.filter((file) => file.endsWith(".test.ts") && !HEAVY.test(file) && !needsCluster(file));

/** The tests that need no cluster. Most of their time goes on waiting for emulated SQS. */
export default { ...base, test: { ...base.test, include, globalSetup: [], maxWorkers: 4 } };
