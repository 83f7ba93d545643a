{{- $objects := dict }}
{{- $operator := "monitoring.coreos.com/v1" }}

{{- $selector := dict "matchLabels" (dict "ark.heptio.com/component" "server") }}
{{- $spec := dict "selector" $selector "podMetricsEndpoints" (list (dict "port" "metrics")) }}
{{- $_ := set $objects "podMonitor" (dict "apiVersion" $operator "kind" "PodMonitor" "spec" $spec) }}

{{- $spec := include "ark.read" (list $ "manifests/monitoring/alerts.yaml") | fromJsonArray | first }}
{{- $_ := set $objects "prometheusRule" (dict "apiVersion" $operator "kind" "PrometheusRule" "spec" $spec) }}

{{- $data := dict "ark.json" (.Files.Get "manifests/monitoring/dashboard.json") }}
{{- $_ := set $objects "dashboard" (dict "apiVersion" "v1" "kind" "ConfigMap" "data" $data) }}

{{- range $key, $object := $objects }}
  {{- $settings := get $.Values.monitoring $key }}
  {{- if $settings.enabled }}
    {{- $name := eq $key "dashboard" | ternary "ark-dashboard" "ark" }}
    {{- $_ := set $object "metadata" (dict "name" $name "namespace" $.Release.Namespace "labels" (deepCopy $settings.labels)) }}
    {{- include "ark.print" (list $ $object) }}
  {{- end }}
{{- end }}
