import { setMaxListeners } from "node:events";
import type { Lease } from "../reconcile/common/outcome.ts";
import { setAlarm } from "../util/alarm.ts";

/** What kubelatch reads of the context that Lambda gives a handler. */
export interface LambdaContext {
  getRemainingTimeInMillis(): number;
}

/** One invocation's time, counted back from the moment at which Lambda would kill the function. */
export interface Invocation {
  /**
   * The hold on every key of the batch. Lambda keeps a batch hidden for at least as long as the function may run,
   * so there is nothing to renew. It ends early enough to leave time for the follow-ups.
   */
  lease: Lease;
  /** Aborts when the handler must return, or has. */
  signal: AbortSignal;
}

/** The most that is kept for sending follow-ups, and for returning. A short timeout gives up a share instead. */
const TO_FOLLOW_UP = 5000;
const TO_RETURN = 1000;

/** Runs `work`, and then stops whatever it left going, since Lambda would freeze that and thaw it much later. */
export async function during<T>(context: LambdaContext, work: (invocation: Invocation) => Promise<T>): Promise<T> {
  const remaining = context.getRemainingTimeInMillis();
  const end = Date.now() + remaining;
  const deadline = end - Math.min(TO_FOLLOW_UP, remaining / 4);
  const [lost, over] = [new AbortController(), new AbortController()];
  setMaxListeners(0, lost.signal, over.signal);
  const alarms = [
    setAlarm(deadline, () => lost.abort()),
    setAlarm(end - Math.min(TO_RETURN, remaining / 10), () => over.abort(new Error("the function is out of time"))),
  ];
  const lease = { deadline, signal: lost.signal, held: () => !lost.signal.aborted && Date.now() < deadline };
  try {
    return await work({ lease, signal: over.signal });
  } finally {
    for (const cancel of alarms) cancel();
    lost.abort();
    over.abort();
  }
}
