# Small stand-ins for Kubeflow's CRDs, for a cluster that has none. The controllers check the spec.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: pytorchjobs.kubeflow.org
spec:
  group: kubeflow.org
  scope: Namespaced
  names: { kind: PyTorchJob, listKind: PyTorchJobList, plural: pytorchjobs, singular: pytorchjob }
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
        scale:
          specReplicasPath: .spec.pytorchReplicaSpecs.Worker.replicas
          statusReplicasPath: .status.replicaStatuses.Worker.active
          labelSelectorPath: .status.replicaStatuses.Worker.selector
      additionalPrinterColumns:
        - { name: State, type: string, jsonPath: ".status.conditions[-1:].type" }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                startTime: { type: string, format: date-time }
                completionTime: { type: string, format: date-time }
                lastReconcileTime: { type: string, format: date-time }
                replicaStatuses:
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      active: { type: integer }
                      succeeded: { type: integer }
                      failed: { type: integer }
                      selector: { type: string }
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: { type: string }
                      status: { type: string }
                      reason: { type: string }
                      message: { type: string }
                      lastUpdateTime: { type: string, format: date-time }
                      lastTransitionTime: { type: string, format: date-time }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tfjobs.kubeflow.org
spec:
  group: kubeflow.org
  scope: Namespaced
  names: { kind: TFJob, listKind: TFJobList, plural: tfjobs, singular: tfjob }
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - { name: State, type: string, jsonPath: ".status.conditions[-1:].type" }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                startTime: { type: string, format: date-time }
                completionTime: { type: string, format: date-time }
                lastReconcileTime: { type: string, format: date-time }
                replicaStatuses:
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      active: { type: integer }
                      succeeded: { type: integer }
                      failed: { type: integer }
                      selector: { type: string }
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: { type: string }
                      status: { type: string }
                      reason: { type: string }
                      message: { type: string }
                      lastUpdateTime: { type: string, format: date-time }
                      lastTransitionTime: { type: string, format: date-time }
