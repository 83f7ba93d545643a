{{- range include "ark.read" (list $ "manifests/rbac.yaml") | fromJsonArray }}
  {{- if and (eq .kind "ServiceAccount") (ne .metadata.name "ark-server") $.Values.serviceAccounts.annotations }}
    {{- $_ := set .metadata "annotations" $.Values.serviceAccounts.annotations }}
  {{- end }}
  {{- include "ark.print" (list $ .) }}
{{- end }}
{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
  {{- include "ark.print" (list $ (include "ark.read" (list $ "manifests/openshift/scc.yaml") | fromJsonArray | first)) }}
{{- end }}
