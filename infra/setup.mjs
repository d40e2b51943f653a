// Makes a fresh clone ready to run. It runs before anything is installed, so it has no dependencies.
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

const root = new URL("..", import.meta.url);
const readJson = (path) => JSON.parse(readFileSync(new URL(path, root), "utf8"));

function fail(message) {
  console.error(`kubelatch: ${message}`);
  process.exit(1);
}

function checkNode() {
  const needed = readJson("package.json").engines.node.replace(">=", "");
  if (process.versions.node.localeCompare(needed, "en", { numeric: true }) >= 0) return;
  fail(`this is Node ${process.versions.node}. Install Node ${needed} or later, and try again`);
}

/** Whether npm's own record of node_modules matches the lock. Optional packages may be for other platforms. */
function isInstalled() {
  try {
    const installed = readJson("node_modules/.package-lock.json").packages;
    return Object.entries(readJson("package-lock.json").packages).every(([path, { version, optional }]) => {
      if (path === "" || (optional && !installed[path])) return true;
      return installed[path]?.version === version && existsSync(new URL(path, root));
    });
  } catch {
    return false;
  }
}

function npm(command) {
  // On Windows npm is a script, which only a shell can start. Its output stays off the stdout of what runs next.
  const { status } = spawnSync(`npm ${command}`, { cwd: fileURLToPath(root), shell: true, stdio: ["ignore", 2, 2] });
  if (status !== 0) fail(`"npm ${command}" failed. Mend what it reports above, and try again`);
}

checkNode();
if (!isInstalled()) {
  console.error("Installing dependencies...");
  npm("ci --include=dev --no-audit --no-fund");
}
npm("run --silent build");
