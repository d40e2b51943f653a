import { describeAnswer, NOT_STARTED_HEADER, post, type Reply } from "../http/post.ts";
import type { Message } from "../queue/message.ts";
import type { Outcome } from "../reconcile/common/outcome.ts";
import { setAlarm } from "../util/alarm.ts";
import { readOutcome, writeEvent } from "./cloud-event.ts";

export interface FunctionAddress {
  app: string;
  url: URL;
  token: string;
  /** Milliseconds that a controller may take. */
  timeout: number;
}

/**
 * A call brought no outcome.
 *
 * - `unavailable`: the function is starting, full or down.
 * - `misconfigured`: it is set up wrongly.
 * - `rejected`: it cannot use this message.
 * - `ambiguous`: a pass may be running, up to the epoch time `until`. In the other cases none is.
 */
export class CallFailed extends Error {
  readonly type: "unavailable" | "misconfigured" | "rejected" | "ambiguous";
  readonly until: number;

  constructor(type: CallFailed["type"], why: string, until = 0) {
    super(why);
    this.type = type;
    this.until = until;
  }
}

/** How far behind this clock the function's may be. */
const SKEW = 1000;

/** Asks the function for one pass. Aborting `lost` hangs up, which ends the pass. */
export async function callFunction(
  { app, url, token, timeout }: FunctionAddress,
  message: Message,
  lost: AbortSignal,
): Promise<Outcome> {
  // The extra time is for a cold start before the pass, and for reporting after it.
  const deadline = Date.now() + timeout + Math.min(Math.max(timeout / 2, 5000), 30_000);
  const until = deadline + SKEW;
  const { headers, body } = writeEvent(app, message, deadline);
  const call = new AbortController();
  const hangUp = (): void => call.abort("the hold on the key was lost");
  const cancelAlarm = setAlarm(until, () => call.abort("the deadline passed"));
  lost.addEventListener("abort", hangUp);
  const reply = await post(url, { ...headers, authorization: `Bearer ${token}` }, body, call.signal);
  lost.removeEventListener("abort", hangUp);
  cancelAlarm();
  const outcome = reply.status === 200 ? readOutcome(reply.body) : undefined;
  if (!outcome) throw failureOf(reply, token, until);
  return outcome;
}

function failureOf(reply: Reply, token: string, until: number): CallFailed {
  if (reply.status === undefined) {
    if (reply.connected) return new CallFailed("ambiguous", `the function gave no answer: ${reply.error}`, until);
    return new CallFailed("unavailable", `cannot reach the function: ${reply.error}`);
  }
  const { status } = reply;
  const why = `the function answered ${describeAnswer(reply, token)}`;
  const checkUrl = `${why}. LATCH_FUNCTION_URL must lead straight to kubelatch serve, with no Broker or redirect`;
  // A proxy also answers 503 when the function resets a connection in mid-pass, so only the function's own counts.
  if (status === 429 || reply.headers[NOT_STARTED_HEADER]) return new CallFailed("unavailable", why);
  if (status === 408 || status >= 500) return new CallFailed("ambiguous", why, until);
  if (status === 202) return new CallFailed("ambiguous", checkUrl, until);
  if (status === 400 || status === 413) return new CallFailed("rejected", why);
  if (status === 200) return new CallFailed("rejected", `${why}, which is no outcome. Check LATCH_FUNCTION_URL`);
  if (status === 401) return new CallFailed("misconfigured", `${why}. Give it and the watcher the same LATCH_TOKEN`);
  return new CallFailed("misconfigured", checkUrl);
}
