import { SendMessageCommand } from "@aws-sdk/client-sqs";
import { expect } from "vitest";
import { Checkpoint } from "../../shared/sources/watch/checkpoint.ts";
import { proxiedSqs, work } from "../queue/support.ts";
import { test, until } from "../support/local-rig.ts";
import stored from "./stored-by-990d1e1.json";

// The bytes that the first release sent and saved in release.test.ts. Add a file for a new format, and never edit one.

test("every type of message that the release stored gets its pass", async ({ rig }) => {
  const sqs = await proxiedSqs(rig);
  for (const message of stored.messages) {
    const QueueUrl = message.MessageGroupId ? sqs.urls.wakeups : sqs.urls.timers;
    await rig.sqs.client.send(new SendMessageCommand({ QueueUrl, ...message }));
  }
  const { passes } = work(rig, await sqs.open(stored.app));
  await until(() => expect(passes).toHaveLength(34));
  expect(passes.filter(({ cause }) => cause === "resync")).toHaveLength(30);
  const others = passes.filter(({ cause }) => cause !== "resync").sort((a, b) => a.name.localeCompare(b.name));
  expect(others).toMatchObject([
    { type: "wake", name: "failing", attempt: 1 },
    { type: "wake", name: "periodic", cause: "timer" },
    { type: "wake", name: "w0", namespace: stored.namespace },
    { type: "changed", name: "watching", resource: "configmaps" },
  ]);
  // A wake-up in any other group than today's for its key would have been sent again.
  const resent = sqs
    .entries("SendMessageBatch", "wakeups")
    .filter(({ MessageBody }) => MessageBody.includes('"change"'));
  expect(resent).toEqual([]);
  expect(rig.logs).toEqual([]);
});

test("the checkpoint that the release stored opens whole", async ({ rig }) => {
  const api = { get: async () => ({ metadata: { resourceVersion: "500" }, data: stored.checkpoint }) };
  const plan = { app: stored.app, controllers: [{ name: "widget" }] };
  const checkpoint = new Checkpoint(stored.namespace, { api, plan, log: rig.log, namespaces: [stored.namespace] });
  expect(await checkpoint.load()).toEqual(JSON.parse(Object.values(stored.checkpoint)[0]));
});
