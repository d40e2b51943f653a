// @kubernetes/client-node: reads from an informer's cache, and writes through the generated client.
import { AppsV1Api, KubeConfig, makeInformer, PatchStrategy, setHeaderOptions } from "@kubernetes/client-node";
import { isBehind, keyedQueue, keyOf } from "./keyed-queue.mjs";

const config = new KubeConfig();
config.loadFromFile(process.env.KUBECONFIG);
const apps = config.makeApiClient(AppsV1Api);
const informer = makeInformer(config, "/apis/apps/v1/replicasets", () => apps.listReplicaSetForAllNamespaces());
const asMergePatch = setHeaderOptions("Content-Type", PatchStrategy.MergePatch);

const wake = keyedQueue(async (key) => {
  const [namespace, name] = key.split("/");
  const object = informer.get(name, namespace);
  if (!object || !isBehind(object)) return;
  const body = { status: { observedGeneration: object.metadata.generation } };
  await apps.patchNamespacedReplicaSetStatus({ namespace, name, body }, asMergePatch);
});

for (const event of ["add", "update"]) informer.on(event, (object) => isBehind(object) && wake(keyOf(object)));
informer.on("error", (error) => {
  console.error(error);
  setTimeout(() => informer.start(), 1000);
});
await informer.start();
