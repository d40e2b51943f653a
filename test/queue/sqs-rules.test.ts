import { createHash } from "node:crypto";
import { expect } from "vitest";
import { decode } from "../../shared/queue/wire.ts";
import { failFirst, test, until } from "../support/local-rig.ts";
import { proxiedSqs, send, wake, work } from "./support.ts";

// Rules of SQS that the emulator does not enforce, checked on the requests themselves.

const HOUR = 3_600_000;
const json = (body) => ({ status: 200, body, headers: { "content-type": "application/x-amz-json-1.0" } });

/** Fails the entries of batches that `pick` gives a failure for, and passes the others on. */
function failEntries(rig, sqs, action, queue, pick) {
  sqs.proxy.use(async (request) => {
    if (!sqs.is(request, action, queue)) return;
    const call = JSON.parse(request.body);
    const failures = call.Entries.map(pick);
    const Failed = call.Entries.flatMap(({ Id }, index) => (failures[index] ? { Id, ...failures[index] } : []));
    const Entries = call.Entries.filter((_entry, index) => !failures[index]);
    if (Entries.length === 0) return json({ Successful: [], Failed });
    const { "content-type": type, "x-amz-target": target } = request.headers;
    const headers = { "content-type": type, "x-amz-target": target };
    const reply = await fetch(rig.sqs.endpoint, {
      method: "POST",
      headers,
      body: JSON.stringify({ ...call, Entries }),
    });
    return json({ ...(await reply.json()), Failed });
  });
}

/** Picks each entry the first time that it is seen. */
function once(field, failure, matches = () => true) {
  const seen = new Set();
  return (entry) => matches(entry) && !seen.has(entry[field]) && seen.add(entry[field]) && failure;
}

test("a receive names the timeout that its lease counts on, as the queue's own may be lowered", async ({ rig }) => {
  const sqs = await proxiedSqs(rig, 40);
  work(rig, await sqs.open());
  await until(() => expect(sqs.calls("ReceiveMessage", "wakeups")[0]).toMatchObject({ VisibilityTimeout: 40 }));
});

test("a batch that repeats a key gives it one pass, and every message is deleted", async ({ rig }) => {
  const sqs = await proxiedSqs(rig);
  const queue = await sqs.open();
  const messages = [wake("a"), wake("a", { cause: "retry", attempt: 4 }), wake("a"), wake("b")];
  const other = await rig.sqs.createQueues("unread");
  const sender = await sqs.open(rig.app, { wakeups: other.LATCH_QUEUE_URL });
  await sender.add(
    messages.map((message, index) => ({ message, id: `${index}` })),
    "change",
  );
  const Messages = JSON.parse(sqs.proxy.requests.at(-1).body).Entries.map((entry, index) => ({
    MessageId: `m${index}`,
    ReceiptHandle: `r${index}`,
    Body: entry.MessageBody,
    MD5OfBody: createHash("md5").update(entry.MessageBody).digest("hex"),
    Attributes: { MessageGroupId: entry.MessageGroupId },
  }));
  failFirst(sqs.proxy, (request) => sqs.is(request, "ReceiveMessage", "wakeups"), json({ Messages }));
  const { passes } = work(rig, queue);
  const deleted = () => sqs.entries("DeleteMessageBatch", "wakeups").map(({ ReceiptHandle }) => ReceiptHandle);
  await until(() => expect(deleted().sort()).toEqual(["r0", "r1", "r2", "r3"]));
  expect(passes).toMatchObject([{ name: "a", attempt: 4 }, { name: "b" }]);
});

test("any legal name arrives whole, under legal ids that no other name shares", async ({ rig }) => {
  const sqs = await proxiedSqs(rig);
  const queue = await sqs.open();
  const long = "a".repeat(252);
  const names = [`${long}a`, `${long}b`, "system:basic-user", 'a "b" \\c', "naïve 🙂", "nul\0\uffff\n"];
  const worker = work(rig, queue, ({ cause }) => (cause === "change" ? { type: "retry", message: "no" } : undefined));
  await queue.add(
    names.map((name) => ({ message: wake(name), id: `${name} ${long}` })),
    "change",
  );
  await until(() => expect(worker.names().sort()).toEqual([...names, ...names].sort()));
  const entries = sqs.entries("SendMessageBatch", "wakeups");
  for (const { Id, MessageGroupId, MessageDeduplicationId, DelaySeconds } of entries) {
    expect(Id).toMatch(/^[\w-]{1,80}$/);
    expect(MessageGroupId).toMatch(/^[!-~]{1,128}$/);
    expect(MessageDeduplicationId).toMatch(/^[!-~]{1,128}$/);
    expect(DelaySeconds).toBeUndefined();
  }
  const timers = sqs.entries("SendMessageBatch", "timers");
  for (const { MessageBody } of [...entries, ...timers]) expect(MessageBody).toMatch(/^[ -~]+$/);
  expect(new Set(entries.map(({ MessageGroupId }) => MessageGroupId)).size).toBe(names.length);
});

