{{- if .Values.flowSchema.enabled }}
  {{- $name := printf "ark-%s" .Release.Namespace }}
  {{- range include "ark.read" (list $ "manifests/examples/flowschema.yaml") | fromJsonArray }}
    {{- $_ := set .metadata "name" $name }}
    {{- with .spec.priorityLevelConfiguration }}{{ $_ := set . "name" $name }}{{ end }}
    {{- include "ark.print" (list $ .) }}
  {{- end }}
{{- end }}
