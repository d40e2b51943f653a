import { kinds } from "kubelatch";
import { expect, test } from "vitest";
import { checkpointName } from "../../shared/sources/watch/checkpoint.ts";
import { api, unique } from "../support/cluster.ts";
import { deploy, HOSTS, sharedApp } from "../support/hosts.ts";
import { conditionOf, until } from "../support/rig.ts";
import { conformanceApp, SETTINGS } from "./conformance-app.ts";

const APP = sharedApp(conformanceApp(unique("conformance")));

const passesOf = (rig, name) =>
  rig.hostLogs().filter(({ msg, key }) => msg === "pass ended" && key === `${rig.namespace}/${name}`);

/** Each has an object of its own, so they run side by side on one deployment. */
const CHECKS = {
  async "an object gets its child and its status, and follows an edit"(rig, Probe) {
    for (const [index, text] of ["one", "two"].entries()) {
      const { metadata } = await rig.put(Probe, "edited", { text });
      await rig.condition(Probe, "edited", { status: "True", observedGeneration: index + 1 });
      expect(await rig.get(kinds.ConfigMap, "edited")).toMatchObject({
        metadata: { ownerReferences: [{ uid: metadata.uid, controller: true }] },
        data: { text },
      });
    }
  },

  async "a child that is changed or deleted is repaired"(rig, Probe) {
    const damage = {
      changed: () => api.patch(kinds.ConfigMap, rig.at("changed"), { data: { text: "wrong" } }, "someone-else"),
      deleted: () => rig.delete(kinds.ConfigMap, "deleted"),
    };
    for (const [name, inflict] of Object.entries(damage)) {
      await rig.put(Probe, name, { text: "right" });
      // The second pass is the one that the child's creation causes. Only the damage can cause a third.
      await rig.status(Probe, name, { passes: 2 });
      await inflict();
      await until(async () => expect((await rig.get(kinds.ConfigMap, name))?.data).toEqual({ text: "right" }));
    }
  },

  async "a failure is reported, and retried until it clears"(rig, Probe) {
    await rig.put(Probe, "retried", { failures: 2 });
    const object = await rig.status(Probe, "retried", { attempt: 2 });
    expect(conditionOf(object).status).toBe("True");
    await until(async () => expect(await rig.events("retried")).toMatchObject([{ type: "Warning", note: "not yet" }]));
  },

  async "a terminal failure stalls with one event, and an edit ends the stall"(rig, Probe) {
    await rig.put(Probe, "stalled", { stall: true });
    await rig.condition(Probe, "stalled", { type: "Stalled", status: "True", reason: "Refused" });
    await until(async () =>
      expect(await rig.events("stalled")).toMatchObject([{ type: "Warning", reason: "Refused" }]),
    );
    // Another object's two backoffs are the clock: a retry of this one would have come by then.
    await rig.put(Probe, "clock", { failures: 2 });
    await rig.condition(Probe, "clock");
    expect(passesOf(rig, "stalled").map(({ outcome }) => outcome)).toEqual(["stalled"]);
    await rig.put(Probe, "stalled", { stall: false });
    expect(conditionOf(await rig.condition(Probe, "stalled"), "Stalled")).toBeUndefined();
  },

  async "requeueAfter brings further passes with no change"(rig, Probe) {
    await rig.put(Probe, "periodic", { rounds: 3 });
    await rig.status(Probe, "periodic", { passes: 3 });
    await until(() =>
      expect(passesOf(rig, "periodic").map(({ cause }) => cause)).toEqual(["change", "timer", "timer"]),
    );
  },

  async "the app's settings reach its passes unchanged"(rig, Probe) {
    await rig.put(Probe, "settings");
    const { status } = await rig.condition(Probe, "settings");
    expect(JSON.parse([...status.settings].reverse().join(""))).toEqual({
      API_KEY: SETTINGS.API_KEY,
      LIMIT: 7,
      PATTERN: "$(HOME) $$ $5",
    });
  },

  async "each resync over HTTP causes a pass"(rig, Probe) {
    await rig.put(Probe, "resynced");
    for (const passes of [1, 2]) {
      await rig.status(Probe, "resynced", { passes });
      const reply = await rig.resync({ namespace: rig.namespace, name: "resynced" });
      expect(reply).toEqual({ status: 202, body: { queued: 1 } });
    }
    await rig.status(Probe, "resynced", { passes: 3 });
  },
};

test.for(HOSTS)(
  "an app behaves the same on %s, from its bundle and under its service accounts",
  { timeout: 300_000 },
  async (host) => {
    // `run` comes first, while the cluster holds no other host's objects, and so can be the one to try ClusterRoles.
    const rig = await deploy(host, APP, { settings: SETTINGS, everywhere: host === "run" });
    const checks = Object.entries(CHECKS).map(([name, check]) =>
      check(rig, rig.kind("Probe")).then(
        () => [],
        (error) => [`${name}: ${error.stack}`],
      ),
    );
    expect((await Promise.all(checks)).flat().join("\n\n")).toBe("");

    if (rig.sqs) await until(async () => expect(await rig.get(kinds.ConfigMap, checkpointName(rig.app))).toBeDefined());
    const output = Object.values(rig.processes).map((each) => each.stdout() + each.stderr());
    expect(output.join("")).not.toMatch(new RegExp(`forbidden|${SETTINGS.API_KEY}`, "i"));
  },
);
