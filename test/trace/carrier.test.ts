import { expect, test } from "vitest";
import { followUp } from "../../shared/queue/follow-up.ts";
import { MemoryQueue } from "../../shared/queue/memory/queue.ts";
import { Courier } from "../../shared/queue/sqs/courier.ts";
import { Post } from "../../shared/queue/sqs/post.ts";
import { readHeaders } from "../../shared/queue/trace-context.ts";
import { decode, encode } from "../../shared/queue/wire.ts";
import { readOutcome } from "../../shared/worker/cloud-event.ts";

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

function recordingPost() {
  const sent = [];
  const channel = { send: async (letter) => void sent.push(letter) };
  return { sent, post: new Post("sites", channel, channel) };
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
  const { sent, post } = recordingPost();
  const at = Date.now() + 60_000;
  for (const trace of [{}, { traceparent: GOOD, links: [parent(2)], source: "Pod/a" }]) {
    await post.wake({ ...WAKE, ...trace }, "change-1");
    await post.later({ ...WAKE, ...trace }, { at });
  }
  const ids = sent.map((letter) => (letter.id ? letter : JSON.parse(letter.body))).map(({ group, id }) => [group, id]);
  expect(ids.slice(2)).toEqual(ids.slice(0, 2));
});

test("a resync with a trace is still one relay, and each of its keys gets the trace", async () => {
  const { sent, post } = recordingPost();
  const messages = Array.from({ length: 12 }, (_, n) => ({ ...WAKE, name: `n${n}`, traceparent: GOOD }));
  await post.send(messages.map((message) => ({ message, id: message.name, bulk: true })));
  expect(sent).toHaveLength(1);
  await post.letOut(decode("sites", sent.pop().body));
  expect(sent.slice(0, 10).map(({ body }) => decode("sites", body))).toEqual(messages.slice(0, 10));
});

const FOLDERS = {
  async memory(messages, execute) {
    const queue = new MemoryQueue();
    await queue.send(messages.map((message, n) => ({ message, id: `${n}`, bulk: n === 0 })));
    await queue.work(execute, 1).stop();
  },
  async sqs(messages, execute) {
    const { post } = recordingPost();
    const group = messages.map((message) => ({ body: encode("sites", message), group: post.group(message) }));
    await new Courier(post, console).deliver(group, execute, {});
  },
};

test.for(Object.keys(FOLDERS))("folded wake-ups keep a recorded parent, and link a few others: %s", async (queue) => {
  const fold = async (...parents) => {
    const passes = [];
    const messages = parents.map((traceparent) => ({ ...WAKE, traceparent }));
    await FOLDERS[queue](messages, async (message) => passes.push(message) && { type: "done" });
    expect(passes).toHaveLength(1);
    return passes[0];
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
  expect(second).toEqual({ ...WAKE, cause: "again", attempt: 0, links: [parent(3)] });
  expect(followUp(traced, { type: "elsewhere" }).timer.message).toMatchObject({ ...traced, cause: "resent" });
  expect(followUp(traced, { type: "retry", message: "" }).timer.message).toEqual({
    ...WAKE,
    cause: "retry",
    attempt: 1,
  });
});
