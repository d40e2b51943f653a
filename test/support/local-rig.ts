import { createHash, randomBytes } from "node:crypto";
import { SendMessageCommand } from "@aws-sdk/client-sqs";
import { test as base, vi } from "vitest";
import { startLocalSqs } from "../../infra/local/sqs.ts";
import { MovableClock } from "../../infra/testing/clock.ts";
import { createLogger } from "../../shared/observe/log.ts";
import { startProxy } from "./proxy.ts";

/** A DNS label that no other test has. */
export function unique(prefix: string): string {
  return `${prefix}-${randomBytes(4).toString("hex")}`;
}

/** Waits until `check` stops throwing. */
export const until = (check, timeout = 90_000) => vi.waitFor(check, { timeout, interval: 40 });

/** A promise that the test resolves, to hold a pass or a request at a known point. */
export function gate() {
  let open;
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  return { open, opened };
}

/** What one test needs besides a cluster: a log, a clock, emulated queues and fault proxies. */
export class LocalRig {
  app = unique("app");
  /** Reports of the passes that have ended, and every log line. */
  passes = [];
  logs = [];
  log = createLogger({ level: "info", destination: { write: (line) => this.logs.push(JSON.parse(line)) } });
  /** What controllers and timers go by, for every host that this rig starts. */
  clock = new MovableClock();
  /** Settings for every host that this rig starts. */
  env = {};
  namespace;
  sqs;
  #cleanups = [];

  defer(cleanup) {
    this.#cleanups.push(cleanup);
  }

  async close() {
    for (const cleanup of this.#cleanups.reverse()) await cleanup();
  }

  async proxy(options) {
    const proxy = await startProxy(options);
    this.defer(() => proxy.close());
    return proxy;
  }

  /** Puts every host that this rig starts on fresh emulated queues. `visibility` is in seconds. */
  async useSqs(visibility = 30) {
    this.sqs = await startLocalSqs();
    this.defer(() => this.sqs.stop());
    const queues = await this.sqs.createQueues(this.app, visibility);
    this.env = { ...this.env, ...queues, LATCH_STATE_NAMESPACE: this.namespace };
    return this.sqs;
  }

  /** Makes SQS delay timers by `clock` instead of real time, for every host that this rig starts afterwards. */
  async delaySqsByClock() {
    const proxy = await this.proxy({ target: this.sqs.endpoint });
    this.env.AWS_ENDPOINT_URL_SQS = proxy.url;
    proxy.use(({ headers, body }) => {
      const { QueueUrl, Entries } = JSON.parse(body);
      if (QueueUrl !== this.env.LATCH_TIMER_QUEUE_URL || !headers["x-amz-target"].endsWith("SendMessageBatch")) return;
      for (const { MessageBody } of Entries) {
        const send = () => this.sqs.client.send(new SendMessageCommand({ QueueUrl, MessageBody }));
        this.defer(this.clock.setAlarm(JSON.parse(MessageBody).due, send));
      }
      const md5 = (text) => createHash("md5").update(text).digest("hex");
      const Successful = Entries.map(({ Id, MessageBody }) => ({ Id, MD5OfMessageBody: md5(MessageBody) }));
      return { status: 200, body: { Successful } };
    });
  }

  errors() {
    return this.logs.filter(({ level }) => level === "error");
  }
}

/** Tests with a `rig` and no cluster. They share nothing, so they run side by side. */
export const test = base.extend({
  // biome-ignore lint/correctness/noEmptyPattern: vitest reads a fixture's needs from this pattern
  rig: async ({}, use) => {
    const rig = new LocalRig();
    await use(rig);
    await rig.close();
  },
}).concurrent;

/** Holds the first request that `matches` until `release()`. */
export function holdFirst(proxy, matches) {
  const [reached, released] = [gate(), gate()];
  let taken = false;
  proxy.use(async (request) => {
    if (taken || !matches(request)) return;
    taken = true;
    reached.open();
    await released.opened;
  });
  return { reached: reached.opened, release: released.open };
}

/** Answers the first `times` requests that match with `action`. Returns how many it has answered. */
export function failFirst(proxy, matches, action, times = 1) {
  let used = 0;
  proxy.use((request) => (matches(request) && used < times && ++used ? action : undefined));
  return () => used;
}
