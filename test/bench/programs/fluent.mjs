// kubernetes-fluent-client: keeps the newest object that its watch gave, and patches the status.
import { K8s, kind, WatchEvent } from "kubernetes-fluent-client";
import { isBehind, keyedQueue, keyOf } from "./keyed-queue.mjs";

const behind = new Map();

const wake = keyedQueue(async (key) => {
  if (!behind.has(key)) return;
  const { namespace, name, generation } = behind.get(key).metadata;
  await K8s(kind.ReplicaSet).PatchStatus({ metadata: { namespace, name }, status: { observedGeneration: generation } });
});

const watcher = K8s(kind.ReplicaSet).Watch((object, phase) => {
  const key = keyOf(object);
  if (phase === "DELETED" || !isBehind(object)) return void behind.delete(key);
  behind.set(key, object);
  wake(key);
});
for (const event of [WatchEvent.LIST_ERROR, WatchEvent.NETWORK_ERROR, WatchEvent.DATA_ERROR]) {
  watcher.events.on(event, console.error);
}
await watcher.start();
