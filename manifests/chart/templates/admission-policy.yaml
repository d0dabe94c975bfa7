{{- if .Values.admissionPolicy.enabled }}
# RBAC cannot say "its own node". A pod's token names its node, and this policy holds it to that.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "topo.clusterMetadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [topology.node.k8s.io], apiVersions: ["*"], resources: [noderesourcetopologies], operations: [CREATE, UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [events], operations: [CREATE]}
  matchConditions:
    - name: sent-by-topo-updater
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}"
  variables:
    - {name: isNode, expression: 'request.resource.resource == "nodes"'}
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
  validations:
    - message: topo-updater may change only the objects of the node that its pod runs on
      reason: Forbidden
      expression: >-
        (request.resource.resource == "events" ? variables.new.involvedObject.name : variables.new.metadata.name) in
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
    - message: of a Node's spec and labels, topo-updater may only remove taints
      reason: Forbidden
      expression: >-
        !variables.isNode || (
        variables.new.metadata.?labels.orValue({}) == variables.old.metadata.?labels.orValue({}) &&
        variables.new.spec.?unschedulable.orValue(false) == variables.old.spec.?unschedulable.orValue(false) &&
        variables.new.spec.?taints.orValue([]).all(taint, taint in variables.old.spec.?taints.orValue([])))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "topo.clusterMetadata" . | nindent 2 }}
spec:
  policyName: {{ .Release.Name }}
  validationActions: [Deny]
{{- end }}
