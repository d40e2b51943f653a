import { describe, expect } from "vitest";
import { controller, dispatch, reportSize, serve, TOKEN, urlOf } from "../http/support.ts";
import { failFirst, gate, test, until } from "../support/rig.ts";

const notReady = (host, why) =>
  until(async () => expect(await host.get("/readyz")).toEqual({ status: 503, text: expect.stringMatching(why) }));
const ready = (host) => until(async () => expect((await host.get("/readyz")).status).toBe(200));

/** The function behind a proxy, as it is behind Knative's. `attempts` has each pass's count of failures. */
async function behindProxy(rig, options) {
  const Widget = await rig.widget();
  const attempts = [];
  const controllers = [controller(Widget, (widget, ctx) => attempts.push(ctx.attempt) && reportSize(widget))];
  const gateway = await rig.proxy({ target: urlOf(await serve(rig, controllers, options)) });
  const watcher = await dispatch(rig, controllers, gateway.url, options);
  return { Widget, attempts, gateway, watcher };
}

describe.for(["memory", "SQS"])("on %s", (queue) => {
  // Shorter than a hold, which must therefore extend it.
  const useQueue = (rig) => queue === "SQS" && rig.useSqs(6);

  test("edits made while the function is down are reconciled when it comes back", async ({ rig }) => {
    const [Widget] = await Promise.all([rig.widget(), useQueue(rig)]);
    const attempts = new Set();
    const controllers = [controller(Widget, (widget, ctx) => attempts.add(ctx.attempt) && reportSize(widget))];
    const first = await serve(rig, controllers);
    const watcher = await dispatch(rig, controllers, urlOf(first), { LATCH_CONCURRENCY: "2" });
    await rig.put(Widget, "a");
    await rig.condition(Widget, "a");
    await first.stop();

    const names = ["a", "b", "c", "d"];
    for (const size of [2, 3]) await Promise.all(names.map((name) => rig.put(Widget, name, { size })));
    await notReady(watcher, /cannot reach the function.*ECONNREFUSED/);
    await serve(rig, controllers, { PORT: `${first.port}` });
    await Promise.all(names.map((name) => rig.status(Widget, name, { size: 3 })));
    await ready(watcher);
    expect([...attempts]).toEqual([0]);
    expect(await rig.events("b")).toEqual([]);
  });

  for (const [name, fault] of Object.entries({
    "a 504": { status: 504 },
    "a proxy's 503": { status: 503, body: "upstream connect error" },
    "a reset": "reset",
    silence: undefined,
  })) {
    test(`after ${name} the key is held until the deadline, and no other is`, async ({ rig }) => {
      await useQueue(rig);
      const { Widget, attempts, gateway } = await behindProxy(rig, { LATCH_TIMEOUT: "10s" });
      const calls = () => gateway.requests.filter(({ body }) => JSON.parse(body).name === "held");
      gateway.use((request) => (request === calls()[0] ? (fault ?? gate().opened) : undefined));
      await rig.put(Widget, "held");
      await until(() => expect(calls()).toHaveLength(1));
      await Promise.all([rig.put(Widget, "held", { size: 2 }), rig.put(Widget, "free")]);
      await rig.status(Widget, "held", { size: 2 });

      const [first, second] = calls();
      expect(second.time).toBeGreaterThanOrEqual(Date.parse(first.headers["ce-deadline"]));
      const free = gateway.requests.findIndex(({ body }) => JSON.parse(body).name === "free");
      expect(gateway.requests.slice(free)).toContain(second);
      expect(new Set(attempts)).toEqual(new Set([0]));
    });
  }

  test("a new watcher's first wake-up reaches the new build, and no change waits for it", async ({ rig }) => {
    const [Widget] = await Promise.all([rig.widget(), useQueue(rig)]);
    const build = (note) => [controller(Widget, ({ spec }) => ({ status: { size: spec.size, note } }))];
    const old = await serve(rig, build("old"), { build: "old" });
    await rig.put(Widget, "w");
    await dispatch(rig, build("new"), urlOf(old), { build: "new", LATCH_TIMEOUT: "5s" });
    await until(() =>
      expect(rig.logs).toContainEqual(expect.objectContaining({ why: expect.stringMatching(/build new/) })),
    );
    await rig.put(Widget, "w", { size: 2 });
    await rig.status(Widget, "w", { size: 2, note: "old" });
    await old.stop();
    await serve(rig, build("new"), { build: "new", PORT: `${old.port}` });
    await rig.status(Widget, "w", { size: 2, note: "new" });
  });
});

