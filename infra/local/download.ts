import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { promisify } from "node:util";
import { parse } from "yaml";
import * as z from "zod";
import { messageOf, printable } from "../../shared/util/text.ts";

/** Where the Kubernetes project publishes its builds. */
export interface Releases {
  /** The list of archives that hold etcd, kube-apiserver and kubectl, with their SHA-512 sums. */
  index: string;
  /** The root of the release downloads, which have a controller manager for Linux only. */
  downloads: string;
}

export interface DownloadOptions {
  onProgress?: ((line: string) => void) | undefined;
  signal?: AbortSignal | undefined;
  /** The Kubernetes project's own unless given. */
  releases?: Releases;
  /** This machine's unless given. */
  platform?: NodeJS.Platform;
}

const OFFICIAL: Releases = {
  index: "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml",
  downloads: "https://dl.k8s.io/release",
};
const GO_ARCH: Record<string, string> = { x64: "amd64", ppc64: "ppc64le" };
const Index = z.object({
  releases: z.record(z.string(), z.record(z.string(), z.object({ hash: z.string(), selfLink: z.string() }))),
});

/** Fills `<prefix>/bin` with the newest patch of a minor version such as `1.34`, checking each file's sum. */
export async function download(minor: string, prefix: string, options: DownloadOptions): Promise<void> {
  const { onProgress, signal, releases = OFFICIAL, platform = process.platform } = options;
  const arch = GO_ARCH[process.arch] ?? process.arch;
  const { version, hash, selfLink } = await newestRelease(releases.index, minor, `${platform}-${arch}`, signal);
  const bin = join(prefix, "bin");
  await mkdir(bin, { recursive: true });

  onProgress?.(`Downloading etcd, kube-apiserver and kubectl ${version}`);
  const archive = await getVerified(selfLink, "sha512", hash, signal);
  const tar = promisify(execFile)("tar", ["-xzf", "-", "--strip-components=2", "-C", bin], { signal });
  // If tar gives up early, its own message says more than the broken pipe.
  tar.child.stdin?.on("error", () => {}).end(archive);
  await tar;
  if (platform !== "linux") return;

  onProgress?.(`Downloading kube-controller-manager ${version}`);
  const url = `${releases.downloads}/${version}/bin/linux/${arch}/kube-controller-manager`;
  const sum = (await get(`${url}.sha256`, signal)).toString().trim();
  const program = await getVerified(url, "sha256", sum, signal);
  await writeFile(join(bin, "kube-controller-manager"), program, { mode: 0o755 });
}

async function newestRelease(
  url: string,
  minor: string,
  target: string,
  signal: AbortSignal | undefined,
): Promise<{ version: string; hash: string; selfLink: string }> {
  const text = (await get(url, signal)).toString();
  let index: z.infer<typeof Index>;
  try {
    index = Index.parse(parse(text, { logLevel: "error" }));
  } catch {
    throw new Error(`${url} did not answer with a list of releases`);
  }
  const versions = Object.keys(index.releases)
    .filter((version) => /^v\d+\.\d+\.\d+$/.test(version) && version.startsWith(`v${minor}.`))
    .sort((a, b) => b.localeCompare(a, "en", { numeric: true }));
  for (const version of versions) {
    const archive = index.releases[version]?.[`envtest-${version}-${target}.tar.gz`];
    if (archive) return { version, ...archive };
  }
  throw new Error(`${url} lists no build of Kubernetes ${minor} for ${target}`);
}

async function getVerified(url: string, algorithm: string, sum: string, signal?: AbortSignal): Promise<Buffer> {
  const bytes = await get(url, signal);
  if (createHash(algorithm).update(bytes).digest("hex") === sum) return bytes;
  throw new Error(`${printable(url)} does not match its published ${algorithm} checksum, and was discarded`);
}

async function get(url: string, signal: AbortSignal | undefined): Promise<Buffer> {
  try {
    const reply = await fetch(url, { signal });
    if (reply.ok) return Buffer.from(await reply.arrayBuffer());
    await reply.body?.cancel();
    throw new Error(`HTTP ${reply.status}`);
  } catch (error) {
    throw new Error(printable(`cannot download ${url}: ${messageOf(error)}`));
  }
}
