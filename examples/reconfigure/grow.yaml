apiVersion: reconfigure.example.com/v1
kind: Reconfiguration
metadata:
  name: grow
spec:
  target: {kind: StatefulSet, name: db}
  workloadType: Stateful
  configMap: db-settings
  parameters: {size: large}
  policy: Rolling
