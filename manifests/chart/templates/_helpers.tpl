{{- define "topo.selector" -}}
app.kubernetes.io/name: topo-updater
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "topo.clusterMetadata" -}}
name: {{ .Release.Name }}
labels:
  {{- include "topo.selector" . | nindent 2 }}
{{- end }}

{{- define "topo.metadata" -}}
namespace: {{ .Release.Namespace }}
{{ include "topo.clusterMetadata" . }}
{{- end }}

{{- define "topo.subjects" -}}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}
{{- end }}
