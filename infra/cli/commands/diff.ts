import type { Command } from "commander";
import type { DiffFlags } from "../../inspect/diff/diff.ts";
import { actionWithExitCode, appCommand, clusterOptions, outputOption } from "./common.ts";

const NOTES = `
Every write to the cluster is a server-side dry run. Nothing else is held back:
a controller must check ctx.dryRun before each call to an outside system.
Secret values are masked, and the controller's logs go to stderr.

Exit codes:
  0  nothing would change
  1  something would change
  2  the pass failed, or could not be run`;

export function addDiff(program: Command): void {
  const command = appCommand(
    program,
    "diff",
    "show what one pass of the local code would change, and write nothing",
    "kubelatch diff site/hello",
    "kubelatch diff site hello -n web --app src/app.ts",
    "kubelatch diff site/hello -c site -o json",
  )
    .argument("<object...>", "KIND/NAME or KIND NAME")
    .option("-c, --controller <name>", "run only this one of the kind's controllers")
    .addHelpText("after", NOTES);
  actionWithExitCode(outputOption(clusterOptions(command)), async (words: string[], flags: DiffFlags) => {
    const { diff } = await import("../../inspect/diff/diff.ts");
    return diff(words, flags);
  });
}
