import { setMaxListeners } from "node:events";
import type { Logger } from "../define/context.ts";
import type { Part, Shared } from "../hosts/assembly.ts";
import { groupOf, type Message } from "../queue/message.ts";
import type { Queue } from "../queue/queue.ts";
import type { Lease, Outcome } from "../reconcile/common/outcome.ts";
import { pause } from "../util/alarm.ts";
import { retryDelay } from "../util/retry.ts";
import { SetupError } from "../util/setup-error.ts";
import { callFunction, type Failure, type FunctionAddress } from "./function-call.ts";

/** Tries in a row that a starting or busy function may turn away before that counts as a problem. */
const PATIENCE = 5;

/** Gives a way to send a queue's messages to the function, if the settings name one. */
export function prepareDispatcher(app: string, { settings, log }: Shared): ((queue: Queue) => Part) | undefined {
  const { LATCH_FUNCTION_URL: url, LATCH_TOKEN: token, LATCH_TIMEOUT: timeout, LATCH_CONCURRENCY } = settings;
  if (!url) return undefined;
  if (!token) {
    throw new SetupError("LATCH_FUNCTION_URL is set, but LATCH_TOKEN is not. Set it to the function's LATCH_TOKEN");
  }
  return (queue) => {
    const dispatcher = new Dispatcher({ app, url: new URL(url), token, timeout }, queue.durable, log);
    const worker = queue.work((message, lease) => dispatcher.execute(message, lease), LATCH_CONCURRENCY);
    return {
      problems: () => [...worker.problems(), ...(dispatcher.problem ? [dispatcher.problem] : [])],
      stop() {
        dispatcher.stop();
        return worker.stop();
      },
    };
  };
}

/** Runs passes in the function. Failing to get an outcome is never counted as the controller's failure. */
class Dispatcher {
  /** Why the function is not running passes, if it is not. */
  problem: string | undefined;
  readonly #address: FunctionAddress;
  readonly #durable: boolean;
  readonly #log: Logger;
  readonly #stopping = new AbortController();
  #answers = 0;

  constructor(address: FunctionAddress, durable: boolean, log: Logger) {
    this.#address = address;
    this.#durable = durable;
    this.#log = log;
    setMaxListeners(0, this.#stopping.signal);
  }

  /** While the function is down it keeps trying, so that other wake-ups stay on the queue and go as soon as it is up. */
  async execute(message: Message, lease: Lease): Promise<Outcome> {
    const stopping = this.#stopping.signal;
    const answersBefore = this.#answers;
    for (let failures = 0; lease.held() && !stopping.aborted; failures++) {
      const result = await callFunction(this.#address, message, lease.signal);
      if (result.type === "answered") {
        if (this.problem) this.#log.info({}, "the function is answering again");
        this.problem = undefined;
        this.#answers++;
        return result.outcome;
      }
      this.#note(result, message, failures);
      // The in-memory lock ends with this process, so a watcher that is stopping gains nothing by holding it.
      if (result.type === "ambiguous") await pause(result.until - Date.now(), this.#durable ? lease.signal : stopping);
      // The fault may be this key's own, and it must not keep a place from others for ever.
      const alone = failures >= PATIENCE && this.#answers > answersBefore;
      if (alone || result.type === "ambiguous" || result.type === "rejected") break;
      await pause(retryDelay(failures), stopping);
    }
    return { type: "elsewhere" };
  }

  /** Tries nothing again. Calls in progress are left to finish. */
  stop(): void {
    this.#stopping.abort();
  }

  #note(failure: Failure, message: Message, failures: number): void {
    const { type, why } = failure;
    if (type === "unavailable" && failures < PATIENCE) return;
    if (failure.type === "ambiguous") {
      const fields = { key: groupOf(message), error: why, until: new Date(failure.until).toISOString() };
      this.#log.warn(fields, "a pass may still be running; holding its key until the deadline");
    } else if (why !== this.problem) {
      this.#log.warn({ error: why }, "the function is running no pass; keeping its wake-ups");
    }
    this.problem = why;
  }
}
