import { randomUUID } from "node:crypto";
import { copyFileSync, mkdtempSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { expect, inject, onTestFailed, onTestFinished } from "vitest";
import { buildApp } from "../../infra/build/build-app.ts";
import { loadApp } from "../../infra/build/load-app.ts";
import { installCrds } from "../../infra/local/apply.ts";
import { writeKubeconfig } from "../../infra/local/components.ts";
import { crdsOf } from "../../infra/manifests/crd.ts";
import { knativeOf } from "../../infra/manifests/knative.ts";
import { kubernetesOf } from "../../infra/manifests/kubernetes.ts";
import { variablesOf } from "../../infra/manifests/variables.ts";
import { installAccounts } from "./accounts.ts";
import { api, createNamespace } from "./cluster.ts";
import { feedLambda, urlEvent } from "./lambda.ts";
import { startProcess, tempFolder } from "./process.ts";
import { Rig, until } from "./rig.ts";

/** Where passes run. All but `run` have a `watch` process beside them. */
export const HOSTS = ["run", "work", "lambda", "serve"] as const;

export interface DeployOptions {
  /** The values in the Secret and the ConfigMap `<app>-settings`. */
  settings?: Record<string, string>;
  /** As `--env`, such as `{ LATCH_TIMEOUT: "5s" }`. */
  env?: Record<string, string>;
  /** Serve the whole cluster, under ClusterRoles, instead of the test's own namespace. */
  everywhere?: boolean;
  /** Put `serve` on SQS. `work` and `lambda` always are. */
  sqs?: boolean;
  /** Go through `apiProxy` and `sqsProxy`, to count requests or inject faults. */
  proxy?: boolean;
}

/** Stands in for Lambda's runtime: `POST /<handler>` with `{ event, timeout }`. */
const INVOKER = `
  import { createServer } from "node:http";
  import { json } from "node:stream/consumers";
  import * as handlers from "./lambda.mjs";
  const server = createServer({ keepAliveTimeout: 0 }, async (request, response) => {
    const { event, timeout = 120_000 } = await json(request);
    const deadline = Date.now() + timeout;
    const context = { awsRequestId: crypto.randomUUID(), getRemainingTimeInMillis: () => deadline - Date.now() };
    await handlers[request.url.slice(1)](event, context).then(
      (result) => response.end(JSON.stringify(result)),
      (error) => response.writeHead(500).end(String(error)),
    );
  });
  server.listen(0, "127.0.0.1", () => console.log(JSON.stringify({ msg: "listening", port: server.address().port })));`;

const builds = new Map();

/** A folder that lasts until the test run ends. */
const lastingFolder = () => mkdtempSync(join(inject("scratch"), "deploy-"));

/** Writes an app file that lasts for the whole test file, so that all its tests share one build. */
export function sharedApp(source: string): string {
  const file = join(lastingFolder(), "app.ts");
  writeFileSync(file, source);
  return file;
}

/** Builds an app and installs its CRDs, once in each of vitest's workers. */
function prepare(appFile: string) {
  async function build() {
    const out = lastingFolder();
    const [{ app }, { files }] = await Promise.all([loadApp(appFile), buildApp({ app: appFile, out })]);
    await installCrds(api, crdsOf(app));
    return { app, files };
  }
  if (!builds.has(appFile)) builds.set(appFile, build());
  return builds.get(appFile);
}

/** A container's variables, as the kubelet would work them out. */
function resolveEnv({ env }, stored) {
  const pairs = env.map(({ name, value, valueFrom }) => {
    const reference = valueFrom?.secretKeyRef ?? valueFrom?.configMapKeyRef;
    if (!reference) return [name, value.replaceAll("$$", () => "$")];
    if (!reference.optional && !(reference.key in stored)) throw new Error(`a pod needs ${name}: add it to settings`);
    return [name, stored[reference.key]];
  });
  return Object.fromEntries(pairs);
}

/**
 * Runs an app as it would be deployed, until the test finishes: each generated pod becomes a process with that pod's
 * bundle, variables and service account, in a folder that holds nothing else. Call it from a sequential test.
 *
 * Returns a `Rig` for a fresh namespace, with `kind(name)`, `resync(body)`, `processes` by bundle and `hostLogs()`.
 */
export async function deploy(host: (typeof HOSTS)[number], appFile: string, options: DeployOptions = {}) {
  const { app, files } = await prepare(appFile);
  const rig = Object.assign(new Rig(), { app: app.name, namespace: await createNamespace() });
  onTestFinished(() => rig.close());
  if (host === "work" || host === "lambda" || options.sqs) await rig.useSqs();
  const { LATCH_QUEUE_URL: queueUrl, LATCH_TIMER_QUEUE_URL: timerQueueUrl } = rig.env;
  const flags = {
    namespace: rig.namespace,
    watchNamespaces: options.everywhere ? undefined : rig.namespace,
    image: "registry.example.com/app:test",
    lambda: host === "lambda",
    queueUrl,
    timerQueueUrl,
    env: Object.entries(options.env ?? {}).map((pair) => pair.join("=")),
  };
  const accounts = await installAccounts(app, flags, tempFolder());
  const stored = { LATCH_TOKEN: randomUUID(), ...options.settings };

  const aws = Object.fromEntries(Object.entries(rig.env).filter(([name]) => name.startsWith("AWS_")));
  const apiProxy = options.proxy ? await rig.proxy() : undefined;
  const sqsProxy = options.proxy && rig.sqs ? await rig.proxy({ target: rig.sqs.endpoint }) : undefined;
  if (sqsProxy) aws.AWS_ENDPOINT_URL_SQS = sqsProxy.url;
  for (const { kubeconfig, token } of apiProxy ? Object.values(accounts) : []) {
    await writeKubeconfig(kubeconfig, { server: apiProxy.url, token });
  }

  const processes = {};
  onTestFailed(() => {
    for (const [name, each] of Object.entries(processes)) console.error(`${name}:\n${each.stdout()}${each.stderr()}`);
  });
  async function start(bundle, account, env) {
    const cwd = tempFolder(bundle === "lambda" ? { "invoker.mjs": INVOKER } : {});
    copyFileSync(files[bundle], join(cwd, `${bundle}.mjs`));
    const local = { ...aws, LATCH_HOST: "127.0.0.1", KUBECONFIG: accounts[account].kubeconfig };
    const main = bundle === "lambda" ? "invoker.mjs" : `${bundle}.mjs`;
    processes[bundle] = startProcess(process.execPath, [main], { cwd, env: { ...env, ...local } });
    return `http://127.0.0.1:${await processes[bundle].port()}`;
  }

  const urls = {};
  const pods = (host === "serve" ? knativeOf : kubernetesOf)(app, flags).flatMap(({ spec }) => spec.template ?? []);
  for (const { spec } of pods) {
    const [container] = spec.containers;
    const bundle = basename(container.command.at(-1), ".mjs");
    const env = resolveEnv(container, stored);
    if (env.LATCH_FUNCTION_URL) env.LATCH_FUNCTION_URL = urls.serve;
    urls[bundle] = await start(bundle, spec.serviceAccountName.slice(app.name.length + 1), env);
  }
  for (const url of Object.values(urls))
    await until(async () => expect((await fetch(`${url}/readyz`)).status).toBe(200));

  async function invoke(name, event, context?) {
    const body = JSON.stringify({ event, timeout: context?.getRemainingTimeInMillis() });
    const response = await fetch(`${urls.lambda}/${name}`, { method: "POST", body });
    if (!response.ok) throw new Error(`the ${name} function failed: ${await response.text()}`);
    return response.json();
  }
  if (host === "lambda") {
    const own = Object.fromEntries(variablesOf(app).map(({ name, value }) => [name, value ?? stored[name]]));
    const scope = { LATCH_NAMESPACES: flags.watchNamespaces };
    urls.lambda = await start("lambda", "function", { ...rig.env, ...scope, ...own, ...options.env });
    const handlers = { reconcile: invoke.bind(null, "reconcile"), timer: invoke.bind(null, "timer") };
    const mapping = feedLambda(rig.sqs.client, rig.env, handlers);
    onTestFinished(() => mapping.stop());
  }

  return Object.assign(rig, {
    processes,
    apiProxy,
    sqsProxy,
    hostLogs: () => Object.values(processes).flatMap((each) => each.logs()),
    /** A primary or child kind of the app, such as `"Site"`. */
    kind: (name) => app.controllers.flatMap((each) => [each.for, ...each.owns]).find(({ kind }) => kind === name),
    /** Goes where a user's would: to the Lambda URL, or else to what the resync Service selects. */
    async resync(request, extraHeaders = {}) {
      if (host === "lambda") {
        const { statusCode, body } = await invoke("http", urlEvent(request, { iam: true, headers: extraHeaders }));
        return { status: statusCode, body: JSON.parse(body) };
      }
      const headers = { authorization: `Bearer ${stored.LATCH_TOKEN}`, "content-type": "application/json" };
      const init = { method: "POST", headers: { ...headers, ...extraHeaders }, body: JSON.stringify(request) };
      const response = await fetch(`${urls.run ?? urls.watch}/resync`, init);
      return { status: response.status, body: await response.json() };
    },
  });
}
