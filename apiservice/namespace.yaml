apiVersion: v1
kind: Namespace
metadata:
  name: kube-delegate
  labels:
    pod-security.kubernetes.io/enforce: restricted
