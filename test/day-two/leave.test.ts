import { defineController, kinds } from "kubelatch";
import { expect } from "vitest";
import { api } from "../support/cluster.ts";
import { holdFirst, test as rigTest } from "../support/rig.ts";
import { mainOf, service, test, Widget, workload } from "./children-support.ts";

const { Deployment, Secret, Service, StatefulSet } = kinds;
const leave = ["spec.replicas"];
const MAIN = ["spec", "template", "spec", "containers", { name: "main" }];
const replicaManagers = ({ metadata }) =>
  metadata.managedFields.filter(({ fieldsV1 }) => fieldsV1["f:spec"]?.["f:replicas"]).map(({ manager }) => manager);

test("replicas that are handed to an autoscaler never drop, and stay where it puts them", async ({ scene }) => {
  const { ns, at, pass } = await scene(Deployment);
  const apply = (spec, image, options = { leave }) =>
    pass((ctx) => ctx.apply(Deployment, workload({ paused: true, ...spec }, { image }), options));
  await apply({ replicas: 10 }, "one", {});
  await apply({}, "two");
  expect(await ns.get(Deployment, "c")).toMatchObject({ metadata: { generation: 2 }, spec: { replicas: 10 } });
  expect((await apply({ replicas: 3 }, "two")).writes).toEqual([]);

  await api.patch(Deployment, at("c", "scale"), { spec: { replicas: 4 } }, "autoscaler");
  expect((await apply({ replicas: 10 }, "two")).writes).toEqual([]);
  await apply({ replicas: 10, strategy: { type: "Recreate" } }, "three");
  const scaled = await ns.get(Deployment, "c");
  expect([scaled.spec.replicas, mainOf(scaled).image, replicaManagers(scaled)]).toEqual([4, "three", ["autoscaler"]]);

  await ns.delete(Deployment, "c");
  await apply({ replicas: 7 }, "three");
  expect((await ns.get(Deployment, "c")).spec.replicas).toBe(7);
});

rigTest("a scaling between our read and our write is kept", async ({ rig }) => {
  const [Parent, proxy] = await Promise.all([rig.widget(), rig.proxy()]);
  const reconcile = async ({ spec }, ctx) =>
    void (await ctx.sync(StatefulSet, [workload({ replicas: 10, minReadySeconds: spec.size })], { leave }));
  await rig.start([defineController({ name: "widget", for: Parent, owns: [StatefulSet], reconcile })], { proxy });
  await rig.put(Parent, "w");
  await rig.condition(Parent, "w");
  const write = holdFirst(proxy, ({ method, path }) => method === "PATCH" && path.endsWith("/c"));
  await rig.put(Parent, "w", { size: 2 });
  await write.reached;
  await api.patch(StatefulSet, rig.at("c", "scale"), { spec: { replicas: 4 } }, "autoscaler");
  write.release();
  await rig.condition(Parent, "w", { status: "True", observedGeneration: 2 });
  expect((await rig.get(StatefulSet, "c")).spec).toMatchObject({ replicas: 4, minReadySeconds: 2 });
});

test("a restored child keeps what it leaves", async ({ scene }) => {
  const { ns, pass, restore } = await scene(StatefulSet);
  const apply = (image) => pass((ctx) => ctx.apply(StatefulSet, workload({ replicas: 1 }, { image }), { leave }));
  await apply("one");
  await restore(StatefulSet, await ns.patch(StatefulSet, "c", { spec: { replicas: 4 } }));
  await restore(Widget, await ns.get(Widget, "w"));
  await apply("two");
  const adopted = await ns.get(StatefulSet, "c");
  expect([adopted.spec.replicas, mainOf(adopted).image]).toEqual([4, "two"]);
  expect((await apply("two")).writes).toEqual([]);
});

