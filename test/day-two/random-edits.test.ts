import fc from "fast-check";
import { isApiError, kinds } from "kubelatch";
import { expect } from "vitest";
import { Issuer, podTemplate, service, test, workload } from "./children-support.ts";

const SEED = Number(process.env.SEED ?? 20_251_226);
const RUNS = Number(process.env.RUNS ?? 12);

const container = {
  env: [{ name: "A", value: "1" }],
  ports: [{ name: "http", containerPort: 80 }],
  readinessProbe: { httpGet: { port: 80 } },
  resources: { requests: { cpu: "2" } },
  volumeMounts: [{ name: "data", mountPath: "/data" }],
};
const pod = { volumes: [{ name: "data", emptyDir: {} }] };
const set = (pick, fields) => (spec) => Object.assign(pick(spec), structuredClone(fields));
const itself = (spec) => spec;

/** A person's edits of the pod template that `templateOf` finds in a spec. */
function podEdits(templateOf) {
  const podOf = (spec) => templateOf(spec).spec;
  const main = (spec) => podOf(spec).containers.find(({ name }) => name === "main");
  return {
    image: set(main, { image: "two" }),
    "probe by TCP": set(main, { readinessProbe: { tcpSocket: { port: 1 } } }),
    "probe by command": set(main, { readinessProbe: { exec: { command: ["true"] } } }),
    "variable from a field": set(main, {
      env: [{ name: "A", valueFrom: { fieldRef: { fieldPath: "metadata.name" } } }],
    }),
    "variable twice": (spec) => main(spec).env.push({ name: "A", value: "2" }),
    "port renumbered": set(main, { ports: [{ name: "http", containerPort: 8080 }] }),
    "port by UDP": set(main, { ports: [{ name: "http", containerPort: 80, protocol: "UDP" }] }),
    "low limit": set(main, { resources: { limits: { cpu: "1" } } }),
    "volume from the host": set(podOf, { volumes: [{ name: "data", hostPath: { path: "/x" } }] }),
    "volume from a ConfigMap": set(podOf, { volumes: [{ name: "data", configMap: { name: "x" } }] }),
    "containers reversed": (spec) => podOf(spec).containers.reverse(),
  };
}

function withSidecar(templateOf) {
  const sidecar = { name: "sidecar", image: "theirs", volumeMounts: container.volumeMounts };
  return (spec) => templateOf(spec).spec.containers.push(sidecar);
}

const templateOf = (spec) => spec.template;
const jobTemplateOf = (spec) => spec.jobTemplate.spec.template;
const jobTemplate = { spec: { template: podTemplate(container, { ...pod, restartPolicy: "Never" }) } };

/** `foreign` is an edit that is in nobody's way, and so must outlive every repair. */
const subjects = [
  {
    kind: kinds.Deployment,
    object: workload({ replicas: 0, paused: true, strategy: { type: "Recreate" } }, container, pod),
    foreign: withSidecar(templateOf),
    edits: { ...podEdits(templateOf), rolling: set(itself, { strategy: { type: "RollingUpdate" } }) },
  },
  {
    kind: kinds.StatefulSet,
    object: workload({ updateStrategy: { type: "OnDelete" } }, container, pod),
    foreign: withSidecar(templateOf),
    edits: {
      ...podEdits(templateOf),
      partitioned: set(itself, { updateStrategy: { type: "RollingUpdate", rollingUpdate: { partition: 1 } } }),
    },
  },
  {
    kind: kinds.CronJob,
    object: { metadata: { name: "c" }, spec: { schedule: "0 0 * * *", suspend: true, jobTemplate } },
    foreign: withSidecar(jobTemplateOf),
    edits: { ...podEdits(jobTemplateOf), hourly: set(itself, { schedule: "@hourly" }) },
  },
  {
    kind: kinds.Service,
    object: service({ type: "ClusterIP", sessionAffinity: "None", selector: { app: "c" } }),
    foreign: (spec) => spec.ports.push({ name: "theirs", port: 9 }),
    edits: {
      renumbered: (spec) => Object.assign(spec.ports[0], { port: 8080 }),
      renamed: (spec) => Object.assign(spec.ports[0], { name: "web" }),
      "by UDP": (spec) => Object.assign(spec.ports[0], { protocol: "UDP" }),
      "node port": set(itself, { type: "NodePort", externalTrafficPolicy: "Local" }),
      "load balancer": set(itself, { type: "LoadBalancer", loadBalancerSourceRanges: ["10.0.0.0/8"] }),
      sticky: set(itself, { sessionAffinity: "ClientIP" }),
      reselected: set(itself, { selector: { other: "x" } }),
    },
  },
  {
    kind: Issuer,
    object: { metadata: { name: "c" }, spec: { selfSigned: {}, solvers: [{ name: "ours", weight: 1 }] } },
    foreign: (spec) => Object.assign(spec, { note: "theirs" }).solvers.push({ name: "theirs", weight: 9 }),
    edits: {
      ca: set(itself, { selfSigned: undefined, vault: undefined, ca: { secret: "s" } }),
      vault: set(itself, { selfSigned: undefined, ca: undefined, vault: { path: "p" } }),
      renamed: (spec) => Object.assign(spec.solvers[0], { name: "other" }),
      reweighted: (spec) => Object.assign(spec.solvers[0], { weight: 5 }),
    },
  },
];

/** The same value with its keyed lists as maps, since where a foreign item stands is not ours to say. */
function byName(value) {
  if (typeof value !== "object" || value === null) return value;
  const entries = Object.entries(value).map(([key, item]) => [
    (Array.isArray(value) && item.name) || key,
    byName(item),
  ]);
  const names = entries.map(([name]) => name);
  expect(names).toEqual([...new Set(names)]);
  return Object.fromEntries(entries);
}

for (const { kind, object, foreign, edits } of subjects) {
  test(`a ${kind.kind} that is edited at random is repaired in place by one pass`, async ({ scene }) => {
    const { ns, pass, edit } = await scene(kind);
    const apply = () => pass((ctx) => ctx.apply(kind, object));
    let repairs = 0;
    const chosenEdits = fc.shuffledSubarray(Object.keys(edits), { minLength: 1, maxLength: 4 });
    const isRepaired = fc.asyncProperty(chosenEdits, async (names) => {
      await ns.delete(kind, "c");
      await apply();
      const before = await edit(kind, "c", ({ spec }) => foreign(spec));
      for (const name of names) {
        // Some edits cannot follow each other, and a person would be refused too.
        await edit(kind, "c", ({ spec }) => edits[name](spec)).catch((error) => {
          fc.pre(!isApiError(error, 422));
          throw error;
        });
      }
      const { outcome, error, writes } = await apply();
      expect(outcome, error).toBe("done");
      if (writes.length > 1) repairs++;
      const after = await ns.get(kind, "c");
      expect(after.metadata.uid).toBe(before.metadata.uid);
      expect(byName(after.spec)).toMatchObject(byName(before.spec));
      expect((await apply()).writes).toEqual([]);
    });
    await fc.assert(isRepaired, { seed: SEED, numRuns: RUNS });
    expect(repairs).toBeGreaterThan(0);
  });
}
