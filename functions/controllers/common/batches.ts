const AT_ONCE = 16;

/**
 * Maps a few items at a time. It throws the first failure in order, so an object that keeps failing keeps one message.
 * A failure starts no further batch, as the rest would likely meet the same quota, unless `independent` is set.
 */
export async function inBatches<T, R>(
  items: readonly T[],
  work: (item: T) => Promise<R>,
  { independent = false } = {},
): Promise<R[]> {
  const started: Promise<R>[] = [];
  for (let from = 0; from < items.length; from += AT_ONCE) {
    const batch = items.slice(from, from + AT_ONCE).map((item) => work(item));
    started.push(...batch);
    const results = await Promise.allSettled(batch);
    if (!independent && results.some(({ status }) => status === "rejected")) break;
  }
  return Promise.all(started);
}
