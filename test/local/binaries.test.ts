import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer, type Server } from "node:http";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterEach, beforeEach, expect, test } from "vitest";
import { stringify } from "yaml";
import { findBinaries } from "../../infra/local/binaries.ts";

const ARCH = process.arch === "x64" ? "amd64" : process.arch;
const THREE = ["etcd", "kube-apiserver", "kubectl"];
const MANAGER = `/v1.34.10/bin/linux/${ARCH}/kube-controller-manager`;
const HANG = Symbol("never answered");

let root: string;
let server: Server;
let url: string;
let files: Record<string, string | Buffer | symbol | undefined>;
let asked: string[];
let progress: string[];

const sum = (algorithm, bytes) => createHash(algorithm).update(bytes).digest("hex");
const run = (file) => execFileSync(file, { encoding: "utf8" }).trim();
const cached = () => readdirSync(join(root, "cache/kubelatch"));

/** A directory of programs that print where they came from. */
function programs(place, names, script = `echo ${place}`) {
  const dir = join(root, place);
  mkdirSync(dir, { recursive: true });
  for (const name of names) writeFileSync(join(dir, name), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  return dir;
}

function find(env = {}, options = {}) {
  return findBinaries({
    env: { XDG_CACHE_HOME: join(root, "cache"), ...env },
    releases: { index: `${url}/index.yaml`, downloads: url },
    platform: "linux",
    onProgress: (line) => progress.push(line),
    ...options,
  });
}

beforeEach(async () => {
  root = mkdtempSync(join(tmpdir(), "binaries with spaces-"));
  [asked, progress] = [[], []];
  server = createServer((request, response) => {
    asked.push(request.url);
    const file = files[request.url];
    if (file !== HANG) response.writeHead(file ? 200 : 404).end(file);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  url = `http://127.0.0.1:${server.address().port}`;
  programs("controller-tools/envtest", THREE, "echo downloaded");
  const archive = execFileSync("tar", ["-czf", "-", "-C", root, "controller-tools"]);
  const release = (version) => {
    const build = { hash: sum("sha512", archive), selfLink: `${url}/${version}.tar.gz` };
    return Object.fromEntries(["linux", "darwin"].map((os) => [`envtest-${version}-${os}-${ARCH}.tar.gz`, build]));
  };
  const versions = ["v1.34.9", "v1.34.10", "v1.34.11-rc.0", "v1.35.0"];
  const manager = "#!/bin/sh\necho downloaded\n";
  files = {
    "/index.yaml": stringify({ releases: Object.fromEntries(versions.map((version) => [version, release(version)])) }),
    "/v1.34.10.tar.gz": archive,
    [MANAGER]: manager,
    [`${MANAGER}.sha256`]: sum("sha256", manager),
  };
});

afterEach(() => {
  server.close();
  server.closeAllConnections();
  rmSync(root, { recursive: true });
});

test("KUBEBUILDER_ASSETS comes before PATH, and PATH before the cache", async () => {
  await find();
  asked.length = 0;
  const [KUBEBUILDER_ASSETS, PATH] = [programs("assets", THREE), programs("path", THREE)];
  expect(run((await find({ KUBEBUILDER_ASSETS, PATH })).apiServer)).toBe("assets");
  expect(run((await find({ PATH })).apiServer)).toBe("path");
  expect(run((await find()).apiServer)).toBe("downloaded");
  expect(asked).toEqual([]);
});

test("a lone kubectl on PATH neither stops the install nor replaces the matching one", async () => {
  const PATH = programs("path", ["kubectl"]);
  for (const binaries of [await find({ PATH }), await find({ PATH })]) {
    expect(Object.values(binaries).map(run)).toEqual(Array(4).fill("downloaded"));
  }
});

test("a KUBEBUILDER_ASSETS that holds nothing is pointed out", async () => {
  await find({ KUBEBUILDER_ASSETS: join(root, "typo") });
  expect(progress[0]).toMatch(/KUBEBUILDER_ASSETS names .*typo, which has no kube-apiserver/);
});

test("conda comes before a download, and is held to conda-forge and one Kubernetes version", async () => {
  const from = programs("conda-forge", THREE);
  const script = `echo "$@" >"${root}/args"; while [ "$1" != --prefix ]; do shift; done
    command -p mkdir "$2" && command -p cp -R "${from}" "$2/bin"`;
  expect(run((await find({ PATH: programs("path", ["mamba"], script) })).etcd)).toBe("conda-forge");
  expect(readFileSync(join(root, "args"), "utf8")).toContain(
    "--override-channels --channel conda-forge kubernetes-server=1.34 kubernetes-client=1.34 etcd",
  );
  expect(asked).toEqual([]);
});

test("a failing conda falls back to the download, and both failures are told", async () => {
  const PATH = programs("path", ["conda"], "echo nothing provides etcd >&2; exit 1");
  const index = files["/index.yaml"];
  files["/index.yaml"] = undefined;
  await expect(find({ PATH })).rejects.toThrow(/nothing provides etcd.*HTTP 404.*set KUBEBUILDER_ASSETS/s);
  files["/index.yaml"] = index;
  expect(run((await find({ PATH })).etcd)).toBe("downloaded");
});

test("off Linux there is no controller manager to download", async () => {
  const binaries = await find({}, { platform: "darwin" });
  expect(binaries.controllerManager).toBeUndefined();
  expect(asked).toEqual(["/index.yaml", "/v1.34.10.tar.gz"]);
});

test.each([
  ["/v1.34.10.tar.gz", "altered", /does not match its published sha512 checksum/],
  [MANAGER, "altered", /does not match its published sha256 checksum/],
  [`${MANAGER}.sha256`, undefined, /HTTP 404/],
  ["/index.yaml", "<html>Sign in to this network</html>", /did not answer with a list of releases/],
  ["/index.yaml", "releases: {}", /lists no build of Kubernetes 1.34 for linux/],
])("a bad %s installs nothing (%#)", async (path, body, message) => {
  files[path] = body;
  await expect(find()).rejects.toMatchObject({ name: "SetupError", message: expect.stringMatching(message) });
  expect(cached()).toEqual([]);
});

test("an install that is interrupted halfway leaves nothing in the cache", async () => {
  files[MANAGER] = HANG;
  const interrupt = new AbortController();
  const install = find({}, { signal: interrupt.signal });
  await expect.poll(() => asked).toContain(MANAGER);
  interrupt.abort(new Error("interrupted"));
  await expect(install).rejects.toThrow(/^interrupted$/);
  expect(cached()).toEqual([]);
});

test("concurrent installs all get one whole cache", async () => {
  const all = await Promise.all([find(), find(), find(), find()]);
  expect(new Set(all.flatMap(Object.values).map(dirname)).size).toBe(1);
  expect(Object.values(all[0]).map(run)).toEqual(Array(4).fill("downloaded"));
  expect(cached()).toHaveLength(1);
});

test("a cache that has lost a file is installed again", async () => {
  rmSync((await find()).etcd);
  expect(run((await find()).etcd)).toBe("downloaded");
  expect(cached()).toHaveLength(1);
});
