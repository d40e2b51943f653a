import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { TestProject } from "vitest/node";
import { type ClusterAccess, startCluster } from "../../infra/testing/index.ts";

declare module "vitest" {
  export interface ProvidedContext {
    cluster: ClusterAccess;
    /** A folder that is removed when the run ends. */
    scratch: string;
  }
}

/** Builds dist/ for the tests that run commands, and starts the control plane that all tests share. */
export default async function setup(project: TestProject): Promise<() => Promise<void>> {
  execFileSync("npm", ["run", "--silent", "build"], { cwd: project.config.root, stdio: "inherit" });
  const { access, stop } = await startCluster({ onProgress: (line) => console.error(line) });
  if (!access.hasControllerManager) {
    console.error("There is no kube-controller-manager: the tests that need one will fail.");
  }
  project.provide("cluster", access);
  const scratch = mkdtempSync(join(tmpdir(), "kubelatch-tests-"));
  project.provide("scratch", scratch);
  return async () => {
    await stop();
    rmSync(scratch, { recursive: true, force: true });
  };
}
