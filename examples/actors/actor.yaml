apiVersion: actors.example.com/v1
kind: Atespace
metadata:
  name: default
spec: {}
---
apiVersion: actors.example.com/v1
kind: Actor
metadata:
  name: counter
  namespace: default
spec: {}
