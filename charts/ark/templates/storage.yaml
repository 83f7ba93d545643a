{{- $credentials := .Values.credentials }}
{{- if and $credentials.contents $credentials.existingSecret }}
  {{- fail "set only one of credentials.contents and credentials.existingSecret" }}
{{- end }}
{{- with $credentials.contents }}
  {{- $metadata := dict "name" "cloud-credentials" "namespace" $.Release.Namespace "labels" (dict "ark.heptio.com/component" "key") }}
  {{- include "ark.print" (list $ (dict "apiVersion" "v1" "kind" "Secret" "metadata" $metadata "data" (dict "cloud" (b64enc .)))) }}
{{- end }}

{{- range $kind, $specs := dict "BackupStorageLocation" .Values.locations "VolumeSnapshotLocation" .Values.snapshotLocations }}
  {{- range $name, $spec := deepCopy $specs }}
    {{- $config := $spec.config | default dict }}
    {{- /* Config values are strings, which YAML and --set do not make of `true`. */}}
    {{- range $key, $value := $config }}{{ $_ := set $config $key (include "ark.text" $value) }}{{ end }}
    {{- $settled := or $spec.credential $config.credentialsFile (eq (get $config "useAmbientIdentity" | lower) "true") (eq (lower $spec.provider) "filesystem") }}
    {{- if and $credentials.existingSecret (not $settled) }}
      {{- $_ := set $spec "credential" (dict "name" $credentials.existingSecret "key" $credentials.existingKey) }}
    {{- end }}
    {{- $encryption := $spec.encryption | default dict }}
    {{- $isChosen := or $encryption.recipients $encryption.disabled (eq (lower $spec.provider) "filesystem") (eq (toString $spec.accessMode) "ReadOnly") $spec.asOf (eq (toString $spec.archiveFormat) "velero") }}
    {{- /* The server refuses backups to a new location that an upgrade adds. */}}
    {{- if and (eq $kind "BackupStorageLocation") (not $isChosen) $.Release.IsInstall }}
      {{- fail (printf "locations.%s needs a choice about encryption, since backups hold Secrets. Make a key with `ark key generate -o ark.key`, and pass the public key that it prints with `--set locations.%s.encryption.recipients={KEY}`. To write backups unencrypted, pass `--set locations.%s.encryption.disabled=true`" $name $name $name) }}
    {{- end }}
    {{- $metadata := dict "name" $name "namespace" $.Release.Namespace }}
    {{- include "ark.print" (list $ (dict "apiVersion" "ark.heptio.com/v1" "kind" $kind "metadata" $metadata "spec" $spec)) }}
  {{- end }}
{{- end }}
