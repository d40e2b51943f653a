import { defineApp, defineController, defineResource, kinds, podTemplate, setList } from "kubelatch";
import * as z from "zod";
import { database } from "../../examples/database.ts";
import { sharedSecret } from "../../examples/shared-secret.ts";

const Task = defineResource({
  group: "examples.kubelatch.dev",
  version: "v1",
  kind: "Task",
  spec: z.object({ template: podTemplate.optional(), outputs: setList(z.string()) }),
  status: z.object({ log: z.string(), accounts: z.int(), owned: z.array(z.string()), legacy: z.string() }).partial(),
});

/** Uses all that the examples leave out: it runs a pod, and keeps the pod's log in ConfigMaps. */
const task = defineController({
  name: "task",
  for: Task,
  selector: { managed: "yes" },
  takeOver: ["earlier-controller"],
  owns: [kinds.Pod, kinds.ConfigMap],
  uses: [
    { resource: kinds.ServiceAccount },
    { resource: kinds.Pod, subresource: "log", verbs: ["get"] },
    { resource: kinds.Pod, subresource: "status", verbs: ["patch"] },
  ],
  async reconcile({ metadata: { name }, spec }, ctx) {
    if (spec.template) {
      const pod = await ctx.ensure(kinds.Pod, { metadata: { name }, spec: spec.template.spec });
      if (pod?.status?.phase !== "Succeeded") return { pending: { reason: "Running", message: "the pod runs" } };
      await ctx.saveStatus({ log: await ctx.podLog(pod) });
      await ctx.patch(
        kinds.Pod,
        pod,
        { status: { message: "collected" } },
        { subresource: "status", ifUnchanged: pod },
      );
      await ctx.patch(kinds.Pod, pod, { metadata: { labels: { collected: "yes" } } });
      ctx.event({ reason: "Collected", message: "the log is saved" });
    } else await ctx.delete(kinds.Pod, { metadata: { name } });

    const { log = "" } = ctx.status;
    await ctx.sync(
      kinds.ConfigMap,
      spec.outputs.map((output) => ({ metadata: { name: output }, data: { log } })),
    );
    await ctx.applyMetadata({ labels: { outputs: String(spec.outputs.length) } });
    const accounts = await ctx.list(kinds.ServiceAccount, { selector: { counted: "yes" } });
    const owned = (await ctx.owned(kinds.ConfigMap)).map(({ metadata }) => metadata.name);
    return { status: { log, accounts: accounts.length, owned } };
  },
  async finalize(_task, ctx) {
    await ctx.sync(kinds.ConfigMap, []);
  },
});

export default defineApp({
  name: "toolkit",
  controllers: [database, sharedSecret, task],
  deploy: { secrets: ["PROVIDER_TOKEN"] },
});
