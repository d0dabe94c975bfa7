{{- define "topo.networkRules" -}}
policyTypes: [Ingress, Egress]
ingress:
  - ports: [{port: http}]
    {{- with .Values.networkPolicy.ingressFrom }}
    from: {{ toJson . }}
    {{- end }}
# The API server and kubelet are reached by their IP addresses, so no DNS is needed.
egress:
  - ports:
      {{- range .Values.networkPolicy.egressPorts | default (list 443 6443 10250) }}
      - {port: {{ . }}}
      {{- end }}
{{- end }}

{{- if (.Values.networkPolicy).enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "topo.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "topo.selector" . | nindent 6 }}
  {{- include "topo.networkRules" . | nindent 2 }}
{{- end }}
