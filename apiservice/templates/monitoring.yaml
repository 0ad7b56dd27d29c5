{{- if .Values.prometheus }}
{{- $name := .Release.Name }}
{{- $scraper := printf "%s-metrics" $name }}
apiVersion: v1
kind: ServiceAccount
{{ include "kube-delegate.metadata" (list . $scraper) }}
---
apiVersion: v1
kind: Secret
{{ include "kube-delegate.metadata" (list . $scraper) }}
  annotations: {kubernetes.io/service-account.name: {{ $scraper }}}
type: kubernetes.io/service-account-token
---
{{ include "kube-delegate.role" (list . "ClusterRole" (printf "%s:%s" .Release.Namespace $scraper) $scraper "- {nonResourceURLs: [/metrics], verbs: [get]}") }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "kube-delegate.metadata" (list . $name) }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: {{ quote $name }}}
  endpoints:
    - port: https
      scheme: https
      authorization:
        credentials: {name: {{ $scraper }}, key: token}
      tlsConfig:
        ca:
          secret: {name: {{ $name }}-tls, key: ca.crt}
        serverName: {{ $name }}.{{ .Release.Namespace }}.svc
{{- if .Values.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "kube-delegate.metadata" (list . $name) }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {app.kubernetes.io/name: {{ quote $name }}, grafana_dashboard: "1"}
data:
  kube-delegate.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
{{- end }}
