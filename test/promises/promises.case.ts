import { setTimeout as sleep } from "node:timers/promises";
import { defineController, kinds, TerminalError } from "kubelatch";
import { describe, expect, vi } from "vitest";
import { api } from "../support/cluster.ts";
import { conditionOf, editAtRate, failFirst, gate, holdFirst, isStatusWrite, test, until } from "../support/rig.ts";

/** Reports the size, and keeps it in a child. */
const mirror = (Widget) =>
  defineController({
    name: "mirror",
    for: Widget,
    owns: [kinds.ConfigMap],
    async reconcile({ metadata, spec }, ctx) {
      await ctx.apply(kinds.ConfigMap, { metadata: { name: metadata.name }, data: { size: `${spec.size}` } });
      return { status: { size: spec.size } };
    },
  });

const controller = (Widget, reconcile) => defineController({ name: "widget", for: Widget, reconcile });

/** The promises that hold on every queue. `start(rig, controllers, options)` runs an app on the one under test. */
export function promises(start) {
  describe("1. every watched change is followed by a pass that starts after it", () => {
    test("an edit made during a pass gets a pass of its own", async ({ rig }) => {
      const Widget = await rig.widget();
      const [entered, release] = [gate(), gate()];
      await start(rig, [
        controller(Widget, async ({ spec }) => {
          entered.open();
          await release.opened;
          return { status: { size: spec.size } };
        }),
      ]);
      await rig.put(Widget, "w", { size: 1 });
      await entered.opened;
      await rig.put(Widget, "w", { size: 2 });
      release.open();
      await rig.status(Widget, "w", { size: 2, observedGeneration: 2 });
    });

    test("a child's edit or deletion is repaired, even if it happened while nothing ran", async ({ rig }) => {
      const Widget = await rig.widget();
      const childHas = (name, size) =>
        until(async () => expect((await rig.get(kinds.ConfigMap, name))?.data).toEqual({ size }));
      const host = await start(rig, [mirror(Widget)]);
      await Promise.all([rig.put(Widget, "a"), rig.put(Widget, "b")]);
      await Promise.all([childHas("a", "1"), childHas("b", "1")]);
      await rig.settle();
      await api.patch(kinds.ConfigMap, rig.at("a"), { data: { size: "vandalised" } });
      await childHas("a", "1");

      await host.stop();
      await Promise.all([rig.delete(kinds.ConfigMap, "a"), rig.put(Widget, "b", { size: 7 })]);
      await start(rig, [mirror(Widget)]);
      await Promise.all([childHas("a", "1"), childHas("b", "7")]);
    });
  });

  test("2. a pass reads fresh state, so it sees all that earlier passes wrote", async ({ rig }) => {
    const [Widget, proxy] = await Promise.all([rig.widget(), rig.proxy()]);
    const seen = [];
    const counter = defineController({
      name: "counter",
      for: Widget,
      owns: [kinds.ConfigMap],
      async reconcile(_widget, ctx) {
        const size = ctx.status.size ?? 0;
        if (size === 5) return;
        seen.push([size, Number((await ctx.get(kinds.ConfigMap, "count"))?.data.size ?? 0)]);
        await ctx.apply(kinds.ConfigMap, { metadata: { name: "count" }, data: { size: `${size + 1}` } });
        return { status: { size: size + 1 }, requeueAfter: 1 };
      },
    });
    await rig.put(Widget, "w");
    proxy.use((request) => (request.isWatch ? { delayStream: 3000 } : undefined));
    await start(rig, [counter], { proxy });
    await rig.status(Widget, "w", { size: 5 });
    expect(seen).toEqual([0, 1, 2, 3, 4].map((count) => [count, count]));
  });

  describe("3. one key has one pass at a time, and holds up no other", () => {
    test("passes on one key never overlap", async ({ rig }) => {
      const Widget = await rig.widget();
      let [running, most] = [0, 0];
      await start(rig, [
        controller(Widget, async ({ spec }) => {
          most = Math.max(most, ++running);
          await sleep(100);
          running--;
          return { status: { size: spec.size } };
        }),
      ]);
      for (let size = 1; size <= 40; size++) await rig.put(Widget, "w", { size });
      await rig.status(Widget, "w", { size: 40 });
      expect(rig.passes.length).toBeGreaterThan(1);
      expect(most).toBe(1);
    });

    test("a hung key and a failing key hold up no other", async ({ rig }) => {
      const Widget = await rig.widget();
      const [hanging, release] = [gate(), gate()];
      const reconcile = async ({ metadata }) => {
        if (metadata.name === "failing") throw new Error("no");
        if (metadata.name !== "hung") return;
        hanging.open();
        await release.opened;
      };
      await start(rig, [controller(Widget, reconcile)], { LATCH_CONCURRENCY: "2" });
      rig.defer(release.open);
      await Promise.all([rig.put(Widget, "hung"), rig.put(Widget, "failing")]);
      await hanging.opened;
      await rig.touch(Widget, "hung");
      const names = ["a", "b", "c", "d"];
      await Promise.all(names.map((name) => rig.put(Widget, name)));
      await Promise.all(names.map((name) => rig.condition(Widget, name)));
      expect(conditionOf(await rig.get(Widget, "hung"))).toBeUndefined();
    });
  });

  describe("4. a status is never lost to an edit, and never lands on the wrong object or over a later one", () => {
    test("a 2 s outside call is made once while the spec is edited 25 times a second", async ({ rig }) => {
      const Widget = await rig.widget();
      let calls = 0;
      let size = 0;
      let editsDuringCall = 0;
      await start(rig, [
        controller(Widget, async (_widget, ctx) => {
          if (ctx.status.note) return { status: ctx.status };
          const note = `answer ${++calls}`;
          const sizeBefore = size;
          await sleep(2000);
          editsDuringCall = size - sizeBefore;
          return { status: { note } };
        }),
      ]);
      const stopEditing = editAtRate(() => rig.put(Widget, "w", { size: ++size }), 25);
      await rig.status(Widget, "w", { note: "answer 1" }).finally(stopEditing);
      await rig.status(Widget, "w", { observedGeneration: (await rig.get(Widget, "w")).metadata.generation });
      // One edit at either end may fall outside the call.
      expect(editsDuringCall).toBeGreaterThanOrEqual(2 * 25 - 2);
      expect((await rig.get(Widget, "w")).metadata.generation).toBe(size);
      expect(calls).toBe(1);
      expect(rig.errors()).toEqual([]);
    });

    test("a status whose reply is lost counts as written", async ({ rig }) => {
      const [Widget, proxy] = await Promise.all([rig.widget(), rig.proxy()]);
      const lost = failFirst(proxy, isStatusWrite, "lose-reply");
      await start(rig, [controller(Widget, (_widget, ctx) => ({ status: { size: (ctx.status.size ?? 0) + 1 } }))], {
        proxy,
      });
      await rig.put(Widget, "w");
      await rig.settle();
      expect(lost()).toBe(1);
      expect(rig.passes.map(({ outcome }) => outcome.type)).toEqual(["done"]);
      expect((await rig.get(Widget, "w")).status.size).toBe(1);
    });

    for (const recreated of [false, true]) {
      test(`a held status write misses an object that was ${recreated ? "recreated" : "deleted"}`, async ({ rig }) => {
        const [Widget, proxy] = await Promise.all([rig.widget(), rig.proxy()]);
        const write = holdFirst(proxy, isStatusWrite);
        const found = [];
        const reconcile = ({ metadata, status }) => {
          found.push(status?.note);
          return { status: { note: metadata.uid } };
        };
        await start(rig, [controller(Widget, reconcile)], { proxy });
        const old = await rig.put(Widget, "w");
        await write.reached;
        await rig.delete(Widget, "w");
        const successor = recreated ? await rig.put(Widget, "w") : undefined;
        write.release();
        if (successor) await rig.status(Widget, "w", { note: successor.metadata.uid });
        await rig.settle();
        expect((await rig.get(Widget, "w"))?.metadata.uid).toBe(successor?.metadata.uid);
        expect(found).not.toContain(old.metadata.uid);
        expect(rig.errors()).toEqual([]);
      });
    }

    test("a held status write does not land over a later pass's", async ({ rig }) => {
      const [Widget, proxy] = await Promise.all([rig.widget(), rig.proxy()]);
      const write = holdFirst(proxy, isStatusWrite);
      await start(rig, [controller(Widget, (_widget, ctx) => ({ status: { note: ctx.status.note ?? "earlier" } }))], {
        proxy,
      });
      await rig.put(Widget, "w");
      await write.reached;
      await rig.putStatus(Widget, "w", { note: "later" }, `${rig.app}/widget`);
      write.release();
      expect((await rig.condition(Widget, "w")).status.note).toBe("later");
      expect(rig.passes[0].outcome.type).toBe("again");
    });
  });

  describe("5. a controller writes only its own fields", () => {
    const atomic = ({ properties: { conditions } }) => {
      conditions["x-kubernetes-list-type"] = "atomic";
      delete conditions["x-kubernetes-list-map-keys"];
    };
    for (const [list, editStatus] of Object.entries({ "map-typed": undefined, atomic })) {
      test(`another manager's fields and conditions survive in ${list} lists`, async ({ rig }) => {
        const Widget = await rig.widget({ editStatus });
        const [entered, release] = [gate(), gate()];
        const owned = [];
        await start(rig, [
          controller(Widget, async ({ spec }, ctx) => {
            owned.push(ctx.status);
            entered.open();
            await release.opened;
            if (spec.size === 1) return { status: { size: 1, note: "x" }, pending: { reason: "Busy", message: "" } };
            return { status: { size: spec.size } };
          }),
        ]);
        await rig.put(Widget, "w");
        await entered.opened;
        const theirs = { type: "Audited", status: "True", reason: "Fine", message: "m" };
        theirs.lastTransitionTime = "2020-01-01T00:00:00Z";
        await rig.putStatus(Widget, "w", { other: "theirs", conditions: [theirs] });
        release.open();
        await rig.status(Widget, "w", { size: 1, note: "x", other: "theirs" });
        await rig.put(Widget, "w", { size: 2 });

        const { status, metadata } = await rig.status(Widget, "w", { size: 2 });
        expect(status).toEqual({ size: 2, other: "theirs", observedGeneration: 2, conditions: expect.any(Array) });
        expect(status.conditions.map(({ type }) => type).sort()).toEqual(["Audited", "Ready"]);
        expect(status.conditions).toContainEqual(theirs);
        expect(owned.slice(0, 2)).toEqual([{}, { size: 1, note: "x" }]);
        expect(metadata.managedFields.filter(({ manager }) => manager === `${rig.app}/widget`)).toMatchObject([
          { operation: "Apply", subresource: "status" },
        ]);
      });

      test(`two failing controllers on one kind keep to their backoff in ${list} lists`, async ({ rig }) => {
        const Widget = await rig.widget({ editStatus });
        const runs = { first: 0, second: 0 };
        const failing = (name, condition) =>
          defineController({
            name,
            for: Widget,
            condition,
            reconcile() {
              throw new Error(`failure ${++runs[name]}`);
            },
          });
        await start(rig, [failing("first"), failing("second", "DnsReady")]);
        await rig.put(Widget, "w");
        await until(() => expect(Math.min(runs.first, runs.second)).toBeGreaterThan(1));
        await sleep(5000);
        expect(Math.max(runs.first, runs.second)).toBeLessThanOrEqual(6);
        const { conditions } = (await rig.get(Widget, "w")).status;
        expect(conditions.map(({ type, status }) => `${type}=${status}`).sort()).toEqual([
          "DnsReady=False",
          "Ready=False",
          "Reconciling=True",
        ]);
      });
    }
  });

  test("6. a settled object is silent, before and after a restart", async ({ rig }) => {
    const [Widget, proxy] = await Promise.all([rig.widget(), rig.proxy()]);
    const host = await start(rig, [mirror(Widget)], { proxy });
    await rig.put(Widget, "w");
    const settled = await rig.condition(Widget, "w");
    await rig.settle(2500);
    await rig.expectQuiet(proxy);

    await host.stop();
    const [requests, passes] = [proxy.requests.length, rig.passes.length];
    await start(rig, [mirror(Widget)], { proxy, build: "next" });
    await until(() => expect(rig.passes.length).toBeGreaterThan(passes));
    const writes = proxy.requests.slice(requests).filter(({ method }) => method !== "GET");
    expect(writes.filter(({ path }) => !path.endsWith("-checkpoint"))).toEqual([]);
    expect(await rig.get(Widget, "w")).toEqual(settled);
    expect(await rig.events("w")).toEqual([]);
  });

  describe("7. failures are retried or reported once, and keep the earlier status", () => {
    test("a failure that may clear is retried until it does", async ({ rig }) => {
      const Widget = await rig.widget();
      const attempts = [];
      let broken = true;
      await start(rig, [
        controller(Widget, ({ spec }, ctx) => {
          if (spec.size === 1 || !broken) return { status: { size: spec.size } };
          throw new Error(`down ${attempts.push(ctx.attempt)}`);
        }),
      ]);
      await rig.put(Widget, "w");
      await rig.status(Widget, "w", { size: 1 });
      await rig.put(Widget, "w", { size: 2 });
      const failed = await rig.condition(Widget, "w", { status: "False", reason: "Retrying", message: "down 3" });
      broken = false;
      expect(failed.status.size).toBe(1);
      expect(conditionOf(failed, "Reconciling")).toMatchObject({ status: "True", reason: "Retrying" });
      expect(attempts.slice(0, 3)).toEqual([0, 1, 2]);

      const healed = await rig.status(Widget, "w", { size: 2 });
      expect(healed.status.conditions).toMatchObject([{ type: "Ready", status: "True", observedGeneration: 2 }]);
      const events = await rig.events("w");
      expect(events).toMatchObject([{ type: "Warning", reason: "Retrying", note: "down 1" }]);
      expect(events[0].series).toBeUndefined();
    });

    test("a terminal failure is reported once and waits for a wake-up", async ({ rig }) => {
      const [Widget, proxy] = await Promise.all([rig.widget(), rig.proxy()]);
      const reconcile = ({ spec }) => {
        if (spec.size > 1) throw new TerminalError("TooBig", "it does not fit");
        return { status: { size: spec.size } };
      };
      await start(rig, [controller(Widget, reconcile)], { proxy });
      await rig.put(Widget, "w");
      await rig.status(Widget, "w", { size: 1 });
      await rig.put(Widget, "w", { size: 2 });
      const stalled = await rig.condition(Widget, "w", { type: "Stalled", status: "True", reason: "TooBig" });
      expect(stalled.status).toMatchObject({ size: 1, observedGeneration: 2 });
      expect(conditionOf(stalled, "Reconciling")).toBeUndefined();
      await rig.touch(Widget, "w");
      await rig.settle(2500);
      await rig.expectQuiet(proxy);
      const events = await rig.events("w");
      expect(events).toMatchObject([{ type: "Warning", reason: "TooBig", note: "it does not fit" }]);
      expect(events[0].series).toBeUndefined();
    });

    test("an invalid spec gives one Warning, no pass and no retries, until it is corrected", async ({ rig }) => {
      const [Widget, proxy] = await Promise.all([rig.widget(), rig.proxy()]);
      const sizes = [];
      await start(rig, [controller(Widget, ({ spec }) => void sizes.push(spec.size))], { proxy });
      await rig.put(Widget, "w", { size: -1 });
      const message = "spec.size: must not be negative";
      await rig.condition(Widget, "w", { type: "Stalled", status: "True", reason: "InvalidSpec", message });
      await rig.settle();
      await rig.expectQuiet(proxy);
      expect(sizes).toEqual([]);

      await rig.put(Widget, "w", { size: 3 });
      expect((await rig.condition(Widget, "w")).status.conditions).toHaveLength(1);
      expect(await rig.events("w")).toMatchObject([{ type: "Warning", reason: "InvalidSpec", note: message }]);
    });
  });

  describe("8. a change never waits behind a backoff or a timer", () => {
    test("a controller that always fails runs at most 9 times in 18 s, and a fix runs at once", async ({ rig }) => {
      const Widget = await rig.widget();
      const timers = vi.spyOn(rig.clock, "setAlarm");
      const fail = ({ spec }) => {
        if (spec.size === 1) throw new Error("no");
      };
      await start(rig, [controller(Widget, fail)], { timersOnClock: true });
      await rig.put(Widget, "w");
      // The clock jumps to each retry as soon as its timer is set, until the next would be after the 18 s.
      let end;
      let runs = 0;
      while (runs <= 9) {
        await until(() => expect(timers.mock.calls.length).toBeGreaterThan(runs));
        const [due] = timers.mock.calls[runs++];
        end ??= rig.clock.now().getTime() + 18_000;
        if (due > end) break;
        rig.clock.advance(Math.max(due - rig.clock.now().getTime(), 0));
      }
      expect(runs).toBeGreaterThan(2);
      expect(runs).toBeLessThanOrEqual(9);
      await rig.put(Widget, "w", { size: 2 });
      await rig.condition(Widget, "w");
      await until(() => expect(rig.logs).toContainEqual(expect.objectContaining({ outcome: "done", cause: "change" })));
    });

    test("an edit does not wait for a timer", async ({ rig }) => {
      const Widget = await rig.widget();
      const requeueAt = new Date(Date.now() + 3_600_000);
      await start(rig, [controller(Widget, ({ spec }) => ({ status: { size: spec.size }, requeueAt }))]);
      await rig.put(Widget, "w");
      await rig.status(Widget, "w", { size: 1 });
      await rig.put(Widget, "w", { size: 2 });
      await rig.status(Widget, "w", { size: 2 });
    });
  });
}
