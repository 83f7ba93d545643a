{{- range include "ark.read" (list $ "manifests/rbac.yaml") | fromJsonArray }}
  {{- if and (eq .kind "ServiceAccount") (ne .metadata.name "ark-server") $.Values.serviceAccounts.annotations }}
    {{- $_ := set .metadata "annotations" $.Values.serviceAccounts.annotations }}
  {{- end }}
  {{- include "ark.print" (list $ .) }}
{{- end }}
