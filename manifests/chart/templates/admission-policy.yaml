{{- define "topo.sentByUs" -}}
matchConditions:
  - name: sent-by-topo-updater
    expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "topo.serviceAccount" . }}"
{{- end }}

{{- if .Values.admissionPolicy.enabled }}
{{- if ne (toString .Values.kubelet.mount) "sockets" }}
# `kubectl topo doctor NODE` needs pods/exec, and RBAC cannot limit that to the daemon's container.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "topo.name" . }}-exec
  {{- include "topo.labels" (list .) | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/exec], operations: [CONNECT]}
  matchConditions:
    # The API server cuts a longer name before it appends a pod's random suffix.
    - name: in-our-pod
      expression: request.name.startsWith("{{ include "topo.name" . | printf "%s-" | trunc 58 }}")
  validations:
    - message: this container sees kubelet's credentials; run the command in the container topo-updater
      reason: Forbidden
      expression: '!(object.?container.orValue("") in ["first-copy", "copier"])'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "topo.name" . }}-exec
  {{- include "topo.labels" (list .) | nindent 2 }}
spec:
  policyName: {{ include "topo.name" . }}-exec
  validationActions: [Deny]
---
{{- end }}
# RBAC can limit a token neither to its own node nor to some fields. This policy does both.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "topo.clusterMetadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [topology.node.k8s.io], apiVersions: ["*"], resources: [noderesourcetopologies], operations: [CREATE, UPDATE, DELETE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [events], operations: [CREATE]}
  {{- include "topo.sentByUs" . | nindent 2 }}
  variables:
    - {name: isNode, expression: 'request.resource.resource == "nodes"'}
    {{- include "topo.changedKeys" (dict "metadata" "?metadata" "annotations" "metadata.?annotations" "spec" "?spec" "status" "?status" "capacity" "status.?capacity" "allocatable" "status.?allocatable") | nindent 4 }}
  validations:
    - message: topo-updater may not delete an object
      reason: Forbidden
      expression: request.operation != "DELETE"
    - message: topo-updater may change only the objects of the node that its pod runs on
      reason: Forbidden
      expression: >-
        (request.resource.resource != "events" ? variables.new.metadata.name :
        variables.new.involvedObject.kind == "Pod" ? variables.new.?source.?host.orValue("") : variables.new.involvedObject.name) in
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
    - message: topo-updater may create Events only about its Node, and about refused pods
      reason: Forbidden
      expression: >-
        request.resource.resource != "events" || variables.new.involvedObject.kind == "Node" ||
        (variables.new.involvedObject.kind == "Pod" && variables.new.?reason.orValue("") == "AdmissionExplained")
    - message: of a Node's metadata, topo-updater may change only the annotations under topo-updater.io/
      reason: Forbidden
      expression: >-
        !variables.isNode || (
        variables.metadata.all(key, key in ["annotations", "managedFields", "resourceVersion"]) &&
        variables.annotations.all(key, key.startsWith("topo-updater.io/")))
    - message: of a Node's status, topo-updater may change only extended resources
      reason: Forbidden
      expression: >-
        !variables.isNode || (
        variables.status.all(key, key in ["capacity", "allocatable"]) &&
        (variables.capacity + variables.allocatable).all(name, name.contains("/") && !name.contains("kubernetes.io/")))
    - message: of a Node's spec, topo-updater may only remove its startup taint
      reason: Forbidden
      expression: >-
        !variables.isNode || (
        variables.spec.all(key, key == "taints") &&
        variables.new.spec.?taints.orValue([]).all(taint, taint in variables.old.spec.?taints.orValue([])) &&
        variables.old.spec.?taints.orValue([]).all(taint, taint in variables.new.spec.?taints.orValue([]) ||
        !taint.key.matches("^(node\\.kubernetes\\.io|node\\.cloudprovider\\.kubernetes\\.io|karpenter\\.sh)/")))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "topo.clusterMetadata" . | nindent 2 }}
spec:
  policyName: {{ include "topo.name" . }}
  validationActions: [Deny]
{{- if .Values.mock.enabled }}
---
{{- $fromConfigMap := .Values.admissionPolicy.taintFromConfigMap }}
{{- /* The config's keys match in any case. */}}
{{- $keys := list }}
{{- range $section, $mock := .Values.config }}{{ if eq (lower $section) "mock" }}
{{- range $name, $taint := $mock }}{{ if and $taint (eq (lower $name) "startuptaint") }}
{{- range $field, $key := ternary $taint (dict "key" $taint) (kindIs "map" $taint) }}
{{- if eq (lower $field) "key" }}{{ $keys = append $keys (toString $key) }}{{ end }}
{{- end }}{{ end }}{{ end }}{{ end }}{{ end }}
# A policy whose parameter is missing would refuse everybody's changes of Nodes, not only ours. So the rule for
# the taint's key stands apart, and lets a request pass in that case.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "topo.name" . }}-taint
  {{- include "topo.labels" (list .) | nindent 2 }}
spec:
  failurePolicy: Ignore
  {{- if $fromConfigMap }}
  paramKind: {apiVersion: v1, kind: ConfigMap}
  {{- end }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  {{- include "topo.sentByUs" . | nindent 2 }}
  variables:
    {{- if $fromConfigMap }}
    # CEL cannot parse YAML. This finds the value of each `startupTaint:` and `key:` outside comments.
    - name: configured
      expression: >-
        params.?data[?"config.yaml"].orValue("")
        .findAll(r"""#.*|\b(?i:startupTaint|key)["']?\s*:\s*(#.*\s*)*(&\S+\s+)?["']?[\w./-]+""")
        .filter(found, !found.startsWith("#")).map(found, found.find(r"[\w./-]+$"))
    {{- else }}
    - {name: configured, expression: {{ toJson $keys | quote }}}
    {{- end }}
  validations:
    - message: topo-updater may remove only the startup taint that its config names
      reason: Forbidden
      expression: >-
        oldObject.spec.?taints.orValue([]).all(taint,
        taint in object.spec.?taints.orValue([]) || taint.key in variables.configured)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "topo.name" . }}-taint
  {{- include "topo.labels" (list .) | nindent 2 }}
spec:
  policyName: {{ include "topo.name" . }}-taint
  {{- if $fromConfigMap }}
  paramRef: {namespace: {{ .Release.Namespace }}, name: {{ include "topo.name" . }}, parameterNotFoundAction: Allow}
  {{- end }}
  validationActions: [Deny]
{{- end }}
{{- end }}
