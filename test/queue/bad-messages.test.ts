import { expect } from "vitest";
import { gate, test, until } from "../support/local-rig.ts";
import { proxiedSqs, send, wake, work } from "./support.ts";

const said = (rig, text) => rig.logs.filter(({ msg }) => msg.includes(text));
const bodyOf = (app, content) => JSON.stringify({ kubelatch: 1, app, ...content });

const bodies = (sqs, queue) => sqs.entries("SendMessageBatch", queue).map(({ MessageBody }) => MessageBody);

test("junk is logged once without its body, is deleted, and blocks nothing", async ({ rig }) => {
  const sqs = await proxiedSqs(rig);
  const queue = await sqs.open();
  await send(queue, "a");
  const [{ MessageGroupId }] = sqs.entries("SendMessageBatch", "wakeups");
  const junk = [
    "hunter2",
    "null",
    '{"Type":"Notification","Message":"hunter2"}',
    '{"kubelatch":1}',
    bodyOf(rig.app, { type: "timer", due: "hunter2" }),
    bodyOf(rig.app, wake("../../secrets/hunter2")),
    bodyOf(rig.app, wake("a", { namespace: "hunter2/.." })),
  ];
  for (const body of junk) await Promise.all([sqs.put("wakeups", body, MessageGroupId), sqs.put("timers", body)]);
  await send(queue, "a");
  const worker = work(rig, queue);
  await until(() => expect(sqs.entries("DeleteMessageBatch", "wakeups")).toHaveLength(junk.length + 2));
  await until(() => expect(sqs.entries("DeleteMessageBatch", "timers")).toHaveLength(junk.length));
  expect(worker.names()).toEqual(["a", "a"]);
  const lines = said(rig, "discarded a malformed message");
  expect(lines).toHaveLength(junk.length * 2);
  expect(new Set(lines.map(({ messageId }) => messageId)).size).toBe(junk.length * 2);
  expect(JSON.stringify(rig.logs)).not.toContain("hunter2");
});

test("a newer format or type comes back byte for byte in its own group, which goes on meanwhile", async ({ rig }) => {
  const sqs = await proxiedSqs(rig);
  const queue = await sqs.open();
  await send(queue, "a");
  const [{ MessageGroupId }] = sqs.entries("SendMessageBatch", "wakeups");
  const newer = ['{ "kubelatch": 2, "whatever": "é" }', bodyOf(rig.app, { type: "not-invented-yet" })];
  for (const body of newer) await sqs.put("wakeups", body, MessageGroupId);
  await sqs.put("timers", newer[0]);
  await send(queue, "a");
  const worker = work(rig, queue);
  await until(() => expect(worker.names()).toEqual(["a", "a"]));
  const returned = newer.map((MessageBody) => expect.objectContaining({ MessageBody, MessageGroupId }));
  await until(() => expect(sqs.entries("SendMessageBatch", "wakeups")).toEqual(expect.arrayContaining(returned)));
  await until(() => expect(bodies(sqs, "timers").filter((body) => body === newer[0]).length).toBeGreaterThan(1));
  expect(said(rig, "keeping a message")).toHaveLength(2);
  expect(said(rig, "discarded")).toEqual([]);
});

test("another app's wake-up reaches that app's worker", async ({ rig }) => {
  const sqs = await proxiedSqs(rig);
  const [ours, theirs] = [await sqs.open(), await sqs.open("neighbour")];
  await send(theirs, "a");
  const wrong = work(rig, ours);
  await until(() => expect(sqs.entries("DeleteMessageBatch", "wakeups")).toHaveLength(1));
  await wrong.stop();
  const right = work(rig, theirs);
  await until(() => expect(right.names()).toEqual(["a"]));
  expect(wrong.passes).toEqual([]);
  expect(said(rig, "keeping a message")).toMatchObject([{ why: expect.stringContaining("neighbour") }]);
});

test("a wake-up sent in the wrong group or to the wrong queue still waits for its key", async ({ rig }) => {
  const sqs = await proxiedSqs(rig);
  const queue = await sqs.open();
  const release = gate();
  const worker = work(rig, queue, () => release.opened);
  rig.defer(release.open);
  await send(queue, "a");
  await until(() => expect(worker.passes).toHaveLength(1));
  for (const where of ["wakeups", "timers"]) await sqs.put(where, bodyOf(rig.app, wake("a", { cause: "by hand" })));
  await until(() => expect(worker.passes.length + bodies(sqs, "wakeups").length).toBeGreaterThanOrEqual(4));
  expect(worker.passes).toHaveLength(1);
  release.open();
  await until(() => expect(worker.passes.at(-1).cause).toBe("by hand"));
});
