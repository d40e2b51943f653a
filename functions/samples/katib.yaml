apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata:
  name: tune
spec:
  objective:
    type: minimize
    objectiveMetricName: loss
  algorithm:
    algorithmName: random
  parallelTrialCount: 2
  maxTrialCount: 4
  maxFailedTrialCount: 1
  parameters:
    - name: rate
      parameterType: double
      feasibleSpace: { min: "0.01", max: "0.99", step: "0.01" }
  trialTemplate:
    primaryContainerName: train
    trialParameters:
      - { name: rate, reference: rate }
    trialSpec:
      apiVersion: batch/v1
      kind: Job
      spec:
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: train
                image: busybox:1.37
                # Stands in for training: the smallest rate wins.
                command: [echo, "loss=${trialParameters.rate}"]
