import { describeAnswer, post, type Reply } from "../http/post.ts";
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

/** Why a call brought no outcome. */
export type Failure =
  /** No pass is running. The function is starting, full or down; or is set up wrongly; or cannot use this message. */
  | { type: "unavailable" | "misconfigured" | "rejected"; why: string }
  /** A pass may be running, up to the epoch time `until`. */
  | { type: "ambiguous"; why: string; until: number };

/** How far behind this clock the function's may be. */
const SKEW = 1000;

/** Asks the function for one pass. Aborting `lost` hangs up, which ends the pass. */
export async function callFunction(
  { app, url, token, timeout }: FunctionAddress,
  message: Message,
  lost: AbortSignal,
): Promise<{ type: "answered"; outcome: Outcome } | Failure> {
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
  return outcome ? { type: "answered", outcome } : failureOf(reply, token, until);
}

function failureOf(reply: Reply, token: string, until: number): Failure {
  if (reply.status === undefined) {
    if (reply.connected) return { type: "ambiguous", why: `the function gave no answer: ${reply.error}`, until };
    return { type: "unavailable", why: `cannot reach the function: ${reply.error}` };
  }
  const { status } = reply;
  const why = `the function answered ${describeAnswer(reply, token)}`;
  const checkUrl = `${why}. LATCH_FUNCTION_URL must lead straight to kubelatch serve, with no Broker or redirect`;
  if (status === 429 || status === 503) return { type: "unavailable", why };
  if (status === 408 || status >= 500) return { type: "ambiguous", why, until };
  if (status === 202) return { type: "ambiguous", why: checkUrl, until };
  if (status === 400 || status === 413) return { type: "rejected", why };
  if (status === 200) return { type: "rejected", why: `${why}, which is no outcome. Check LATCH_FUNCTION_URL` };
  if (status === 401) return { type: "misconfigured", why: `${why}. Give it and the watcher the same LATCH_TOKEN` };
  return { type: "misconfigured", why: checkUrl };
}
