import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";

const ROOT = join(import.meta.dirname, "../..");

/** What a test file or one of its helpers holds if it needs the shared control plane, or starts one of its own. */
const NEEDS_CLUSTER = /\bcluster\.ts"|startControlPlane|startCluster|"dev"/;

function needsCluster(file: string, seen = new Set<string>()): boolean {
  if (seen.has(file) || !file.startsWith("test/")) return false;
  seen.add(file);
  const source = readFileSync(join(ROOT, file), "utf8");
  const helpers = [...source.matchAll(/^(?:import|export|\}).* from "(\.[^"]+\.ts)"/gm)];
  return NEEDS_CLUSTER.test(source) || helpers.some(([, path]) => needsCluster(join(dirname(file), path), seen));
}

/** The test files that need no cluster, going by what they import. */
export function unitTests(): string[] {
  const all = readdirSync(join(ROOT, "test"), { recursive: true }).map((name) => `test/${name}`);
  return all.filter((file) => file.endsWith(".test.ts") && !needsCluster(file));
}
