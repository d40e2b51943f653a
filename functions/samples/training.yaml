apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: torch-ranks
spec:
  pytorchReplicaSpecs:
    Master:
      template:
        spec:
          containers:
            - name: pytorch
              image: busybox:1.36
              # The worker starts only once the master has an address, so the master stays a while.
              command: [sh, -c, 'echo "rank $RANK of $WORLD_SIZE"; sleep 20']
    Worker:
      template:
        spec:
          containers:
            - name: pytorch
              image: busybox:1.36
              command: [sh, -c, 'echo "rank $RANK of $WORLD_SIZE, led by $MASTER_ADDR"']
  runPolicy:
    backoffLimit: 3
    cleanPodPolicy: Running
---
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: tf-cluster
spec:
  successPolicy: AllWorkers
  tfReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: tensorflow
              image: busybox:1.36
              command: [sh, -c, 'echo "$TF_CONFIG"']
