interface TemplateMetadata {
  labels?: Record<string, string> | undefined;
  annotations?: Record<string, string> | undefined;
  finalizers?: string[] | undefined;
}

/**
 * What a user's template may set in a child's metadata. Never spread the template's own: an external kind's spec keeps
 * unknown fields, so it could choose the child's namespace or owners.
 */
export function fromTemplate({ labels, annotations, finalizers }: TemplateMetadata = {}): TemplateMetadata {
  return { ...(labels && { labels }), ...(annotations && { annotations }), ...(finalizers && { finalizers }) };
}
