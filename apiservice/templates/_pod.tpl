{{/* What the server's pod and a backup's have in common. */}}
{{- define "kube-delegate.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- if .Values.hostNetwork }}
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "kube-delegate.container" -}}
image: {{ required "build the Containerfile, push it, and set image" .Values.image | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- if eq .Values.store "postgres" }}
env:
  - {name: KUBE_DELEGATE_STORE, value: "url-file:/etc/kube-delegate/store/url"}
  {{- if .Values.storeCaSecret }}
  - {name: PGSSLROOTCERT, value: /etc/kube-delegate/store-ca/ca.crt}
  {{- end }}
{{- end }}
{{- end }}

{{- define "kube-delegate.storeArgs" -}}
{{- if eq .Values.store "sqlite" }}
- --store=sqlite:/var/lib/kube-delegate/store.db
{{- else if eq .Values.store "memory" }}
- --store=memory
{{- end }}
{{- end }}

{{- define "kube-delegate.mounts" -}}
- {name: tmp, mountPath: /tmp}
{{- if eq .Values.store "sqlite" }}
- {name: data, mountPath: /var/lib/kube-delegate}
{{- else if eq .Values.store "postgres" }}
- {name: store, mountPath: /etc/kube-delegate/store}
{{- if .Values.storeCaSecret }}
- {name: store-ca, mountPath: /etc/kube-delegate/store-ca}
{{- end }}
{{- end }}
{{- range .Values.extraVolumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "kube-delegate.volumes" -}}
- {name: tmp, emptyDir: {}}
{{- if eq .Values.store "sqlite" }}
- name: data
  persistentVolumeClaim: {claimName: {{ .Release.Name | quote }}}
{{- else if eq .Values.store "postgres" }}
- name: store
  secret: {secretName: {{ .Values.storeSecret | default (printf "%s-store" .Release.Name) | quote }}}
{{- with .Values.storeCaSecret }}
- name: store-ca
  secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
{{- end }}
{{- end }}
{{- range .Values.extraVolumes }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* It takes the root, a name and a size. Neither an uninstall nor a change of store deletes it. */}}
{{- define "kube-delegate.claim" -}}
apiVersion: v1
kind: PersistentVolumeClaim
{{ include "kube-delegate.metadata" . }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: {{ index . 2 | quote }}}
  {{- with (index . 0).Values.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
