import { defineController, kinds, TerminalError } from "kubelatch";
import { afterEach, beforeEach, expect, test } from "vitest";
import { explanationOf } from "../../infra/inspect/explain/explanation.ts";
import { api, createNamespace } from "../support/cluster.ts";
import { Rig, until } from "../support/rig.ts";
import { explained } from "./explain-support.ts";

let rig: Rig;
beforeEach(async () => {
  rig = new Rig();
  rig.namespace = await createNamespace();
});
afterEach(() => rig.close());

const template = { metadata: { labels: { app: "a" } }, spec: { containers: [{ name: "a", image: "a" }] } };
/** With no replicas it has rolled out at once, so its own status says that it is ready. */
const IDLE = { replicas: 0, selector: { matchLabels: { app: "a" } }, template };

/** Waits until the verdict on `object` matches. */
function verdict(object, expected) {
  return until(async () => {
    const { verdict } = await explanationOf({ api, namespace: rig.namespace, context: "" }, [object]);
    expect(verdict).toMatchObject(expected);
  });
}

/** A controller with no condition, whose passes throw `state.error`. */
function failing(kind, name = "checker") {
  const state = { error: undefined };
  const reconcile = async (_object, ctx) => {
    ctx.event({ type: "Warning", reason: "Deprecated", message: "this is no failure", once: true });
    if (state.error) throw state.error;
  };
  return Object.assign(state, { controller: defineController({ name, for: kind, wakeOn: "any", reconcile }) });
}

test("a Deployment is not ready while its passes fail, each time that they do", async () => {
  const [checker, other] = [failing(kinds.Deployment), failing(kinds.Deployment, "other")];
  checker.error = new Error("the registry is down");
  await rig.start([checker.controller, other.controller], { LATCH_NAMESPACES: rig.namespace });
  await rig.put(kinds.Deployment, "web", IDLE);
  const retrying = { state: "retrying", ok: false, summary: expect.stringMatching(/the registry is down.*checker/) };
  await verdict("deployment/web", retrying);
  await rig.status(kinds.Deployment, "web", { observedGeneration: 1 });
  expect(await explained(rig.namespace, "deployment/web")).toMatchObject({ code: 1, verdict: retrying });

  for (const round of ["1", "2"]) {
    checker.error = undefined;
    await verdict("deployment/web", { state: "ready", ok: true, summary: "Ready: scaled to 0." });
    checker.error = new Error("the registry is down");
    // A label changes no generation.
    await api.patch(kinds.Deployment, rig.at("web"), { metadata: { labels: { round } } });
    await verdict("deployment/web", retrying);
  }
});

test("a stalled ConfigMap recovers with an edit, and a healthy one records no recovery", async () => {
  const controller = defineController({
    name: "checker",
    for: kinds.ConfigMap,
    async reconcile({ data }) {
      if (data?.mode === "bad") throw new TerminalError("BadMode", "use another mode");
    },
  });
  await rig.start([controller], { LATCH_NAMESPACES: rig.namespace });
  for (const mode of ["good", "bad"]) {
    await api.create(kinds.ConfigMap, rig.namespace, { metadata: { name: mode }, data: { mode } });
  }
  await verdict("configmap/bad", { state: "stalled", summary: expect.stringContaining("BadMode: use another") });
  await api.patch(kinds.ConfigMap, rig.at("bad"), { data: { mode: "good" } });
  await verdict("configmap/bad", { state: "exists", ok: true, summary: expect.not.stringContaining("BadMode") });
  expect(await rig.events("good")).toEqual([]);
});

test("a failure of an earlier generation is over, even if no recovery was recorded", async () => {
  const checker = failing(kinds.Deployment);
  checker.error = new TerminalError("NoLicence", "add a licence");
  const host = await rig.start([checker.controller], { LATCH_NAMESPACES: rig.namespace });
  await rig.put(kinds.Deployment, "web", IDLE);
  await verdict("deployment/web", { state: "stalled" });
  await host.stop();
  await api.patch(kinds.Deployment, rig.at("web"), { spec: { minReadySeconds: 1 } });
  await verdict("deployment/web", { state: "ready" });
});

test("a failure shows on a finished pod with a condition, and on an Ingress, which refuses conditions", async () => {
  const reconcile = () => Promise.reject(new Error("no DNS"));
  const dns = (kind) => defineController({ name: kind.plural, for: kind, condition: "DnsReady", reconcile });
  await rig.put(kinds.Ingress, "web", { defaultBackend: { service: { name: "a", port: { number: 80 } } } });
  await rig.put(kinds.Pod, "once", { ...template.spec, restartPolicy: "Never" });
  await api.patch(
    kinds.Pod,
    { ...rig.at("once"), subresource: "status" },
    { status: { phase: "Succeeded" } },
    "kubelet",
  );
  await verdict("pod/once", { state: "finished" });
  await rig.start([dns(kinds.Ingress), dns(kinds.Pod)], { LATCH_NAMESPACES: rig.namespace });
  for (const object of ["ingress/web", "pod/once"]) {
    await verdict(object, { ok: false, summary: expect.stringContaining("no DNS") });
  }
});
