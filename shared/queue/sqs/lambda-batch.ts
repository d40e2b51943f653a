import { once } from "node:events";
import type { Logger } from "../../define/context.ts";
import { retry } from "../../util/retry.ts";
import { SetupError } from "../../util/setup-error.ts";
import { leaseUntil } from "../lease.ts";
import type { Delivery } from "../queue.ts";
import type { Channel, Received } from "./channel.ts";
import { byGroup, SqsConsumer } from "./consumer.ts";
import { CLOCK_SKEW } from "./grid.ts";
import type { GroupLease } from "./lease.ts";
import { visibilityOf } from "./queue.ts";
import type { SqsSender } from "./sender.ts";

/** What kubelatch reads of the event that an SQS event source mapping sends. */
export interface SqsEvent {
  Records: {
    messageId: string;
    receiptHandle: string;
    body: string;
    attributes?: {
      MessageGroupId?: string;
      SentTimestamp?: string;
      ApproximateFirstReceiveTimestamp?: string;
      ApproximateReceiveCount?: string;
    };
  }[];
}

/** The records that Lambda must deliver again. The mapping needs `ReportBatchItemFailures`. */
export interface BatchResponse {
  batchItemFailures: { itemIdentifier: string }[];
}

export interface BatchOptions {
  sender: SqsSender;
  log: Logger;
  warnOnce(why: string): void;
  /** The epoch time at which Lambda would kill the function. */
  endsAt: number;
  /** Aborts just before then, when the handler must return. */
  signal: AbortSignal;
}

interface SqsRecord extends Received {
  /** An epoch time. */
  firstReceivedAt: number;
  receives: number;
}

/** A record that is reported as failed blocks its key for a whole visibility timeout, so try a few times first. */
const ATTEMPTS = 5;
/** The most time that is kept for sending follow-ups. A short timeout gives up a quarter instead. */
const FOLLOW_UP_TIME = 5000;

/** Hands each key of a batch from the wake-up queue to `handle`, all at once. */
export async function deliverBatch(
  event: SqsEvent,
  options: BatchOptions,
  handle: (delivery: Delivery) => Promise<unknown>,
): Promise<BatchResponse> {
  const records = recordsOf(event);
  const finished = new Set<Received>();
  const onFinished = (group: readonly Received[]): void => {
    for (const record of group) finished.add(record);
  };
  const givesUp = (failures: number): boolean => failures >= ATTEMPTS || options.signal.aborted;
  const consumer = new SqsConsumer({ ...options, givesUp, onFinished });

  async function deliver(group: SqsRecord[]): Promise<void> {
    const lease = await leaseOn(group, options);
    if (lease.held()) await Promise.all(consumer.accept(group, lease).map(handle));
    else consumer.warnLeft("the function started so late that another may have the key by now");
  }

  const work = Promise.all(byGroup(records).map(deliver)).then(() => consumer.background.finished());
  // A pass ends with its lease, unless one of its writes is still waiting out a throttled API server.
  await Promise.race([work, once(options.signal, "abort")]);
  return failing(records.filter((record) => !finished.has(record)));
}

/** Forwards a batch from the timer queue. That needs no lease, since the wake-up queue drops a repeat. */
export async function forwardBatch(event: SqsEvent, options: BatchOptions): Promise<BatchResponse> {
  const consumer = new SqsConsumer({ ...options, givesUp: () => true });
  const shouldRetry = (_error: unknown, failures: number): boolean => failures < ATTEMPTS;
  const failed: Received[] = [];
  const forward = (record: Received): Promise<void> =>
    retry(() => consumer.forward(record), { shouldRetry, signal: options.signal }).catch((error: unknown) => {
      consumer.warnLeft(error);
      failed.push(record);
    });
  await Promise.all(recordsOf(event).map(forward));
  return failing(failed);
}

/** Lasts while the function may run and the group stays hidden, less the time for the follow-ups. */
async function leaseOn(group: SqsRecord[], { sender, endsAt, signal }: BatchOptions): Promise<GroupLease> {
  const reserve = Math.min(FOLLOW_UP_TIME, (endsAt - Date.now()) / 4);
  const expiries = await Promise.all(group.map((record) => keepHidden(record, sender.wakeups, endsAt)));
  const hiddenUntil = Math.min(...expiries);
  const lease = leaseUntil(Math.min(endsAt, hiddenUntil) - reserve, signal);
  return { ...lease, end: () => Date.now() < hiddenUntil };
}

/**
 * The epoch time until which a record is sure to stay hidden. SQS counts its visibility timeout from when Lambda
 * received it, and a throttled function starts much later than that.
 */
async function keepHidden(record: SqsRecord, channel: Channel, endsAt: number): Promise<number> {
  const { firstReceivedAt, receives, receipt } = record;
  const askedAt = Date.now();
  // Lambda refuses a queue whose visibility timeout is shorter than the function's timeout.
  const timeout = endsAt - askedAt;
  if (askedAt - firstReceivedAt < 2 * CLOCK_SKEW) return firstReceivedAt + timeout;

  const seconds = await channel.attributes().then(visibilityOf, () => Math.floor(timeout / 1000));
  // Each earlier receive hid it for a whole timeout. For a first receive this is exact.
  const hiddenUntil = firstReceivedAt + receives * seconds * 1000;
  const lapsed = receives === 1 && hiddenUntil < Date.now() + CLOCK_SKEW;
  if (hiddenUntil >= endsAt || lapsed) return hiddenUntil;
  // SQS refuses this for a message that is no longer ours.
  return channel.hide(receipt, seconds).then(
    () => askedAt + seconds * 1000,
    () => hiddenUntil,
  );
}

function recordsOf(event: SqsEvent): SqsRecord[] {
  if (!Array.isArray(event?.Records)) {
    throw new SetupError("This function takes SQS events, and this is not one. To wake a key, use `kubelatch resync`");
  }
  return event.Records.map(({ messageId, receiptHandle, body, attributes = {} }) => ({
    messageId,
    receipt: receiptHandle,
    body,
    group: attributes.MessageGroupId ?? "",
    sentAt: Number(attributes.SentTimestamp ?? Date.now()),
    firstReceivedAt: Number(attributes.ApproximateFirstReceiveTimestamp ?? Date.now()),
    receives: Number(attributes.ApproximateReceiveCount ?? 1),
  }));
}

function failing(records: readonly Received[]): BatchResponse {
  return { batchItemFailures: records.map(({ messageId }) => ({ itemIdentifier: messageId })) };
}
