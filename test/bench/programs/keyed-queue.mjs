const CONCURRENCY = 16;
const RETRY_MS = 100;

export const keyOf = ({ metadata }) => `${metadata.namespace}/${metadata.name}`;
export const isBehind = ({ metadata, status }) => status?.observedGeneration !== metadata.generation;

/** Gives the function that wakes a key. Wake-ups fold, a key has one pass at a time, and a failure is tried again. */
export function keyedQueue(reconcile) {
  const [waiting, running, again] = [new Set(), new Set(), new Set()];

  function wake(key) {
    (running.has(key) ? again : waiting).add(key);
    fill();
  }

  function fill() {
    while (running.size < CONCURRENCY && waiting.size > 0) {
      const [key] = waiting;
      waiting.delete(key);
      running.add(key);
      void pass(key);
    }
  }

  async function pass(key) {
    await reconcile(key).catch((error) => {
      console.error(key, error);
      setTimeout(wake, RETRY_MS, key);
    });
    running.delete(key);
    if (again.delete(key)) waiting.add(key);
    fill();
  }

  return wake;
}
