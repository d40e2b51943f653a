import { setTimeout as sleep } from "node:timers/promises";
import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from "prom-client";
import type { Executor, Queue } from "../queue/queue.ts";
import type { Outcome, PassReport } from "../reconcile/outcome.ts";
import type { Stream } from "../watch/stream.ts";

const SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 600];
/** Well within a scrape's usual 10 s, so that a queue that hangs does not take every other series with it. */
const DEPTH_TIMEOUT = 2000;
const RESULTS = ["success", "error", "requeue", "requeue_after"] as const;

/** An outcome in controller-runtime's words. */
function resultOf(outcome: Outcome): (typeof RESULTS)[number] {
  if (outcome.type === "retry" || outcome.type === "stalled") return "error";
  if (outcome.type === "again") return "requeue";
  return "requeue" in outcome && outcome.requeue ? "requeue_after" : "success";
}

/** One host's metrics, under controller-runtime's names so that dashboards carry over. No label names an object. */
export class Metrics {
  readonly #registry = new Registry();
  readonly #passes = this.#counter("controller_runtime_reconcile_total", "Passes", "controller", "result");
  readonly #errors = this.#counter("controller_runtime_reconcile_errors_total", "Failed passes", "controller");
  readonly #stalls = this.#counter(
    "controller_runtime_terminal_reconcile_errors_total",
    "Stalled passes",
    "controller",
  );
  readonly #time = this.#histogram("controller_runtime_reconcile_time_seconds", "A pass's duration", "controller");
  readonly #active = this.#gauge("controller_runtime_active_workers", "Passes running now", "controller");
  readonly #limit = this.#gauge("controller_runtime_max_concurrent_reconciles", "LATCH_CONCURRENCY", "controller");
  readonly #depth = this.#gauge("workqueue_depth", "Wake-ups waiting", "controller", "name");
  readonly #wait = this.#histogram("workqueue_queue_duration_seconds", "A wake-up's wait", "controller", "name");
  readonly #retries = this.#counter("workqueue_retries_total", "Passes that ended in a backoff", "controller", "name");
  readonly #requests = this.#counter("rest_client_requests_total", "Requests to the API server", "code", "method");
  readonly #latency = this.#histogram("rest_client_request_duration_seconds", "A request's duration", "verb");
  readonly #up = this.#gauge("kubelatch_watch_up", "1 while a watch is open", "watch");
  readonly #age = this.#gauge("kubelatch_watch_age_seconds", "Time since a watch last heard from the server", "watch");
  readonly #restarts = this.#counter(
    "kubelatch_watch_restarts_total",
    "Watches opened again, routinely or not",
    "watch",
  );
  #controllers: readonly string[] = [];
  #streams: readonly Stream[] = [];
  #queue: Queue | undefined;

  constructor() {
    collectDefaultMetrics({ register: this.#registry });
  }

  /** Starts every series at zero, so that a rate over the first failure is not lost. */
  trackControllers(controllers: readonly string[], concurrency: number): void {
    this.#controllers = controllers;
    for (const controller of controllers) {
      for (const result of RESULTS) this.#passes.inc({ controller, result }, 0);
      for (const series of [this.#errors, this.#stalls, this.#active]) series.inc({ controller }, 0);
      this.#retries.inc({ controller, name: controller }, 0);
      this.#limit.set({ controller }, concurrency);
    }
  }

  trackQueue(queue: Queue): void {
    this.#queue = queue;
  }

  trackStreams(streams: readonly Stream[]): void {
    this.#streams = streams;
  }

  /** Counts the passes that `execute` has running. */
  trackActive(execute: Executor): Executor {
    return (message, ...rest) => {
      const known = this.#controllers.includes(message.controller);
      const active = known ? this.#active.labels(message.controller) : undefined;
      active?.inc();
      return execute(message, ...rest).finally(() => active?.dec());
    };
  }

  pass({ key: { controller }, outcome, duration, waited }: PassReport): void {
    const result = resultOf(outcome);
    this.#passes.inc({ controller, result });
    this.#time.observe({ controller }, duration / 1000);
    if (waited !== undefined) this.#wait.observe({ controller, name: controller }, waited / 1000);
    if (result === "error") this.#errors.inc({ controller });
    if (outcome.type === "stalled") this.#stalls.inc({ controller });
    if (outcome.type === "retry") this.#retries.inc({ controller, name: controller });
  }

  request({ method, code, seconds }: { method: string; code: number | "error"; seconds: number }): void {
    this.#requests.inc({ method, code: code === "error" ? "<error>" : code });
    this.#latency.observe({ verb: method }, seconds);
  }

  async render(): Promise<string> {
    // A queue that cannot be asked has no depth, rather than a false one.
    const depths = await Promise.race([
      this.#queue?.depth().catch(() => undefined),
      sleep(DEPTH_TIMEOUT, undefined, { ref: false }),
    ]);
    this.#depth.reset();
    const idle = depths && !depths.has("") ? this.#controllers.map((name) => [name, 0] as const) : [];
    for (const [name, depth] of [...idle, ...(depths ?? [])]) this.#depth.set({ controller: name, name }, depth);
    this.#restarts.reset();
    for (const { id: watch, problem, heardAt, restarts } of this.#streams) {
      this.#up.set({ watch }, problem ? 0 : 1);
      this.#age.set({ watch }, (Date.now() - heardAt) / 1000);
      this.#restarts.inc({ watch }, Math.max(restarts, 0));
    }
    return this.#registry.metrics();
  }

  #counter(name: string, help: string, ...labelNames: string[]): Counter {
    return new Counter({ name, help, labelNames, registers: [this.#registry] });
  }

  #gauge(name: string, help: string, ...labelNames: string[]): Gauge {
    return new Gauge({ name, help, labelNames, registers: [this.#registry] });
  }

  #histogram(name: string, help: string, ...labelNames: string[]): Histogram {
    return new Histogram({ name, help, labelNames, buckets: SECONDS, registers: [this.#registry] });
  }
}
