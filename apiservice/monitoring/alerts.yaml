# Prometheus' rules for any number of kube-delegate servers. docs/guides/alerts.md says what to do about each.
groups:
  - name: kube-delegate
    rules:
      - alert: KubeDelegateDown
        expr: count by (namespace, job) (last_over_time(kube_delegate_build_info[1d])) unless count by (namespace, job) (kube_delegate_build_info)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.job }} answers, so no namespace finishes deleting.
      - alert: KubeDelegateDatabaseUnreachable
        expr: kube_delegate_database_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The replica {{ $labels.instance }} cannot reach its database, and answers 503.
      - alert: KubeDelegateDatabaseHeld
        expr: max by (namespace, job) (kube_delegate_database_held) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The database of {{ $labels.job }} may have lost writes, and is not served until someone decides.
      - alert: KubeDelegateDiskAlmostFull
        expr: kube_delegate_database_free_bytes / kube_delegate_database_capacity_bytes < 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The disk of {{ $labels.job }} has {{ $value | humanizePercentage }} left.
      - alert: KubeDelegateHistoryEvicted
        expr: sum by (namespace, job) (increase(kube_delegate_kept_evictions_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: The disk of {{ $labels.job }} is full, so revisions and deleted objects are given up early.
      - alert: KubeDelegateNoRecentBackup
        expr: time() - max by (namespace, job) (kube_delegate_database_last_backup_timestamp_seconds) > 25 * 3600
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: The database of {{ $labels.job }} has not been backed up lately.
      - alert: KubeDelegateAdoptionFailing
        expr: min by (namespace, job, resource) (kube_delegate_adoption_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Something keeps {{ $labels.resource }} from being moved or served.
      - alert: KubeDelegateCrdUnsealed
        expr: >-
          max by (namespace, job, resource) (kube_delegate_adoption_sealed) == 0
          and on (namespace, job, resource) kube_delegate_adoption_phase{phase="Adopted"}
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A kube-apiserver that starts would serve {{ $labels.resource }} from the empty etcd.
      - alert: KubeDelegateWebhookCallsFailing
        expr: sum by (namespace, job, type) (rate(kube_delegate_webhook_failures_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls from {{ $labels.job }} to {{ $labels.type }} webhooks keep failing.
      - alert: KubeDelegateRequestsFailing
        expr: >-
          sum by (namespace, job) (rate(apiserver_request_total{code=~"5..", resource!=""}[5m]) and on (namespace, job) kube_delegate_build_info)
          / sum by (namespace, job) (rate(apiserver_request_total{resource!=""}[5m]) and on (namespace, job) kube_delegate_build_info) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Of the requests to {{ $labels.job }}, {{ $value | humanizePercentage }} fail.
      - alert: KubeDelegateCertificateExpiring
        expr: kube_delegate_serving_certificate_expiration_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The serving certificate of {{ $labels.job }} expires in {{ $value | humanizeDuration }}.
      - alert: KubeDelegateAuditEventsDropped
        expr: sum by (namespace, job, plugin) (increase(apiserver_audit_error_total[15m]) and on (namespace, job) kube_delegate_build_info) > 0
        labels: {severity: warning}
        annotations:
          summary: The audit {{ $labels.plugin }} of {{ $labels.job }} is losing events.
      - alert: KubeDelegateEncryptionKeyMissing
        expr: max by (namespace, job, key) (kube_delegate_encryption_key_missing) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Rows of {{ $labels.job }} need the key {{ $labels.key }}, which its configuration lacks.
      - alert: KubeDelegateEncryptionConfigInvalid
        expr: max by (namespace, job) (kube_delegate_encryption_config_invalid) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The encryption configuration of {{ $labels.job }} is refused, so a new pod would not start.
      - alert: KubeDelegateExpiryFailing
        expr: sum by (namespace, job, resource) (increase(kube_delegate_expiry_failures_total[30m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Some of the {{ $labels.resource }} that have expired cannot be deleted.
