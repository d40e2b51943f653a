import type { App } from "../define/app.ts";
import type { Transport } from "../kube/transport.ts";
import { EmbeddedMetrics } from "../observe/embedded-metrics.ts";
import { createLogger, type HostLogger } from "../observe/log.ts";
import type { FinishedPass } from "../observe/series.ts";
import { type Recorder, recordPass, recordRequest } from "../observe/series.ts";
import { byGroup, Courier } from "../queue/sqs/courier.ts";
import { openPosts, type QueueUrls } from "../queue/sqs/open.ts";
import { planOf } from "../sources/watch/plan.ts";
import { type BatchResponse, recordsOf, type SqsEvent, settle } from "./lambda-batch.ts";
import type { UrlEvent, UrlResponse } from "./lambda-http.ts";
import { during, type Invocation, type LambdaContext } from "./lambda-invocation.ts";
import { surviveRejections } from "./process.ts";
import { queueUrls } from "./queue.ts";
import { pickControllers, readSettings, type Settings } from "./settings.ts";

export interface LambdaOptions {
  app: App;
  build: string;
  /** `process.env` unless given. */
  env?: NodeJS.ProcessEnv | undefined;
  /** JSON lines on stdout unless given. */
  log?: HostLogger | undefined;
  /** Takes the lines of embedded metrics instead of stdout. */
  writeMetrics?: ((lines: string) => void) | undefined;
  onPass?: ((report: FinishedPass) => void) | undefined;
}

/** Two parameters exactly: Node 24's runtime refuses a handler that declares a third. */
type Handler<Event, Response> = (event: Event, context: LambdaContext) => Promise<Response>;

export interface Lambda {
  /** For the FIFO queue. Runs one pass for each key of the batch, all at once. */
  reconcile: Handler<SqsEvent, BatchResponse>;
  /** For the timer queue. It never connects to the cluster. */
  timer: Handler<SqsEvent, BatchResponse>;
  /** For the function URL, which serves `POST /resync`. */
  http: Handler<UrlEvent, UrlResponse>;
}

/** The handlers of an app's three functions. Each sets itself up when it is first invoked. */
export function createLambda({ app, build, env = process.env, onPass, ...options }: LambdaOptions): Lambda {
  // Not through console, which Lambda wraps in fields of its own, hiding the metrics from CloudWatch.
  const { writeMetrics = (lines) => process.stdout.write(lines) } = options;
  // The function's name holds its stage, which keeps two stacks of one app apart.
  const namespace = `kubelatch/${env.AWS_LAMBDA_FUNCTION_NAME || app.name}`;
  let metrics: EmbeddedMetrics | undefined;
  const flush = (): void => metrics?.flush();
  const record: Recorder = (...measurement) => metrics?.record(...measurement);

  const basics = lazy(async () => {
    const settings = readSettings(env);
    if (settings.LATCH_EMBEDDED_METRICS === "on") metrics = new EmbeddedMetrics(namespace, writeMetrics);
    // pino's own stream writes later, and by then the process may be frozen.
    const log = options.log ?? createLogger({ level: settings.LATCH_LOG_LEVEL, destination: process.stdout });
    if (env === process.env) {
      // Lambda's runtime listens too, and exits, which would take the rest of the batch with it.
      if (env.AWS_LAMBDA_RUNTIME_API) process.removeAllListeners("unhandledRejection");
      surviveRejections(log);
    }
    return { settings, log };
  });
  const picked = (settings: Settings): App => ({ ...app, controllers: pickControllers(app.controllers, settings) });

  const reconcile = handler(flush, async () => {
    const { settings, log } = await basics();
    const posts = await openPosts(app.name, urlsOf(settings, true), env);
    const { createExecutor } = await import("../worker/local-executor.ts");
    const execute = createExecutor({
      app: picked(settings),
      build,
      log,
      env,
      onPass(report) {
        recordPass(record, report);
        onPass?.(report);
      },
      namespaces: settings.LATCH_NAMESPACES,
      timeout: settings.LATCH_TIMEOUT,
      transport: await connect(env, record),
    });
    return (event: SqsEvent, { lease, signal }) => {
      const post = posts(signal);
      const courier = new Courier(post, log);
      const groups = byGroup(recordsOf(event));
      return settle({
        groups,
        act: (group) => courier.deliver(group, execute, lease),
        channel: post.wakeups,
        signal,
        log,
      });
    };
  });

  const timer = handler(flush, async () => {
    const { settings, log } = await basics();
    const posts = await openPosts(app.name, urlsOf(settings, true), env);
    return (event: SqsEvent, { signal }) => {
      const courier = new Courier(posts(signal), log);
      const groups = recordsOf(event).map((record) => [record]);
      return settle({ groups, act: async (group) => group.map((record) => () => courier.fire(record)), signal, log });
    };
  });

  const http = handler(flush, async () => {
    const { settings, log } = await basics();
    const plan = planOf(picked(settings), build);
    const posts = await openPosts(app.name, urlsOf(settings, false), env);
    const { answer } = await import("./lambda-http.ts");
    const transport = await connect(env, record);
    return (event: UrlEvent, { signal }) =>
      answer(event, { plan, settings, log, transport, post: posts(signal), signal });
  });

  return { reconcile, timer, http };
}

/** Loaded on demand, since the timer function needs no cluster. */
async function connect(env: NodeJS.ProcessEnv, record: Recorder): Promise<Transport> {
  return (await import("../kube/connect.ts")).connect({ env, onRequest: (report) => recordRequest(record, report) });
}

function urlsOf(settings: Settings, works: boolean): QueueUrls {
  return queueUrls(settings, { works, needsSqs: "On Lambda the keys are kept in SQS" }) as QueueUrls;
}

function handler<Event, Response>(
  flush: () => void,
  setUp: () => Promise<(event: Event, invocation: Invocation) => Promise<Response>>,
): Handler<Event, Response> {
  const ready = lazy(setUp);
  return async (event, context) => {
    const handle = await ready();
    return during(context, (invocation) => {
      // Once time is up, Lambda may kill the function before it has returned.
      invocation.signal.addEventListener("abort", flush);
      return handle(event, invocation);
    }).finally(flush);
  };
}

/** Keeps what `load` gives, but not its failure, so that the next invocation tries again. */
function lazy<T>(load: () => Promise<T>): () => Promise<T> {
  let loading: Promise<T> | undefined;
  return () => {
    loading ??= load().catch((error: unknown) => {
      loading = undefined;
      throw error;
    });
    return loading;
  };
}
