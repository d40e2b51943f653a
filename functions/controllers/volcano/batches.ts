const BATCH = 8;

/** Works through the items a few at a time. One that fails holds up no other, and the first failure is thrown last. */
export async function inBatches<T, R>(items: readonly T[], work: (item: T) => Promise<R>): Promise<R[]> {
  const started: Promise<R>[] = [];
  for (let from = 0; from < items.length; from += BATCH) {
    const batch = items.slice(from, from + BATCH).map(work);
    started.push(...batch);
    await Promise.allSettled(batch);
  }
  return Promise.all(started);
}
