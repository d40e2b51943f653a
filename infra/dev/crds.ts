import type { Api } from "../../shared/kube/api.ts";
import { CRD, checkCrds, installCrds, type Manifest } from "../local/apply.ts";
import { setSource } from "../local/manifest-files.ts";
import type { Output } from "./output.ts";
import type { AppSummary } from "./protocol.ts";

/** Where CRDs come from. Where names collide, `--apply` wins over the app, and the app over `--crds`. */
interface Sources {
  fallbacks: Manifest[];
  app: AppSummary["crds"];
  applied: Manifest[];
}

/** Keeps the cluster's CRDs as the app and the files define them. It never deletes one, as its objects would go too. */
export class Crds {
  readonly #api: Api;
  readonly #existing: boolean;
  readonly #output: Output;
  readonly #installed = new Map<string, string>();
  #sources: Sources = { fallbacks: [], app: [], applied: [] };

  constructor({ api, existing }: { api: Api; existing: boolean }, output: Output) {
    this.#api = api;
    this.#existing = existing;
    this.#output = output;
  }

  /** Installs those that have changed. If the server's dry run refuses any, none is touched. */
  async update(change: Partial<Sources>): Promise<void> {
    const sources = { ...this.#sources, ...change };
    for (const { crd, location } of sources.app) setSource(crd, location);
    const byPrecedence = [...sources.fallbacks, ...sources.app.map(({ crd }) => crd), ...sources.applied];
    const changed: Manifest[] = [];
    for (const [name, crd] of new Map(byPrecedence.map((each) => [each.metadata.name, each]))) {
      if (this.#installed.get(name) === JSON.stringify(crd)) continue;
      // A CRD from `--crds` must not replace the one that an existing cluster already has.
      const onlyIfAbsent = this.#existing && sources.fallbacks.includes(crd);
      if (onlyIfAbsent && (await this.#api.get(CRD, { name }))) continue;
      changed.push(crd);
    }
    if (changed.length > 0) this.#output.note(`Installing ${changed.length} CRD${changed.length === 1 ? "" : "s"}`);
    if (changed.length > 1) await checkCrds(this.#api, changed);
    for (const { metadata } of changed) this.#installed.delete(metadata.name);
    await installCrds(this.#api, changed);
    for (const crd of changed) this.#installed.set(crd.metadata.name, JSON.stringify(crd));
    this.#sources = sources;
  }
}
