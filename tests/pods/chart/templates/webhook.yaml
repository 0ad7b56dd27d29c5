apiVersion: v1
kind: Secret
metadata:
  name: webhook
data:
  tls.crt: {{ .Values.tls.cert | b64enc | quote }}
  tls.key: {{ .Values.tls.key | b64enc | quote }}
---
apiVersion: v1
kind: Service
metadata:
  name: webhook
spec:
  selector: {app: operator}
  ports:
    - {port: 443, targetPort: 9443}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: widgets
webhooks:
  - name: size.shop.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 30
    clientConfig:
      caBundle: {{ .Values.tls.ca | b64enc | quote }}
      service: {namespace: {{ .Release.Namespace | quote }}, name: webhook, path: /size}
    rules:
      - {apiGroups: [shop.example.com], apiVersions: [v1], resources: [widgets], operations: [CREATE, UPDATE]}
