{{- $name := .Release.Name }}
{{- $crds := include "kube-delegate.crds" . | fromJson }}
{{- $registers := eq .Values.certificate "register" }}
apiVersion: apps/v1
kind: Deployment
{{ include "kube-delegate.metadata" (list . $name) }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if ne .Values.store "postgres" }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {{ ternary "{maxSurge: 0, maxUnavailable: 1}" "{maxSurge: 25%, maxUnavailable: 25%}" .Values.hostNetwork }}
    {{- end }}
  selector:
    matchLabels: {app.kubernetes.io/name: {{ quote $name }}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: {{ quote $name }}}
      # CRDs are read only at start.
      annotations: {kube-delegate/checksum: {{ toJson $crds | sha256sum | quote }}}
    spec:
      {{- include "kube-delegate.pod" . | nindent 6 }}
      serviceAccountName: {{ quote $name }}
      priorityClassName: {{ include "kube-delegate.priorityClass" . | quote }}
      terminationGracePeriodSeconds: 70
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      {{- if gt (int .Values.replicas) 1 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: {{ quote $name }}}
      {{- end }}
      containers:
        - name: server
          {{- include "kube-delegate.container" . | nindent 10 }}
          args:
            - serve
            - --secure-port={{ .Values.port }}
            - --shutdown-delay-duration=5s
            {{- if or $registers (ne .Values.store "memory") }}
            - --service-name={{ $name }}
            - --service-namespace={{ .Release.Namespace }}
            {{- end }}
            {{- if $registers }}
            - --register
            {{- else }}
            - --tls-cert-file=/etc/kube-delegate/tls/tls.crt
            - --tls-private-key-file=/etc/kube-delegate/tls/tls.key
            {{- end }}
            {{- include "kube-delegate.storeArgs" . | indent 12 }}
            {{- with .Values.storeSecret }}
            - {{ printf "--store-secret=%s" . | quote }}
            {{- end }}
            {{- if .Values.encrypt }}
            - --encryption-provider-config=/etc/kube-delegate/encryption/config.yaml
            {{- end }}
            {{- range .Values.adopt }}
            - --adopt={{ . }}
            {{- end }}
            {{- if $crds }}
            - --crd=/etc/kube-delegate/crds
            {{- end }}
            {{- if .Values.tokens }}
            - --tokens=true
            {{- end }}
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: https, containerPort: {{ .Values.port }}}
          startupProbe:
            httpGet: {scheme: HTTPS, port: https, path: /livez}
            periodSeconds: 2
            failureThreshold: 300
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /livez}
            periodSeconds: 10
            failureThreshold: 6
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /readyz}
            periodSeconds: 2
            failureThreshold: 2
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            {{- include "kube-delegate.mounts" . | nindent 12 }}
            {{- if not $registers }}
            - {name: tls, mountPath: /etc/kube-delegate/tls}
            {{- end }}
            {{- if $crds }}
            - {name: crds, mountPath: /etc/kube-delegate/crds}
            {{- end }}
            {{- if .Values.encrypt }}
            - {name: encryption, mountPath: /etc/kube-delegate/encryption}
            {{- end }}
      volumes:
        {{- include "kube-delegate.volumes" . | nindent 8 }}
        {{- if not $registers }}
        - name: tls
          secret: {secretName: {{ $name }}-tls}
        {{- end }}
        {{- if $crds }}
        - name: crds
          projected:
            sources:
              {{- range keys $crds | sortAlpha }}
              - configMap: {name: {{ printf "%s.%s" $name . | quote }}}
              {{- end }}
        {{- end }}
        {{- if .Values.encrypt }}
        - name: encryption
          secret: {secretName: {{ $name }}-encryption}
        {{- end }}
---
apiVersion: v1
kind: Service
{{ include "kube-delegate.metadata" (list . $name) }}
spec:
  selector: {app.kubernetes.io/name: {{ quote $name }}}
  ports:
    - {name: https, port: 443, targetPort: https}
{{- range $crdName, $crd := $crds }}
---
apiVersion: v1
kind: ConfigMap
{{ include "kube-delegate.metadata" (list $ (printf "%s.%s" $name $crdName)) }}
data:
  {{ printf "%s.json" $crdName | quote }}: {{ toJson $crd | toJson }}
{{- end }}
{{- if eq .Values.store "sqlite" }}
---
{{ include "kube-delegate.claim" (list . $name .Values.volumeSize) }}
{{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "kube-delegate.metadata" (list . $name) }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: {{ quote $name }}}
{{- end }}
{{- if not .Values.priorityClassName }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
{{ include "kube-delegate.clusterMetadata" (list . (include "kube-delegate.priorityClass" .)) }}
  {{- /* The server refuses its deletion, which would fail an upgrade to another class. */}}
  annotations: {helm.sh/resource-policy: keep}
value: 1000000000
description: While this server is down, no namespace finishes deleting.
{{- end }}
