import { type ScalarTag, stringify } from "yaml";
import { printable } from "../../shared/util/text.ts";

/** Text that starts with a letter is never a number, a time or a merge key, in any version of YAML. */
const PLAIN = /^[A-Za-z](?:[\w ./,()'-]*[\w./)])?$/;
const KEYWORD = /^(?:y|n|yes|no|on|off|true|false|null)$/i;

/** kubectl reads YAML 1.1 with additions of its own, so whatever is not plainly text is quoted. */
const text: ScalarTag = {
  tag: "tag:yaml.org,2002:str",
  default: true,
  identify: (value) => typeof value === "string",
  resolve: (source) => source,
  stringify({ value }) {
    const source = String(value);
    if (PLAIN.test(source) && !KEYWORD.test(source)) return source;
    return printable(JSON.stringify(source)).replace(/[\ufeff\ufffe\uffff]/g, (character) => {
      return `\\u${character.charCodeAt(0).toString(16)}`;
    });
  },
};

/** The objects as a stream of YAML documents, with no aliases. */
export function toYaml(objects: readonly object[]): string {
  const documents = objects.map((object) =>
    stringify(object, {
      aliasDuplicateObjects: false,
      customTags: (tags) => tags.map((tag) => (typeof tag === "object" && tag.tag === text.tag ? text : tag)),
    }),
  );
  return documents.map((document) => `---\n${document}`).join("");
}
