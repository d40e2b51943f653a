import { metadataOnly, pathOf } from "../../dist/shared/kube/api.js";

const HOUR = 3600;

/**
 * Times the writes to a kind from now on, through one metadata watch. That is cheap, but cannot show a status,
 * so any write that is not one of our edits counts, and the caller must read the objects once the clock has stopped.
 */
export async function observe({ api, programs }, kind, { namespace, onFirstWrite } = {}) {
  const path = pathOf(kind, { namespace });
  const { resourceVersion } = (await api.transport.request({ method: "GET", path, query: { limit: 1 } })).metadata;
  const closing = new AbortController();
  const events = await api.transport.stream({
    method: "GET",
    path,
    query: { watch: true, resourceVersion, timeoutSeconds: HOUR },
    accept: metadataOnly("PartialObjectMetadata"),
    timeout: HOUR * 1000,
    signal: closing.signal,
  });
  /** For each name, when it was first and last written, and its last resourceVersion. */
  const written = new Map();
  /** For each name, the generation that our edit will give it. */
  const edits = new Map();
  let broken;

  async function read() {
    for await (const { type, object } of events) {
      const at = performance.now();
      if (type !== "ADDED" && type !== "MODIFIED") throw new Error(object.message ?? `it saw an object ${type}`);
      const { name, generation, resourceVersion: version } = object.metadata;
      if (edits.get(name) === generation && edits.delete(name)) continue;
      const earlier = written.get(name);
      written.set(name, { first: earlier?.first ?? at, last: at, version });
      if (!earlier) onFirstWrite?.(written.size);
    }
    throw new Error("the API server closed it");
  }
  read().catch((error) => {
    broken = error;
  });

  function until(done, state) {
    const checked = () => {
      if (broken) throw new Error(`The observer's watch ended: ${broken.message}`);
      return done();
    };
    return programs.until(checked, state);
  }

  return {
    /** Resolves once `count` objects have been written. */
    reach: (count) =>
      until(
        () => written.size >= count,
        () => `${written.size} of ${count} ${kind.plural} written`,
      ),

    /** When the first and the last of them had its first write. */
    span() {
      const times = [...written.values()].map(({ first }) => first);
      return { first: times[0], last: times.at(-1) };
    },

    /** The milliseconds from sending an edit to seeing the write after which the object `isRight`. */
    async timeEdit(address, edit, isRight) {
      const { name } = address;
      edits.set(name, (await api.get(kind, address)).metadata.generation + 1);
      const sentAt = performance.now();
      await edit();
      const last = () => written.get(name)?.last;
      const state = () => `no status for the edit to ${name}`;
      for (let seen = sentAt; ; ) {
        await until(() => last() > seen, state);
        seen = last();
        const object = await api.get(kind, address);
        // The read may show a write that the watch has yet to bring.
        const isThatWrite = object.metadata.resourceVersion === written.get(name).version;
        if (isThatWrite && isRight(object)) return last() - sentAt;
      }
    },

    close: () => closing.abort(),
  };
}
