# One worker for README.md. No scheduler takes the Pod, so its status can be written by hand.
apiVersion: v1
kind: Namespace
metadata:
  name: actors
---
apiVersion: v1
kind: Pod
metadata:
  name: worker-1
  namespace: actors
  labels:
    actors.example.com/worker: ""
spec:
  schedulerName: none
  containers:
    - name: worker
      image: none
      ports:
        - containerPort: 9801
