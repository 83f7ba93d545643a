{{- /*
What Helm cannot do itself: update the CRDs, label the namespace, and stop the server before its runs lose their
rights. See src/install/hook.rs.
*/}}
{{- $annotations := dict "helm.sh/hook" "pre-install,pre-upgrade,pre-delete" "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- range include "ark.read" (list $ "files/hook-rbac.yaml") | fromJsonArray }}
  {{- $_ := set .metadata "annotations" $annotations }}
  {{- include "ark.print" (list $ .) }}
{{- end }}

{{- /* The server's rules about other pods are meant for its replicas, and could leave a hook no node. */}}
{{- $settings := set (omit .Values.server "affinity") "affinity" (pick .Values.server.affinity "nodeAffinity") }}
{{- $prepare := concat (list "prepare") (.Values.podSecurity.labelNamespace | ternary (list "--label-namespace") list) }}
{{- range $events, $args := dict "pre-install,pre-upgrade" $prepare "pre-delete" (list "stop") }}
  {{- $job := include "ark.read" (list $ "files/hook-job.yaml") | fromJsonArray | first }}
  {{- $container := first $job.spec.template.spec.containers }}
  {{- $_ := set $job.metadata "name" (printf "ark-hook-%s" (first $args)) }}
  {{- $_ := set $job.metadata.annotations "helm.sh/hook" $events }}
  {{- $_ := set $container "image" (include "ark.image" $) }}
  {{- $_ := set $container "args" $args }}
  {{- include "ark.pod" (list $ $job.spec.template $settings dict) }}
  {{- include "ark.print" (list $ $job) }}
{{- end }}
