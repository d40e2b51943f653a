import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

const source = (path: string): string => fileURLToPath(new URL(path, import.meta.url));

export default defineConfig({
  resolve: {
    alias: [
      { find: /^kubelatch$/, replacement: source("shared/index.ts") },
      { find: /^kubelatch\/testing$/, replacement: source("infra/testing/index.ts") },
    ],
  },
  test: {
    include: ["test/**/*.test.ts"],
    globalSetup: ["test/support/global-setup.ts"],
    testTimeout: 300_000,
    hookTimeout: 300_000,
    // Tests mostly wait on the API server, so more workers than cores pays off.
    maxWorkers: 3,
    // Loading the library and the AWS SDK anew for each file would take longer than most files do.
    isolate: false,
    maxConcurrency: 8,
    expect: { poll: { timeout: 60_000, interval: 50 } },
    env: { AWS_EC2_METADATA_DISABLED: "true", AWS_ACCESS_KEY_ID: "test", AWS_SECRET_ACCESS_KEY: "test" },
  },
});
