{{/* The metadata of an object outside any namespace. It takes the root and a name. */}}
{{- define "kube-delegate.clusterMetadata" -}}
metadata:
  name: {{ index . 1 | quote }}
  labels: {app.kubernetes.io/name: {{ (index . 0).Release.Name | quote }}}
{{- end }}

{{/* The same, in the release's namespace. */}}
{{- define "kube-delegate.metadata" -}}
{{ include "kube-delegate.clusterMetadata" . }}
  namespace: {{ (index . 0).Release.Namespace | quote }}
{{- end }}

{{- define "kube-delegate.priorityClass" -}}
{{ .Values.priorityClassName | default (printf "delegate.%s.%s" .Release.Namespace .Release.Name) }}
{{- end }}

{{/* As JSON: each of the CRDs by name, with nothing that the server does not read. */}}
{{- define "kube-delegate.crds" -}}
{{- $crds := dict }}
{{- range $key, $file := .Values.crds }}
  {{- $before := len $crds }}
  {{- range regexSplit "(?m)^---([ \t].*)?\r?$" (trimPrefix "\ufeff" $file) -1 }}
    {{- $crd := fromYaml . }}
    {{- with $crd.Error }}{{ fail (printf "crds.%s is not YAML; give its text with --set-file: %s" $key .) }}{{ end }}
    {{- if eq (toString $crd.kind) "CustomResourceDefinition" }}
      {{- $_ := set $crds $crd.metadata.name (set (pick $crd "apiVersion" "kind" "spec") "metadata" (pick $crd.metadata "name")) }}
    {{- end }}
  {{- end }}
  {{- if eq $before (len $crds) }}{{ fail (printf "crds.%s has no further CustomResourceDefinition" $key) }}{{ end }}
{{- end }}
{{- toJson $crds }}
{{- end }}

{{/* As JSON: the group and the version of each APIService of the CRDs and the Tokens, by its name. */}}
{{- define "kube-delegate.apiServices" -}}
{{- $served := dict }}
{{- range $crd := include "kube-delegate.crds" . | fromJson }}
  {{- range $crd.spec.versions }}
    {{- if .served }}{{ $_ := set $served (printf "%s.%s" .name $crd.spec.group) (dict "group" $crd.spec.group "version" .name) }}{{ end }}
  {{- end }}
{{- end }}
{{- if .Values.tokens }}{{ $_ := set $served "v1.delegate.example.com" (dict "group" "delegate.example.com" "version" "v1") }}{{ end }}
{{- toJson $served }}
{{- end }}
