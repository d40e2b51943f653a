import { pause } from "../../util/alarm.ts";
import { retryDelay } from "../../util/retry.ts";
import { EntryRefused } from "./channel.ts";

/** SQS answers a batch with 200 even when some of its entries failed. */
export interface BatchReply {
  Successful?: { Id?: string | undefined }[] | undefined;
  Failed?: { Id?: string; Code?: string; Message?: string; SenderFault?: boolean }[] | undefined;
}

interface Waiting<Entry> {
  entry: Entry;
  failures: number;
  resolve(): void;
  reject(error: unknown): void;
}

const BATCH = 10;
const ATTEMPTS = 4;

/**
 * Gathers single calls into SQS's batches of ten. An entry waits at most `linger` milliseconds for company,
 * and one that fails through no fault of its own is sent again.
 */
export function batched<Entry>(
  call: (entries: (Entry & { Id: string })[]) => Promise<BatchReply>,
  linger: number,
): (entry: Entry) => Promise<void> {
  const waiting: Waiting<Entry>[] = [];
  let timer: NodeJS.Timeout | undefined;

  function enqueue(item: Waiting<Entry>): void {
    if (waiting.push(item) >= BATCH) void flush();
    else timer ??= setTimeout(flush, linger);
  }

  async function flush(): Promise<void> {
    clearTimeout(timer);
    timer = undefined;
    const batch = waiting.splice(0);
    try {
      const reply = await call(batch.map(({ entry }, index) => ({ ...entry, Id: `${index}` })));
      for (const [index, item] of batch.entries()) settle(item, `${index}`, reply);
    } catch (error) {
      for (const { reject } of batch) reject(error);
    }
  }

  function settle(item: Waiting<Entry>, id: string, { Successful, Failed }: BatchReply): void {
    const failure = Failed?.find(({ Id }) => Id === id);
    const why =
      `SQS did not take an entry of a batch: ${failure?.Code ?? "no answer"} ${failure?.Message ?? ""}`.trim();
    if (Successful?.some(({ Id }) => Id === id)) item.resolve();
    else if (failure?.SenderFault && !/throttl/i.test(failure.Code ?? "")) item.reject(new EntryRefused(why));
    else if (++item.failures === ATTEMPTS) item.reject(new Error(why));
    else void pause(retryDelay(item.failures - 1)).then(() => enqueue(item));
  }

  return (entry) => new Promise((resolve, reject) => enqueue({ entry, failures: 0, resolve, reject }));
}
