import { execFileSync } from "node:child_process";
import type { TestProject } from "vitest/node";
import { type ControlPlane, startControlPlane } from "../../infra/local/control-plane.ts";

declare module "vitest" {
  export interface ProvidedContext {
    cluster: Pick<ControlPlane, "kubeconfig" | "server" | "ca" | "token" | "kubectl" | "hasControllerManager">;
  }
}

/** Builds dist/ for the tests that run commands, and starts the control plane that all tests share. */
export default async function setup(project: TestProject): Promise<() => Promise<void>> {
  execFileSync("npm", ["run", "--silent", "build"], { cwd: project.config.root, stdio: "inherit" });
  const plane = await startControlPlane({ onProgress: (line) => console.error(line) });
  const { kubeconfig, server, ca, token, kubectl, hasControllerManager } = plane;
  if (!hasControllerManager) console.error("There is no kube-controller-manager: the tests that need one will fail.");
  void plane.exited.then((error) => console.error(error.message));
  project.provide("cluster", { kubeconfig, server, ca, token, kubectl, hasControllerManager });
  return plane.stop;
}
