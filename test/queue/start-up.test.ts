import { SetQueueAttributesCommand } from "@aws-sdk/client-sqs";
import { defineController, kinds } from "kubelatch";
import { expect } from "vitest";
import { SetupError } from "../../shared/util/setup-error.ts";
import { failFirst, test } from "../support/rig.ts";
import { proxiedSqs } from "./support.ts";

const controllers = [defineController({ name: "idle", for: kinds.ConfigMap, reconcile() {} })];

async function refusal(starting) {
  const error = await starting.then(
    () => undefined,
    (thrown) => thrown,
  );
  expect(error).toBeInstanceOf(SetupError);
  return error.message;
}

test("a queue of the wrong type, or none, is refused by its setting's name", async ({ rig }) => {
  await rig.useSqs();
  const { LATCH_QUEUE_URL: fifo, LATCH_TIMER_QUEUE_URL: standard } = rig.env;
  const work = (env) => refusal(rig.work(controllers, env));
  expect(await work({ LATCH_QUEUE_URL: standard })).toMatch(/^LATCH_QUEUE_URL names a standard queue.*\.fifo/);
  expect(await work({ LATCH_TIMER_QUEUE_URL: fifo })).toMatch(/^LATCH_TIMER_QUEUE_URL names a FIFO queue.*standard/);
  expect(await work({ LATCH_TIMER_QUEUE_URL: `${standard}-typo` })).toMatch(/LATCH_TIMER_QUEUE_URL.*Create it/);
  expect(await refusal(rig.watch(controllers, { LATCH_QUEUE_URL: standard }))).toMatch(/standard queue/);
});

test.for([
  ["LATCH_QUEUE_URL", { DelaySeconds: "5" }, /Set its DelaySeconds to 0/],
  ["LATCH_QUEUE_URL", { VisibilityTimeout: "0" }, /VisibilityTimeout of 0 s/],
  ["LATCH_TIMER_QUEUE_URL", { MessageRetentionPeriod: "600" }, /MessageRetentionPeriod of 600 s/],
])("%s is refused with %o", async ([setting, Attributes, message], { rig }) => {
  const { client } = await rig.useSqs();
  await client.send(new SetQueueAttributesCommand({ QueueUrl: rig.env[setting], Attributes }));
  expect(await refusal(rig.work(controllers))).toMatch(message);
});

test("a missing or illegal setting is named", async ({ rig }) => {
  await rig.useSqs();
  const unset = { LATCH_QUEUE_URL: "", LATCH_TIMER_QUEUE_URL: "" };
  expect(await refusal(rig.work(controllers, unset))).toMatch(/LATCH_QUEUE_URL is not set/);
  expect(await refusal(rig.watch(controllers, unset))).toMatch(/LATCH_QUEUE_URL is not set/);
  expect(await refusal(rig.start(controllers, { LATCH_QUEUE_URL: "" }))).toMatch(/LATCH_QUEUE_URL is not set/);
  expect(await refusal(rig.work(controllers, { LATCH_TIMER_QUEUE_URL: "" }))).toMatch(/^LATCH_TIMER_QUEUE_URL is not/);
  expect(await refusal(rig.work(controllers, { LATCH_QUEUE_URL: "sites.fifo" }))).toMatch(/must be an http/);
  await rig.watch(controllers, { LATCH_TIMER_QUEUE_URL: "", LATCH_NAMESPACES: rig.namespace });
});

test("SQS out of reach is reported, and a brief failure is outlasted", async ({ rig }) => {
  const sqs = await proxiedSqs(rig);
  const failed = failFirst(sqs.proxy, () => true, "reset", 6);
  await sqs.open();
  expect(failed()).toBe(6);
  await sqs.proxy.close();
  expect(await refusal(rig.work(controllers))).toMatch(/ECONNREFUSED 127\.0\.0\.1.*SQS can be reached/);
});
