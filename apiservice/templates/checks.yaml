{{- with .Values }}
{{- if not (or .adopt .crds .tokens) }}{{ fail "there is nothing to serve: set adopt, crds or tokens" }}{{ end }}
{{- if and (gt (int .replicas) 1) (ne .store "postgres") }}{{ fail "replicas can share only PostgreSQL: set store=postgres" }}{{ end }}
{{- if and (eq .store "memory") (or .adopt .encrypt .backup.schedule) }}{{ fail "adopt, encrypt and backup need store=sqlite or postgres" }}{{ end }}
{{- if and .adopt (ne .certificate "register") }}{{ fail "adopt needs certificate=register" }}{{ end }}
{{- if and .storeCaSecret (ne .store "postgres") }}{{ fail "storeCaSecret is for store=postgres" }}{{ end }}
{{- if and .alerts (not .prometheus) }}{{ fail "alerts needs prometheus=true" }}{{ end }}
{{- end }}
{{- if not (regexMatch "^[a-z]([-a-z0-9]*[a-z0-9])?$" .Release.Name) }}{{ fail "the release's name must be fit for a Service" }}{{ end }}
