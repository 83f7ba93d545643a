{{/*
The chart has no copy of Ark's objects. It reads the files of manifests/ and jobs/, and changes what the values name.
A helper that says "edits" changes its argument in place and prints nothing.
*/}}

{{/* (list $ PATH): a file's objects, moved to the release's namespace, as a JSON array. */}}
{{- define "ark.read" -}}
  {{- $ := first . -}}
  {{- $objects := list -}}
  {{- range regexSplit "(?m)^---\\r?$" (required (printf "the chart lacks %s" (last .)) ($.Files.Get (last .))) -1 -}}
    {{- with fromYaml . }}{{ $objects = append $objects . }}{{ end -}}
  {{- end -}}
  {{- toJson $objects | replace "heptio-ark" $.Release.Namespace -}}
{{- end -}}

{{/* (list $ OBJECT): the object as a YAML document, with the release's labels. */}}
{{- define "ark.print" -}}
  {{- $ := first . -}}
  {{- $labels := dict "app.kubernetes.io/name" "ark" "app.kubernetes.io/instance" $.Release.Name "app.kubernetes.io/managed-by" $.Release.Service -}}
  {{- printf "\n---\n%s\n" (merge (last .) (dict "metadata" (dict "labels" $labels)) | toYaml) -}}
{{- end -}}

{{- define "ark.image" -}}
  {{- $image := .Values.image -}}
  {{- required "set image.repository to where you pushed Ark's image; `make image` builds it" $image.repository -}}
  {{- if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end -}}
{{- end -}}

{{/* (list $ POD_TEMPLATE SETTINGS RESOURCES): edits a pod template by the values `server` or `jobs`. */}}
{{- define "ark.pod" -}}
  {{- $ := first . -}}
  {{- $pod := index . 1 -}}
  {{- $settings := index . 2 -}}
  {{- $container := first $pod.spec.containers -}}
  {{- $_ := set $container "imagePullPolicy" $.Values.image.pullPolicy -}}
  {{- with index . 3 }}{{ $_ := mergeOverwrite $container.resources . }}{{ end -}}
  {{- with $.Values.imagePullSecrets }}{{ $_ := set $pod.spec "imagePullSecrets" . }}{{ end -}}
  {{- with $settings.nodeSelector }}{{ $_ := merge $pod.spec.nodeSelector . }}{{ end -}}
  {{- range $field := list "tolerations" "affinity" "priorityClassName" -}}
    {{- with get $settings $field }}{{ $_ := set $pod.spec $field . }}{{ end -}}
  {{- end -}}
  {{- /* Selectors depend on Ark's own labels, so those win. Its annotations are only defaults. */ -}}
  {{- with $settings.podLabels }}{{ $_ := merge $pod.metadata (dict "labels" (deepCopy .)) }}{{ end -}}
  {{- with $settings.podAnnotations }}{{ $_ := mergeOverwrite $pod.metadata (dict "annotations" (deepCopy .)) }}{{ end -}}
{{- end -}}

{{/* (list MAP KEY ITEMS): edits a map by adding items to one of its lists. */}}
{{- define "ark.extend" -}}
  {{- $map := first . -}}
  {{- $key := index . 1 -}}
  {{- with last . }}{{ $_ := set $map $key (concat (get $map $key | default list) .) }}{{ end -}}
{{- end -}}

{{/* A value as text. `toString` would write a large number as 1e+06. */}}
{{- define "ark.text" -}}
  {{- if kindIs "string" . }}{{ . }}{{ else if kindIs "slice" . }}{{ join "," . }}{{ else }}{{ toJson . }}{{ end -}}
{{- end -}}
