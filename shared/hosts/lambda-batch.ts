import { once } from "node:events";
import type { Logger } from "../define/context.ts";
import type { Channel, Received } from "../queue/sqs/channel.ts";
import type { Duty } from "../queue/sqs/courier.ts";
import { pause } from "../util/alarm.ts";
import { retryDelay } from "../util/retry.ts";
import { SetupError } from "../util/setup-error.ts";
import { messageOf } from "../util/text.ts";

/** What kubelatch reads of the event that an SQS event source mapping sends. */
export interface SqsEvent {
  Records: {
    messageId: string;
    receiptHandle: string;
    body: string;
    attributes?: { MessageGroupId?: string; SentTimestamp?: string };
  }[];
}

/** The records that Lambda must deliver again. The mapping needs `ReportBatchItemFailures`. */
export interface BatchResponse {
  batchItemFailures: { itemIdentifier: string }[];
}

/** A record that is reported as failed blocks its key for a whole visibility timeout, so try a few times first. */
const ATTEMPTS = 5;

export function recordsOf(event: SqsEvent): Received[] {
  if (!Array.isArray(event?.Records)) {
    throw new SetupError("This function takes SQS events, and this is not one. To wake a key, use `kubelatch resync`");
  }
  return event.Records.map(({ messageId, receiptHandle, body, attributes }) => ({
    messageId,
    receipt: receiptHandle,
    body,
    group: attributes?.MessageGroupId ?? "",
    sentAt: Number(attributes?.SentTimestamp ?? Date.now()),
  }));
}

export interface Batch {
  /** Each succeeds or fails whole. */
  groups: Received[][];
  /** Gives what must be sent before the group's records may go. */
  act(group: Received[]): Promise<Duty[]>;
  /** Where to delete a group as soon as it is finished. Otherwise Lambda does, once the handler has returned. */
  channel?: Channel;
  signal: AbortSignal;
  log: Logger;
}

/** Acts on all the groups at once, and reports those whose duties were not all accepted. */
export async function settle({ groups, act, channel, signal, log }: Batch): Promise<BatchResponse> {
  // A pass ends with its lease, unless one of its writes is still waiting out a throttled API server.
  const outOfTime = once(signal, "abort").then(() => Promise.reject(signal.reason));
  outOfTime.catch(() => {});

  async function insist(duty: Duty): Promise<void> {
    for (let failures = 1; ; failures++) {
      try {
        return await duty();
      } catch (error) {
        if (failures < ATTEMPTS) await pause(retryDelay(failures), signal);
        if (failures === ATTEMPTS || signal.aborted) throw error;
      }
    }
  }

  async function finish(group: Received[]): Promise<Received[]> {
    try {
      await Promise.all((await Promise.race([act(group), outOfTime])).map(insist));
    } catch (error) {
      log.warn({ error: messageOf(error) }, "a message is left on the queue, and will be delivered again");
      return group;
    }
    await Promise.all(group.map(({ receipt }) => channel?.delete(receipt))).catch((error: unknown) => {
      log.warn({ error: messageOf(error) }, "cannot delete a wake-up, so its key waits for the rest of the batch");
    });
    return [];
  }

  const failed = (await Promise.all(groups.map(finish))).flat();
  return { batchItemFailures: failed.map(({ messageId }) => ({ itemIdentifier: messageId })) };
}
