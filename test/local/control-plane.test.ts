import { execFileSync, spawn } from "node:child_process";
import { mkdtempSync, readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { afterEach, beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { findBinaries } from "../../infra/local/binaries.ts";
import { startControlPlane } from "../../infra/local/control-plane.ts";
import { api, createNamespace } from "../support/cluster.ts";

let root: string;
let temp: string;
beforeEach(() => {
  root = mkdtempSync(join(tmpdir(), "plane-"));
  temp = mkdtempSync(join(root, "temp-"));
  vi.stubEnv("TMPDIR", temp);
});
afterEach(() => {
  vi.unstubAllEnvs();
  rmSync(root, { recursive: true });
});

/** The processes of this test's control plane, watchdogs included: all of them name its directory. */
const processes = () =>
  execFileSync("ps", ["-A", "-ww", "-o", "pid=,args="], { encoding: "utf8", maxBuffer: 2 ** 26 })
    .split("\n")
    .filter((line) => line.includes(temp));
const pids = (name) =>
  processes()
    .filter((line) => line.includes(`/${name} --`) && !line.includes("/bin/sh -c"))
    .map((line) => Number.parseInt(line, 10));
const nothingIsLeft = () => expect.poll(() => [...processes(), ...readdirSync(temp)]).toEqual([]);

function kubectl(plane, command) {
  const args = [`--kubeconfig=${plane.kubeconfig}`, `--cache-dir=${join(root, "kubectl")}`, ...command.split(" ")];
  return execFileSync(plane.kubectl, args, { encoding: "utf8", stdio: "pipe" }).trim();
}

test("it runs workloads, keeps its data over a restart, reports only a real death, and stops whole", async () => {
  const plane = await startControlPlane({ controllerManager: false });
  onTestFinished(plane.stop);
  const deaths = [];
  void plane.exited.then((error) => deaths.push(error.message));
  expect(statSync(dirname(plane.kubeconfig)).mode & 0o077).toBe(0);
  expect(pids("kube-controller-manager")).toEqual([]);

  kubectl(plane, "create deployment web --image=web");
  const before = pids("kube-apiserver");
  await plane.restartApiServer();
  expect(pids("kube-apiserver")).not.toEqual(before);

  await Promise.all([plane.startControllerManager(), plane.startControllerManager()]);
  expect(pids("kube-controller-manager")).toHaveLength(1);
  await expect.poll(() => kubectl(plane, "get pods -o name")).toMatch(/^pod\/web-/);
  kubectl(plane, "delete deployment web");
  await expect.poll(() => kubectl(plane, "get pods,replicasets -o name")).toBe("");

  expect(deaths).toEqual([]);
  process.kill(pids("kube-controller-manager")[0], "SIGKILL");
  await expect.poll(() => deaths).toEqual([expect.stringMatching(/^kube-controller-manager was killed by SIGKILL/)]);

  await plane.stop();
  expect([...pids("etcd"), ...pids("kube-apiserver")]).toEqual([]);
  await expect(plane.restartApiServer()).rejects.toThrow("has been stopped");
  await nothingIsLeft();
});

test("a watch that names no resourceVersion works on a kind that is not being written", async () => {
  const path = `/api/v1/namespaces/${await createNamespace()}/podtemplates`;
  const template = { spec: { containers: [{ name: "web", image: "web" }] } };
  await api.transport.request({ method: "POST", path, body: { metadata: { name: "quiet" }, template } });
  // A write to another kind takes etcd's revision past the last that the cache of this kind has seen.
  await createNamespace();
  const events = (await api.transport.stream({ method: "GET", path, query: { watch: true } }))[Symbol.asyncIterator]();
  const first = await events.next();
  await events.return();
  expect(first.value).toMatchObject({ type: "ADDED", object: { metadata: { name: "quiet" } } });
});

test("a component that cannot start is named, with the end of its log", async () => {
  await expect(startControlPlane({ apiServerArgs: ["--no-such-flag"] })).rejects.toMatchObject({
    name: "SetupError",
    message: expect.stringMatching(/^kube-apiserver exited with code 1 while starting.*unknown flag: --no-such-flag/s),
  });
  await nothingIsLeft();
});

test("an abort during start-up leaves nothing behind", async () => {
  const interrupt = new AbortController();
  const start = startControlPlane({ signal: interrupt.signal });
  await expect.poll(() => pids("kube-apiserver")).toHaveLength(1);
  interrupt.abort(new Error("interrupted"));
  await expect(start).rejects.toThrow(/^interrupted$/);
  await nothingIsLeft();
});

test("a lost race for a port is run again, and the winner is not mistaken for ours", async () => {
  const binaries = await findBinaries();
  const etcd = join(root, "etcd");
  // The first time, another etcd gets to the ports just before ours.
  const script = `#!/bin/sh
    mkdir "${root}/raced" 2>/dev/null || exec "${binaries.etcd}" "$@"
    for arg; do case $arg in --initial-advertise-peer-urls=*) peer=\${arg#*=};; esac; done
    "${binaries.etcd}" "$@" --name=other --initial-cluster="other=$peer" --data-dir="${root}/raced" 2>"${root}/log" &
    until grep -qs "serving.*insecure" "${root}/log"; do sleep 0.1; done
    sleep 0.5
    exec "${binaries.etcd}" "$@"`;
  writeFileSync(etcd, script, { mode: 0o755 });
  const plane = await startControlPlane({ controllerManager: false, binaries: { ...binaries, etcd } });
  onTestFinished(plane.stop);
  expect(kubectl(plane, "create configmap proof -o name")).toBe("configmap/proof");
  await plane.stop();
  await nothingIsLeft();
});

test("Ctrl-C reaches the parent alone, and nothing survives the parent's SIGKILL", async () => {
  const module = new URL("../../dist/infra/local/control-plane.js", import.meta.url);
  const script = `
    const { startControlPlane } = await import(${JSON.stringify(module)});
    process.on("SIGINT", () => console.log("interrupted"));
    console.log(JSON.stringify(await startControlPlane()));`;
  const parent = spawn(process.execPath, ["--input-type=module", "-e", script], {
    detached: true,
    stdio: ["ignore", "pipe", "inherit"],
  });
  onTestFinished(() => void parent.kill("SIGKILL"));
  const lines = createInterface(parent.stdout)[Symbol.asyncIterator]();
  const plane = JSON.parse((await lines.next()).value);

  // A terminal signals the whole foreground process group.
  process.kill(-parent.pid, "SIGINT");
  expect((await lines.next()).value).toBe("interrupted");
  kubectl(plane, "create deployment web --image=web");
  await expect.poll(() => kubectl(plane, "get pods -o name")).toMatch(/^pod\/web-/);

  parent.kill("SIGKILL");
  await nothingIsLeft();
});
