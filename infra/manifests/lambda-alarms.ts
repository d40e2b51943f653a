import { RECEIVES, visibilityOf } from "./lambda-queues.ts";
import { ref, variable } from "./lambda-text.ts";

const EMAIL = variable("env:LATCH_ALARM_EMAIL, ''");

/** Whether an address was given when the stack was packaged. */
export const HAS_ALARM_EMAIL = { "Fn::Not": [{ "Fn::Equals": [EMAIL, ""] }] };

/** Seconds that a message may wait beyond what one crash, or its own delay, explains. */
const PATIENCE = 300;
const LONGEST_DELAY = 900;

/** Alarms on the queues of functions with these timeouts in seconds, and the SNS topic that they notify. */
export function alarmResources(timeouts: { reconcile: number; timer: number }): object {
  const [wakeups, timers] = [visibilityOf(timeouts.reconcile), visibilityOf(timeouts.timer) + LONGEST_DELAY];
  return {
    WakeupDeadLettersAlarm: deadLetters("WakeupDeadLetters", "reconcile"),
    TimerDeadLettersAlarm: deadLetters("TimerDeadLetters", "timer"),
    WakeupBacklogAlarm: backlog("WakeupQueue", "reconcile", wakeups + PATIENCE),
    TimerBacklogAlarm: backlog("TimerQueue", "timer", timers + PATIENCE),
    AlarmTopic: { Type: "AWS::SNS::Topic" },
    AlarmEmail: {
      Type: "AWS::SNS::Subscription",
      Condition: "HasAlarmEmail",
      Properties: { TopicArn: ref("AlarmTopic"), Protocol: "email", Endpoint: EMAIL },
    },
  };
}

function deadLetters(queue: string, fn: string): object {
  return alarm(queue, {
    AlarmDescription: `A message was received ${RECEIVES} times and never finished. Read the ${fn} function's log for the crash. After the fix, purge the dead-letter queue and run kubelatch resync.`,
    MetricName: "ApproximateNumberOfMessagesVisible",
    EvaluationPeriods: 1,
    Threshold: 0,
  });
}

/** Alarms on the oldest message's age. Depth would rise in a harmless burst, and miss a stopped function when idle. */
function backlog(queue: string, fn: string, seconds: number): object {
  return alarm(queue, {
    AlarmDescription: `A message has waited over ${seconds} s. Check that the ${fn} function's trigger is enabled, and read its log and its Errors and Throttles metrics. If it is only busy, raise its concurrency.`,
    MetricName: "ApproximateAgeOfOldestMessage",
    EvaluationPeriods: 5,
    Threshold: seconds,
  });
}

function alarm(queue: string, properties: object): object {
  return {
    Type: "AWS::CloudWatch::Alarm",
    Properties: {
      ...properties,
      Namespace: "AWS/SQS",
      Dimensions: [{ Name: "QueueName", Value: { "Fn::GetAtt": [queue, "QueueName"] } }],
      Statistic: "Maximum",
      Period: 60,
      ComparisonOperator: "GreaterThanThreshold",
      TreatMissingData: "notBreaching",
      AlarmActions: [ref("AlarmTopic")],
    },
  };
}
