# ../certs fills in spec.caBundle.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1.delegate.example.com
spec:
  group: delegate.example.com
  version: v1
  groupPriorityMinimum: 1000
  versionPriority: 100
  service:
    name: kube-delegate
    namespace: kube-delegate
    port: 443
