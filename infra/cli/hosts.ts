import type { StartHost } from "./run-host.ts";

interface HostCommand {
  description: string;
  examples: string[];
  load(): Promise<StartHost>;
}

/** The long-running commands. Each one's code is loaded only when it is run. */
export const HOSTS: Record<string, HostCommand> = {
  run: {
    description: "watch a cluster and run passes, in one process",
    examples: ["KUBECONFIG=~/.kube/config kubelatch run --app app.ts", "PORT=9090 LATCH_LOG_LEVEL=debug kubelatch run"],
    load: async () => (await import("../../shared/hosts/run.ts")).startRun,
  },
};
