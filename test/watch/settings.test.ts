import { kinds } from "kubelatch";
import { expect } from "vitest";
import { api, createNamespace } from "../support/cluster.ts";
import { test, until } from "../support/rig.ts";
import { childHas, inTens, mirror, names, passedAll, sizer } from "./support.ts";

test("each resync wakes every object, changed or not", async ({ rig }) => {
  const Widget = await rig.widget();
  await inTens(names(3), (name) => rig.put(Widget, name));
  await rig.start([sizer(Widget)], { LATCH_RESYNC: "1s" });
  for (let round = 0; round < 4; round++) await passedAll(rig, names(3), round && rig.passes.length);
});

test("LATCH_NAMESPACES needs rights in those namespaces only, and leaves the rest alone", async ({ rig }) => {
  const [Widget, second, outside] = await Promise.all([rig.widget(), createNamespace(), createNamespace()]);
  const post = (path, body) => api.transport.request({ method: "POST", path, body });
  const metadata = { name: "app" };
  const accounts = `/api/v1/namespaces/${rig.namespace}/serviceaccounts`;
  await post(accounts, { metadata });
  for (const namespace of [rig.namespace, second]) {
    const rbac = `/apis/rbac.authorization.k8s.io/v1/namespaces/${namespace}`;
    await post(`${rbac}/roles`, { metadata, rules: [{ apiGroups: ["*"], resources: ["*"], verbs: ["*"] }] });
    const subjects = [{ kind: "ServiceAccount", name: "app", namespace: rig.namespace }];
    await post(`${rbac}/rolebindings`, { metadata, subjects, roleRef: { kind: "Role", name: "app" } });
  }
  const { token } = (await post(`${accounts}/app/token`, { spec: {} })).status;
  const [proxy] = await Promise.all([rig.proxy({ token }), rig.useSqs()]);
  const putIn = (namespace, name) => api.apply(Widget, { namespace, name }, { metadata: { name }, spec: {} }, "user");
  await Promise.all([putIn(outside, "outside"), putIn(second, "second")]);

  const host = await rig.start([mirror(Widget)], { proxy, LATCH_NAMESPACES: `${rig.namespace}, ${second}` });
  await Promise.all([putIn(outside, "later"), rig.put(Widget, "first")]);
  await Promise.all([passedAll(rig, ["first", "second"]), childHas(rig, "first", 1)]);
  await rig.settle();
  await host.stop();
  expect(new Set(rig.passes.map(({ key }) => key.name))).toEqual(new Set(["first", "second"]));
  expect(proxy.requests.filter(({ status }) => status === 403)).toEqual([]);

  const everywhere = await rig.start([mirror(Widget)], { proxy, ready: false });
  expect((await everywhere.failed).message).toMatch(/^cannot watch /);
});

test("LATCH_CONTROLLERS watches for those controllers only, and each set keeps its own checkpoint", async ({ rig }) => {
  const [Widget, Gadget, proxy] = await Promise.all([rig.widget(), rig.widget({ kind: "Gadget" }), rig.proxy()]);
  await rig.useSqs();
  const controllers = [sizer(Widget), sizer(Gadget, "gadget")];
  await Promise.all([rig.put(Widget, "w"), rig.put(Gadget, "g"), rig.work(controllers)]);
  await rig.watch(controllers, { proxy, LATCH_CONTROLLERS: "sizer" });
  await rig.status(Widget, "w", { size: 1 });
  expect(proxy.requests.filter(({ path }) => path.includes("gadgets"))).toEqual([]);

  await rig.watch(controllers, { LATCH_CONTROLLERS: "gadget" });
  await rig.status(Gadget, "g", { size: 1 });
  const checkpoints = async () => (await rig.get(kinds.ConfigMap, `${rig.app}-checkpoint`))?.data ?? {};
  await until(async () => expect(Object.keys(await checkpoints())).toHaveLength(2));
  await expect(rig.watch(controllers, { LATCH_CONTROLLERS: "typo" })).rejects.toThrow(/"typo".*sizer, gadget/);
});
