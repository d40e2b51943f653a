import { kinds } from "../../shared/define/kinds.ts";
import { type Api, metadataOnly, pathOf } from "../../shared/kube/api.ts";
import { isApiError, isConnectionError } from "../../shared/kube/errors.ts";
import { formatKey } from "../../shared/reconcile/common/outcome.ts";
import { pause } from "../../shared/util/alarm.ts";
import { messageOf } from "../../shared/util/text.ts";
import { type LogSource, startKubelet } from "./kubelet.ts";
import { type Fate, PodLife, type Surroundings } from "./pods-life.ts";
import type { Exit, Pod } from "./pods-status.ts";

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
  /** Told once of each distinct refusal by the API server. A process warning unless given. */
  onProblem?(message: string): void;
}

export interface PodSimulator {
  /** Ends a pod's run whatever the script said, and resolves once its status shows it. */
  finish(pod: { metadata: { name: string; namespace?: string } }, exit: Exit): Promise<void>;
  stop(): Promise<void>;
}

/** A round also runs this often, in case a write failed or the watch is down. */
const ROUND_EVERY = 2000;
const WATCH_SECONDS = 300;

/**
 * Stands in for the scheduler and the kubelet, so that the real Deployment and Job controllers can do their work.
 * No container runs: probes, volumes, resources and node selectors are ignored, and init containers succeed at once.
 */
export async function simulatePods(api: Api, options: SimulatorOptions = {}): Promise<PodSimulator> {
  const { namespace, script, onProblem = process.emitWarning } = options;
  const node = namespace ? `simulated.${namespace}` : "simulated";
  const lives = new Map<string, PodLife>();
  const problems = new Set<string>();
  const scriptErrors: unknown[] = [];
  const stopping = new AbortController();
  const { signal } = stopping;
  let nudged = new AbortController();

  const around: Surroundings = {
    api,
    node,
    nudge: () => nudged.abort(),
    async decide(pod) {
      try {
        return (await script?.(pod)) ?? usualFate(pod);
      } catch (error) {
        scriptErrors.push(error);
        return { exitCode: 1, log: messageOf(error) };
      }
    },
  };

  function lifeOf(pod: Pod): PodLife {
    const life = lives.get(pod.metadata.uid) ?? new PodLife(pod, around);
    lives.set(pod.metadata.uid, life);
    return life;
  }

  function note(error: unknown): void {
    if (signal.aborted || isConnectionError(error) || isApiError(error, 404, 409)) return;
    const message = `the pod simulator failed: ${messageOf(error)}`;
    if (!problems.has(message)) onProblem(message);
    problems.add(message);
  }

  async function round(): Promise<void> {
    const gone = new Set(lives.keys());
    for (const pod of await api.list<Pod>(kinds.Pod, { namespace, signal })) {
      gone.delete(pod.metadata.uid);
      if (!signal.aborted) await lifeOf(pod).step(pod).catch(note);
    }
    for (const uid of gone) {
      lives.get(uid)?.close();
      lives.delete(uid);
    }
  }

  async function keepStepping(): Promise<void> {
    while (!signal.aborted) {
      nudged = new AbortController();
      await round().catch(note);
      await pause(ROUND_EVERY, nudged.signal);
    }
  }

  const logOf: LogSource = ({ container, pod: name, namespace }) => {
    const key = formatKey({ namespace, name });
    const life = [...lives.values()].findLast(({ pod }) => formatKey(pod.metadata) === key);
    return life?.pod.spec?.containers[0]?.name === container ? life.log : "";
  };

  const kubelet = await startKubelet(api, node, logOf);
  const loops = Promise.all([keepStepping(), watchPods(api, namespace, around.nudge, signal)]);

  return {
    async finish({ metadata }, exit) {
      const address = { namespace: metadata.namespace ?? namespace, name: metadata.name };
      const pod = await api.get<Pod>(kinds.Pod, address);
      const ours = pod && !signal.aborted && (!namespace || address.namespace === namespace);
      if (ours && (await lifeOf(pod).finish(exit))) return;
      throw new Error(`cannot finish pod ${formatKey(address)}: it has ended, is gone, or is not this simulator's`);
    },
    async stop() {
      stopping.abort();
      around.nudge();
      await loops;
      for (const life of lives.values()) life.close();
      await kubelet.stop();
      if (scriptErrors.length > 0) throw scriptErrors[0];
    },
  };
}

function usualFate({ spec }: Pod): Fate {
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
      // Rounds go on without it, and report whatever is wrong.
    }
    await pause(500, signal);
  }
}
