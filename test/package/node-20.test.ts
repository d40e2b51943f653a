// The AWS SDK's releases need Node 22 from January 2027, and kubelatch's lock file does not reach its users.
import { readFileSync } from "node:fs";
import http from "node:http";
import { join } from "node:path";
import { expect, test } from "vitest";
import template from "../../infra/init/template/package.json" with { type: "json" };
import manifest from "../../package.json" with { type: "json" };
import lock from "../../package-lock.json" with { type: "json" };
import { listen } from "../kube/loopback.ts";
import { startProcess, tempFolder } from "../support/process.ts";
import { QUIET_NPM } from "./support.ts";

const AWS = /^@(aws-sdk|smithy)\/|^@aws\/lambda-invoke-store$/;
const nameOf = (path: string) => path.split("node_modules/").at(-1);

/** A release that every caret range of `version` allows. */
const laterThan = (version: string) => version.replace(/\d+$/, "9999");

/** A registry on loopback that has the locked packages, and a later release of each of AWS's that needs Node 22. */
async function startFutureRegistry(kubelatch: object) {
  const releases = [kubelatch];
  for (const [path, entry] of Object.entries(lock.packages).filter(([path]) => path !== "")) {
    const release = { ...entry, name: nameOf(path) };
    releases.push(release);
    // Its `engines` are left as they were. npm would avoid it if they were raised, but pnpm and Yarn would not.
    if (AWS.test(release.name)) releases.push({ ...release, version: laterThan(release.version) });
  }
  const server = http.createServer((request, response) => {
    const name = decodeURIComponent(request.url.slice(1));
    const versions = releases
      .filter((release) => release.name === name)
      .map((release) => [
        release.version,
        { ...release, dist: { tarball: `http://${request.headers.host}/unused.tgz` } },
      ]);
    response.writeHead(versions.length > 0 ? 200 : 404, { "content-type": "application/json" });
    response.end(JSON.stringify({ name, "dist-tags": {}, versions: Object.fromEntries(versions) }));
  });
  return `http://${(await listen(server)).address}`;
}

/** The AWS packages that a fresh `npm install` of `project` gives kubelatch, as `name@version`. */
async function resolveAws(project: object, dependencies = manifest.dependencies) {
  const { name, version, peerDependencies } = manifest;
  const registry = await startFutureRegistry({ name, version, peerDependencies, dependencies });
  const cwd = tempFolder({ "package.json": JSON.stringify(project) });
  const args = ["install", "--package-lock-only", "--ignore-scripts", `--registry=${registry}`, `--cache=${cwd}/cache`];
  const npm = startProcess("npm", [...args, "--noproxy=127.0.0.1"], { cwd, env: QUIET_NPM });
  expect(await npm.exited, npm.stderr()).toBe(0);
  const { packages } = JSON.parse(readFileSync(join(cwd, "package-lock.json"), "utf8"));
  return Object.entries(packages)
    .filter(([path, { dev }]) => AWS.test(nameOf(path)) && !dev)
    .map(([path, { version }]) => `${nameOf(path)}@${version}`);
}

const isLater = (release: string) => release.endsWith(".9999");
const dependencies = { ...template.dependencies, kubelatch: manifest.version };

test.for([
  ["a project that has only kubelatch", { dependencies }],
  [
    "a project from init, whose osls brings an SDK too",
    { dependencies, devDependencies: { osls: template.devDependencies.osls } },
  ],
])("%s gets no later release of the AWS SDK", async ([, project]) => {
  const releases = await resolveAws(project);
  expect(releases).toContain(`@aws-sdk/client-sqs@${manifest.dependencies["@aws-sdk/client-sqs"]}`);
  expect(releases.filter(isLater)).toEqual([]);
});

test("a package of the SDK that is not pinned would move on", async () => {
  const { "@smithy/types": version, ...others } = manifest.dependencies;
  const releases = await resolveAws({ dependencies }, others);
  expect(releases.filter(isLater)).toEqual([`@smithy/types@${laterThan(version)}`]);
});

test("every pinned release of the SDK says that it runs on Node 20", () => {
  const engines = Object.keys(manifest.dependencies)
    .filter((name) => AWS.test(name))
    .map((name) => lock.packages[`node_modules/${name}`].engines.node);
  expect(engines).not.toEqual([]);
  expect(engines.filter((range) => !/^>=\s*(1\d|20)(\.0)*$/.test(range))).toEqual([]);
});
