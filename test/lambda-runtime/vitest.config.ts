import { defineConfig } from "vitest/config";
import base from "../../vitest.config.ts";

export default defineConfig({
  ...base,
  test: { ...base.test, include: ["test/lambda-runtime/*.check.ts"], testTimeout: 240_000, hookTimeout: 900_000 },
});
