import { defineController, kinds } from "kubelatch";
import { expect } from "vitest";
import { until } from "../support/rig.ts";

/** Reports the size, and keeps it in a child. */
export const mirror = (Widget, name = "mirror") =>
  defineController({
    name,
    for: Widget,
    owns: [kinds.ConfigMap],
    async reconcile({ metadata, spec }, ctx) {
      await ctx.apply(kinds.ConfigMap, { metadata: { name: metadata.name }, data: { size: `${spec.size}` } });
      return { status: { size: spec.size } };
    },
  });

/** Reports the size. */
export const sizer = (Widget, name = "sizer") =>
  defineController({ name, for: Widget, reconcile: ({ spec }) => ({ status: { size: spec.size } }) });

export const names = (count) => Array.from({ length: count }, (_, index) => `w${index}`);

/** Calls `make` for each name, ten at a time. */
export async function inTens(all, make) {
  for (let at = 0; at < all.length; at += 10) await Promise.all(all.slice(at, at + 10).map((name) => make(name)));
}

/** Waits until each of these objects has had a pass, leaving out the first `from` passes. */
export const passedAll = (rig, all, from = 0) =>
  until(() => {
    const passed = new Set(rig.passes.slice(from).map(({ key }) => key.name));
    expect(all.filter((name) => !passed.has(name))).toEqual([]);
  }, 90_000);

export const childHas = (rig, name, size) =>
  until(async () => expect((await rig.get(kinds.ConfigMap, name))?.data).toEqual({ size: `${size}` }));

/** Waits until the host is ready or, given a `problem`, until it is unready for that reason. */
export const readiness = (host, problem) =>
  until(async () =>
    expect(await host.get("/readyz")).toEqual(
      problem ? { status: 503, text: expect.stringContaining(problem) } : { status: 200, text: "ok\n" },
    ),
  );

export const isList = (plural) => (request) => !request.isWatch && request.path.endsWith(`/${plural}`);

export const failure = (code, reason) => ({ kind: "Status", apiVersion: "v1", status: "Failure", code, reason });

/** A way to SQS that can be cut. A host takes it if started with `route`. */
export async function sqsOutage(rig) {
  const proxy = await rig.proxy({ target: rig.sqs.endpoint });
  return { route: { AWS_ENDPOINT_URL_SQS: proxy.url }, begin: () => proxy.use(() => "reset") };
}
