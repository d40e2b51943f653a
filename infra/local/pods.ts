import { kinds } from "../../shared/define/kinds.ts";
import { type Api, metadataOnly, pathOf } from "../../shared/kube/api.ts";
import { isApiError, isConnectionError } from "../../shared/kube/errors.ts";
import { formatKey } from "../../shared/reconcile/common/outcome.ts";
import { pause } from "../../shared/util/alarm.ts";
import { messageOf } from "../../shared/util/text.ts";
import { type LogSource, startKubelet } from "./kubelet.ts";
import type { Exit, Pod } from "./pod-status.ts";
import { type Fate, type PodContext, SimulatedPod } from "./simulated-pod.ts";

export type { Exit, Fate, Pod };

export interface SimulatorOptions {
  /** Every namespace unless given. */
  namespace?: string;
  /**
   * Decides each run of a pod, which is pending until it has answered. With no answer, a pod with
   * `restartPolicy: Always` stays running and any other succeeds, with the text of a plain `echo` command as its log.
   * A restarted container is a new run.
   * If it throws, the pod exits with 1 and `stop` rejects.
   */
  script?(pod: Pod): Fate | undefined | Promise<Fate | undefined>;
  /** Called once for each distinct refusal by the API server. A process warning unless given. */
  onProblem?(message: string): void;
}

export interface PodSimulator {
  /** Ends a pod's run whatever the script said, and resolves once its status shows it. */
  finish(pod: { metadata: { name: string; namespace?: string } }, exit: Exit): Promise<void>;
  stop(): Promise<void>;
}

/** A round also runs this often, in case a write failed or the watch is down. */
const ROUND_INTERVAL = 2000;
const WATCH_SECONDS = 300;

/**
 * Stands in for the scheduler and the kubelet, so that the real Deployment and Job controllers can do their work.
 * No container runs: probes, volumes, resources and node selectors are ignored, and init containers succeed at once.
 */
export async function simulatePods(api: Api, options: SimulatorOptions = {}): Promise<PodSimulator> {
  const { namespace, script, onProblem = process.emitWarning } = options;
  const node = namespace ? `simulated.${namespace}` : "simulated";
  const pods = new Map<string, SimulatedPod>();
  const problems = new Set<string>();
  const scriptErrors: unknown[] = [];
  const stopping = new AbortController();
  const { signal } = stopping;
  let woken = new AbortController();

  const context: PodContext = {
    api,
    node,
    wake: () => woken.abort(),
    async decide(pod) {
      try {
        return (await script?.(pod)) ?? defaultFate(pod);
      } catch (error) {
        scriptErrors.push(error);
        return { exitCode: 1, log: messageOf(error) };
      }
    },
  };

  function simulatedPodOf(pod: Pod): SimulatedPod {
    const simulated = pods.get(pod.metadata.uid) ?? new SimulatedPod(pod, context);
    pods.set(pod.metadata.uid, simulated);
    return simulated;
  }

  function reportProblem(error: unknown): void {
    if (signal.aborted || isConnectionError(error) || isApiError(error, 404, 409)) return;
    const message = `the pod simulator failed: ${messageOf(error)}`;
    if (!problems.has(message)) onProblem(message);
    problems.add(message);
  }

  async function round(): Promise<void> {
    const gone = new Set(pods.keys());
    for (const pod of await api.list<Pod>(kinds.Pod, { namespace, signal })) {
      gone.delete(pod.metadata.uid);
      if (!signal.aborted) await simulatedPodOf(pod).step(pod).catch(reportProblem);
    }
    for (const uid of gone) {
      pods.get(uid)?.close();
      pods.delete(uid);
    }
  }

  async function runRounds(): Promise<void> {
    while (!signal.aborted) {
      woken = new AbortController();
      await round().catch(reportProblem);
      await pause(ROUND_INTERVAL, woken.signal);
    }
  }

  const logOf: LogSource = ({ container, pod: name, namespace }) => {
    const key = formatKey({ namespace, name });
    const simulated = [...pods.values()].findLast(({ pod }) => formatKey(pod.metadata) === key);
    return simulated?.pod.spec?.containers[0]?.name === container ? simulated.log : "";
  };

  const kubelet = await startKubelet(api, node, logOf);
  const loops = Promise.all([runRounds(), watchPods(api, namespace, context.wake, signal)]);

  return {
    async finish({ metadata }, exit) {
      const address = { namespace: metadata.namespace ?? namespace, name: metadata.name };
      const pod = await api.get<Pod>(kinds.Pod, address);
      const ours = pod && !signal.aborted && (!namespace || address.namespace === namespace);
      if (ours) {
        const exited = await simulatedPodOf(pod).finish(exit);
        if (exited) return;
      }
      throw new Error(`cannot finish pod ${formatKey(address)}: it has ended, is gone, or is not this simulator's`);
    },
    async stop() {
      stopping.abort();
      context.wake();
      await loops;
      for (const simulated of pods.values()) simulated.close();
      await kubelet.stop();
      if (scriptErrors.length > 0) throw scriptErrors[0];
    },
  };
}

function defaultFate({ spec }: Pod): Fate {
  if (spec?.restartPolicy === "Always") return "running";
  const { command = [], args = [] } = spec?.containers[0] ?? {};
  const [program, ...words] = [...command, ...args];
  // An option, or a $(VARIABLE) for the kubelet to expand, would change the text.
  const plain = /^(\/usr)?(\/bin\/)?echo$/.test(program ?? "") && !/^-[neE]+( |$)|\$[($]/.test(words.join(" "));
  return plain ? { exitCode: 0, log: `${words.join(" ")}\n` } : { exitCode: 0 };
}

async function watchPods(
  api: Api,
  namespace: string | undefined,
  onChange: () => void,
  signal: AbortSignal,
): Promise<void> {
  while (!signal.aborted) {
    try {
      const events = await api.transport.stream({
        method: "GET",
        path: pathOf(kinds.Pod, { namespace }),
        query: { watch: true, resourceVersion: "0", timeoutSeconds: WATCH_SECONDS },
        accept: metadataOnly("PartialObjectMetadata"),
        timeout: (WATCH_SECONDS + 10) * 1000,
        signal,
      });
      for await (const _ of events) onChange();
    } catch {
      // The watch only makes rounds start sooner. They still run on their interval, and report any error.
    }
    await pause(500, signal);
  }
}
