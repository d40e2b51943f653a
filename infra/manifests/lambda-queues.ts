import { arnOf, ref } from "./lambda-text.ts";

const DAY = 86_400;

/** How many invocations a message may crash before it is dead-lettered. A failed pass is no crash. */
const RECEIVES = 5;

/** The queues, for functions with these timeouts in seconds. */
export function queueResources(timeouts: { reconcile: number; timer: number }): object {
  const highThroughput = { DeduplicationScope: "messageGroup", FifoThroughputLimit: "perMessageGroupId" };
  return {
    ...guardedQueue("Wakeup", timeouts.reconcile, { FifoQueue: true }, highThroughput),
    ...guardedQueue("Timer", timeouts.timer, {}, {}),
    AlarmTopic: { Type: "AWS::SNS::Topic" },
  };
}

/** A queue, its dead-letter queue of the same `type`, and an alarm on that. */
function guardedQueue(name: string, timeout: number, type: object, tuning: object): object {
  const deadLetters = `${name}DeadLetters`;
  const queue = (properties: object): object => ({
    Type: "AWS::SQS::Queue",
    Properties: { ...type, SqsManagedSseEnabled: true, ...properties },
  });
  return {
    [`${name}Queue`]: queue({
      ...tuning,
      // Outlasts an invocation that starts late. AWS suggests six times, but a crash holds its keys for this long.
      VisibilityTimeout: 2 * timeout,
      MessageRetentionPeriod: 4 * DAY,
      RedrivePolicy: { deadLetterTargetArn: arnOf(deadLetters), maxReceiveCount: RECEIVES },
    }),
    [deadLetters]: queue({ MessageRetentionPeriod: 14 * DAY }),
    [`${deadLetters}Alarm`]: {
      Type: "AWS::CloudWatch::Alarm",
      Properties: {
        AlarmDescription: `A message was received ${RECEIVES} times and never finished. Read the function's log.`,
        Namespace: "AWS/SQS",
        MetricName: "ApproximateNumberOfMessagesVisible",
        Dimensions: [{ Name: "QueueName", Value: { "Fn::GetAtt": [deadLetters, "QueueName"] } }],
        Statistic: "Maximum",
        Period: 60,
        EvaluationPeriods: 1,
        ComparisonOperator: "GreaterThanThreshold",
        Threshold: 0,
        TreatMissingData: "notBreaching",
        AlarmActions: [ref("AlarmTopic")],
      },
    },
  };
}
