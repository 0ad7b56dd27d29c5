apiVersion: v1
kind: ServiceAccount
metadata:
  name: operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: widget-operator
rules:
  - {apiGroups: [shop.example.com], resources: [widgets, widgets/status], verbs: [list, watch, patch]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: widget-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: widget-operator}
subjects:
  - {kind: ServiceAccount, name: operator, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: operator
data:
  widgets.py: {{ .Files.Get "files/widgets.py" | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: operator
spec:
  selector:
    matchLabels: {app: operator}
  template:
    metadata:
      labels: {app: operator}
    spec:
      serviceAccountName: operator
      containers:
        - name: operator
          image: {{ .Values.image | quote }}
          command: [/usr/bin/python3, -m, kopf, run, --standalone, --all-namespaces, /source/widgets.py]
          env:
            - {name: PYTHONPATH, value: /kopf}
            - {name: USER, value: operator}
          readinessProbe:
            tcpSocket: {port: 9443}
            periodSeconds: 1
            failureThreshold: 30
          volumeMounts:
            - {name: usr, mountPath: /usr, readOnly: true}
            - {name: kopf, mountPath: /kopf, readOnly: true}
            - {name: source, mountPath: /source}
            - {name: tls, mountPath: /tls}
      volumes:
        - {name: usr, hostPath: {path: /usr}}
        - {name: kopf, hostPath: {path: {{ .Values.pythonPath | quote }}}}
        - {name: source, configMap: {name: operator}}
        - {name: tls, secret: {secretName: webhook}}
