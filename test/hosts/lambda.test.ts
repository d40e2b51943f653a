import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { GetQueueAttributesCommand } from "@aws-sdk/client-sqs";
import { defineController, kinds } from "kubelatch";
import { expect, onTestFinished, test as sequential } from "vitest";
import { createLambda } from "../../shared/hosts/lambda.ts";
import { connectSqs } from "../../shared/queue/sqs/open.ts";
import { encode } from "../../shared/queue/wire.ts";
import { api, cluster, createNamespace } from "../support/cluster.ts";
import { lambdaContext, receiveEvent, rigLambda, urlEvent } from "../support/lambda.ts";
import { ROOT, startProcess } from "../support/process.ts";
import { gate, Rig, test, until } from "../support/rig.ts";

const controller = (reconcile) => defineController({ name: "maps", for: kinds.ConfigMap, reconcile });
const wake = (rig, name) => ({ type: "wake", controller: "maps", namespace: rig.namespace, name, cause: "change" });
const isCall = (action) => (request) => request.headers["x-amz-target"] === `AmazonSQS.${action}`;
const NONE = { batchItemFailures: [] };

/** Queues behind a fault proxy, and one ConfigMap with a wake-up for each name, received as one batch. */
async function setUp(rig, ...names) {
  const { client, endpoint } = await rig.useSqs(300);
  const sender = (await connectSqs({ app: rig.app, wakeups: rig.env.LATCH_QUEUE_URL, env: rig.env }))();
  for (const name of names) {
    await api.apply(kinds.ConfigMap, rig.at(name), { metadata: { name } }, "user");
    await sender.sendWakeup(wake(rig, name));
  }
  const event = await receiveEvent(client, rig.env.LATCH_QUEUE_URL, { seconds: 0 });
  expect(event.Records).toHaveLength(names.length);
  const sqs = await rig.proxy({ target: endpoint });
  rig.env.AWS_ENDPOINT_URL_SQS = sqs.url;
  const recordOf = (name) => event.Records.find(({ body }) => JSON.parse(body).name === name);
  const count = async (QueueUrl) => {
    const { Attributes } = await client.send(new GetQueueAttributesCommand({ QueueUrl, AttributeNames: ["All"] }));
    const counts = Object.entries(Attributes).filter(([name]) => name.startsWith("ApproximateNumberOfMessages"));
    return counts.reduce((sum, [, value]) => sum + Number(value), 0);
  };
  const held = async () => ({
    wakeups: await count(rig.env.LATCH_QUEUE_URL),
    timers: await count(rig.env.LATCH_TIMER_QUEUE_URL),
  });
  return { event, sqs, recordOf, held };
}

test("a batch's keys run together, a repeated key once, and each is freed as it finishes", async ({ rig }) => {
  const { event, recordOf, held } = await setUp(rig, "slow", "quick");
  // The emulator never puts a group in a batch twice. SQS does.
  event.Records.push({ ...recordOf("quick"), messageId: "repeat" });
  const release = gate();
  rig.defer(release.open);
  const { reconcile } = rigLambda(rig, [
    controller((map) => (map.metadata.name === "slow" ? release.opened : undefined)),
  ]);
  const response = reconcile(event, lambdaContext());
  await until(async () => expect(await held()).toEqual({ wakeups: 1, timers: 0 }));
  release.open();
  expect(await response).toEqual(NONE);
  expect(rig.passes.map(({ key }) => key.name)).toEqual(["quick", "slow"]);
  expect(await held()).toEqual({ wakeups: 0, timers: 0 });
});

test("a key whose follow-up is not accepted fails whole and stays, and the others do not", async ({ rig }) => {
  const { event, sqs, recordOf, held } = await setUp(rig, "periodic", "settled");
  event.Records.push({ ...recordOf("periodic"), messageId: "repeat" });
  sqs.use((request) => (isCall("SendMessageBatch")(request) ? { status: 400, body: {} } : undefined));
  const maps = controller(({ metadata }) => (metadata.name === "periodic" ? { requeueAfter: "1m" } : undefined));
  expect(await rigLambda(rig, [maps]).reconcile(event, lambdaContext())).toEqual({
    batchItemFailures: [{ itemIdentifier: recordOf("periodic").messageId }, { itemIdentifier: "repeat" }],
  });
  expect(await held()).toEqual({ wakeups: 1, timers: 0 });
});

test("a key that cannot be deleted is left for Lambda to delete", async ({ rig }) => {
  const { event, sqs } = await setUp(rig, "a");
  sqs.use(() => ({ status: 400, body: {} }));
  expect(await rigLambda(rig, [controller(() => {})]).reconcile(event, lambdaContext())).toEqual(NONE);
  expect(sqs.requests.filter(isCall("DeleteMessageBatch"))).toHaveLength(1);
});

