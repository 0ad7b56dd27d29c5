apiVersion: machines.example.com/v1
kind: Machine
metadata:
  name: demo
spec: {}
