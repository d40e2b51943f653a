# Katib's kinds, for a cluster that does not have them. The controllers validate the specs.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: experiments.kubeflow.org
spec:
  group: kubeflow.org
  names: { kind: Experiment, plural: experiments, singular: experiment, categories: [all, kubeflow, katib] }
  scope: Namespaced
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: { status: {} }
      schema:
        openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true }
      additionalPrinterColumns:
        - { name: Type, type: string, jsonPath: ".status.conditions[-1:].type" }
        - { name: Status, type: string, jsonPath: ".status.conditions[-1:].status" }
        - { name: Reason, type: string, jsonPath: ".status.conditions[-1:].reason" }
        - { name: Trials, type: integer, jsonPath: ".status.trials" }
        - { name: Best, type: string, jsonPath: ".status.currentOptimalTrial.bestTrialName" }
        - { name: Age, type: date, jsonPath: ".metadata.creationTimestamp" }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: suggestions.kubeflow.org
spec:
  group: kubeflow.org
  names: { kind: Suggestion, plural: suggestions, singular: suggestion, categories: [all, kubeflow, katib] }
  scope: Namespaced
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: { status: {} }
      schema:
        openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true }
      additionalPrinterColumns:
        - { name: Type, type: string, jsonPath: ".status.conditions[-1:].type" }
        - { name: Status, type: string, jsonPath: ".status.conditions[-1:].status" }
        - { name: Reason, type: string, jsonPath: ".status.conditions[-1:].reason" }
        - { name: Requested, type: integer, jsonPath: ".spec.requests" }
        - { name: Assigned, type: integer, jsonPath: ".status.suggestionCount" }
        - { name: Age, type: date, jsonPath: ".metadata.creationTimestamp" }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: trials.kubeflow.org
spec:
  group: kubeflow.org
  names: { kind: Trial, plural: trials, singular: trial, categories: [all, kubeflow, katib] }
  scope: Namespaced
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: { status: {} }
      schema:
        openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true }
      additionalPrinterColumns:
        - { name: Type, type: string, jsonPath: ".status.conditions[-1:].type" }
        - { name: Status, type: string, jsonPath: ".status.conditions[-1:].status" }
        - { name: Reason, type: string, jsonPath: ".status.conditions[-1:].reason" }
        - { name: Age, type: date, jsonPath: ".metadata.creationTimestamp" }
