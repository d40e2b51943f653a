import { expect, onTestFinished } from "vitest";
import { loadApp } from "../../infra/build/load-app.ts";
import { installCrds } from "../../infra/local/apply.ts";
import { crdsOf } from "../../infra/manifests/crd.ts";
import { createLogger } from "../../shared/observe/log.ts";
import { createExecutor } from "../../shared/worker/local-executor.ts";
import { api, testNamespace, unique } from "../support/cluster.ts";
import { startCli, writeApp } from "../support/process.ts";
import { startProxy } from "../support/proxy.ts";

const log = createLogger({ level: "silent" });

export const GROUP = `${unique("diff")}.test.example`;

/** An app whose first controller has this body. `more` holds further options, and `others` further controllers. */
export function source(body, { more = "", others = "", spec = "", status = "", kind = "Widget" } = {}) {
  return `import { defineApp, defineController, defineResource, kinds, TerminalError } from "kubelatch";
import * as z from "zod";
const { ConfigMap, Secret, Service, Deployment, Job, Namespace } = kinds;
const Widget = defineResource({
  group: "${GROUP}", version: "v1", kind: "Widget",
  spec: z.object({ size: z.int().default(1), text: z.string().optional(), ${spec} }),
  status: z.object({ phase: z.string().optional(), seen: z.string().optional(), ${status} }),
});
const named = (name, rest) => ({ metadata: { name }, ...rest });
const job = (image) => ({ spec: { template: { spec: { restartPolicy: "Never", containers: [{ name: "c", image }] } }, suspend: true } });
const main = defineController({
  name: "main", for: ${kind}, owns: [ConfigMap, Secret, Service, Deployment, Job, ${more.includes("finalize") ? "Namespace" : ""}],
  async reconcile(widget, ctx) { ${body} },
  ${more}
});
export default defineApp({ name: "widgets", controllers: [main, ${others}] });`;
}

async function installWidget() {
  const { app } = await loadApp(writeApp(source("")));
  await installCrds(api, crdsOf(app));
  return app.controllers[0].for;
}

/** Runs the built command through `proxy`. */
export async function runDiff(proxy, namespace, file, args, env = {}) {
  const cli = startCli(["diff", "--app", file, "--kubeconfig", proxy.kubeconfig, "-n", namespace, ...args], { env });
  const code = await cli.exited;
  const [stdout, stderr] = [cli.stdout(), cli.stderr()];
  const json = args.includes("json") && stdout ? JSON.parse(stdout) : undefined;
  const change = (kind, name) => json.changes.find((each) => each.kind === kind && each.name === name);
  return { code, stdout, stderr, all: stdout + stderr, json, change };
}

export async function proxied(options) {
  const proxy = await startProxy(options);
  onTestFinished(() => proxy.close());
  return proxy;
}

/** A namespace with a Widget "one". `pass` runs an app's controllers for real, and `diff` previews one. */
export async function scene(spec = {}) {
  const Widget = await installWidget();
  const [ns, proxy] = [await testNamespace(), await proxied()];
  await ns.apply(Widget, { metadata: { name: "one" }, spec });
  const diff = (text, ...args) => runDiff(proxy, ns.name, writeApp(text), [`widgets.${GROUP}/one`, ...args]);
  async function pass(text) {
    const { app } = await loadApp(writeApp(text));
    const execute = createExecutor({ app, build: "b", transport: api.transport, log, timeout: 60_000 });
    const lease = { signal: new AbortController().signal, held: () => true };
    for (const { name: controller } of app.controllers) {
      const outcome = await execute(
        { type: "wake", controller, namespace: ns.name, name: "one", cause: "change" },
        lease,
      );
      expect(outcome).toMatchObject({ type: expect.stringMatching(/done|pending/) });
    }
  }
  return { Widget, ns, proxy, diff, pass, json: (text, ...args) => diff(text, "-o", "json", ...args) };
}
