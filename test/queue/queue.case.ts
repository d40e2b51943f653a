import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { gate, test, until } from "../support/local-rig.ts";
import { DONE, send, wake, work } from "./support.ts";

/** A gate that opens by itself before the rig's workers are stopped, so that a failed test ends. */
function held(rig, queue, decide, concurrency) {
  const release = gate();
  const worker = work(rig, queue, (message) => decide(message, release.opened), concurrency);
  rig.defer(release.open);
  return { ...worker, release: release.open };
}

/** What every queue does. `open(rig)` gives an empty one. */
export function conformance(open) {
  test("a key has one pass at a time, a wake-up during it gets another, and other keys go by", async ({ rig }) => {
    const queue = await open(rig);
    const worker = held(rig, queue, ({ name }, released) => (name === "busy" ? released : DONE));
    await send(queue, "busy");
    await until(() => expect(worker.names()).toEqual(["busy"]));
    await send(queue, "busy");
    await send(queue, "other");
    await until(() => expect(worker.names()).toContain("other"));
    expect(worker.names()).toEqual(["busy", "other"]);
    worker.release();
    await until(() => expect(worker.names()).toEqual(["busy", "other", "busy"]));
  });

  test("repeats of a waiting wake-up are folded into one pass", async ({ rig }) => {
    const queue = await open(rig);
    const repeat = { message: { type: "wake", controller: "c", name: "a", cause: "change" }, id: "one change" };
    for (let count = 0; count < 5; count++) await queue.add([repeat], "change");
    expect([...(await queue.depth()).values()]).toEqual([1]);
    const worker = work(rig, queue);
    await until(() => expect(worker.names()).toEqual(["a"]));
    await worker.stop();
    expect(worker.names()).toEqual(["a"]);
    expect([...(await queue.depth()).values()].filter(Boolean)).toEqual([]);
  });

  test("a worker takes no more than it can start on", async ({ rig }) => {
    const queue = await open(rig);
    const names = [..."abcdefghijkl"];
    await send(queue, ...names);
    const worker = held(rig, queue, (_message, released) => released, 3);
    await until(() => expect(worker.passes).toHaveLength(3));
    await sleep(500);
    expect(worker.passes).toHaveLength(3);
    expect([...(await queue.depth()).values()]).toEqual([9]);
    worker.release();
    await until(() => expect(worker.names().sort()).toEqual(names));
  });

  test("failures are counted and retried after a wait, and success ends the count", async ({ rig }) => {
    const queue = await open(rig);
    const failure = { type: "retry", message: "no" };
    const outcomes = [failure, failure, failure, { type: "done", requeue: { after: 1000 } }];
    const { passes } = work(rig, queue, () => outcomes.shift());
    await send(queue, "a");
    await until(() => expect(passes).toHaveLength(5));
    const story = passes.map(({ cause, attempt = 0 }) => `${cause} ${attempt}`);
    expect(story).toEqual(["change 0", "retry 1", "retry 2", "retry 3", "timer 0"]);
    for (const index of [1, 2, 3]) expect(passes[index].at - passes[index - 1].at).toBeGreaterThanOrEqual(1000);
  });

  test("a change does not wait behind a timer", async ({ rig }) => {
    const queue = await open(rig);
    const { passes } = work(rig, queue, () => ({ type: "done", requeue: { at: Date.now() + 3_600_000 } }));
    for (const count of [1, 2, 3]) {
      await send(queue, "a");
      await until(() => expect(passes).toHaveLength(count));
    }
    expect(passes.map(({ cause }) => cause)).toEqual(["change", "change", "change"]);
  });

  test("a timer for a set time never fires before it", async ({ rig }) => {
    const queue = await open(rig);
    let at;
    const { passes } = work(rig, queue, ({ cause }) => {
      at ??= Date.now() + 2345;
      return cause === "change" ? { type: "pending", requeue: { at } } : DONE;
    });
    await send(queue, "a");
    await until(() => expect(passes).toHaveLength(2));
    expect(passes[1].at).toBeGreaterThanOrEqual(at);
  });

  test('"again" runs again every time, and keeps the count of failures', async ({ rig }) => {
    const queue = await open(rig);
    const outcomes = [{ type: "retry", message: "no" }, { type: "again" }, { type: "again" }];
    const { passes } = work(rig, queue, () => outcomes.shift());
    await send(queue, "a");
    await until(() => expect(passes).toHaveLength(4));
    expect(passes.slice(2)).toMatchObject(Array(2).fill({ cause: "again", attempt: 1 }));
  });

  test("an executor that rejects has its key retried", async ({ rig }) => {
    const queue = await open(rig);
    const { passes } = work(rig, queue, ({ attempt }) => (attempt ? DONE : Promise.reject(new Error("broken"))));
    await send(queue, "a");
    await until(() => expect(passes).toMatchObject([{ cause: "change" }, { cause: "retry", attempt: 1 }]));
    expect(rig.errors()).toMatchObject([{ error: "broken" }]);
  });

  test("a change overtakes a resync, which still finishes", async ({ rig }) => {
    const queue = await open(rig);
    const resync = Array.from({ length: 100 }, (_, index) => ({ message: wake(`k${index}`), id: `${index}` }));
    await queue.add(resync, "bulk");
    await send(queue, "changed");
    const worker = work(rig, queue);
    await until(() => expect(new Set(worker.names()).size).toBe(101));
    expect(worker.names().indexOf("changed")).toBeLessThan(20);
  });

  test("a stalled, skipped or settled key waits for its next wake-up", async ({ rig }) => {
    const queue = await open(rig);
    const worker = work(rig, queue, ({ name }) => ({ type: name, message: "no" }));
    await send(queue, "done", "skipped", "stalled");
    await until(() => expect(worker.passes).toHaveLength(3));
    await sleep(3000);
    await send(queue, "stalled");
    await until(() => expect(worker.names().sort()).toEqual(["done", "skipped", "stalled", "stalled"]));
  });

  test("stopping finishes the running pass, starts no other, and leaves the rest for the next worker", async ({
    rig,
  }) => {
    const queue = await open(rig);
    const first = held(rig, queue, (_message, released) => released, 2);
    await send(queue, "running");
    await until(() => expect(first.passes).toHaveLength(1));
    let stopped = false;
    const stopping = first.stop().then(() => {
      stopped = true;
    });
    await send(queue, "late");
    await sleep(500);
    expect(stopped).toBe(false);
    first.release();
    await stopping;
    expect(first.names()).toEqual(["running"]);
    expect([...(await queue.depth()).values()]).toEqual([1]);
    const second = work(rig, queue);
    await until(() => expect(second.names()).toEqual(["late"]));
  });
}
