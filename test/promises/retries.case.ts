import { TerminalError } from "kubelatch";
import { describe, expect, vi } from "vitest";
import { conditionOf, test, until } from "../support/rig.ts";
import { controller } from "./controllers.ts";

/** Promises 7 and 8: failures, backoffs and timers. */
export function retryPromises(start) {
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
