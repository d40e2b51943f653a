import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { defineController } from "kubelatch";
import { expect, onTestFinished, test as sequential } from "vitest";
import * as z from "zod";
import { widgetApp } from "../cli/support.ts";
import { cluster, createNamespace } from "../support/cluster.ts";
import { startCli, tempFolder, writeApp } from "../support/process.ts";
import { Rig, test, until } from "../support/rig.ts";
import { proxiedSqs } from "./support.ts";

test.for([
  ["2 s", () => "2s"],
  ["2 s with jitter", (pass) => 2000 + ((pass * 379) % 1000)],
])("after 15 edits, a key that asks for %s still runs once every 2 s", async ([, delay], { rig }) => {
  const [sqs, Widget] = [await proxiedSqs(rig), await rig.widget()];
  const reconcile = ({ spec }) => ({ status: { size: spec.size }, requeueAfter: delay(rig.passes.length) });
  await rig.start([defineController({ name: "periodic", for: Widget, reconcile })]);
  const from = Date.now();
  for (let size = 1; size <= 15; size++) {
    await rig.put(Widget, "w", { size });
    await rig.status(Widget, "w", { size });
  }
  const timed = () => rig.logs.filter(({ msg, cause }) => msg === "pass ended" && cause === "timer").length;
  const before = timed();
  await until(() => expect(timed() - before).toBeGreaterThanOrEqual(6), 90_000);
  expect(timed()).toBeLessThanOrEqual((Date.now() - from) / 2000 + 1);
  expect(rig.passes.length - timed()).toBeLessThanOrEqual(15);
  const dues = sqs.entries("SendMessageBatch", "timers").map(({ MessageBody }) => JSON.parse(MessageBody).due);
  const points = [...new Set(dues)].sort((a, b) => a - b);
  expect(Math.min(...points.slice(1).map((due, index) => due - points[index]))).toBe(2000);
});

const FAST_CLOCK = `const Real = Date;
globalThis.Date = new Proxy(Real, {
  construct: (_target, args) => (args.length > 0 ? new Real(...args) : new Real(Real.now() + 1000)),
  get: (_target, name) => (name === "now" ? () => Real.now() + 1000 : Real[name]),
});`;

/** Picks a time on its first pass, keeps it in the status, and logs how early each pass is by its own clock. */
const APPOINTMENT = `const seen = widget.status?.seen ?? Math.ceil(Date.now() / 1000) + 3;
  const early = seen * 1000 - Date.now();
  ctx.log.info({ early }, "looked");
  return { status: { seen }, requeueAt: early > 0 ? new Date(seen * 1000) : undefined };`;

sequential("requeueAt fires at or after its time on two workers whose clocks are a second apart", async () => {
  const rig = Object.assign(new Rig(), { namespace: await createNamespace() });
  onTestFinished(() => rig.close());
  await rig.useSqs(11);
  const Widget = await rig.widget({ status: z.object({ seen: z.int().optional() }) });
  const app = writeApp(widgetApp(Widget.group, APPOINTMENT));
  const shim = pathToFileURL(join(tempFolder({ "fast.mjs": FAST_CLOCK }), "fast.mjs"));
  const env = { ...rig.env, KUBECONFIG: cluster.kubeconfig };
  const hosts = [
    startCli(["run", "--app", app], { env }),
    startCli(["work", "--app", app], { env: { ...env, NODE_OPTIONS: `--import=${shim}` } }),
  ];
  await Promise.all(hosts.map((host) => host.port()));
  await Promise.all(Array.from({ length: 30 }, (_, index) => rig.put(Widget, `w${index}`)));

  const lines = (text) => hosts.flatMap((host) => host.logs()).filter(({ msg }) => msg === text);
  const kept = () => new Set(lines("looked").flatMap(({ early, key }) => (early <= 0 ? key : [])));
  await until(() => expect(kept().size).toBe(30), 90_000);
  const timed = new Set(lines("pass ended").flatMap(({ cause, pass }) => (cause === "timer" ? pass : [])));
  expect(timed.size).toBeGreaterThan(0);
  expect(lines("looked").filter(({ pass, early }) => timed.has(pass) && early > 0)).toEqual([]);
});
