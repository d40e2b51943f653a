import { pause } from "./alarm.ts";

export interface RetryOptions {
  /** Called after each failure, with how many there have been. `false` gives up and throws the error. */
  shouldRetry(error: unknown, failures: number): boolean;
  /** Milliseconds to wait before the next try. `retryDelay` unless given. */
  delay?(error: unknown, failures: number): number;
  /** Aborting it ends the wait, and throws the last error. */
  signal?: AbortSignal | undefined;
}

/** Calls `work` until it succeeds, with a backoff between tries. `work` is told how many tries have failed. */
export async function retry<T>(work: (failures: number) => Promise<T>, options: RetryOptions): Promise<T> {
  for (let failures = 1; ; failures++) {
    try {
      return await work(failures - 1);
    } catch (error) {
      if (options.signal?.aborted || !options.shouldRetry(error, failures)) throw error;
      const delay = options.delay?.(error, failures) ?? retryDelay(failures - 1);
      if (delay > 0) await pause(delay, options.signal);
      if (options.signal?.aborted) throw error;
    }
  }
}

/** How long to wait after `failures` in a row at something that should work: 0.1 s to 5 s, with jitter. */
export function retryDelay(failures: number): number {
  return Math.min(100 * 2 ** failures, 5000) * (0.5 + Math.random() / 2);
}
