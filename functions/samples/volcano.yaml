# Fetches, then runs two steps side by side, then publishes.
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: reports
spec:
  weight: 1
---
apiVersion: flow.volcano.sh/v1alpha1
kind: JobTemplate
metadata:
  name: fetch
spec:
  queue: reports
  tasks:
    - name: main
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          containers:
            - { name: main, image: "busybox:1.37", command: [echo, fetch] }
---
apiVersion: flow.volcano.sh/v1alpha1
kind: JobTemplate
metadata:
  name: count
spec:
  queue: reports
  tasks:
    - name: main
      replicas: 2
      template:
        spec:
          restartPolicy: Never
          containers:
            - { name: main, image: "busybox:1.37", command: [echo, count] }
---
apiVersion: flow.volcano.sh/v1alpha1
kind: JobTemplate
metadata:
  name: chart
spec:
  queue: reports
  tasks:
    - name: main
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          containers:
            - { name: main, image: "busybox:1.37", command: [echo, chart] }
---
apiVersion: flow.volcano.sh/v1alpha1
kind: JobTemplate
metadata:
  name: publish
spec:
  queue: reports
  tasks:
    - name: main
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          containers:
            - { name: main, image: "busybox:1.37", command: [echo, publish] }
---
apiVersion: flow.volcano.sh/v1alpha1
kind: JobFlow
metadata:
  name: report
spec:
  jobRetainPolicy: retain
  flows:
    - name: fetch
    - name: count
      dependsOn: { targets: [fetch] }
    - name: chart
      dependsOn: { targets: [fetch] }
    - name: publish
      dependsOn: { targets: [count, chart] }
