import { defineApp, defineController, defineResource, kinds } from "kubelatch";
import * as z from "zod";
import { unique } from "../support/cluster.ts";

export const Widget = defineResource({
  group: `${unique("kit")}.test.example`,
  version: "v1",
  kind: "Widget",
  spec: z.object({ size: z.int().default(1) }),
  status: z.object({ child: z.string().optional(), note: z.string().optional() }),
});

export const appOf = (reconcile, options = {}) =>
  defineApp({
    name: "kit",
    controllers: [defineController({ name: "widget", for: Widget, owns: [kinds.ConfigMap], reconcile, ...options })],
  });

export const createWidget = (ns) => ns.apply(Widget, { metadata: { name: "a" } });

/** The message of the error that a promise must reject with. */
export const failureOf = (promise) =>
  promise.then(
    () => Promise.reject(new Error("it did not fail")),
    ({ message }) => message,
  );
