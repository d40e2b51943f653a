import { kinds } from "kubelatch";
import { afterEach, beforeEach, expect, test } from "vitest";
import { api, createNamespace } from "../support/cluster.ts";
import { Rig } from "../support/rig.ts";
import { explained } from "./explain-support.ts";

let rig: Rig;
beforeEach(async () => {
  rig = new Rig();
  rig.namespace = await createNamespace();
});
afterEach(() => rig.close());

const annotations = { "kubelatch.dev/paused": "true", copy: "s3cr3t" };

test("a paused object says so and exits with 1, also while it is being deleted", async () => {
  await api.create(kinds.Secret, rig.namespace, {
    metadata: { name: "a", annotations, finalizers: ["example.com/a"] },
  });
  const paused = await explained(rig.namespace, "secret/a");
  const summary = expect.stringContaining("paused by the annotation kubelatch.dev/paused. Remove it");
  expect(paused).toMatchObject({ code: 1, verdict: { state: "suspended", summary } });
  expect(JSON.stringify(paused)).not.toContain("s3cr3t");

  await rig.delete(kinds.Secret, "a");
  expect(await explained(rig.namespace, "secret/a")).toMatchObject({
    code: 1,
    verdict: { state: "deleting", summary },
  });
  await api.patch(kinds.Secret, rig.at("a"), { metadata: { finalizers: null } });
});

test("any other value of the annotation pauses nothing", async () => {
  const metadata = { name: "a", annotations: { "kubelatch.dev/paused": "false" } };
  await api.create(kinds.ConfigMap, rig.namespace, { metadata });
  expect(await explained(rig.namespace, "configmap/a")).toMatchObject({ code: 0 });
});
