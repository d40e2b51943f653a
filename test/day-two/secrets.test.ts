import { inspect } from "node:util";
import { kinds, TerminalError } from "kubelatch";
import { expect, test } from "vitest";
import { maskRecentSecrets } from "../../shared/reconcile/common/secrets.ts";
import { api, testNamespace } from "../support/cluster.ts";
import { test as rigTest, until } from "../support/rig.ts";
import { appOf, controllerOf, installKinds, readyOf, Widget, withWidget } from "./values-support.ts";

installKinds();

const { Secret } = kinds;
const PASSWORD = "hunter2-Zq81xw";
const base64 = (text) => Buffer.from(text).toString("base64");
const putSecret = (ns, stringData, metadata = {}) =>
  ns.apply(Secret, { metadata: { name: "s", ...metadata }, stringData });

/** All that the passes so far have told anyone. */
async function reported(ns) {
  const { status } = await ns.get(Widget, "a");
  return JSON.stringify({ status, events: await ns.events(Widget, "a"), logs: ns.logs, passes: ns.passes });
}

async function expectHidden(ns, ...values) {
  const text = await reported(ns);
  for (const value of values) {
    expect(text).not.toContain(value);
    expect(text).not.toContain(base64(value));
  }
}

/** The failure that a pass reports when it reads a Secret with `value`, and then throws `message`. */
async function shownFor(value, message) {
  const ns = await withWidget({
    async reconcile(_widget, ctx) {
      await ctx.get(Secret, "s");
      throw new Error(message);
    },
  });
  await putSecret(ns, { value });
  return (await ns.pass("main", "a")).error;
}

test("a refused patch, which quotes the whole Secret, shows none of its values", async () => {
  const ns = await withWidget({
    async reconcile(_widget, ctx) {
      await ctx.patch(Secret, { metadata: { name: "s" } }, { immutable: "yes", stringData: { added: "added-Kp27" } });
    },
  });
  const annotations = {
    "kubectl.kubernetes.io/last-applied-configuration": JSON.stringify({ stringData: { old: 'older"Vb55<' } }),
  };
  await putSecret(ns, { password: PASSWORD, pin: "7x" }, { annotations });
  const { outcome, error } = await ns.pass("main", "a");
  expect(outcome).toBe("retry");
  expect(error).toMatch(/password.*\*\*\*.*immutable of type bool/);
  await expectHidden(ns, PASSWORD, "added-Kp27", "Vb55");
  expect(await reported(ns)).not.toContain(base64("7x"));
});

test("a thrown value is masked in the status, the event, the log and onFailure, and the rest survives", async () => {
  const failures = [];
  const ns = await withWidget({
    async reconcile(_widget, ctx) {
      const [{ data }] = await ctx.list(Secret);
      throw new Error(`login failed for ${atob(data.password)}`, { cause: new Error(`sent ${data.password}`) });
    },
    onFailure(failure) {
      failures.push(failure);
      return { conditions: [{ type: "Login", status: false, reason: "Refused", message: `with ${PASSWORD}` }] };
    },
  });
  await putSecret(ns, { password: PASSWORD });
  await ns.pass("main", "a");
  const message = "login failed for ***: sent ***";
  expect(await readyOf(ns)).toMatchObject({ reason: "Retrying", message });
  expect(await ns.events(Widget, "a")).toMatchObject([{ type: "Warning", message }]);
  expect(failures).toEqual([{ reason: "Retrying", message, terminal: false }]);
  expect(ns.logs.at(-1)).toMatchObject({ error: message, stack: expect.stringContaining("secrets.test.ts") });
  await expectHidden(ns, PASSWORD);
  expect(maskRecentSecrets(`late ${PASSWORD}`)).toBe("late ***");
});

