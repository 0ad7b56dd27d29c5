{{- if .Values.backup.schedule }}
{{- $name := printf "%s-backups" .Release.Name }}
{{ include "kube-delegate.claim" (list . $name .Values.backup.volumeSize) }}
---
apiVersion: batch/v1
kind: CronJob
{{ include "kube-delegate.metadata" (list . $name) }}
spec:
  schedule: {{ quote .Values.backup.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: 21600
      template:
        metadata:
          # With the server's label, the Service would lead to it.
          labels: {app.kubernetes.io/name: {{ $name }}}
        spec:
          {{- include "kube-delegate.pod" . | nindent 10 }}
          restartPolicy: Never
          automountServiceAccountToken: false
          {{- if eq .Values.store "sqlite" }}
          # The volume is attached to one node, and SQLite shares memory with the server.
          affinity:
            podAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels: {app.kubernetes.io/name: {{ quote .Release.Name }}}
          {{- else if .Values.affinity }}
          affinity: {{ toJson .Values.affinity }}
          {{- end }}
          containers:
            - name: backup
              {{- include "kube-delegate.container" . | nindent 14 }}
              args:
                - backup
                - --to-dir=/var/backups/kube-delegate
                - --keep={{ .Values.backup.keep }}
                {{- include "kube-delegate.storeArgs" . | indent 16 }}
              resources:
                requests: {cpu: 100m, memory: 256Mi}
              volumeMounts:
                {{- include "kube-delegate.mounts" . | nindent 16 }}
                - {name: backups, mountPath: /var/backups/kube-delegate}
          volumes:
            {{- include "kube-delegate.volumes" . | nindent 12 }}
            - name: backups
              persistentVolumeClaim: {claimName: {{ $name }}}
{{- end }}
