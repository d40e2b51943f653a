import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT, startProcess, tempFolder } from "../support/process.ts";

/** A project with the real setup script, and one local dependency. */
function project({ node = ">=20.20", build = "echo >> built" } = {}) {
  const dependencies = { part: "file:part" };
  return tempFolder({
    "infra/setup.mjs": readFileSync(join(ROOT, "infra/setup.mjs"), "utf8"),
    "package.json": JSON.stringify({ name: "p", engines: { node }, dependencies, scripts: { build } }),
    ...versioned("1.0.0"),
  });
}

function versioned(version: string) {
  const packages = {
    "": { name: "p", dependencies: { part: "file:part" } },
    "node_modules/part": { resolved: "part", link: true },
    part: { version },
  };
  return {
    "part/package.json": JSON.stringify({ name: "part", version }),
    "package-lock.json": JSON.stringify({ name: "p", lockfileVersion: 3, packages }),
  };
}

async function setUp(cwd: string) {
  const node = startProcess(process.execPath, ["infra/setup.mjs"], { cwd, env: { npm_config_offline: "true" } });
  return { code: await node.exited, installed: node.stderr().includes("Installing"), stderr: node.stderr() };
}

test("setup installs only when node_modules is missing or differs from the lock, and always builds", async () => {
  const cwd = project();
  expect(await setUp(cwd)).toMatchObject({ code: 0, installed: true });
  expect(await setUp(cwd)).toMatchObject({ code: 0, installed: false });
  for (const [name, text] of Object.entries(versioned("2.0.0"))) writeFileSync(join(cwd, name), text);
  expect(await setUp(cwd)).toMatchObject({ code: 0, installed: true });
  rmSync(join(cwd, "node_modules/part"));
  expect(await setUp(cwd)).toMatchObject({ code: 0, installed: true });
  expect(existsSync(join(cwd, "node_modules/part"))).toBe(true);
  expect(readFileSync(join(cwd, "built"), "utf8")).toBe("\n".repeat(4));
});

test("setup names the Node that is needed before it installs anything", async () => {
  const stderr = expect.stringContaining("Install Node 100.1 or later");
  expect(await setUp(project({ node: ">=100.1" }))).toEqual({ code: 1, installed: false, stderr });
});

test("setup fails when the build does", async () => {
  const stderr = expect.stringContaining('build" failed');
  expect(await setUp(project({ build: "exit 3" }))).toMatchObject({ code: 1, stderr });
});
