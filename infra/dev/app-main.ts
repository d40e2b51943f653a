// The process that runs one build of the app. It is started before it is needed, so that a reload finds it warm.
import "../../shared/index.ts";
import "../../shared/kube/credentials/kubeconfig.ts";
import type { App } from "../../shared/define/app.ts";
import { readAppSettings } from "../../shared/define/variables.ts";
import { type Host, surviveRejections } from "../../shared/hosts/process.ts";
import { startRun } from "../../shared/hosts/run.ts";
import { pickControllers } from "../../shared/hosts/settings.ts";
import { messageOf } from "../../shared/util/text.ts";
import { evaluateApp, placeOf } from "../build/load-app.ts";
import { factsOf } from "./app-facts.ts";
import { observe } from "./app-news.ts";
import type { News, Order } from "./protocol.ts";
import { startSplit } from "./sqs.ts";

const HEARTBEAT = 1000;

let inputs: string[] = [];
let app: App | undefined;
let host: Host | undefined;

function tell(news: News): void {
  // With a callback, a closed channel is no uncaught error.
  process.send?.(news, () => {});
}

function fail(error: unknown): void {
  tell({ type: "failed", message: [placeOf(error, inputs), messageOf(error)].filter(Boolean).join(": ") });
}

async function obey(order: Order): Promise<void> {
  if (order.type === "load") {
    Object.assign(process.env, order.env);
    inputs = order.compiled.inputs;
    app = await evaluateApp(order.compiled);
    // A missing setting must be found while the last good code still runs.
    for (const each of pickControllers(app, order.settings).controllers) readAppSettings(app, each, process.env);
    tell({ type: "loaded", facts: factsOf(app, order.compiled) });
  } else if (order.type === "start" && app) {
    const { settings, build, env, checkpoint } = order.launch;
    Object.assign(process.env, env);
    const options = { ...observe(app, settings, tell), app, settings, build };
    surviveRejections(options.log);
    host = await (settings.LATCH_QUEUE_URL ? startSplit(options, checkpoint) : startRun(options));
    tell({ type: "started", port: host.port });
    throw await host.failed;
  } else {
    await host?.stop();
    process.exit(0);
  }
}

process.on("uncaughtException", fail);
process.on("message", (order: Order) => obey(order).catch(fail));
setInterval(() => tell({ type: "alive" }), HEARTBEAT);
if (process.argv.includes("--sqs")) await import("../../shared/queue/sqs/sdk.ts");
