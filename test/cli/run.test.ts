import { once } from "node:events";
import { createServer } from "node:net";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { cluster, createNamespace } from "../support/cluster.ts";
import { startCli, tempFolder, writeApp } from "../support/process.ts";
import { refusal, widgetApp } from "./support.ts";
import { env, installWidget, kubectl, READY, uniqueGroup } from "./widgets.ts";

async function install(body?: string) {
  const group = uniqueGroup();
  const app = writeApp(widgetApp(group, body));
  return { app, group, ...(await installWidget(startCli(["manifests", "crds", "--app", app]), group)) };
}

async function run(body?: string) {
  const widget = await install(body);
  const cli = startCli(["run", "--app", widget.app], { env });
  const port = await cli.port();
  const probe = async (path: string) => (await fetch(`http://127.0.0.1:${port}${path}`)).status;
  const line = (text: string) => cli.logs().find(({ msg }) => String(msg).includes(text));
  return { ...widget, cli, probe, line };
}

test("run reconciles, answers its probes, and logs JSON that names the controller, key and pass", async () => {
  const { cli, key, status, probe, line } = await run('ctx.log.info("mine"); return { status: { seen: 3 } };');
  await expect.poll(status).toMatchObject(READY);
  expect(await probe("/healthz")).toBe(200);
  await expect.poll(() => probe("/readyz")).toBe(200);
  cli.kill("SIGINT");
  expect(await cli.exited).toBe(0);
  expect(line("mine")).toMatchObject({ controller: "widget", key, pass: expect.any(String) });
  expect(line("pass ended")).toMatchObject({ controller: "widget", key, pass: line("mine").pass });
  expect(cli.stdout().trimEnd().split("\n")).toHaveLength(cli.logs().length);
  expect(cli.stderr()).toBe("");
});

/** A pass that goes on until its process gets SIGUSR2. */
const HELD = `await new Promise((resume) => { process.once("SIGUSR2", resume); ctx.log.info("held"); });
  return { status: { seen: widget.spec.size } };`;

test("SIGTERM lets a running pass finish and write its status", async () => {
  const { cli, status, probe, line } = await run(HELD);
  await expect.poll(() => line("held")).toBeDefined();
  cli.kill("SIGTERM");
  await expect.poll(() => probe("/readyz")).toBe(503);
  await expect.poll(() => line("stopping")).toBeDefined();
  expect((await status())?.seen).toBeUndefined();
  cli.kill("SIGUSR2");
  expect(await cli.exited).toBe(0);
  expect(await status()).toMatchObject(READY);
});

test("a second signal does not wait for a running pass", async () => {
  const { cli, line } = await run(HELD);
  await expect.poll(() => line("held")).toBeDefined();
  cli.kill("SIGTERM");
  await expect.poll(() => line("stopping")).toBeDefined();
  cli.kill("SIGTERM");
  expect(await cli.exited).toBe(1);
});

test("a rejected promise that nothing awaits is logged with the user's file, and stops nothing", async () => {
  const { app, status, probe, line } = await run('Promise.reject(new Error("lost")); return { status: { seen: 3 } };');
  await expect.poll(status).toMatchObject(READY);
  await expect.poll(() => line("nothing awaited")).toMatchObject({ stack: expect.stringContaining(`${app}:12:`) });
  expect(await probe("/healthz")).toBe(200);
});

describe("a bad start gives one message with the cause and the fix", () => {
  async function refused(settings: object, app = writeApp(widgetApp(uniqueGroup()))) {
    const message = await refusal(startCli(["run", "--app", app], { env: { ...env, ...settings } }));
    expect(message.trimEnd()).not.toContain("\n");
    return message;
  }

  function kubeconfig({ server = cluster.server, token = cluster.token }) {
    const config = JSON.stringify({
      apiVersion: "v1",
      kind: "Config",
      clusters: [{ name: "c", cluster: { server, "certificate-authority-data": btoa(cluster.ca) } }],
      users: [{ name: "u", user: { token } }],
      contexts: [{ name: "x", context: { cluster: "c", user: "u" } }],
      "current-context": "x",
    });
    return { KUBECONFIG: join(tempFolder({ config }), "config") };
  }

  async function occupyPort() {
    const server = createServer().listen(0, "127.0.0.1");
    await once(server, "listening");
    onTestFinished(() => void server.close());
    return { server, port: server.address().port };
  }

  test("a bad setting", async () => {
    expect(await refused({ LATCH_TIMEOUT: "soon" })).toMatch(/LATCH_TIMEOUT is "soon", but must be a duration/);
  });

  test("a port in use", async () => {
    const { port } = await occupyPort();
    expect(await refused({ PORT: String(port) })).toMatch(new RegExp(`${port}.*in use.*PORT`));
  });

  test("a missing kubeconfig", async () => {
    const KUBECONFIG = join(tempFolder(), "absent");
    expect(await refused({ KUBECONFIG })).toContain(KUBECONFIG);
  });

  test("an unreachable API server", async () => {
    const { server, port } = await occupyPort();
    await once(server.close(), "close");
    const message = await refused(kubeconfig({ server: `https://127.0.0.1:${port}` }));
    expect(message).toMatch(new RegExp(`Cannot reach.*127.0.0.1:${port}.*ECONNREFUSED.*check .*kubeconfig`));
  });

  test("a wrong token", async () => {
    const message = await refused(kubeconfig({ token: "not-the-token" }));
    expect(message).toMatch(/credentials/);
    expect(message).not.toContain("not-the-token");
  });

  test("a service account that may not list", async () => {
    const [{ app, group }, namespace] = await Promise.all([install(), createNamespace()]);
    await kubectl("-n", namespace, "create", "serviceaccount", "bare");
    const token = (await kubectl("-n", namespace, "create", "token", "bare")).trim();
    const message = await refused(kubeconfig({ token }), app);
    expect(message).toContain(`${namespace}:bare`);
    expect(message).toContain(group);
    expect(message).toMatch(/grant|role/i);
  });
});
