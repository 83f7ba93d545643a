{{- range $name, $spec := .Values.schedules }}
  {{- $metadata := dict "name" $name "namespace" $.Release.Namespace }}
  {{- include "ark.print" (list $ (dict "apiVersion" "ark.heptio.com/v1" "kind" "Schedule" "metadata" $metadata "spec" $spec)) }}
{{- end }}
