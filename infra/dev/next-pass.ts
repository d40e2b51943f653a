import type { Message } from "../../shared/queue/message.ts";
import { dueTime } from "../../shared/queue/queue.ts";
import { dueOnGrid, groupId } from "../../shared/queue/sqs/grid.ts";
import type { Outcome } from "../../shared/reconcile/common/outcome.ts";
import { followUp } from "../../shared/worker/follow-up.ts";
import type { NextPass } from "./protocol.ts";

/** When the timer that follows a pass is due. `sqsApp` names the app if it is on SQS, where an earlier timer may come first. */
export function nextPass(message: Message, outcome: Outcome, now: number, sqsApp?: string): NextPass | undefined {
  const { timer } = followUp(message, outcome);
  if (!timer) return undefined;
  if (!sqsApp) return { at: dueTime(timer.when, now), exact: true };
  return { at: dueOnGrid(groupId(sqsApp, message), timer, now, message.due), exact: false };
}
