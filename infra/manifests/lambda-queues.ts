import { arnOf } from "./lambda-text.ts";

const DAY = 86_400;

/** How many invocations a message may crash before it is dead-lettered. A failed pass is no crash. */
export const RECEIVES = 5;

/** The visibility timeout covers a late start. AWS suggests six function timeouts, but a crash locks keys this long. */
export const visibilityOf = (timeout: number): number => 2 * timeout;

/** The queues, for functions with these timeouts in seconds. */
export function queueResources(timeouts: { reconcile: number; timer: number }): object {
  const highThroughput = { DeduplicationScope: "messageGroup", FifoThroughputLimit: "perMessageGroupId" };
  return {
    ...guardedQueue("Wakeup", timeouts.reconcile, { FifoQueue: true }, highThroughput),
    ...guardedQueue("Timer", timeouts.timer, {}, {}),
  };
}

/** A queue, and its dead-letter queue of the same `type`. */
function guardedQueue(name: string, timeout: number, type: object, tuning: object): object {
  const deadLetters = `${name}DeadLetters`;
  const queue = (properties: object): object => ({
    Type: "AWS::SQS::Queue",
    Properties: { ...type, SqsManagedSseEnabled: true, ...properties },
  });
  return {
    [`${name}Queue`]: queue({
      ...tuning,
      VisibilityTimeout: visibilityOf(timeout),
      MessageRetentionPeriod: 4 * DAY,
      RedrivePolicy: { deadLetterTargetArn: arnOf(deadLetters), maxReceiveCount: RECEIVES },
    }),
    [deadLetters]: queue({ MessageRetentionPeriod: 14 * DAY }),
  };
}
