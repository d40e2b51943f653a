import { defineController, kinds, TerminalError } from "kubelatch";
import { expect } from "vitest";
import * as z from "zod";
import { EmbeddedMetrics } from "../../shared/observe/embedded-metrics.ts";
import { Metrics } from "../../shared/observe/metrics.ts";
import { recordPass, recordRequest, SERIES } from "../../shared/observe/series.ts";
import { connectSqs } from "../../shared/queue/sqs/open.ts";
import { api } from "../support/cluster.ts";
import { lambdaContext, receiveEvent, rigLambda, urlEvent } from "../support/lambda.ts";
import { gate, test } from "../support/rig.ts";

// The limits are those of AWS's "Specification: Embedded metric format". `level`, `time` and `msg` are ours.
const text = (max) => z.string().min(1).max(max);
const Directive = z.strictObject({
  Namespace: text(255).regex(/^(?!AWS\/)[\w./#:-]+$/),
  Dimensions: z.array(z.array(text(250)).max(30)).min(1),
  Metrics: z.array(z.strictObject({ Name: text(255), Unit: z.enum(["Count", "Seconds"]) })).max(100),
});
const Line = z.looseObject({
  level: z.literal("info"),
  time: z.iso.datetime(),
  msg: z.string(),
  _aws: z.strictObject({ Timestamp: z.int().min(Date.now()), CloudWatchMetrics: z.array(Directive) }),
});
const Target = z.union([z.number(), z.array(z.number()).min(1).max(100)]);

const idOf = (name, pairs) => `${name}{${pairs.toSorted().join(",")}}`;

/** Holds each line to the specification, and adds up what CloudWatch would extract, under Prometheus's names. */
function extract(output) {
  const totals = {};
  for (const line of output.split("\n").slice(0, -1)) {
    expect(Buffer.byteLength(line)).toBeLessThan(256_000);
    const root = Line.parse(JSON.parse(line));
    for (const { Dimensions, Metrics } of root._aws.CloudWatchMetrics) {
      for (const keys of Dimensions) {
        const pairs = keys.map((key) => `${key}="${text(1024).parse(root[key])}"`);
        const add = (name, value) => {
          totals[idOf(name, pairs)] = (totals[idOf(name, pairs)] ?? 0) + value;
        };
        for (const { Name, Unit } of Metrics) {
          for (const value of [Target.parse(root[Name])].flat()) {
            add(Unit === "Seconds" ? `${Name}_sum` : Name, value);
            if (Unit === "Seconds") add(`${Name}_count`, 1);
          }
        }
      }
    }
  }
  return totals;
}

test("CloudWatch gets the names, labels and values of /metrics, however many there are", async () => {
  let output = "";
  const [served, embedded] = [new Metrics(), new EmbeddedMetrics("kubelatch/app", (lines) => (output += lines))];
  const outcomes = [
    { type: "done", requeue: { after: 1 } },
    ...["done", "retry", "stalled", "again"].map((type) => ({ type })),
  ];
  for (let index = 0; index < 503; index++) {
    const key = { controller: index % 2 ? "a" : "b", name: `object-${index}` };
    const pass = { key, outcome: outcomes[index % 5], duration: index * 125, waited: index % 3 ? 250 : undefined };
    const request = { method: index % 2 ? "GET" : "PATCH", code: [200, 404, "error"][index % 3], seconds: 0.5 };
    served.passStarted(key);
    served.pass(pass);
    served.request(request);
    recordPass(embedded.record, pass);
    recordRequest(embedded.record, request);
  }
  embedded.flush();
  embedded.flush();
  const samples = [...(await served.render()).matchAll(/^(?!nodejs_|\w+_workers|\w+_bucket)(\w+)\{(.*)\} (\S+)$/gm)];
  const expected = samples.map(([, name, labels, value]) => [idOf(name, labels.split(",")), Number(value)]);
  expect(extract(output)).toEqual(Object.fromEntries(expected));
  for (const { name } of Object.values(SERIES)) expect(output).toContain(`"${name}"`);
});

const passes = (result) => `controller_runtime_reconcile_total{controller="maps",result="${result}"}`;

/** A batch with a ConfigMap for each name, and functions whose metrics `take()` gives once. */
async function setUp(rig, names, reconcile, env = {}) {
  const { client, endpoint } = await rig.useSqs(300);
  const sender = (await connectSqs({ app: rig.app, wakeups: rig.env.LATCH_QUEUE_URL, env: rig.env }))();
  for (const name of names) {
    await api.apply(kinds.ConfigMap, rig.at(name), { metadata: { name } }, "user");
    await sender.sendWakeup({ type: "wake", controller: "maps", namespace: rig.namespace, name, cause: "change" });
  }
  const event = await receiveEvent(client, rig.env.LATCH_QUEUE_URL, { seconds: 0 });
  const sqs = await rig.proxy({ target: endpoint });
  const written = [];
  const lambda = rigLambda(rig, [defineController({ name: "maps", for: kinds.ConfigMap, reconcile })], {
    ...env,
    AWS_ENDPOINT_URL_SQS: sqs.url,
    writeMetrics: (lines) => written.push(lines),
  });
  return { event, sqs, lambda, take: () => written.splice(0).join("") };
}

test("an invocation has written its own metrics when it returns, under its function's name", async ({ rig }) => {
  const reconcile = ({ metadata: { name } }) => {
    if (name === "object-stalls") throw new TerminalError("Broken", "for good");
    if (name === "object-fails") throw new Error("for now");
  };
  const names = ["object-works", "object-stalls", "object-fails"];
  const { event, lambda, take } = await setUp(rig, names, reconcile, { AWS_LAMBDA_FUNCTION_NAME: "app-prod-fn" });
  await lambda.reconcile(event, lambdaContext());
  const output = take();
  expect(extract(output)).toMatchObject({
    [passes("success")]: 1,
    [passes("error")]: 2,
    'controller_runtime_reconcile_errors_total{controller="maps"}': 2,
    'controller_runtime_terminal_reconcile_errors_total{controller="maps"}': 1,
    'controller_runtime_reconcile_time_seconds_count{controller="maps"}': 3,
    'workqueue_queue_duration_seconds_count{controller="maps",name="maps"}': 3,
    'workqueue_retries_total{controller="maps",name="maps"}': 1,
    'rest_client_requests_total{code="200",method="GET"}': 3,
  });
  expect(output).toContain('"Namespace":"kubelatch/app-prod-fn"');
  expect(output).not.toContain("object-");

  await lambda.reconcile({ Records: [] }, lambdaContext());
  expect(take()).toBe("");
  await lambda.http(urlEvent({ namespace: rig.namespace }, { iam: true }), lambdaContext());
  expect(extract(take())).toMatchObject({ 'rest_client_requests_total{code="200",method="GET"}': 1 });
});

test("an invocation that runs out of time, and fails its batch, still writes its metrics", async ({ rig }) => {
  const { event, sqs, lambda, take } = await setUp(rig, ["hung"], () => gate().opened);
  const release = gate();
  rig.defer(release.open);
  sqs.use(({ headers }) => (headers["x-amz-target"].endsWith("SendMessageBatch") ? release.opened : undefined));
  await lambda.reconcile({ Records: [] }, lambdaContext());
  expect((await lambda.reconcile(event, lambdaContext(20_000))).batchItemFailures).toHaveLength(1);
  expect(extract(take())).toMatchObject({ [passes("error")]: 1 });
});

test("LATCH_EMBEDDED_METRICS=off writes none", async ({ rig }) => {
  const { event, lambda, take } = await setUp(rig, ["a"], () => {}, { LATCH_EMBEDDED_METRICS: "off" });
  await lambda.reconcile(event, lambdaContext());
  expect(rig.passes).toHaveLength(1);
  expect(take()).toBe("");
});