test("a long timer waits at most 900 s at a time, and its repeats share an id at the first hop", async ({ rig }) => {
  const sqs = await proxiedSqs(rig);
  const queue = await sqs.open();
  const at = Date.now() + 30 * HOUR;
  work(rig, queue, () => ({ type: "done", requeue: { at } }));
  await send(queue, "a", "a", "a", "a");
  await until(() => expect(sqs.entries("DeleteMessageBatch", "wakeups").length).toBeGreaterThanOrEqual(4));
  const entries = sqs.entries("SendMessageBatch", "timers");
  expect(entries.length).toBeGreaterThanOrEqual(4);
  expect(entries.filter(({ DelaySeconds }) => !(Number.isInteger(DelaySeconds) && DelaySeconds <= 900))).toEqual([]);
  const hops = entries.map(({ MessageBody }) => decode(rig.app, MessageBody));
  // Two, if a point of the grid fell among the passes.
  expect(new Set(hops.map(({ id }) => id)).size).toBeLessThanOrEqual(2);
  for (const { body } of hops) expect(decode(rig.app, body)).toMatchObject({ due: Math.ceil(at / 1000) * 1000 });
});

test("calls are batched, and no batch holds more than ten", async ({ rig }) => {
  const sqs = await proxiedSqs(rig);
  const queue = await sqs.open();
  await send(queue, ...Array.from({ length: 45 }, (_, index) => `k${index}`));
  expect(sqs.calls("SendMessageBatch", "wakeups")).toHaveLength(5);
  work(rig, queue, undefined, 50);
  await until(() => expect(sqs.entries("DeleteMessageBatch", "wakeups")).toHaveLength(45));
  for (const { Entries = [], MaxNumberOfMessages = 1, WaitTimeSeconds = 0 } of sqs.proxy.requests.map(({ body }) =>
    JSON.parse(body),
  )) {
    expect(Math.max(Entries.length, MaxNumberOfMessages)).toBeLessThanOrEqual(10);
    expect(new Set(Entries.map(({ Id }) => Id)).size).toBe(Entries.length);
    expect(WaitTimeSeconds).toBeLessThanOrEqual(20);
  }
});

test("only the entries that failed within a batch are sent again", async ({ rig }) => {
  const sqs = await proxiedSqs(rig);
  const queue = await sqs.open();
  const throttled = { Code: "ThrottlingException", SenderFault: true };
  const isB = ({ MessageBody }) => JSON.parse(MessageBody).name === "b";
  failEntries(rig, sqs, "SendMessageBatch", "wakeups", once("MessageBody", throttled, isB));
  failEntries(
    rig,
    sqs,
    "DeleteMessageBatch",
    "wakeups",
    once("ReceiptHandle", { Code: "InternalError", SenderFault: false }),
  );
  await send(queue, "a", "b", "c");
  const sent = sqs.entries("SendMessageBatch", "wakeups").map(({ MessageBody }) => JSON.parse(MessageBody).name);
  expect(sent).toEqual(["a", "b", "c", "b"]);
  const worker = work(rig, queue);
  await until(() => expect(sqs.entries("DeleteMessageBatch", "wakeups")).toHaveLength(6));
  expect(worker.names().sort()).toEqual(["a", "b", "c"]);
});

test("a wake-up that SQS never takes is an error for its sender", async ({ rig }) => {
  const sqs = await proxiedSqs(rig);
  failEntries(rig, sqs, "SendMessageBatch", "wakeups", () => ({ Code: "InternalError", SenderFault: false }));
  await expect(send(await sqs.open(), "a")).rejects.toThrow("InternalError");
});

test("a wake-up is deleted only once its timer has been accepted", async ({ rig }) => {
  const sqs = await proxiedSqs(rig);
  const queue = await sqs.open();
  let failing = true;
  failEntries(rig, sqs, "SendMessageBatch", "timers", () => failing && { Code: "InternalError", SenderFault: false });
  const { passes } = work(rig, queue, ({ cause }) =>
    cause === "change" ? { type: "retry", message: "no" } : undefined,
  );
  await send(queue, "a");
  await until(() => expect(sqs.entries("SendMessageBatch", "timers").length).toBeGreaterThan(4));
  expect(sqs.entries("DeleteMessageBatch", "wakeups")).toEqual([]);
  failing = false;
  await until(() => expect(passes).toMatchObject([{ cause: "change" }, { cause: "retry" }]));
});

test("a follow-up that SQS refuses for good leaves its message on the queue, and frees the worker", async ({ rig }) => {
  const sqs = await proxiedSqs(rig);
  const queue = await sqs.open();
  failEntries(rig, sqs, "SendMessageBatch", "timers", () => ({ Code: "InvalidParameterValue", SenderFault: true }));
  const worker = work(rig, queue, () => ({ type: "retry", message: "no" }), 1);
  await send(queue, "a", "b");
  await until(() => expect(worker.names()).toContain("b"), 20_000);
  expect(sqs.entries("DeleteMessageBatch", "wakeups")).toEqual([]);
});

test("a set time that a faster clock forwarded early is waited out", async ({ rig }) => {
  const queue = await (await proxiedSqs(rig)).open();
  const { passes } = work(rig, queue);
  const due = Date.now() + 3000;
  await queue.add([{ message: wake("a", { cause: "timer", due, exact: true }), id: "1" }], "change");
  await until(() => expect(passes).toHaveLength(1));
  expect(passes[0].at).toBeGreaterThanOrEqual(due);
});
