{{- $name := .Release.Name }}
{{- $global := printf "%s:%s" .Release.Namespace $name }}
apiVersion: v1
kind: ServiceAccount
{{ include "kube-delegate.metadata" (list . $name) }}
---
{{ include "kube-delegate.role" (list . "ClusterRole" $global $name (include "kube-delegate.clusterRules" .)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "kube-delegate.clusterMetadata" (list . $global) }}
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - {kind: ServiceAccount, namespace: {{ quote .Release.Namespace }}, name: {{ quote $name }}}
{{- if .Values.adopt }}
---
{{ include "kube-delegate.role" (list . "ClusterRole" (printf "%s:moving" $global) $name (include "kube-delegate.rulesWhileMoving" .)) }}
{{- end }}
{{- with include "kube-delegate.ownRules" . }}
---
{{ include "kube-delegate.role" (list $ "Role" $name $name .) }}
{{- end }}