test("a value is recognised when it is encoded, escaped, trimmed, split or cut", async () => {
  const value = 'p@ss w"rd/<Xk3>\x1b9';
  const bytes = Buffer.from(value);
  const forms = [
    value,
    base64(`${value}\n`),
    encodeURIComponent(value),
    new URLSearchParams({ a: value }).toString().slice(2),
    JSON.stringify(value).slice(1, -1),
    JSON.stringify(JSON.stringify(value).slice(1, -1)).slice(1, -1),
    inspect(value).slice(1, -1),
    'p@ss w\\"rd/\\u003cXk3\\u003e\\u001b9',
    'p@ss w\\"rd/<Xk3>\\x1b9',
    bytes.join(" "),
    bytes.toString("hex"),
  ];
  expect(await shownFor(`${value}\n`, forms.join(" | "))).toBe(forms.map(() => "***").join(" | "));

  const basic = ["a:", "ab:", "abc:"].map((user) => base64(`${user}${PASSWORD}!`));
  expect(await shownFor(PASSWORD, basic.join(" "))).toMatch(/^(\w{3,6}\*\*\*[\w=]{1,5} ?){3}$/);
  expect(await shownFor("first-line-1\nsecond-line-2\n", "bad: second-line-2.")).toBe("bad: ***.");
  expect(await shownFor(PASSWORD, `"${PASSWORD.slice(0, 10)}"... is not JSON`)).toBe('"***"... is not JSON');
});

test("a short value does not shred the message", async () => {
  expect(await shownFor("1", 'try 1 of 10 gave "1"')).toBe('try 1 of 10 gave "***"');
  expect(await shownFor("true", "misconstrued as true")).toBe("misconstrued as ***");
});

test("what a controller logs, records and returns is masked, also before it has written the Secret", async () => {
  const ns = await withWidget({
    owns: [Secret],
    async reconcile(_widget, ctx) {
      ctx.event({ reason: "Generated", message: `made ${PASSWORD}` });
      await ctx.apply(Secret, { metadata: { name: "s" }, stringData: { password: PASSWORD, type: "Login" } });
      const loop = { list: [PASSWORD] };
      loop.self = loop;
      const broken = Object.defineProperty({}, "field", { enumerable: true, get: () => JSON.parse("{") });
      const url = new URL(`https://u:${PASSWORD}@host`);
      ctx.log.info({ loop, broken, url, bytes: Buffer.from(PASSWORD), err: new TypeError(PASSWORD) }, `is ${PASSWORD}`);
      return {
        pending: { reason: "Waiting", message: `for ${PASSWORD}` },
        conditions: [{ type: "Login", status: true, reason: "Tried", message: `as ${PASSWORD}` }],
      };
    },
  });
  expect(await ns.pass("main", "a")).toMatchObject({ outcome: "pending" });
  expect(ns.logs[0]).toMatchObject({
    msg: "is ***",
    loop: { list: ["***"], self: "[Circular]" },
    url: "https://u:***@host/",
    bytes: "***",
    err: { name: "TypeError", message: "***" },
  });
  expect(await ns.events(Widget, "a")).toMatchObject([{ reason: "Generated", message: "made ***" }]);
  expect((await ns.waitFor(Widget, "a", "Login")).status.conditions).toContainEqual(
    expect.objectContaining({ type: "Login", message: "as ***" }),
  );
  await expectHidden(ns, PASSWORD);
});

test("a status keeps a value that is an identifier or already public, masks the rest, and settles", async () => {
  const ns = await withWidget({
    async reconcile({ metadata }, ctx) {
      await ctx.get(Secret, "s");
      const status = { id: "db-0451.example", note: `u:${PASSWORD}@db-0451.example/${metadata.namespace}` };
      if (!ctx.status.id) await ctx.saveStatus(status);
      return { status };
    },
  });
  await putSecret(ns, { password: PASSWORD, host: "db-0451.example", namespace: ns.name });
  await ns.pass("main", "a");
  const { status } = await ns.get(Widget, "a");
  expect(status).toMatchObject({ id: "db-0451.example", note: `u:***@db-0451.example/${ns.name}` });
  expect(ns.logs.filter(({ level }) => level === "warn")).toMatchObject([{ field: "note" }]);
  expect(await ns.pass("main", "a")).toMatchObject({ outcome: "done", writes: [] });
  await expectHidden(ns, PASSWORD);
});

