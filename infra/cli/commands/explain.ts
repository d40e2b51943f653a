import { type Command, Option } from "commander";
import type { ClusterFlags, OutputFlags } from "../../terminal/flags.ts";
import { actionWithExitCode, clusterOptions, examples, outputOption } from "./common.ts";

const EXIT_CODES =
  "\nIt only reads. It exits with 0 if the object is ready or has finished, 1 if not,\nand 2 if it cannot tell.";

export function addExplain(program: Command): void {
  const command = program
    .command("explain")
    .description("say why an object is not ready, and what it is waiting for")
    .argument("<object...>", "KIND/NAME or KIND NAME, as kubectl takes them")
    // Ignored, so that one set of flags serves every command.
    .addOption(new Option("--app <file>").hideHelp())
    .addHelpText("after", EXIT_CODES)
    .addHelpText(
      "after",
      examples(
        "kubelatch explain site/hello",
        "kubelatch explain deploy web -n shop --context staging",
        "kubelatch explain jobset/shards -o json | jq .verdict",
      ),
    );
  actionWithExitCode(
    outputOption(clusterOptions(command)),
    async (words: string[], flags: ClusterFlags & OutputFlags) => {
      const { explain } = await import("../../inspect/explain/explain.ts");
      return explain(words, flags);
    },
  );
}
