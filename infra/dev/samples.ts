import { formatKey } from "../../shared/reconcile/common/outcome.ts";
import { SetupError } from "../../shared/util/setup-error.ts";
import { messageOf } from "../../shared/util/text.ts";
import { applyManifests, CRD, type Manifest, readManifests } from "../local/apply.ts";
import { filesAt, sourceOf } from "../local/manifest-files.ts";
import type { DevCluster } from "./cluster.ts";
import type { Crds } from "./crds.ts";
import { FileChanges } from "./file-changes.ts";
import type { Output } from "./output.ts";

export interface SampleOptions {
  /** Files or folders of manifests. */
  apply: string[];
  /** Files or folders of CRDs, each installed only if neither the app nor `apply` has one of its name. */
  crds: string[];
  /** The one namespace to work in. */
  namespace?: string | undefined;
}

type Flag = "apply" | "crds";
type Files = Record<Flag, Map<string, Manifest[]>>;
const FLAGS = ["crds", "apply"] as const;

const isCrd = ({ kind }: Manifest): boolean => kind === CRD.kind;

/** The files given with `--apply` and `--crds`. */
export class Samples {
  readonly #options: SampleOptions;
  readonly #output: Output;
  readonly #changes = { apply: new FileChanges(), crds: new FileChanges() };
  readonly #files: Files = { apply: new Map(), crds: new Map() };
  /** The files that the server refused. A reload or a change to another file may make them valid. */
  readonly #refused = new Set<string>();

  constructor(options: SampleOptions, output: Output) {
    this.#options = options;
    this.#output = output;
  }

  /** Reads every file, and throws at the first error. */
  async readAll(): Promise<void> {
    for (const flag of FLAGS) {
      const listed = await Promise.all(this.#options[flag].map(filesAt));
      for (const file of listed.flat()) {
        this.#files[flag].set(file, await this.#read(flag, file));
      }
    }
  }

  get crds(): ReturnType<typeof crdsIn> {
    return crdsIn(this.#files);
  }

  async applyAll(cluster: DevCluster): Promise<void> {
    await this.#apply([...this.#files.apply.values()].flat(), cluster);
  }

  /** Applies each file that has been saved, and no other, so that edits made with kubectl last. Errors are shown. */
  async applySaved(cluster: DevCluster, crds: Crds): Promise<void> {
    let applied = false;
    for (const flag of FLAGS) {
      const listed = await Promise.all(this.#options[flag].map((path) => filesAt(path).catch(() => [])));
      const present = listed.flat();
      for (const file of this.#files[flag].keys()) {
        if (!present.includes(file)) this.#forget(flag, file);
      }
      for (const file of present.filter((each) => this.#changes[flag].differs(each))) {
        if (await this.#reapply(flag, file, cluster, crds)) applied = true;
      }
    }
    if (applied) this.retryRefused();
  }

  /** Has the next `applySaved` try again what the server refused. */
  retryRefused(): void {
    for (const flag of FLAGS) {
      for (const file of this.#refused) this.#changes[flag].forget(file);
    }
  }

  async #reapply(flag: Flag, file: string, cluster: DevCluster, crds: Crds): Promise<boolean> {
    const earlier = this.#files[flag].get(file) ?? [];
    this.#refused.delete(file);
    try {
      const objects = await this.#read(flag, file);
      this.#refused.add(file);
      this.#files[flag].set(file, objects);
      await crds.update(this.crds);
      await this.#apply(objects, cluster);
      this.#refused.delete(file);
      this.#output.resolve(`file ${file}`);
      return true;
    } catch (error) {
      this.#files[flag].set(file, earlier);
      this.#output.problem(`file ${file}`, `Not applied:\n${messageOf(error)}`);
      return false;
    }
  }

  #forget(flag: Flag, file: string): void {
    this.#files[flag].delete(file);
    this.#changes[flag].forget(file);
    this.#refused.delete(file);
    this.#output.resolve(`file ${file}`);
  }

  async #read(flag: Flag, file: string): Promise<Manifest[]> {
    this.#changes[flag].record(file);
    const objects = await readManifests(file);
    const notCrd = flag === "crds" && objects.find((object) => !isCrd(object));
    if (notCrd) throw new SetupError(`--crds takes only CRDs, but holds a ${notCrd.kind}: pass that with --apply`);
    const { namespace } = this.#options;
    const outside = namespace && objects.find(({ metadata }) => (metadata.namespace || namespace) !== namespace);
    if (outside) {
      const what = `${sourceOf(outside)}: ${outside.kind} ${formatKey(outside.metadata)}`;
      throw new SetupError(`${what} is outside the namespace ${namespace}. Remove its namespace, or leave out -n`);
    }
    return objects;
  }

  async #apply(manifests: Manifest[], { api, namespace }: DevCluster): Promise<void> {
    const objects = manifests.filter((manifest) => !isCrd(manifest));
    for (const { kind, metadata } of await applyManifests(api, objects, { namespace })) {
      this.#output.note(`Applied ${kind} ${formatKey(metadata)}`);
    }
  }
}

function crdsIn({ apply, crds }: Files): { fallbacks: Manifest[]; applied: Manifest[] } {
  return { fallbacks: [...crds.values()].flat(), applied: [...apply.values()].flat().filter(isCrd) };
}
