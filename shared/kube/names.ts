const LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
const DNS_LABEL = new RegExp(`^${LABEL}$`);
const DNS_SUBDOMAIN = new RegExp(`^${LABEL}(\\.${LABEL})*$`);

/** The rule for namespaces, plurals and versions. */
export function isDnsLabel(text: unknown): text is string {
  return typeof text === "string" && text.length <= 63 && DNS_LABEL.test(text);
}

/** The rule for API groups and most objects' names. */
export function isDnsSubdomain(text: unknown): text is string {
  return typeof text === "string" && text.length <= 253 && DNS_SUBDOMAIN.test(text);
}

/** The rule that the names of every kind keep, RBAC's `system:basic-user` included: one path segment. */
export function isObjectName(text: unknown): text is string {
  return typeof text === "string" && /^[^/%\p{Cs}]{1,1024}$/u.test(text) && text !== "." && text !== "..";
}
