import { createRequire } from "node:module";

/** The version of the kubelatch that is running. */
export const VERSION: string = createRequire(import.meta.url)("kubelatch/package.json").version;
