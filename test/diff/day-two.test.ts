import { kinds } from "kubelatch";
import { expect, test } from "vitest";
import { api } from "../support/cluster.ts";
import { scene, source } from "./support.ts";

const { ConfigMap, Deployment, Job, Service } = kinds;
const deployment = (spec) => `named("web", { spec: { paused: true, selector: { matchLabels: { a: "b" } }, ${spec},
  template: { metadata: { labels: { a: "b" } }, spec: { containers: [{ name: "c", image: "i" }] } } } })`;
const service = (name, spec = "") => `named("${name}", { spec: { ports: [{ name: "http", port: 80 }], ${spec} } })`;

test("adoption, repair, leave, recreate and release are shown as they then happen, and nothing is written", async () => {
  const { ns, proxy, json, pass } = await scene();
  const balancer = (
    name,
  ) => `await ctx.apply(Service, ${service("lb", `type: "LoadBalancer", loadBalancerClass: "${name}"`)},
    { recreate: true, leave: [["spec", "ports", { name: "http" }, "nodePort"]] });`;
  await pass(
    source(`await ctx.apply(Deployment, ${deployment("replicas: 3")});
      await ctx.apply(ConfigMap, named("freed", { data: { a: "1" } }));
      await ctx.apply(Job, named("run", job("first")));
      ${balancer("a")}`),
  );
  const labels = { "kubelatch.dev/controller": "widgets.main", "kubelatch.dev/owner-uid": "gone" };
  await api.create(ConfigMap, ns.name, { metadata: { name: "restored", labels }, data: { a: "1", theirs: "1" } });
  await api.create(Service, ns.name, { metadata: { name: "helm" }, spec: { ports: [{ name: "http", port: 8080 }] } });
  const app = source(`await ctx.apply(ConfigMap, named("restored", { data: { a: "2" } }));
    await ctx.apply(Service, ${service("helm")}, { adopt: true });
    await ctx.apply(Deployment, ${deployment('replicas: 9, strategy: { type: "Recreate" }')}, { leave: ["spec.replicas"] });
    await ctx.apply(Job, named("run", job("second")), { recreate: true });
    await ctx.release(ConfigMap, named("freed"));
    ${balancer("b")}`);

  const { json: report, change, all } = await json(app);
  expect(report.passes, all).toEqual([{ controller: "main", outcome: "done" }]);
  expect(Object.fromEntries(report.changes.map(({ name, action }) => [name, action]))).toEqual({
    restored: "update",
    helm: "update",
    web: "update",
    freed: "update",
    run: "replace",
    lb: "replace",
  });
  const isReal = ({ method, query }) => method !== "GET" && query.dryRun !== "All";
  expect(proxy.requests.filter(isReal)).toEqual([]);
  expect(change("Deployment", "web").after.spec).toMatchObject({ replicas: 3, strategy: { type: "Recreate" } });

  await pass(app);
  for (const [kind, name] of [
    [ConfigMap, "restored"],
    [ConfigMap, "freed"],
    [Service, "helm"],
    [Deployment, "web"],
  ]) {
    const essentials = ({ metadata, spec, data }) => [metadata.labels, metadata.ownerReferences?.length, spec, data];
    expect(essentials(change(kind.kind, name).after)).toEqual(essentials(await ns.get(kind, name)));
  }
  expect(await ns.get(Service, "lb")).toMatchObject({ spec: { ports: change("Service", "lb").after.spec.ports } });
  expect((await ns.get(Job, "run")).spec.template.spec).toEqual(change("Job", "run").after.spec.template.spec);
});
