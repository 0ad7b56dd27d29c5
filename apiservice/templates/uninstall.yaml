{{- if ne .Values.store "memory" }}
# The server makes this Lease, and its policy refuses to delete it while the database has the only copy of a group.
# Helm deletes a hook's object before it touches the release, so an uninstall that is refused changes nothing.
apiVersion: coordination.k8s.io/v1
kind: Lease
{{ include "kube-delegate.metadata" (list . (printf "%s-database" .Release.Name)) }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
