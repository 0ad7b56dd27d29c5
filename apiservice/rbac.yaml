apiVersion: v1
kind: ServiceAccount
metadata:
  name: kube-delegate
  namespace: kube-delegate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kube-delegate:kube-delegate
rules:
  # Who is calling, and whether they may.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # Admission, which kube-apiserver leaves to an aggregated server.
  - apiGroups: [""]
    resources: [namespaces, resourcequotas]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [resourcequotas/status]
    verbs: [patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      - mutatingadmissionpolicies
      - mutatingadmissionpolicybindings
      - mutatingwebhookconfigurations
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
      - validatingwebhookconfigurations
    verbs: [get, list, watch]
  # To notice a CRD that serves the same API.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list]
  # The kind in which it shows its status.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [storedresources.status.delegate.example.com]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kube-delegate:kube-delegate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kube-delegate:kube-delegate
subjects:
  - kind: ServiceAccount
    name: kube-delegate
    namespace: kube-delegate
---
# The ConfigMap that holds the front proxy's CA.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kube-delegate:kube-delegate
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
  - kind: ServiceAccount
    name: kube-delegate
    namespace: kube-delegate
---
# The Lease that marks the database's newest commit, by which lost writes are noticed, and the status.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kube-delegate
  namespace: kube-delegate
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kube-delegate-database]
    verbs: [get, create, patch, update]
  - apiGroups: [status.delegate.example.com]
    resources: [storedresources]
    verbs: [list, create, update, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kube-delegate
  namespace: kube-delegate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kube-delegate
subjects:
  - kind: ServiceAccount
    name: kube-delegate
    namespace: kube-delegate
