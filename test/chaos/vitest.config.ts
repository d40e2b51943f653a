import base from "../../vitest.config.ts";

/** The runs that are too long for `npm test`. */
export default { ...base, test: { ...base.test, testTimeout: 300_000, include: ["test/chaos/*.run.ts"] } };
