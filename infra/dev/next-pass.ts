import { followUp } from "../../shared/queue/follow-up.ts";
import { rung } from "../../shared/queue/sqs/grid.ts";
import type { Outcome } from "../../shared/reconcile/common/outcome.ts";
import type { NextPass } from "./protocol.ts";

/** No SQS timer is set nearer than this, and no timer for a time that has passed. */
const NEAREST = 1000;

/** When the timer that follows an outcome is due. On SQS it falls on a grid, and earlier timers may come first. */
export function nextPass(outcome: Outcome, attempt: number, sqs: boolean, now: number): NextPass | undefined {
  const { timer } = followUp({ type: "wake", controller: "", name: "", cause: "", attempt }, outcome);
  if (!timer) return undefined;
  const { when } = timer;
  if ("after" in when) {
    const period = outcome.type === "retry" ? when.after : rung(when.after);
    return { at: now + (sqs ? NEAREST + period : when.after), exact: !sqs };
  }
  if (sqs) return { at: Math.ceil(Math.max(when.at, now + NEAREST + 1) / 1000) * 1000, exact: false };
  return { at: when.at > now ? when.at : now + NEAREST, exact: true };
}
