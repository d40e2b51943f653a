import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { cp, mkdir, symlink, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { hash } from "../../dist/shared/util/hash.js";
import { progress } from "./print.mjs";

/** Later releases of both need Node 22. */
const PEERS = { "@kubernetes/client-node": "1.4.0", "kubernetes-fluent-client": "3.11.6" };

const GO_FLAGS = [
  "--controllers=replicaset",
  "--leader-elect=false",
  "--secure-port=0",
  "--kube-api-qps=10000",
  "--kube-api-burst=10000",
  "--concurrent-replicaset-syncs=16",
];

/** Each prepares a contender, and gives the function that starts it. */
export const CONTENDERS = {
  async go({ binaries, plane, programs }) {
    if (!binaries.controllerManager) {
      throw new Error("There is no kube-controller-manager beside kube-apiserver. Leave go out with --contenders");
    }
    return () => programs.start("go", [binaries.controllerManager, `--kubeconfig=${plane.kubeconfig}`, ...GO_FLAGS]);
  },
  informer: (lab) => peer(lab, "informer"),
  fluent: (lab) => peer(lab, "fluent"),
  async bare({ plane, programs }) {
    const env = { SERVER: plane.server, CA: plane.ca, TOKEN: plane.token };
    return () => programs.start("bare", [process.execPath, join(import.meta.dirname, "programs/bare.mjs")], { env });
  },
  async kubelatch(lab) {
    const { run } = await lab.build("replica-sets");
    return () => lab.programs.host("kubelatch", run);
  },
};

/** Runs a copy of the peer's script, in a folder where its imports find the cached packages. */
async function peer({ folder, programs }, name) {
  const home = join(folder, name);
  await cp(join(import.meta.dirname, "programs"), home, { recursive: true });
  await symlink(await installPeers(), join(home, "node_modules"));
  return () => programs.start(name, [process.execPath, join(home, `${name}.mjs`)]);
}

async function installPeers() {
  const cacheHome = process.env.XDG_CACHE_HOME || join(homedir(), ".cache");
  const cache = resolve(cacheHome, "kubelatch", `bench-peers-${hash(PEERS).slice(0, 8)}`);
  const complete = join(cache, "complete");
  if (!existsSync(complete)) {
    progress(`Installing ${Object.keys(PEERS).join(" and ")} into ${cache}`);
    await mkdir(cache, { recursive: true });
    await writeFile(join(cache, "package.json"), JSON.stringify({ private: true, dependencies: PEERS }));
    const flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"];
    const { status } = spawnSync("npm", ["install", "--prefix", cache, ...flags], { stdio: ["ignore", 2, 2] });
    if (status !== 0) throw new Error("Cannot install the peers. Leave informer and fluent out with --contenders");
    await writeFile(complete, "");
  }
  return join(cache, "node_modules");
}
