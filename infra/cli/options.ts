import { type Command, InvalidArgumentError, Option } from "commander";
import { isApiError, isConnectionError } from "../../shared/kube/errors.ts";
import { explainFailure } from "../../shared/kube/explain.ts";
import { isDnsLabel } from "../../shared/kube/names.ts";
import { printableLines } from "../../shared/util/command.ts";
import { isSetupError } from "../../shared/util/setup-error.ts";
import { suggest } from "../../shared/util/suggest.ts";
import { messageOf, stackOf } from "../../shared/util/text.ts";

/** Gathers a repeatable flag's values. */
export const collect = (value: string, earlier: string[] = []): string[] => [...earlier, value];

export const examples = (...lines: string[]): string => `\nExamples:\n${lines.map((line) => `  ${line}`).join("\n")}`;

/** Adds a command that works on an app. */
export function appCommand(program: Command, name: string, description: string, ...usage: string[]): Command {
  return program
    .command(name)
    .description(description)
    .option("--app <file>", "the file that exports the app", "functions/app.ts")
    .addHelpText("after", examples(...usage));
}

/** Takes one of `choices`, in any letter case, and suggests the nearest for any other word. */
export const oneOf =
  (choices: string[]) =>
  (word: string): string => {
    if (choices.includes(word.toLowerCase())) return word.toLowerCase();
    throw new InvalidArgumentError(`Allowed choices are ${choices.join(", ")}.${suggest(word, choices)}`);
  };

/** An unset shell variable gives an empty value, which must not fall back to some other cluster. */
function nonEmpty(value: string): string {
  if (value.trim() === "") throw new InvalidArgumentError("It is empty: give a value, or leave the flag out.");
  return value;
}

function namespaceName(value: string): string {
  if (isDnsLabel(value)) return value;
  throw new InvalidArgumentError("A namespace has at most 63 lower-case letters, digits and hyphens.");
}

/** Adds kubectl's `--kubeconfig`, `--context` and `-n`. */
export function clusterOptions(command: Command, namespace = "the namespace (default: the context's)"): Command {
  return command
    .option("--kubeconfig <file>", "the kubeconfig to use, instead of $KUBECONFIG", nonEmpty)
    .option("--context <name>", "the kubeconfig's context to use", nonEmpty)
    .option("-n, --namespace <name>", namespace, namespaceName);
}

/** Adds `-o json`, or the `formats` that are given. */
export function outputOption(command: Command, formats = ["json"]): Command {
  return command.addOption(
    new Option("-o, --output <format>", `print as ${formats.join(" or ")}`).argParser(oneOf(formats)),
  );
}

/**
 * Makes `action` the action of a command that exits with the 0 or 1 that `action` resolves to, or with 2
 * after bad usage or any error. The process ends once its output has been written.
 */
export function actionWithExitCode<Args extends unknown[]>(
  command: Command,
  action: (...args: Args) => Promise<0 | 1>,
): Command {
  return command
    .exitOverride(({ exitCode }) => process.exit(exitCode === 0 ? 0 : 2))
    .action(async (...args) => {
      let errorText = "";
      const code = await action(...(args as Args)).catch((error: unknown) => {
        errorText = `kubelatch: ${printableLines(describe(error))}\n`;
        return 2;
      });
      process.stdout.write("", () => process.stderr.write(errorText, () => process.exit(code)));
    });
}

function describe(error: unknown): string {
  if (isSetupError(error)) return error.message;
  if (isApiError(error) || isConnectionError(error)) return explainFailure(error);
  return stackOf(error) ?? messageOf(error);
}
