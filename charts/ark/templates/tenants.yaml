{{- /* A cluster lists its kinds. `helm template` lists none, and gets the policy. */}}
{{- $served := .Capabilities.APIVersions }}
{{- $hasPolicies := or ($served.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy") (not ($served.Has "apps/v1/Deployment")) }}
{{- if and .Values.tenants (not $hasPolicies) }}
  {{- fail "tenants need ValidatingAdmissionPolicies, which take Kubernetes 1.30; upgrade the cluster, or remove the value `tenants`" }}
{{- end }}
{{- range include "ark.read" (list $ "manifests/tenants.yaml") | fromJsonArray }}
  {{- if or $hasPolicies (eq .kind "ClusterRole") }}
    {{- include "ark.print" (list $ .) }}
  {{- end }}
{{- end }}

{{- range $name, $spec := .Values.tenants }}
  {{- $metadata := dict "name" $name "namespace" $.Release.Namespace }}
  {{- include "ark.print" (list $ (dict "apiVersion" "ark.heptio.com/v1" "kind" "Tenant" "metadata" $metadata "spec" $spec)) }}
{{- end }}
