import { statSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { build } from "esbuild";
import { connectSqs } from "../../../dist/shared/queue/sqs/open.js";
import { COLUMNS } from "../backlog.mjs";
import { APP } from "../lab.mjs";
import { observe } from "../observer.mjs";
import { column } from "../print.mjs";
import { isCurrent, ReplicaSet } from "../replica-sets.mjs";

/** It names only what any such function would use, so that the bundler may drop all that it can. */
const REFERENCE = `
  export { KubeConfig } from "@kubernetes/client-node";
  export { SQSClient } from "@aws-sdk/client-sqs";
  export { object } from "zod";
  export { Hono } from "hono";`;

/** A cold start in a plain Node process with a kubeconfig. Lambda's runtime and EKS's sign-in are not part of it. */
export const lambda = {
  rounds: 7,
  title: () => "Loading lambda.mjs, and a bundle that only imports client-node, SQS, zod and hono",
  columns: [column("load", "loadMs", "ms"), column("size", "kilobytes", "kB"), COLUMNS.startUp],

  async prepare(lab) {
    const { api, programs, replicaSets } = lab;
    const { lambda: bundle } = await lab.build("replica-sets");
    const reference = await buildReference(join(lab.folder, "reference.mjs"));
    await replicaSets.growTo(1);

    async function load(file, env, ...event) {
      const loader = join(import.meta.dirname, "../programs/load.mjs");
      const command = [process.execPath, loader, pathToFileURL(file).href, ...event];
      const program = programs.start("load", command, { env, ends: true });
      await program.ended;
      if (program.failure) throw programs.error(program.failure);
      const loadMs = Number(/loaded in (\S+) ms/.exec(program.output())[1]);
      return { startedAt: program.startedAt, sample: { loadMs, kilobytes: statSync(file).size / 1000 } };
    }

    return {
      reference: async () => (await load(reference)).sample,
      async kubelatch() {
        const [address, round, env] = [replicaSets.at(0), replicaSets.nextNumber(), await lab.freshQueues()];
        const event = JSON.stringify(await eventFor(address, env));
        const observer = await observe(lab, ReplicaSet);
        const { startedAt, sample } = await load(bundle, { ...env, BENCH_ROUND: round }, event);
        if (!isCurrent(await api.get(ReplicaSet, address), round)) throw programs.error("lambda.mjs wrote no status");
        await observer.reach(1);
        observer.close();
        return { ...sample, firstStatusMs: observer.span().first - startedAt };
      },
    };
  },
};

async function buildReference(outfile) {
  await build({
    stdin: { contents: REFERENCE, resolveDir: import.meta.dirname },
    outfile,
    bundle: true,
    minify: true,
    platform: "node",
    format: "esm",
    banner: { js: 'const require=process.getBuiltinModule("module").createRequire(import.meta.url);' },
  });
  return outfile;
}

/** Sends one wake-up through the queue, and gives it as Lambda would. */
async function eventFor(address, env) {
  // The SDK reads its credentials from this process's own variables.
  for (const name of ["AWS_PROFILE", "AWS_SESSION_TOKEN"]) delete process.env[name];
  Object.assign(process.env, env);
  const sender = (await connectSqs({ app: APP, wakeups: env.LATCH_QUEUE_URL, env }))();
  await sender.sendWakeup({ type: "wake", controller: "observe", cause: "change", ...address });
  const [{ messageId, receipt, body, group }] = await sender.wakeups.receive(1, 5, 30);
  return { Records: [{ messageId, receiptHandle: receipt, body, attributes: { MessageGroupId: group } }] };
}
