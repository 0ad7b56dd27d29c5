{{/* A role and its binding. It takes the root, the kind, their name, the ServiceAccount's name and the rules. */}}
{{- define "kube-delegate.role" -}}
{{- $root := index . 0 }}
{{- $kind := index . 1 }}
{{- $metadata := include (ternary "kube-delegate.metadata" "kube-delegate.clusterMetadata" (eq $kind "Role")) (list $root (index . 2)) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ $metadata }}
rules:
{{ index . 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ index . 2 | quote }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ quote $root.Release.Namespace }}, name: {{ index . 3 | quote }}}
{{- end }}

{{/* docs/reference/security.md says what each rule is for. */}}
{{- define "kube-delegate.clusterRules" -}}
{{- $served := include "kube-delegate.apiServices" . | fromJson -}}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
- {apiGroups: [""], resources: [namespaces, resourcequotas], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [resourcequotas/status], verbs: [patch]}
- apiGroups: [admissionregistration.k8s.io]
  resources:
    - mutatingadmissionpolicies
    - mutatingadmissionpolicybindings
    - mutatingwebhookconfigurations
    - validatingadmissionpolicies
    - validatingadmissionpolicybindings
    - validatingwebhookconfigurations
  verbs: [get, list, watch]
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, list]}
{{- if and $served (eq .Values.certificate "register") }}
- apiGroups: [apiregistration.k8s.io]
  resources: [apiservices]
  resourceNames: {{ keys $served | sortAlpha | toJson }}
  verbs: [get, create, patch]
{{- end }}
{{- if ne .Values.store "memory" }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [storedresources.status.delegate.example.com]
  verbs: [create, patch]
{{- with omit $served "v1.delegate.example.com" }}
{{- $policies := list }}
{{- range . }}{{ $policies = append $policies (printf "kube-delegate-holds.%s" .group) }}{{ end }}
- apiGroups: [apiregistration.k8s.io]
  resources: [apiservices]
  resourceNames: {{ keys . | sortAlpha | toJson }}
  verbs: [get, update]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
  resourceNames: {{ uniq $policies | toJson }}
  verbs: [create, patch]
{{- end }}
{{- end }}
{{- with .Values.adopt }}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [watch, update]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions/status], verbs: [patch]}
- {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [get, list, watch, create, update, patch, delete]}
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
  resourceNames:
    {{- range . }}
    - kube-delegate-holds.{{ . }}
    - kube-delegate-seals.{{ . }}
    {{- end }}
  verbs: [create, patch, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  resourceNames:
    {{- range . }}
    - kube-delegate:releasing:{{ . }}
    {{- end }}
  verbs: [delete]
{{- range . }}
- {apiGroups: [{{ quote . }}], resources: ["*"], verbs: [list, watch, patch, delete]}
{{- end }}
{{- end }}
{{- end }}

{{- define "kube-delegate.rulesWhileMoving" -}}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingadmissionpolicies, mutatingwebhookconfigurations, validatingadmissionpolicies, validatingwebhookconfigurations]
  verbs: [get, list, update]
- {nonResourceURLs: [/metrics], verbs: [get]}
{{- end }}

{{- define "kube-delegate.ownRules" -}}
{{- if ne .Values.store "memory" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ .Release.Name }}-database], verbs: [get, create, patch, update]}
- {apiGroups: [status.delegate.example.com], resources: [storedresources], verbs: [list, create, update, delete]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}
{{- if eq .Values.certificate "register" }}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ .Release.Name }}-tls], verbs: [get, list, watch, create, patch, update]}
{{- end }}
{{- end }}
