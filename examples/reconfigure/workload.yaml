# Three Pods for the stand-in node, which no real scheduler takes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: db-settings
data:
  size: small
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
spec:
  replicas: 3
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      schedulerName: stand-in
      containers:
        - name: db
          image: none
      volumes:
        - name: settings
          configMap: {name: db-settings}
