import { defineController, kinds } from "kubelatch";
import { expect } from "vitest";
import * as z from "zod";
import { api, createNamespace } from "../support/cluster.ts";
import { test, until } from "../support/rig.ts";

const { Secret } = kinds;
const spec = z.object({ secret: z.string().refine(Boolean).optional(), from: z.string().optional() });
const referenceOf = ({ spec }) => (spec.from ? { namespace: spec.from, name: spec.secret } : spec.secret);

async function reconcile({ spec }, ctx) {
  const secret = spec.secret && (await ctx.get(Secret, spec.secret, { namespace: spec.from }));
  return { status: { note: secret ? atob(secret.data.value) : "absent" } };
}

for (const queue of ["memory", "SQS"]) {
  test(`a referenced Secret's creation, change and deletion wake its users and no bystander, on ${queue}`, async ({
    rig,
  }) => {
    const [Widget, elsewhere] = await Promise.all([rig.widget({ spec }), createNamespace()]);
    if (queue === "SQS") await rig.useSqs();
    const watches = [{ resource: Secret, names: (widget) => [referenceOf(widget)] }];
    const far = { namespace: elsewhere, name: "far" };
    await Promise.all([
      rig.put(Widget, "user", { secret: "s" }),
      rig.put(Widget, "other", { secret: "t" }),
      rig.put(Widget, "unset"),
      rig.put(Widget, "invalid", { secret: "" }),
      api.apply(Widget, far, { metadata: far, spec: { secret: "s", from: rig.namespace } }, "user"),
      api.apply(
        Widget,
        { ...far, name: "namesake" },
        { metadata: { name: "namesake" }, spec: { secret: "s" } },
        "user",
      ),
    ]);
    await rig.start([defineController({ name: "widget", for: Widget, watches, reconcile })]);
    await until(() => expect(new Set(rig.passes.map(({ key }) => key.name)).size).toBe(6));
    await rig.settle();
    rig.passes.length = 0;

    for (const value of ["created", "changed", "absent"]) {
      if (value === "absent") await rig.delete(Secret, "s");
      else await api.apply(Secret, rig.at("s"), { metadata: { name: "s" }, data: { value: btoa(value) } }, "user");
      await rig.status(Widget, "user", { note: value });
      await until(async () => expect((await api.get(Widget, far)).status.note).toBe(value));
    }
    await rig.settle();
    expect(new Set(rig.passes.map(({ key }) => key.name))).toEqual(new Set(["user", "far"]));
  });
}

test("a general mapping may read, and is retried when it fails", async ({ rig }) => {
  const Widget = await rig.widget({ spec });
  let calls = 0;
  const map = async ({ namespace, name }, ctx) => {
    if (namespace !== rig.namespace) return [];
    if (++calls === 1) throw new Error("not now");
    return (await ctx.list(Widget, { selector: { secret: name } })).map(({ metadata }) => metadata);
  };
  await rig.start([defineController({ name: "widget", for: Widget, watches: [{ resource: Secret, map }], reconcile })]);
  await rig.put(Widget, "w", { secret: "s" }, { labels: { secret: "s" } });
  await rig.status(Widget, "w", { note: "absent" });
  await api.create(Secret, rig.namespace, { metadata: { name: "s" }, stringData: { value: "here" } });
  await rig.status(Widget, "w", { note: "here" });
  expect(rig.errors()).toMatchObject([{ error: "not now" }]);
});
