{{- if (.Values.networkPolicy).enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "topo.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "topo.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: http}]
      {{- with .Values.networkPolicy.ingressFrom }}
      from: {{ toJson . }}
      {{- end }}
  # The daemon reaches both by their IP addresses, so it needs no DNS.
  egress:
    - ports:
        {{- range .Values.networkPolicy.egressPorts | default (list 443 6443 10250) }}
        - {port: {{ . }}}
        {{- end }}
{{- end }}
