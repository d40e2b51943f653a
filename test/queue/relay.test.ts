import { expect } from "vitest";
import { failFirst, test, until } from "../support/local-rig.ts";
import { proxiedSqs, wake, work } from "./support.ts";

const bulk = (messages) => messages.map((message, index) => ({ message, id: `${index}` }));
const resync = (count) => Array.from({ length: count }, (_, index) => wake(`k${index}`, { cause: "resync" }));
const sorted = (messages) => messages.map(({ controller, namespace, name }) => [controller, namespace, name]).sort();

test("a relay keeps every name as it was, and a batch of relays fits SQS's limit", async ({ rig }) => {
  const sqs = await proxiedSqs(rig);
  const queue = await sqs.open();
  const messages = Array.from({ length: 60 }, (_, index) =>
    wake(`${index}"\n${"é".repeat(1000)}`, index % 2 ? { controller: "other", namespace: undefined } : {}),
  );
  await queue.add(bulk(messages), "bulk");
  const worker = work(rig, queue);
  await until(() => expect(sorted(worker.passes)).toEqual(sorted(messages)));
  const longest = Math.max(...sqs.entries("SendMessageBatch", "wakeups").map(({ MessageBody }) => MessageBody.length));
  expect(10 * longest).toBeLessThan(256 * 1024);
});

test("a relay that is delivered twice neither forks nor loses a key", async ({ rig }) => {
  const sqs = await proxiedSqs(rig, 4);
  const queue = await sqs.open();
  await queue.add(bulk(resync(45)), "bulk");
  const isDelete = (request) => sqs.is(request, "DeleteMessageBatch", "wakeups");
  failFirst(sqs.proxy, isDelete, { status: 400, body: { __type: "Refused" } });
  const worker = work(rig, queue, undefined, 1);
  const seconds = () =>
    sqs.entries("SendMessageBatch", "wakeups").filter(({ MessageBody }) => JSON.parse(MessageBody).keys?.length === 26);
  await until(() => expect(seconds().length).toBeGreaterThan(1));
  await until(() => expect(new Set(worker.names()).size).toBe(45));
  expect(new Set(seconds().map((entry) => entry.MessageDeduplicationId)).size).toBe(1);
});
