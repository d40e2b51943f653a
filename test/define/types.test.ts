import { spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";

test("types follow from the schemas, and a meaningless result does not compile", () => {
  const cwd = fileURLToPath(new URL("../..", import.meta.url));
  const args = ["node_modules/typescript/bin/tsc", "-p", "test/define/fixture"];
  const { stdout, stderr, status } = spawnSync(process.execPath, args, { cwd, encoding: "utf8" });
  expect({ output: stdout + stderr, status }).toEqual({ output: "", status: 0 });
});
