# Small CRDs for clusters that have no Volcano. The controllers check each spec.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobflows.flow.volcano.sh
spec:
  group: flow.volcano.sh
  names: { kind: JobFlow, plural: jobflows, shortNames: [jf] }
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Status, type: string, jsonPath: .status.state.phase }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                state:
                  type: object
                  properties:
                    phase: { type: string, enum: [Pending, Running, Succeed, Failed, Terminating] }
                pendingJobs: &names { type: array, items: { type: string } }
                runningJobs: *names
                completedJobs: *names
                failedJobs: *names
                terminatedJobs: *names
                unKnowJobs: *names
                conditions:
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      phase: { type: string }
                      createTime: &time { type: string, format: date-time }
                      runningDuration: { type: string }
                      taskStatusCount: { type: object, x-kubernetes-preserve-unknown-fields: true }
                jobStatusList:
                  type: array
                  items:
                    type: object
                    properties:
                      name: { type: string }
                      state: { type: string }
                      startTimestamp: *time
                      endTimestamp: *time
                      restartCount: { type: integer }
                      runningHistories:
                        type: array
                        items:
                          type: object
                          properties: { state: { type: string }, startTimestamp: *time, endTimestamp: *time }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobtemplates.flow.volcano.sh
spec:
  group: flow.volcano.sh
  names: { kind: JobTemplate, plural: jobtemplates, shortNames: [jt] }
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                jobDependsOnList: { type: array, items: { type: string } }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobs.batch.volcano.sh
spec:
  group: batch.volcano.sh
  names: { kind: Job, plural: jobs, shortNames: [vcjob, vj] }
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Status, type: string, jsonPath: .status.state.phase }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.scheduling.volcano.sh
spec:
  group: scheduling.volcano.sh
  names: { kind: Queue, plural: queues, shortNames: [q] }
  scope: Cluster
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Status, type: string, jsonPath: .status.state }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.volcano.sh
spec:
  group: scheduling.volcano.sh
  names: { kind: PodGroup, plural: podgroups, shortNames: [pg] }
  scope: Namespaced
  versions:
    - name: v1beta1
      served: true
      storage: true
      additionalPrinterColumns:
        - { name: Status, type: string, jsonPath: .status.phase }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
