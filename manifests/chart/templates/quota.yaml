{{- if .Values.priorityClassQuota }}
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "topo.metadata" . | nindent 2 }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName | quote }}]}
{{- end }}
