import { accessSync, constants, statSync } from "node:fs";
import { mkdir, rename } from "node:fs/promises";
import { homedir } from "node:os";
import { delimiter, isAbsolute, join, resolve } from "node:path";
import { retry } from "../../shared/util/retry.ts";
import { SetupError } from "../../shared/util/setup-error.ts";
import { messageOf, printable } from "../../shared/util/text.ts";
import { type DownloadOptions, download } from "./download.ts";
import { makeScratch, runGuarded } from "./processes.ts";

/** The paths of a control plane's programs. */
export interface Binaries {
  etcd: string;
  apiServer: string;
  kubectl: string;
  controllerManager: string | undefined;
}

export interface FindOptions extends DownloadOptions {
  /** `process.env` unless given. */
  env?: NodeJS.ProcessEnv;
}

/** One way to fill `<prefix>/bin`. It may keep working files in `scratch`. */
interface Installer {
  source: string;
  run(prefix: string, scratch: string): Promise<void>;
}

const KUBERNETES = "1.34";
const NEEDED = "etcd, kube-apiserver and kubectl";

/** Looks in `KUBEBUILDER_ASSETS`, on `PATH` and in the cache, and failing those installs into the cache. */
export async function findBinaries(options: FindOptions = {}): Promise<Binaries> {
  const { onProgress, signal, env = process.env, platform = process.platform } = options;
  if (platform === "win32") {
    throw new SetupError("A local control plane needs Linux or macOS. On Windows, run this under WSL.");
  }
  const cacheHome = env.XDG_CACHE_HOME && isAbsolute(env.XDG_CACHE_HOME) ? env.XDG_CACHE_HOME : undefined;
  const cache = join(cacheHome ?? join(homedir(), ".cache"), "kubelatch");
  const home = join(cache, `kubernetes-${KUBERNETES}-${platform}-${process.arch}`);
  const assets = env.KUBEBUILDER_ASSETS ? [resolve(env.KUBEBUILDER_ASSETS)] : [];
  const path = (env.PATH ?? "").split(delimiter).filter(isAbsolute);
  if (assets[0] && !which("kube-apiserver", assets)) {
    onProgress?.(`KUBEBUILDER_ASSETS names ${printable(assets[0])}, which has no kube-apiserver. Looking elsewhere`);
  }
  const found = locate([assets, path, [join(home, "bin")]]);
  if (found) return found;

  await mkdir(cache, { recursive: true }).catch((cause: Error) => {
    throw new SetupError(`Cannot make the cache (${printable(cause.message)}). Set XDG_CACHE_HOME to another place.`);
  });
  const failures: string[] = [];
  for (const installer of installers(path, { ...options, env })) {
    signal?.throwIfAborted();
    onProgress?.(
      `Installing Kubernetes ${KUBERNETES} and etcd from ${installer.source} into ${printable(home)} (once)`,
    );
    try {
      return await install(installer, cache, home);
    } catch (error) {
      signal?.throwIfAborted();
      onProgress?.(`Could not install from ${installer.source}`);
      failures.push(`From ${installer.source}: ${messageOf(error)}`);
    }
  }
  const fix = `Check the network and try again, or set KUBEBUILDER_ASSETS to a directory that holds ${NEEDED}.`;
  throw new SetupError([`Could not find or install ${NEEDED}.`, ...failures, fix].join("\n"));
}

/** Finds the first kube-apiserver, and the other programs. Those beside it are preferred, so that versions match. */
function locate(places: string[][]): Binaries | undefined {
  for (const place of places) {
    const apiServer = which("kube-apiserver", place);
    if (!apiServer) continue;
    const dirs = [resolve(apiServer, ".."), ...places.flat()];
    const etcd = which("etcd", dirs);
    const kubectl = which("kubectl", dirs);
    if (etcd && kubectl) return { etcd, apiServer, kubectl, controllerManager: which("kube-controller-manager", dirs) };
  }
  return undefined;
}

function which(name: string, dirs: string[]): string | undefined {
  return dirs.map((dir) => join(dir, name)).find(isProgram);
}

function isProgram(file: string): boolean {
  try {
    accessSync(file, constants.X_OK);
    return statSync(file).isFile();
  } catch {
    return false;
  }
}

function installers(path: string[], options: FindOptions): Installer[] {
  const conda = ["micromamba", "mamba", "conda"].map((name) => which(name, path)).find(Boolean);
  const project: Installer = {
    source: "the Kubernetes project",
    run: (prefix) => download(KUBERNETES, prefix, options),
  };
  if (!conda) return [project];
  return [{ source: "conda-forge", run: (prefix, scratch) => runConda(conda, prefix, scratch, options) }, project];
}

/** Installs into a temporary folder and renames it into place, so that the cache is either absent or complete. */
async function install(installer: Installer, cache: string, home: string): Promise<Binaries> {
  const scratch = await makeScratch(cache, "installing-");
  const installed = (): Binaries | undefined => locate([[join(home, "bin")]]);
  try {
    const prefix = join(scratch.path, "prefix");
    await installer.run(prefix, scratch.path);
    if (!locate([[join(prefix, "bin")]])) throw new Error(`what was installed lacks one of ${NEEDED}`);
    async function moveIntoCache(failures: number): Promise<Binaries> {
      // After a failure, `home` is an old install with files missing. Move it out of the way.
      if (failures > 0) await rename(home, join(scratch.path, `damaged-${failures}`)).catch(() => {});
      // The rename also fails if a concurrent install finished first, and then that one is used.
      const error = await rename(prefix, home).catch((error: unknown) => error);
      const binaries = installed();
      if (!binaries) throw error;
      return binaries;
    }
    return await retry(moveIntoCache, { shouldRetry: (_error, failures) => failures < 3, delay: () => 0 });
  } finally {
    await scratch.remove();
  }
}

async function runConda(conda: string, prefix: string, scratch: string, { env, signal }: FindOptions): Promise<void> {
  const packages = [`kubernetes-server=${KUBERNETES}`, `kubernetes-client=${KUBERNETES}`, "etcd"];
  const args = ["create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"];
  signal?.throwIfAborted();
  // With a package cache of its own, an install that is killed cannot damage the user's.
  const program = runGuarded(conda, [...args, ...packages], {
    ...env,
    CONDA_PKGS_DIRS: join(scratch, "packages"),
    CONDA_REGISTER_ENVS: "false",
    MAMBA_REGISTER_ENVS: "false",
  });
  signal?.addEventListener("abort", program.kill);
  const how = await program.ended;
  signal?.removeEventListener("abort", program.kill);
  if (how !== "exited with code 0") throw program.failure(how);
}
