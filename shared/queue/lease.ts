import type { Lease } from "../reconcile/common/outcome.ts";
import { setAlarm } from "../util/alarm.ts";

/** A lease that nobody renews. It ends at the epoch time `deadline`, or when `ended` aborts, which it must in the end. */
export function leaseUntil(deadline: number, ended: AbortSignal): Lease {
  const lost = new AbortController();
  const cancelAlarm = setAlarm(deadline, () => lost.abort());
  const end = (): void => {
    cancelAlarm();
    lost.abort();
  };
  if (ended.aborted) end();
  ended.addEventListener("abort", end);
  return { deadline, signal: lost.signal, held: () => !lost.signal.aborted && Date.now() < deadline };
}
