import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { installCrds, readManifests } from "../../infra/local/apply.ts";
import { knativeOf } from "../../infra/manifests/knative.ts";
import { api } from "../support/cluster.ts";
import { ROOT, startCli } from "../support/process.ts";
import { app, envOf, expectAdmitted, image, podsOf, QUEUES, restrictedNamespace } from "./kubernetes-support.ts";

const UPSTREAM = join(ROOT, "../shared/upstream/knative/service.yaml");

test("every object is admitted, the Service against Knative's own CRD", async ({ skip }) => {
  if (!existsSync(UPSTREAM)) {
    console.warn(`Skipped: Knative's Service CRD is not at ${UPSTREAM}`);
    skip();
  }
  await installCrds(api, await readManifests(UPSTREAM));
  const namespace = await restrictedNamespace();
  const cli = startCli(["manifests", "knative", "--namespace", namespace, "--image", image]);
  expect(await cli.exited, cli.stderr()).toBe(0);
  const printed = parseAllDocuments(cli.stdout()).map((document) => document.toJS());
  expectAdmitted(printed, namespace);
  expectAdmitted(knativeOf(app, { image, namespace, ...QUEUES }), namespace);

  printed[0].spec.template.spec.terminationGracePeriodSeconds = 30;
  expect(() => expectAdmitted(printed, namespace)).toThrow(/terminationGracePeriodSeconds/);
});

test("the function is private, and the watcher calls it with a token that both must have", () => {
  const objects = knativeOf(app, { image, namespace: "ops" });
  expect(objects[0].metadata.labels["networking.knative.dev/visibility"]).toBe("cluster-local");
  const { "pages-function": serve, "pages-watcher": watcher } = podsOf(objects);
  expect(envOf(watcher).LATCH_FUNCTION_URL).toBe("http://pages-function.ops.svc.cluster.local");
  const token = { secretKeyRef: { name: "pages-settings", key: "LATCH_TOKEN", optional: false } };
  expect([envOf(serve).LATCH_TOKEN, envOf(watcher).LATCH_TOKEN]).toEqual([token, token]);
});

test("the function gets the app's secrets and no queue, and the watcher the reverse", () => {
  const { "pages-function": serve, "pages-watcher": watcher } = podsOf(knativeOf(app, { image, ...QUEUES }));
  const names = (pod) => Object.keys(envOf(pod)).filter((name) => /API_KEY|QUEUE_URL/.test(name));
  expect(names(serve)).toEqual(["API_KEY"]);
  expect(serve.spec.containers[0].envFrom).toBeUndefined();
  expect(names(watcher)).toEqual(["LATCH_QUEUE_URL", "LATCH_TIMER_QUEUE_URL"]);
});

test("neither Knative nor the kubelet cuts a pass short, and both ends know its deadline", () => {
  const pods = podsOf(knativeOf(app, { image, env: ["LATCH_TIMEOUT=5m"] }));
  const { timeoutSeconds, responseStartTimeoutSeconds } = pods["pages-function"].spec;
  const grace = pods["pages-watcher"].spec.terminationGracePeriodSeconds;
  expect(Math.min(timeoutSeconds, responseStartTimeoutSeconds, grace)).toBeGreaterThan(300 + 45);
  expect(Object.values(pods).map((pod) => envOf(pod).LATCH_TIMEOUT)).toEqual(["5m", "5m"]);
});

test("there is one watcher on the in-memory queue, and two on SQS", () => {
  const watcher = (flags) => knativeOf(app, { image, ...flags }).find(({ kind }) => kind === "Deployment").spec;
  expect(watcher({})).toMatchObject({ replicas: 1, strategy: { type: "Recreate" } });
  expect(watcher(QUEUES)).toMatchObject({ replicas: 2, strategy: { type: "RollingUpdate" } });
});
