#!/usr/bin/env node
import { Command } from "commander";
import { printableLines, runCommand } from "../../shared/util/command.ts";
import { VERSION } from "../build/version.ts";
import { addCommands } from "./commands.ts";
import { examples } from "./options.ts";

const program = new Command("kubelatch")
  .description("Level-triggered Kubernetes controllers as stateless TypeScript functions")
  .version(VERSION)
  .configureOutput({ outputError: (text, write) => write(printableLines(text)) })
  .showHelpAfterError("Add --help for usage.")
  .addHelpText(
    "after",
    examples(
      "kubelatch init my-operator",
      "kubelatch dev --app app.ts",
      "kubelatch explain site/hello",
      "kubelatch manifests crds | kubectl apply -f -",
      "kubelatch run",
    ),
  );

addCommands(program);

const BEFORE_COMMAND = /^(?:-[no]|--(?:namespace|context|kubeconfig|output)(?:$|=))/;

/** Rewrites two of kubectl's spellings that commander lacks: `-n=shop`, and `-n shop` before the command. */
function inCommanderForm(given: string[]): string[] {
  const args = given.flatMap((word) => /^(-[nocl])=(.*)/s.exec(word)?.slice(1) ?? word);
  const leadingFlags: string[] = [];
  while (args[0] && BEFORE_COMMAND.test(args[0])) {
    const valueIsNextWord = /^(-.|--\w+)$/.test(args[0]);
    leadingFlags.push(...args.splice(0, valueIsNextWord ? 2 : 1));
  }
  const command = args.splice(0, 1);
  return [...command, ...leadingFlags, ...args];
}

await runCommand(() => program.parseAsync(inCommanderForm(process.argv.slice(2)), { from: "user" }));
