import type { MakeManifests } from "./print-manifests.ts";

interface ManifestKind {
  description: string;
  load(): Promise<MakeManifests>;
}

/** What `kubelatch manifests` can print. Each kind's code is loaded only when it is asked for. */
export const MANIFESTS = {
  crds: {
    description: "the definitions of the app's own resources",
    load: async () => (await import("../manifests/crd.ts")).crdsOf,
  },
} satisfies Record<string, ManifestKind>;
