import { expect, test } from "vitest";
import { MemoryQueue } from "../../shared/queue/memory/queue.ts";
import { SqsConsumer } from "../../shared/queue/sqs/consumer.ts";
import { groupId } from "../../shared/queue/sqs/grid.ts";
import { releaseNextKeys, SqsWriter } from "../../shared/queue/sqs/relay.ts";
import { SqsSender } from "../../shared/queue/sqs/sender.ts";
import { readHeaders } from "../../shared/queue/trace-context.ts";
import { decode, encode } from "../../shared/queue/wire.ts";
import { readOutcome } from "../../shared/worker/cloud-event.ts";
import { followUp } from "../../shared/worker/follow-up.ts";

const WAKE = { type: "wake", controller: "site", namespace: "shop", name: "home", cause: "change" };
const parent = (n: number, flags = "01") => `00-${`${n}`.padStart(32, "a")}-${`${n}`.padStart(16, "b")}-${flags}`;
const GOOD = parent(1);
const BAD = [
  "",
  "nonsense",
  GOOD.toUpperCase(),
  `${GOOD}-more`,
  `${GOOD}\n`,
  `${GOOD}, ${GOOD}`,
  `ff${GOOD.slice(2)}`,
  `01${GOOD.slice(2)}x`,
  `00-${"0".repeat(32)}-${"b".repeat(16)}-01`,
  `00-${"a".repeat(32)}-${"0".repeat(16)}-01`,
];

function recordingSender() {
  const sent = [];
  const channel = { send: async (outgoing) => void sent.push(outgoing) };
  return { sent, sender: new SqsSender("sites", channel, channel) };
}

test.for([...BAD, 7, null, {}])("a bad trace field costs the trace and not the wake-up: %#", (bad) => {
  const fields = { traceparent: bad, links: [bad], tracestate: "a=b\r\nx: y", source: [bad] };
  expect(decode("sites", encode("sites", { ...WAKE, ...fields }))).toEqual(WAKE);
  expect(readOutcome(JSON.stringify({ type: "done", traceparent: bad }))).toEqual({ type: "done" });
});

test("a header is read as W3C says", () => {
  const read = (traceparent, tracestate) => readHeaders((name) => ({ traceparent, tracestate })[name]);
  for (const bad of BAD) expect(read(bad, "a=b"), bad).toStrictEqual({});
  expect(read(GOOD, "a=b")).toStrictEqual({ traceparent: GOOD, tracestate: "a=b" });
  expect(read(GOOD, "a".repeat(513))).toStrictEqual({ traceparent: GOOD });
  expect(read(`01${GOOD.slice(2)}-more`, undefined)).toStrictEqual({ traceparent: GOOD });
});

test("no group or deduplication id depends on a trace", async () => {
  const { sent, sender } = recordingSender();
  const at = Date.now() + 60_000;
  for (const trace of [{}, { traceparent: GOOD, links: [parent(2)], source: "Pod/a" }]) {
    await sender.sendWakeup({ ...WAKE, ...trace }, "change-1");
    await sender.setTimer({ message: { ...WAKE, ...trace }, when: { at } });
  }
  const ids = sent
    .map((outgoing) => (outgoing.id ? outgoing : JSON.parse(outgoing.body)))
    .map(({ group, id }) => [group, id]);
  expect(ids.slice(2)).toEqual(ids.slice(0, 2));
});

test("a resync with a trace is still one relay, and each of its keys gets the trace", async () => {
  const { sent, sender } = recordingSender();
  const messages = Array.from({ length: 22 }, (_, n) => ({ ...WAKE, name: `n${n}`, traceparent: GOOD }));
  await new SqsWriter(sender).add(
    messages.map((message) => ({ message, id: message.name })),
    "bulk",
  );
  expect(sent).toHaveLength(1);
  await releaseNextKeys(sender, decode("sites", sent.pop().body));
  expect(sent.slice(0, 19).map(({ body }) => decode("sites", body))).toEqual(messages.slice(0, 19));
});

const DELIVER = {
  async memory(messages) {
    const queue = new MemoryQueue();
    for (const [n, message] of messages.entries()) await queue.add([{ message, id: `${n}` }], n ? "change" : "bulk");
    return queue.receive(10, new AbortController().signal);
  },
  sqs(messages) {
    const group = messages.map((message) => ({ body: encode("sites", message), group: groupId("sites", message) }));
    return new SqsConsumer({ ...recordingSender(), log: console }).accept(group, {});
  },
};

test.for(Object.keys(DELIVER))("folded wake-ups keep a recorded parent, and link a few others: %s", async (queue) => {
  const fold = async (...parents) => {
    const deliveries = await DELIVER[queue](parents.map((traceparent) => ({ ...WAKE, traceparent })));
    expect(deliveries).toHaveLength(1);
    return deliveries[0].message;
  };
  expect(await fold(GOOD, undefined, undefined)).toMatchObject({ traceparent: GOOD, links: undefined });
  expect(await fold(undefined, undefined, GOOD)).toMatchObject({ traceparent: GOOD });
  expect(await fold(GOOD, parent(2, "00"))).toMatchObject({ traceparent: GOOD, links: [parent(2, "00")] });
  const many = await fold(...Array.from({ length: 30 }, (_, n) => parent(n)));
  expect(decode("sites", encode("sites", many)).links).toHaveLength(8);
});

test("a pass that keeps repeating leaves its trace, and a wake-up that had no pass keeps its own", () => {
  const traced = { ...WAKE, source: "Pod/a", traceparent: GOOD };
  const [first] = followUp(traced, { type: "again", traceparent: parent(2) }).wake;
  expect(first).toMatchObject({ source: "Pod/a", traceparent: GOOD });
  const [second] = followUp(first, { type: "again", traceparent: parent(3) }).wake;
  expect(second).toEqual({ ...WAKE, cause: "again", attempt: 0, repeats: 2, links: [parent(3)] });
  expect(followUp(traced, { type: "elsewhere" }).timer.message).toMatchObject({ ...traced, cause: "resent" });
  expect(followUp(traced, { type: "retry", message: "" }).timer.message).toEqual({
    ...WAKE,
    cause: "retry",
    attempt: 1,
  });
});
