import { execFileSync } from "node:child_process";
import { cpSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { ChangeMessageVisibilityCommand, GetQueueAttributesCommand } from "@aws-sdk/client-sqs";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import app from "../../functions/app.ts";
import { Site } from "../../functions/controllers/site/site.ts";
import { installCrds } from "../../infra/local/apply.ts";
import { crdOf } from "../../infra/manifests/crd.ts";
import { startEks } from "../kube/eks-support.ts";
import { installAccounts } from "../support/accounts.ts";
import { api, createNamespace } from "../support/cluster.ts";
import { feedLambda, receiveEvent, urlEvent } from "../support/lambda.ts";
import { ROOT, startProcess, tempFolder } from "../support/process.ts";
import { failFirst, holdFirst, Rig, until } from "../support/rig.ts";
import { deployFunction } from "./runtime.ts";

const CLUSTER = "test";
let home, folder, resources;

beforeAll(async () => {
  const run = (command, args, env = {}) =>
    execFileSync(command, args, { cwd: ROOT, env: { ...process.env, ...env }, stdio: ["ignore", "pipe", "inherit"] });
  home = run("bash", ["test/lambda-runtime/install.sh"]).toString().trim();
  expect(run(join(home, "node/bin/node"), ["--version"]).toString()).toMatch(/^v24\./);

  run("npm", ["run", "package"], { LATCH_EKS_CLUSTER: CLUSTER });
  folder = mkdtempSync(join(tmpdir(), "kubelatch-zip-"));
  run("unzip", ["-q", ".serverless/kubelatch.zip", "-d", join(folder, "task")]);
  cpSync(join(ROOT, "build/watch.mjs"), join(folder, "watch.mjs"));
  const template = readFileSync(join(ROOT, ".serverless/cloudformation-template-update-stack.json"), "utf8");
  resources = JSON.parse(template).Resources;
  await installCrds(api, [crdOf(Site)]);
  return () => rmSync(folder, { recursive: true, force: true });
});

/** The template's three functions, which reach the API server as they would on EKS, with the generated rights. */
async function deploy() {
  const rig = Object.assign(new Rig(), { namespace: await createNamespace() });
  onTestFinished(() => rig.close());
  const { client } = await rig.useSqs(resources.WakeupQueue.Properties.VisibilityTimeout);
  const accounts = await installAccounts(app, { namespace: rig.namespace }, tempFolder());
  const proxy = await rig.proxy();
  const keys = { accessKeyId: rig.env.AWS_ACCESS_KEY_ID, secretAccessKey: rig.env.AWS_SECRET_ACCESS_KEY };
  const eks = await startEks(CLUSTER, rig.env.AWS_REGION, keys, {
    realToken: accounts.function.token,
    target: proxy.url,
  });
  const env = { ...rig.env, LATCH_NAMESPACES: rig.namespace, AWS_PROFILE: undefined, AWS_SESSION_TOKEN: undefined };

  const [reconcile, timer, http] = ["Reconcile", "Timer", "Http"].map((name) => {
    const properties = resources[`${name}LambdaFunction`].Properties;
    expect(properties.Runtime).toBe("nodejs24.x");
    // The emulator's queue URLs take the place of the template's references.
    const variables = { ...properties.Environment.Variables, ...env, AWS_ENDPOINT_URL_EKS: eks.endpoint };
    return deployFunction({ home, taskRoot: join(folder, "task"), properties, env: variables });
  });
  return {
    ...{ rig, client, proxy, eks, reconcile, timer, http },
    put: (name) => rig.put(Site, name, { html: name, replicas: 0 }),
    resync: async (body) => expect(await http.invoke(urlEvent(body, { iam: true }))).toMatchObject({ statusCode: 202 }),
    passes: () => reconcile.logs().filter(({ msg }) => msg === "pass ended"),
    watch: () =>
      startProcess(join(home, "node/bin/node"), [join(folder, "watch.mjs")], {
        env: { ...env, KUBECONFIG: accounts.watcher.kubeconfig },
      }),
    feed() {
      const handlers = { reconcile: reconcile.invoke, timer: timer.invoke };
      const mappings = feedLambda(client, rig.env, handlers, { concurrency: 2 });
      onTestFinished(() => mappings.stop());
      return mappings;
    },
  };
}

const writesPage = (name) => (request) => request.method === "PATCH" && request.path.endsWith(`/configmaps/${name}`);

test("a change is reconciled, by way of the watcher, the queue and an EKS token", async () => {
  const { rig, eks, put, watch, feed } = await deploy();
  await watch().port();
  const { reconcile, stop } = feed();
  await put("home");
  expect((await rig.condition(Site, "home")).status.url).toBe(`http://home.${rig.namespace}.svc`);
  await until(() => expect(reconcile.invocations[0]?.response).toEqual({ batchItemFailures: [] }));
  await stop();
  expect(new Set(eks.offers.map(({ accepted }) => accepted))).toEqual(new Set([true]));
});

test("a failed pass is retried through the timer function", async () => {
  const { rig, proxy, put, resync, passes, feed } = await deploy();
  failFirst(proxy, writesPage("flaky"), { status: 500, body: "etcd is away" });
  await put("flaky");
  await resync({});
  const { timer, stop } = feed();
  // No watcher runs, so only the timer can cause the second pass.
  await rig.status(Site, "flaky", { url: expect.any(String) });
  await until(() =>
    expect(passes().sort((one, other) => one.time.localeCompare(other.time))).toMatchObject([
      { cause: "resync", outcome: "retry", error: expect.stringContaining("etcd is away") },
      { cause: "retry", attempt: 1 },
    ]),
  );
  await stop();
  expect(timer.invocations).toMatchObject([{ response: { batchItemFailures: [] } }]);
});

test("a function that is killed in mid-batch loses no key, and repeats none that had finished", async () => {
  const { rig, client, proxy, reconcile, put, resync, passes, feed } = await deploy();
  const QueueUrl = rig.env.LATCH_QUEUE_URL;
  const inFlight = async () => {
    const { Attributes } = await client.send(new GetQueueAttributesCommand({ QueueUrl, AttributeNames: ["All"] }));
    return Number(Attributes.ApproximateNumberOfMessagesNotVisible);
  };
  const write = holdFirst(proxy, writesPage("unfinished"));
  await Promise.all([put("finished"), put("unfinished")]);
  await resync({});
  const event = await receiveEvent(client, QueueUrl);
  expect(await inFlight()).toBe(2);

  const invocation = reconcile.invoke(event);
  await Promise.race([write.reached, invocation]);
  await until(async () => expect(await inFlight()).toBe(1));
  reconcile.instances[0].child.kill("SIGKILL");
  await expect(invocation).rejects.toThrow("SIGKILL");
  write.release();
  expect((await rig.get(Site, "unfinished")).status?.url).toBeUndefined();

  // This stands for the passing of the visibility timeout.
  const { receiptHandle } = event.Records.find(({ body }) => JSON.parse(body).name === "unfinished");
  await client.send(
    new ChangeMessageVisibilityCommand({ QueueUrl, ReceiptHandle: receiptHandle, VisibilityTimeout: 0 }),
  );
  const mappings = feed();
  await rig.status(Site, "unfinished", { url: expect.any(String) });
  await mappings.stop();
  expect(mappings.reconcile.invocations).toMatchObject([
    { event: { Records: [{ attributes: { ApproximateReceiveCount: "2" } }] }, response: { batchItemFailures: [] } },
  ]);
  await until(() => expect(passes().map(({ key }) => key.split("/")[1])).toEqual(["finished", "unfinished"]));
  expect(await inFlight()).toBe(0);
});

test("each signed request to the URL causes a pass, and an unsigned one is refused", async () => {
  const { rig, http, put, passes, feed } = await deploy();
  await Promise.all([put("chosen"), put("other")]);
  const request = { namespace: rig.namespace, name: "chosen" };
  expect(await http.invoke(urlEvent(request))).toMatchObject({ statusCode: 401 });
  const { stop } = feed();
  for (const count of [1, 2]) {
    expect(await http.invoke(urlEvent(request, { iam: true }))).toMatchObject({
      statusCode: 202,
      body: '{"queued":1}',
    });
    const pass = { cause: "resync", key: `${rig.namespace}/chosen` };
    await until(() => expect(passes()).toMatchObject(Array(count).fill(pass)));
  }
  await stop();
  expect((await rig.get(Site, "chosen")).status.url).toBeDefined();
  expect((await rig.get(Site, "other")).status?.url).toBeUndefined();
});