test("the function's own 503s and a slow start are not the controller's failures, and do not hold the key", async ({
  rig,
}) => {
  const { Widget, attempts, gateway } = await behindProxy(rig, { LATCH_TIMEOUT: "1h" });
  const turnedAway = failFirst(gateway, () => true, { status: 503, headers: { "kubelatch-not-started": "true" } }, 3);
  const started = gate();
  gateway.use(() => started.opened);
  await rig.put(Widget, "w");
  await until(() => expect(gateway.requests).toHaveLength(4));
  started.open();
  await rig.condition(Widget, "w");
  expect(turnedAway()).toBe(3);
  expect(new Set(attempts)).toEqual(new Set([0]));
  expect(rig.logs.filter(({ level }) => level !== "info")).toEqual([]);
});

test("a function that refuses a call before its pass says so, and is called again at once", async ({ rig }) => {
  const { Widget, gateway } = await behindProxy(rig, { LATCH_TIMEOUT: "1h" });
  gateway.use((request) => {
    if (request === gateway.requests[0]) request.headers["ce-deadline"] = new Date(0).toISOString();
  });
  await rig.put(Widget, "w");
  await rig.condition(Widget, "w");
  expect(gateway.requests.slice(0, 2).map(({ status }) => status)).toEqual([503, expect.toBeOneOf([200, undefined])]);
});

test("an answer that is no outcome shows in /readyz, and loses nothing", async ({ rig }) => {
  const { Widget, gateway, watcher } = await behindProxy(rig);
  await rig.put(Widget, "first");
  await rig.condition(Widget, "first");
  let answer;
  gateway.use(() => answer);
  for (const [index, [fault, why]] of [
    [{ status: 200, body: "<html>" }, /no outcome/],
    [{ status: 307, headers: { location: `${gateway.url}/moved` } }, /307.*LATCH_FUNCTION_URL/],
    [{ status: 400, body: `bad header: Bearer ${TOKEN}` }, /400 \(bad header: Bearer \[token\]\)/],
  ].entries()) {
    answer = fault;
    await rig.put(Widget, `w${index}`);
    await notReady(watcher, why);
    answer = undefined;
    await rig.condition(Widget, `w${index}`);
    await ready(watcher);
  }
  expect(gateway.requests.filter(({ path }) => path !== "/")).toEqual([]);
  expect(JSON.stringify(rig.logs)).not.toContain(TOKEN);
});

test("a wrong token shows in /readyz, is never logged, and does not keep the watcher from stopping", async ({
  rig,
}) => {
  const Widget = await rig.widget();
  const served = await serve(rig, [controller(Widget)]);
  const watcher = await dispatch(rig, [controller(Widget)], urlOf(served), { LATCH_TOKEN: "another-secret" });
  await rig.put(Widget, "w");
  await notReady(watcher, /401.*the same LATCH_TOKEN/);
  await watcher.stop();
  expect(rig.passes).toEqual([]);
  expect(JSON.stringify(rig.logs)).not.toMatch(new RegExp(`another-secret|${TOKEN}`));
});

test("a watcher that dispatches needs a token, and on SQS a timer queue", async ({ rig }) => {
  const controllers = [controller(rig.define())];
  const { url } = await rig.proxy();
  await expect(dispatch(rig, controllers, url, { LATCH_TOKEN: "" })).rejects.toThrow("but LATCH_TOKEN is not");
  await rig.useSqs();
  await expect(dispatch(rig, controllers, url, { LATCH_TIMER_QUEUE_URL: "" })).rejects.toThrow("LATCH_TIMER_QUEUE_URL");
});
