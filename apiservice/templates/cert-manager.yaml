{{- if eq .Values.certificate "cert-manager" }}
{{- $name := .Release.Name }}
# A long-lived CA signs the serving certificate, so that a renewal leaves caBundle as it is.
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "kube-delegate.metadata" (list . (printf "%s-root" $name)) }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "kube-delegate.metadata" (list . (printf "%s-ca" $name)) }}
spec:
  isCA: true
  commonName: kube-delegate-ca
  duration: 87600h
  privateKey: {rotationPolicy: Never}
  secretName: {{ $name }}-ca
  issuerRef: {name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "kube-delegate.metadata" (list . (printf "%s-ca" $name)) }}
spec:
  ca: {secretName: {{ $name }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "kube-delegate.metadata" (list . $name) }}
spec:
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  secretName: {{ $name }}-tls
  issuerRef: {name: {{ $name }}-ca}
{{- range $apiService, $served := include "kube-delegate.apiServices" . | fromJson }}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
{{ include "kube-delegate.clusterMetadata" (list $ $apiService) }}
  annotations: {cert-manager.io/inject-ca-from: {{ $.Release.Namespace }}/{{ $name }}}
spec:
  group: {{ quote $served.group }}
  version: {{ quote $served.version }}
  groupPriorityMinimum: 1000
  versionPriority: 100
  service: {namespace: {{ quote $.Release.Namespace }}, name: {{ quote $name }}, port: 443}
{{- end }}
{{- end }}
