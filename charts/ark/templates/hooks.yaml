{{- /*
What Helm cannot do itself: update the CRDs, label the namespace, and stop the server before its runs lose their
rights. See src/install/hook.rs.

`helm template` prints hooks like any other object, and whoever applies its output runs them all at once. It cannot
look anything up, which tells it from a release. It gets no Job that stops the server, and no rights to.
*/}}
{{- $isRelease := not (empty (lookup "v1" "Namespace" "" "kube-system")) }}
{{- $annotations := dict "helm.sh/hook" ($isRelease | ternary "pre-install,pre-upgrade,pre-delete" "pre-install,pre-upgrade") "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- range include "ark.read" (list $ "files/hook-rbac.yaml") | fromJsonArray }}
  {{- $_ := set .metadata "annotations" $annotations }}
  {{- if and (eq .kind "Role") (not $isRelease) }}
    {{- $_ := set . "rules" (slice .rules 0 1) }}
  {{- end }}
  {{- include "ark.print" (list $ .) }}
{{- end }}

{{- /* The server's rules about other pods are meant for its replicas, and could leave a hook no node. */}}
{{- $settings := set (omit .Values.server "affinity") "affinity" (pick .Values.server.affinity "nodeAffinity") }}
{{- $prepare := concat (list "prepare") (.Values.podSecurity.labelNamespace | ternary (list "--label-namespace") list) }}
{{- $jobs := dict "pre-install,pre-upgrade" $prepare }}
{{- if $isRelease }}
  {{- $_ := set $jobs "pre-delete" (list "stop") }}
{{- end }}
{{- range $events, $args := $jobs }}
  {{- $job := include "ark.read" (list $ "files/hook-job.yaml") | fromJsonArray | first }}
  {{- $container := first $job.spec.template.spec.containers }}
  {{- $_ := set $job.metadata.annotations "helm.sh/hook" $events }}
  {{- $_ := set $container "image" (include "ark.image" $) }}
  {{- $_ := set $container "args" $args }}
  {{- include "ark.pod" (list $ $job.spec.template $settings dict) }}
  {{- /* A Job cannot be changed, and `kubectl apply` does not delete the last one first. */}}
  {{- $suffix := $isRelease | ternary "" (printf "-%s" (toJson $job | sha256sum | trunc 8)) }}
  {{- $_ := set $job.metadata "name" (printf "ark-hook-%s%s" (first $args) $suffix) }}
  {{- include "ark.print" (list $ $job) }}
{{- end }}
