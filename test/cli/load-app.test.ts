import { readdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import { describe, expect, test } from "vitest";
import { ROOT, startCli, startProcess, tempFolder, writeApp } from "../support/process.ts";
import { refusal, widgetApp } from "./support.ts";

const app = (top = "") => widgetApp("example.com", undefined, top);

/** Runs the built `loadApp` in a process of its own. `seen` is what the app left in `globalThis.seen`. */
async function load(file: string, options = {}) {
  const script = `const { loadApp } = await import(process.argv[1]);
    console.log(JSON.stringify({ ...(await loadApp(process.argv[2])), app: undefined, seen: globalThis.seen }));`;
  const module = pathToFileURL(join(ROOT, "dist/infra/build/load-app.js")).href;
  const node = startProcess(process.execPath, ["--input-type=module", "-e", script, module, file], options);
  expect(await node.exited, node.stderr()).toBe(0);
  return node.logs()[0];
}

describe("an app that cannot load gives one message with the cause and the fix", () => {
  test.for([
    ["a syntax error", 'const a = 1;\nconst é = = "x";', /app\.ts:2:11: Unexpected "="\n +const é = = "x";/],
    ["a syntax error beside import.meta", "import.meta.url;\nlet = = 1;", /app\.ts:2:7: Unexpected "="/],
    ["a missing file", 'import "./gone.ts";', /app\.ts:1:8: Could not resolve "\.\/gone\.ts"\. Check the path/],
    ["a missing package", 'import "not-here";', /app\.ts:1:8: Could not resolve "not-here"\. Install/],
    ["a missing part of kubelatch", 'import "kubelatch/nope";', /app\.ts:1:8: .*nope/],
    ["a name that is not exported", 'import { nope } from "kubelatch"; nope();', /export named 'nope'/],
    ["a throw", 'type A = 1;\n\nthrow new Error("no luck");', /app\.ts:3:7: the app threw while loading: no luck/],
    ["a thrown non-Error", "throw { code: 7 };", /app\.ts: the app threw while loading: \{ code: 7 \}/],
    ["a throw after a timer was set", 'setInterval(() => {}, 1000); throw "late";', /loading: late/],
    ["a throw with control characters", 'throw "\\x1b[2J";', /loading: \\u001b\[2J/],
    ["a refused definition", widgetApp("nodot"), /app\.ts:4:16: defineResource\("Widget"\): group "nodot" must/],
    ["no default export", "export const a = 1;", /app\.ts has no default export\. .*export default defineApp/],
    ["a wrong default export", "export default () => {};", /is not an app\. .*export default defineApp/],
    ["a hand-made app", 'export default { name: "a", controllers: [{}] };', /must come from defineController/],
  ] as const)("%s", async ([, source, message]) => {
    expect(await refusal(startCli(["run", "--app", writeApp(source)]))).toMatch(message);
  });

  test("no file at the default path", async () => {
    const cwd = tempFolder();
    const message = await refusal(startCli(["run"], { cwd }));
    expect(message).toContain(`${join(cwd, "functions/app.ts")} does not exist`);
    expect(message).toContain("--app");
  });

  test("a folder", async () => {
    expect(await refusal(startCli(["run", "--app", tempFolder()]))).toMatch(/is not a file.*--app/);
  });
});

test("the build changes with any source, and not with where the app is or is run from", async () => {
  const write = () => writeApp(app('import "./lib/part.ts";'), { "lib/part.ts": "import.meta.url;" });
  const [first, second] = [write(), write()];
  const { build, inputs } = await load(first);
  const part = join(dirname(first), "lib/part.ts");
  expect(inputs).toEqual([first, part]);
  expect((await load("../app.ts", { cwd: join(dirname(second), "lib") })).build).toBe(build);
  writeFileSync(part, "import.meta.url + 1;");
  expect((await load(first)).build).not.toBe(build);
});

test("the build follows a package that can be run but not bundled", async () => {
  const source = 'exports.later = () => [require("./addon.node"), require("not-installed")];';
  const file = writeApp(app('import "native";'), {
    "node_modules/native/index.js": source,
    "node_modules/native/addon.node": "1",
  });
  const { build } = await load(file);
  expect((await load(file)).build).toBe(build);
  writeFileSync(join(dirname(file), "node_modules/native/addon.node"), "2");
  expect((await load(file)).build).not.toBe(build);
});

test("loading leaves nothing behind", async () => {
  const [file, TMPDIR] = [writeApp(app()), tempFolder()];
  await load(file, { cwd: dirname(file), env: { TMPDIR } });
  expect(readdirSync(dirname(file))).toEqual(["app.ts"]);
  expect(readdirSync(TMPDIR)).toEqual([]);
});

test("each file keeps its own import.meta, and its own lines in stack traces", async () => {
  const part = "a b#ü/part.ts";
  const file = writeApp(app(`import "./${part}";`), {
    [part]: "type A = 1;\n\nglobalThis.seen = [import.meta.url, import.meta.dirname, new Error().stack];",
  });
  const path = join(dirname(file), part);
  expect((await load(file)).seen).toEqual([
    pathToFileURL(path).href,
    dirname(path),
    expect.stringContaining(`${path}:3:58`),
  ]);
});

test("packages load from the app's own node_modules, but kubelatch is the one that is running", async () => {
  const top = `import esm from "esm"; import local from "./local.cjs"; import aliased from "@/aliased";
    globalThis.seen = { esm, local, aliased };`;
  const file = writeApp(app(top), {
    "tsconfig.json": '{ "compilerOptions": { "paths": { "@/*": ["./*"] } } }',
    "aliased.ts": "export default 1 as number;",
    "local.cjs": 'module.exports = require("node:path").basename(require("cjs"));',
    "node_modules/cjs/index.js": "module.exports = __dirname;",
    "node_modules/esm/package.json": '{ "exports": { "module": "./wrong.mjs", "import": "./index.mjs" } }',
    "node_modules/esm/index.mjs": 'export default "right";',
    "node_modules/esm/wrong.mjs": 'export default "wrong";',
    "node_modules/kubelatch/index.js": 'throw new Error("another kubelatch");',
  });
  const { seen, inputs } = await load(file);
  expect(seen).toEqual({ esm: "right", local: "cjs", aliased: 1 });
  expect(inputs).toEqual(["aliased.ts", "app.ts", "local.cjs"].map((name) => join(dirname(file), name)));
});