test("left subtrees, keys with dots, parts of atomic lists and absent values all stay as they are", async ({
  scene,
}) => {
  const { ns, pass, edit } = await scene(StatefulSet);
  const paths = [
    [...MAIN, "resources"],
    [...MAIN, "workingDir"],
    [...MAIN, "env", { name: "A" }],
    ["spec", "template", "spec", "tolerations", { key: "k" }, "value"],
    ["metadata", "annotations", "example.com/note"],
    "metadata.labels",
  ];
  const apply = (text) => {
    const resources = { requests: { cpu: text, memory: text } };
    const container = { image: text, workingDir: text, resources, env: [{ name: "A", value: text }] };
    const object = workload({}, container, { tolerations: [{ key: "k", value: text }, { key: text }] });
    object.metadata = { name: "c", labels: { text }, annotations: { "example.com/note": text } };
    return pass((ctx) => ctx.apply(StatefulSet, object, { leave: paths }));
  };
  await apply("1");
  expect((await apply("1")).writes).toEqual([]);
  await edit(StatefulSet, "c", (object) => {
    Object.assign(mainOf(object), { workingDir: undefined, env: [{ name: "A", value: "theirs" }] });
    mainOf(object).resources.requests.cpu = "9";
    object.spec.template.spec.tolerations[0].value = "theirs";
    object.metadata.annotations["example.com/note"] = "theirs";
  });
  expect(await apply("2")).toMatchObject({ outcome: "done" });
  const after = await ns.get(StatefulSet, "c");
  expect(mainOf(after)).toMatchObject({
    image: "2",
    resources: { requests: { cpu: "9", memory: "1" } },
    env: [{ name: "A", value: "theirs" }],
  });
  expect(mainOf(after).workingDir).toBeUndefined();
  expect(after.spec.template.spec.tolerations).toEqual([{ key: "k", value: "theirs" }, { key: "2" }]);
  expect(after.metadata).toMatchObject({ labels: { text: "1" }, annotations: { "example.com/note": "theirs" } });
  expect((await apply("2")).writes).toEqual([]);
});

test("a list item that is added later starts as it is given, and one that is dropped goes", async ({ scene }) => {
  const { ns, pass } = await scene(Service);
  const paths = ["http", "admin"].map((name) => ["spec", "ports", { name }, "targetPort"]);
  const apply = (...ports) => pass((ctx) => ctx.apply(Service, service({ ports }), { leave: paths }));
  await apply({ name: "http", port: 80 });
  expect((await apply({ name: "http", port: 80 })).writes).toEqual([]);
  await apply({ name: "http", port: 80, targetPort: 1 }, { name: "admin", port: 90, targetPort: 2 });
  expect((await ns.get(Service, "c")).spec.ports).toMatchObject([{ targetPort: 80 }, { targetPort: 2 }]);
  await apply({ name: "admin", port: 91, targetPort: 3 });
  expect((await ns.get(Service, "c")).spec.ports).toMatchObject([{ port: 91, targetPort: 2 }]);
});

test("a generated value in a Secret is set once", async ({ scene }) => {
  const { ns, pass } = await scene(Secret);
  const apply = (password, user) =>
    pass((ctx) =>
      ctx.apply(
        Secret,
        { metadata: { name: "c" }, stringData: { password, user } },
        { leave: ["stringData.password"] },
      ),
    );
  await apply("first", "a");
  expect((await apply("second", "a")).writes).toEqual([]);
  await apply("third", "b");
  expect((await ns.get(Secret, "c")).data).toEqual({ password: btoa("first"), user: btoa("b") });
});

test("a path that cannot be meant stalls, and shows how to write one", async ({ scene }) => {
  const { pass } = await scene(Service);
  for (const path of [
    "",
    "spec..type",
    "spec.ports[0].nodePort",
    "spec.ports.nodePort",
    "metadata.name",
    "metadata.annotations.example.com/note",
    "status.loadBalancer",
    ["spec", "ports", 0],
    ["spec", "ports", {}],
    ["spec", { name: "http" }],
    [],
    7,
  ]) {
    const refused = await pass((ctx) => ctx.apply(Service, service(), { leave: [path] }));
    const error = expect.stringContaining(`leave has ${JSON.stringify(path)}`);
    expect(refused).toMatchObject({ outcome: "stalled", error, writes: [] });
  }
  expect((await pass((ctx) => ctx.apply(Service, service(), { leave: "spec.type" }))).error).toContain(
    "must be a list",
  );
});