test("a password is masked as a whole status field too, and an id that quotes a Secret's project is not", async () => {
  const ns = await withWidget({
    async reconcile(_widget, ctx) {
      const { data } = await ctx.get(Secret, "s");
      const values = { encoded: data.value, short: "hunter2", phase: "Ready" };
      return { status: { id: "projects/my-project/db/7", note: PASSWORD, values } };
    },
  });
  await putSecret(ns, { value: PASSWORD, password: "hunter2", mode: "Ready", project: "my-project" });
  await ns.pass("main", "a");
  expect((await ns.get(Widget, "a")).status).toMatchObject({
    id: "projects/my-project/db/7",
    note: "***",
    values: { encoded: "***", short: "***", phase: "Ready" },
  });
});

test("a value is masked as other languages put it in a URL or in JSON", async () => {
  const value = "$p@ss+*/wörd?>~";
  const forms = [
    "$p%40ss+*%2Fw%C3%B6rd%3F%3E~",
    "%24p%40ss%2B%2A%2Fw%C3%B6rd%3F%3E~",
    "%24p%40ss%2b%2a%2fw%c3%b6rd%3f%3e~",
    "$p@ss+*/w\\u00f6rd?>~",
    "$p@ss+*\\/wörd?>~",
    Buffer.from(value).toString("base64url"),
    encodeURIComponent(Buffer.from(value).toString("base64")),
  ];
  const reconcile = (_widget, ctx) => ctx.get(Secret, "s").then(() => Promise.reject(new Error(forms.join(" "))));
  const ns = await withWidget({ reconcile });
  await putSecret(ns, { value });
  await ns.pass("main", "a");
  expect((await readyOf(ns)).message).toBe(forms.map(() => "***").join(" "));
});

test("an id that is already in the status is not lost when a part of it goes into a Secret", async () => {
  const id = "arn:aws:rds:db/orders-7f3k";
  const ns = await withWidget({
    owns: [Secret],
    async reconcile(_widget, ctx) {
      if (!ctx.status.id) await ctx.saveStatus({ id });
      await ctx.apply(Secret, { metadata: { name: "s" }, stringData: { database: "orders-7f3k" } });
      return { status: ctx.status };
    },
  });
  await ns.settle();
  expect((await ns.get(Widget, "a")).status.id).toBe(id);
});

test("a value of deploy.secrets is masked, even as a whole status field or a reason", async () => {
  const token = "tokenQw83Lm0";
  const ns = await withWidget(
    {
      async reconcile(_widget, ctx) {
        await ctx.saveStatus({ note: token });
        throw new TerminalError(`Bad${token}`, `refused ${token}`);
      },
    },
    { deploy: { secrets: ["TOKEN"] }, env: { TOKEN: token } },
  );
  await ns.pass("main", "a");
  expect(await readyOf(ns)).toMatchObject({ reason: "Bad", message: "refused ***" });
  await expectHidden(ns, token);
});

test("a Secret that is the primary is masked", async () => {
  const reconcile = ({ data }) => Promise.reject(new Error(`cannot use ${atob(data.password)}`));
  const ns = await testNamespace({ app: appOf(controllerOf({ for: Secret, owns: [], reconcile })) });
  await putSecret(ns, { password: PASSWORD });
  await ns.pass("main", "s");
  expect(await ns.events(Secret, "s")).toMatchObject([{ message: "cannot use ***" }]);
  expect(JSON.stringify(ns.logs)).not.toContain(PASSWORD);
});

rigTest("a Secret that a watch's map() reads is masked in its failure", async ({ rig }) => {
  async function map({ name }, ctx) {
    throw new Error(`cannot map ${atob((await ctx.get(Secret, name)).data.password)}`);
  }
  await rig.start([controllerOf({ watches: [{ resource: Secret, map }] })], { LATCH_NAMESPACES: rig.namespace });
  await api.create(Secret, rig.namespace, { metadata: { name: "s" }, stringData: { password: PASSWORD } });
  await until(() => expect(JSON.stringify(rig.logs)).toContain("cannot map ***"));
  expect(JSON.stringify(rig.logs)).not.toContain(PASSWORD);
});
