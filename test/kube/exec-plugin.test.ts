import { spawnSync } from "node:child_process";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { inspect } from "node:util";
import { expect, onTestFinished, test, vi } from "vitest";
import { startControlPlane } from "../../infra/local/control-plane.ts";
import { cluster } from "../support/cluster.ts";
import { base64, config, failure, folder, open, openWith, whoAmI } from "./fixtures.ts";

const apiVersion = "client.authentication.k8s.io/v1";

/** Logs each run, and then does as the file `answer` says. */
const PLUGIN = `
const fs = require("node:fs");
const answer = fs.readFileSync(__dirname + "/answer", "utf8");
fs.appendFileSync(__dirname + "/runs", JSON.stringify({ pid: process.pid, env: process.env }) + "\\n");
if (answer === "hang") setInterval(() => {}, 1000);
else if (answer === "fail") process.exit(3);
else console.log(answer);
`;

async function plugin(first: object | string, changes: object = {}) {
  const dir = await folder({ "plugin.cjs": PLUGIN, "bin/login": `#!/bin/sh\nexec "$@"\n`, runs: "" });
  const answer = (status: object | string) =>
    writeFile(
      join(dir, "answer"),
      typeof status === "string" ? status : JSON.stringify({ apiVersion, kind: "ExecCredential", status }),
    );
  const args = [process.execPath, join(dir, "plugin.cjs")];
  const env = [{ name: "PROFILE", value: "dev" }];
  const exec = { apiVersion, command: "./bin/login", args, env, provideClusterInfo: true };
  await writeFile(join(dir, "config"), config({ exec }, changes));
  await answer(first);
  const lines = async () => (await readFile(join(dir, "runs"), "utf8")).split("\n").filter(Boolean);
  const runs = async () => (await lines()).map((line) => JSON.parse(line));
  return { answer, runs, connect: () => open({ kubeconfig: join(dir, "config"), env: { OUTER: "kept" } }) };
}

const expired = { token: cluster.token, expirationTimestamp: "2020-01-01T00:00:00Z" };

test("a token is kept until it expires, and then fetched once for all who wait", async () => {
  const { connect, answer, runs } = await plugin(expired);
  const transport = await connect();
  await answer({ token: cluster.token, expirationTimestamp: new Date(Date.now() + 3_600_000).toISOString() });
  expect(await Promise.all(Array.from({ length: 10 }, () => whoAmI(transport)))).toEqual(Array(10).fill("admin"));
  await whoAmI(transport);
  expect(await runs()).toHaveLength(2);
  const [{ env }] = await runs();
  expect(env).toMatchObject({ PROFILE: "dev", OUTER: "kept" });
  expect(JSON.parse(env.KUBERNETES_EXEC_INFO).spec).toMatchObject({ cluster: { server: cluster.server } });
});

test("requests that are refused together cause one more run, and all succeed", async () => {
  const { connect, answer, runs } = await plugin({ token: "revoked" });
  const transport = await connect();
  await answer({ token: cluster.token });
  expect(await Promise.all(Array.from({ length: 10 }, () => whoAmI(transport)))).toEqual(Array(10).fill("admin"));
  expect(await runs()).toHaveLength(2);
});

test("a plugin that fails for a while is an outage that clears", async () => {
  const { connect, answer } = await plugin(expired);
  const transport = await connect();
  await answer("fail");
  const error = await failure(whoAmI(transport));
  expect(error).toMatchObject({ name: "ConnectionError", message: expect.stringContaining("exit code 3") });
  await answer({ token: cluster.token });
  expect(await whoAmI(transport)).toBe("admin");
});

test("a plugin that hangs holds no aborted request, and is killed at its time limit", async () => {
  const { connect, answer, runs } = await plugin(expired);
  const transport = await connect();
  await answer("hang");
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  const abort = new AbortController();
  const aborted = failure(transport.request({ method: "GET", path: "/api", signal: abort.signal }));
  const patient = failure(whoAmI(transport));
  while ((await runs()).length < 2) await new Promise(setImmediate);
  abort.abort("enough");
  expect(await aborted).toBe("enough");
  vi.advanceTimersByTime(60_000);
  vi.useRealTimers();
  expect((await patient).message).toContain("gave no answer in 1m");
  const [, { pid }] = await runs();
  await vi.waitFor(() => expect(() => process.kill(pid, 0)).toThrow("ESRCH"), { timeout: 30_000 });
});

test.each([
  ["s3cr3t", /did not print an ExecCredential/],
  [{ clientKeyData: "s3cr3t" }, /neither a token nor a certificate/],
  [{ clientCertificateData: "s3cr3t", clientKeyData: "s3cr3t" }, /certificate and key.*cannot be used/],
  ["fail", /exit code 3.*Run it by hand/],
])("the answer %j is explained and not shown", async (status, message) => {
  const error = await failure((await plugin(status)).connect());
  expect(error).toMatchObject({ name: "SetupError", message: expect.stringMatching(message) });
  expect(inspect(error)).not.toContain("s3cr3t");
});

test("a plugin that is not installed shows its install hint", async () => {
  const exec = { apiVersion, command: "./absent", installHint: "Get it from\nyour admin." };
  await expect(openWith(config({ exec }))).rejects.toThrow("cannot be run (ENOENT). Get it from your admin.");
});

test("client certificates work from files, inline, and from a plugin that rotates them", async ({ skip }) => {
  skip(spawnSync("openssl", ["version"]).status !== 0, "making certificates needs openssl");
  const dir = await folder();
  const issue = async (name: string) => {
    const args = `req -x509 -newkey rsa:2048 -nodes -subj /CN=${name} -keyout key -out cert`.split(" ");
    expect(spawnSync("openssl", args, { cwd: dir }).status).toBe(0);
    return { cert: await readFile(join(dir, "cert"), "utf8"), key: await readFile(join(dir, "key"), "utf8") };
  };
  const [ann, bob] = [await issue("ann"), await issue("bob")];
  await writeFile(join(dir, "trusted"), ann.cert + bob.cert);
  const apiServerArgs = [`--client-ca-file=${join(dir, "trusted")}`];
  const plane = await startControlPlane({ controllerManager: false, apiServerArgs });
  onTestFinished(plane.stop);
  const there = { server: plane.server, "certificate-authority-data": base64(plane.ca) };

  const byPath = config({ "client-certificate": "cert", "client-key": "key" }, there);
  expect(await whoAmI(await openWith(byPath, ann))).toBe("ann");
  const inline = config({ "client-certificate-data": base64(bob.cert), "client-key-data": base64(bob.key) }, there);
  expect(await whoAmI(await openWith(inline))).toBe("bob");

  const { expirationTimestamp } = expired;
  const status = { clientCertificateData: ann.cert, clientKeyData: ann.key, expirationTimestamp };
  const { connect, answer } = await plugin(status, there);
  const transport = await connect();
  expect(await whoAmI(transport)).toBe("ann");
  await answer({ clientCertificateData: bob.cert, clientKeyData: bob.key });
  expect(await whoAmI(transport)).toBe("bob");
});
