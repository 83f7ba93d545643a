{{- $templates := dict }}
{{- range $name := list "run" "upkeep" "mover" }}
  {{- $job := include "ark.read" (list $ (printf "jobs/%s.yaml" $name)) | fromJsonArray | first }}
  {{- $pod := $job.spec.template }}
  {{- $settings := $.Values.jobs }}
  {{- /* A mover is pinned to its volume's node, which these could keep it from. */}}
  {{- if eq $name "mover" }}{{ $settings = omit $settings "nodeSelector" "tolerations" "affinity" }}{{ end }}
  {{- include "ark.pod" (list $ $pod $settings (get $settings.resources $name)) }}
  {{- include "ark.extend" (list $pod.spec "volumes" $settings.volumes) }}
  {{- include "ark.extend" (list (first $pod.spec.containers) "volumeMounts" $settings.volumeMounts) }}
  {{- include "ark.extend" (list (first $pod.spec.containers) "env" $settings.env) }}
  {{- $_ := set $templates (printf "%s.yaml" $name) (toYaml $job) }}
{{- end }}
{{- $metadata := dict "name" "ark-job-templates" "namespace" .Release.Namespace "labels" (dict "ark.heptio.com/component" "server") }}
{{- include "ark.print" (list $ (dict "apiVersion" "v1" "kind" "ConfigMap" "metadata" $metadata "data" $templates)) }}

{{- $deployment := include "ark.read" (list $ "manifests/deployment.yaml") | fromJsonArray | first }}
{{- $pod := $deployment.spec.template }}
{{- $container := first $pod.spec.containers }}
{{- $_ := set $deployment.spec "replicas" .Values.server.replicas }}
{{- $_ := set $container "image" (include "ark.image" $) }}
{{- include "ark.pod" (list $ $pod .Values.server .Values.server.resources) }}
{{- range $flag, $value := .Values.server.flags }}
  {{- if kindIs "bool" $value }}
    {{- if $value }}{{ include "ark.extend" (list $container "args" (list (printf "--%s" $flag))) }}{{ end }}
  {{- else }}
    {{- include "ark.extend" (list $container "args" (list (printf "--%s=%s" $flag (include "ark.text" $value)))) }}
  {{- end }}
{{- end }}
{{- /* A mounted ConfigMap follows a change up to a minute late. With a restart, it is in force when Helm returns. */}}
{{- $_ := set $pod.metadata.annotations "checksum/job-templates" (toJson $templates | sha256sum) }}
{{- include "ark.print" (list $ $deployment) }}