test("a hung pass ends before the function's deadline, is retried, and can write nothing later", async ({ rig }) => {
  const { event, held } = await setUp(rig, "hung");
  let ctx;
  const hang = (_map, given) => {
    ctx = given;
    return new Promise(() => {});
  };
  const { reconcile } = rigLambda(rig, [controller(hang)]);
  await reconcile({ Records: [] }, lambdaContext());
  expect(await reconcile(event, lambdaContext(20_000))).toEqual(NONE);
  expect(rig.passes).toMatchObject([{ outcome: { type: "retry", message: expect.stringMatching(/host's deadline/) } }]);
  expect(await held()).toEqual({ wakeups: 0, timers: 1 });
  expect(ctx.signal.aborted).toBe(true);
  await expect(ctx.get(kinds.ConfigMap, "hung")).rejects.toThrow();
});

test("a call to SQS that hangs ends with the invocation, and its key is not deleted afterwards", async ({ rig }) => {
  const { event, sqs, held } = await setUp(rig, "a");
  const release = gate();
  sqs.use((request) => (isCall("SendMessageBatch")(request) ? release.opened : undefined));
  const { reconcile } = rigLambda(rig, [controller(() => ({ requeueAfter: "1m" }))]);
  await reconcile({ Records: [] }, lambdaContext());
  expect((await reconcile(event, lambdaContext(8000))).batchItemFailures).toHaveLength(1);
  release.open();
  await until(() => expect(sqs.requests.find(isCall("SendMessageBatch")).status).toBe(200));
  await rig.expectQuiet(sqs, 1500);
  expect(sqs.requests.filter(isCall("DeleteMessageBatch"))).toEqual([]);
  expect((await held()).wakeups).toBeGreaterThan(0);
});

/** Makes the batch look as if Lambda had first received it this many seconds ago. */
function receivedAgo({ Records }, seconds, receives = 1) {
  const ApproximateFirstReceiveTimestamp = `${Date.now() - seconds * 1000}`;
  const late = { ApproximateFirstReceiveTimestamp, ApproximateReceiveCount: `${receives}` };
  return { Records: Records.map((record) => ({ ...record, attributes: { ...record.attributes, ...late } })) };
}

// The queue hides a batch for 300 s, and the function may run for 120 s.
test.for([
  ["runs while its messages will stay hidden", 100, 1, { passes: 1, renewals: 0 }],
  ["is hidden for longer if they will not", 250, 1, { passes: 1, renewals: 1 }],
  ["does not run once they may be another's", 301, 1, { passes: 0, renewals: 0 }],
  ["runs if it is a later delivery that SQS still holds for it", 3000, 2, { passes: 1, renewals: 1 }],
  ["does not run if it is a later delivery that SQS has taken back", 3000, 2, { passes: 0, renewals: 1 }],
])("a batch that starts late %s", async ([, seconds, receives, expected], { rig }) => {
  const { event, sqs } = await setUp(rig, "a");
  const isRenewal = isCall("ChangeMessageVisibilityBatch");
  const refusal = { Failed: [{ Id: "0", Code: "ReceiptHandleIsInvalid", SenderFault: true }] };
  if (expected.passes === 0) sqs.use((request) => (isRenewal(request) ? { status: 200, body: refusal } : undefined));
  const { reconcile } = rigLambda(rig, [controller(() => {})]);
  const { batchItemFailures } = await reconcile(receivedAgo(event, seconds, receives), lambdaContext());
  expect({ passes: rig.passes.length, renewals: sqs.requests.filter(isRenewal).length }).toEqual(expected);
  expect(batchItemFailures).toHaveLength(1 - expected.passes);
  expect(sqs.requests.filter(isCall("DeleteMessageBatch"))).toHaveLength(expected.passes);
});

test("the timer function needs no cluster, and reports only the timers that it could not forward", async ({ rig }) => {
  const { sqs, held } = await setUp(rig);
  const timer = (name, due) => {
    const body = encode(rig.app, { type: "timer", due, group: name, id: name, body: encode(rig.app, wake(rig, name)) });
    return { messageId: name, receiptHandle: name, body };
  };
  sqs.use(({ body }) => (body.includes("DelaySeconds") ? { status: 400, body: {} } : undefined));
  const Records = [timer("due", 1), timer("early", Date.now() + 600_000), { messageId: "junk", body: "junk" }];
  const lambda = rigLambda(rig, [controller(() => {})], { KUBECONFIG: "" });
  expect(await lambda.timer({ Records }, lambdaContext())).toEqual({
    batchItemFailures: [{ itemIdentifier: "early" }],
  });
  expect(await held()).toEqual({ wakeups: 1, timers: 0 });
});

test("the URL takes a signed caller or the token and nobody else, and gives no false 202", async ({ rig }) => {
  const { sqs, held } = await setUp(rig, "a");
  const request = { namespace: rig.namespace, name: "a" };
  const status = async (lambda, event) => (await lambda.http(event, lambdaContext())).statusCode;
  const [guarded, bare] = ["s3cret", ""].map((LATCH_TOKEN) => rigLambda(rig, [controller(() => {})], { LATCH_TOKEN }));
  const bearing = (token) => urlEvent(request, { headers: { authorization: `Bearer ${token}` } });
  const unsigned = urlEvent(request);
  unsigned.requestContext.authorizer = { iam: null };

  expect([await status(guarded, bearing("wrong")), await status(guarded, unsigned)]).toEqual([401, 401]);
  expect(await status(bare, unsigned)).toBe(401);
  expect(await status(bare, urlEvent("{", { iam: true }))).toBe(400);
  expect((await held()).wakeups).toBe(1);
  expect(await status(guarded, bearing("s3cret"))).toBe(202);
  const signed = await bare.http(urlEvent(request, { iam: true }), lambdaContext());
  expect(signed).toMatchObject({ statusCode: 202, body: '{"queued":1}' });
  expect((await held()).wakeups).toBe(3);
  sqs.use(() => ({ status: 400, body: {} }));
  expect(await status(bare, urlEvent(request, { iam: true }))).toBe(503);
});

test("a failed set-up names its cause, and the next invocation tries again", async ({ rig }) => {
  const { event } = await setUp(rig, "a");
  const options = rig.hostOptions([controller(() => {})]);
  const { reconcile, timer, http } = createLambda({ ...options, writeMetrics() {} });
  expect([reconcile.length, timer.length, http.length]).toEqual([2, 2, 2]);
  await expect(reconcile(event, lambdaContext())).rejects.toThrow(/No cluster to connect to/);
  options.env.KUBECONFIG = cluster.kubeconfig;
  await expect(reconcile({}, lambdaContext())).rejects.toThrow(/takes SQS events/);
  expect(await reconcile(event, lambdaContext())).toEqual(NONE);
  expect(rig.passes).toMatchObject([{ outcome: { type: "done" } }]);
});

/** Runs one batch in a process of its own, and gives the lines on its stdout, of which the response is the last. */
async function runInProcess(reconcile, settings = {}) {
  const rig = Object.assign(new Rig(), { namespace: await createNamespace() });
  onTestFinished(() => rig.close());
  const { event } = await setUp(rig, "a");
  const built = (file) => JSON.stringify(pathToFileURL(join(ROOT, "dist/shared", file)));
  const script = `
    import { defineApp, defineController, kinds } from ${built("index.js")};
    // As a layer that is preloaded, Lambda's runtime, and then the app would.
    process.on("unhandledRejection", () => console.log('{"heard":"by a layer"}'));
    process.on("unhandledRejection", () => process.exit(128));
    const { createLambda } = await import(${built("hosts/lambda.js")});
    process.on("unhandledRejection", () => console.log('{"heard":"by the app"}'));
    const reconcile = ${reconcile};
    const controllers = [defineController({ name: "maps", for: kinds.ConfigMap, reconcile })];
    const lambda = createLambda({ app: defineApp({ name: "${rig.app}", controllers }), build: "test" });
    const response = await lambda.reconcile(${JSON.stringify(event)}, { getRemainingTimeInMillis: () => 120000 });
    console.log(JSON.stringify(response));`;
  const env = { ...rig.env, ...settings, KUBECONFIG: cluster.kubeconfig, AWS_LAMBDA_RUNTIME_API: "127.0.0.1:0" };
  const child = startProcess(process.execPath, ["--input-type=module", "-e", script], { env });
  // It is not told to exit, so this also shows that the handler left nothing running.
  expect(await child.exited, child.stderr()).toBe(0);
  return child.logs();
}

sequential("metrics reach stdout before the response, even when the log is silent", async () => {
  const lines = await runInProcess("() => {}", { LATCH_LOG_LEVEL: "silent" });
  expect(lines.pop()).toEqual(NONE);
  expect(new Set(lines.map(({ msg }) => msg))).toEqual(new Set(["metrics"]));
  expect(lines).toContainEqual(expect.objectContaining({ result: "success", controller_runtime_reconcile_total: 1 }));
});

sequential(
  "a controller's floating rejection does not end the batch, and the user's own listeners hear of it",
  async () => {
    const lines = await runInProcess('() => void Promise.reject(new Error("forgotten"))');
    expect(lines).toContainEqual(expect.objectContaining({ level: "error", error: "forgotten" }));
    expect(lines).toContainEqual(expect.objectContaining({ outcome: "done" }));
    expect(lines).toContainEqual(NONE);
    expect(lines.flatMap(({ heard }) => heard ?? [])).toEqual(["by a layer", "by the app"]);
  },
);
