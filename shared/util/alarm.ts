/** Node fires a longer timeout at once. */
export const LONGEST_TIMEOUT = 2 ** 31 - 1;

/** Calls `ring` once the clock has reached the epoch time `due`, however far off. Returns a way to cancel. */
export function setAlarm(due: number, ring: () => void): () => void {
  const wait = (): NodeJS.Timeout => setTimeout(check, Math.min(Math.max(due - Date.now(), 0), LONGEST_TIMEOUT));
  const check = (): void => {
    if (Date.now() >= due) ring();
    else timer = wait();
  };
  let timer = wait();
  return () => clearTimeout(timer);
}

/** Resolves after `ms`, or as soon as `signal` aborts. */
export function pause(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const finish = (): void => {
      cancel();
      signal?.removeEventListener("abort", finish);
      resolve();
    };
    const cancel = setAlarm(Date.now() + ms, finish);
    signal?.addEventListener("abort", finish);
  });
}

/** The result of `work`, or `undefined` if it has none after `ms`. */
export async function waitAtMost<T>(ms: number, work: T): Promise<Awaited<T> | undefined> {
  let timer: NodeJS.Timeout | undefined;
  const timeout = new Promise<undefined>((resolve) => {
    timer = setTimeout(resolve, Math.max(ms, 0), undefined);
  });
  return Promise.race([work, timeout]).finally(() => clearTimeout(timer));
}

/** The time that controllers and their timers go by. A test can replace it with one that moves. */
export interface Clock {
  now(): Date;
  setAlarm(due: number, ring: () => void): () => void;
}

export const REAL_CLOCK: Clock = { now: () => new Date(), setAlarm };
