import { once } from "node:events";
import { devNull } from "node:os";
import { surviveRejections } from "../../shared/hosts/process.ts";
import { startRun } from "../../shared/hosts/run.ts";
import { pickControllers, readSettings } from "../../shared/hosts/settings.ts";
import { Api } from "../../shared/kube/api.ts";
import { connect } from "../../shared/kube/connect.ts";
import { formatKey } from "../../shared/reconcile/outcome.ts";
import { pause } from "../../shared/util/alarm.ts";
import { SetupError } from "../../shared/util/setup-error.ts";
import { loadApp } from "../build/load-app.ts";
import { applyManifests, installCrds, readManifests } from "../local/apply.ts";
import { type ControlPlane, startControlPlane } from "../local/control-plane.ts";
import { simulatePods } from "../local/pods.ts";
import { crdsOf } from "../manifests/crd.ts";
import { DevOutput } from "./dev-output.ts";
import { forgetAws, startSplit } from "./dev-sqs.ts";

export interface DevOptions {
  /** The app file. */
  app: string;
  /** Files or folders of manifests. */
  apply: string[];
  /** Files or folders of CRDs, each installed only if neither the app nor `apply` has one of its name. */
  crds: string[];
  /** Whether to run a watcher and a worker on emulated SQS, instead of one host on the in-memory queue. */
  sqs: boolean;
}

/** What has been started so far, and so must be stopped. */
interface Started {
  plane?: Promise<ControlPlane>;
  clients: { stop(): Promise<void> }[];
}

/** The settings that name no outside system. Any other is meant for a real deployment. */
const LOCAL_SETTING = /^LATCH_(HOST|CONTROLLERS|NAMESPACES|CONCURRENCY|TIMEOUT|WATCH_TIMEOUT|RESYNC|LOG_LEVEL|TOKEN)$/;
/** How long running passes get to finish. Their cluster is about to be deleted. */
const GRACE = 2000;

/** Runs an app on a throwaway control plane until told to stop, and then ends the process. */
export async function dev(options: DevOptions): Promise<void> {
  const output = new DevOutput();
  const stopping = new AbortController();
  const stop = (): void => stopping.abort();
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, stop);
  process.stdout.on("error", stop);

  const started: Started = { clients: [] };
  try {
    await Promise.race([once(stopping.signal, "abort"), run(options, output, started, stopping.signal)]);
    output.progress("Stopping");
  } finally {
    stop();
    output.mute();
    await Promise.race([Promise.allSettled(started.clients.map((client) => client.stop())), pause(GRACE)]);
    const plane = await started.plane?.catch(() => undefined);
    await plane?.stop();
  }
  // A controller may have left timers or sockets behind.
  process.exit(0);
}

/** Starts everything, and settles only by failing. */
async function run(options: DevOptions, output: DevOutput, started: Started, signal: AbortSignal): Promise<void> {
  const local = Object.entries(process.env).filter(([name]) => LOCAL_SETTING.test(name));
  const settings = readSettings({ ...Object.fromEntries(local), PORT: process.env.PORT?.trim() || "0" });
  // A controller that makes a client of its own, or runs kubectl, must not reach the user's cluster either.
  process.env.KUBECONFIG = devNull;
  if (options.sqs) forgetAws();

  output.progress(`Loading ${options.app}`);
  const { app, build } = await loadApp(options.app);
  pickControllers(app.controllers, settings);
  const manifests = (await Promise.all(options.apply.map(readManifests))).flat();
  const fallbacks = (await Promise.all(options.crds.map(readManifests))).flat();
  const stray = fallbacks.find((manifest) => !isCrd(manifest));
  if (stray) throw new SetupError(`--crds takes only CRDs, but holds a ${stray.kind}: pass that with --apply`);
  const ranked = [...fallbacks, ...crdsOf(app), ...manifests.filter(isCrd)] as { metadata: { name: string } }[];
  const allCrds = [...new Map(ranked.map((crd) => [crd.metadata.name, crd])).values()];

  const onProgress = (line: string): void => output.progress(line);
  started.plane = startControlPlane({ controllerManager: false, onProgress, signal });
  const plane = await started.plane;
  process.env.KUBECONFIG = plane.kubeconfig;

  async function serve(): Promise<void> {
    const api = new Api(await connect({ kubeconfig: plane.kubeconfig }));
    const log = output.logger(settings.LATCH_LOG_LEVEL);
    surviveRejections(log);
    // The garbage collector is slow to notice later CRDs, and the app may watch one that it does not define.
    if (allCrds.length > 0) output.progress(`Installing ${allCrds.length} CRD${allCrds.length === 1 ? "" : "s"}`);
    await installCrds(api, allCrds);
    await plane.startControllerManager();
    started.clients.push(await simulatePods(api, { onProblem: (message) => log.warn(message) }));

    output.welcome(app, plane, options.sqs);
    const host = await (options.sqs ? startSplit : startRun)({
      app,
      build,
      settings: { ...settings, KUBECONFIG: plane.kubeconfig },
      log,
      onPass: (report) => output.pass(report),
    });
    started.clients.push(host);
    const objects = manifests.filter((manifest) => !isCrd(manifest));
    for (const { kind, metadata } of await applyManifests(api, objects)) {
      output.progress(`Applied ${kind} ${formatKey(metadata)}`);
    }
    throw await host.failed;
  }

  const death = await Promise.race([plane.exited, serve()]);
  throw new SetupError(`the local control plane has stopped: ${death?.message}`);
}

function isCrd({ kind }: { kind: string }): boolean {
  return kind === "CustomResourceDefinition";
}
