import { defineConfig } from "vitest/config";
import base from "../../vitest.config.ts";

/** Runs the measurement, which takes minutes and so is no part of `npm test`. */
export default defineConfig({ ...base, test: { ...base.test, include: ["test/cost/requests.ts"] } });
