# Prepares once, and then runs two Jobs of two pods each. A failure restarts all of it, at most twice.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: shards
spec:
  failurePolicy:
    maxRestarts: 2
  replicatedJobs:
    - name: prepare
      template:
        spec:
          template:
            spec:
              containers:
                - name: prepare
                  image: busybox:1.37
                  command: [echo, prepared]
    - name: work
      replicas: 2
      dependsOn:
        - { name: prepare, status: Complete }
      template:
        spec:
          parallelism: 2
          completions: 2
          template:
            spec:
              containers:
                - name: work
                  image: busybox:1.37
                  command: [sh, -c, 'echo "$(hostname) has finished shard $JOB_COMPLETION_INDEX"']
