{{- /*
Variables that tell a token's own changes of labels and annotations from those of other people's mutating webhooks.
Takes an expression for our field manager's name, and follows topo.changedKeys.

The API server enters each field that a request sets in managedFields, and only then calls the mutating webhooks. So
a key that was set, and that our entry does not list, is theirs. That shows nothing if the request gave another name,
if the object has no managedFields, or if our entry may have been merged into `ancient-changes`.
*/}}
{{- define "topo.ownChanges" -}}
- {name: manager, expression: {{ quote . }}}
- {name: entries, expression: 'variables.new.metadata.?managedFields.orValue([])'}
{{- range $field := list "labels" "annotations" }}
- name: own{{ title $field }}
  expression: >-
    variables.{{ $field }}.filter(key, !(key in variables.new.metadata.?{{ $field }}.orValue({})) ||
    variables.entries.size() == 0 || request.?options.?fieldManager.orValue("") != variables.manager ||
    variables.entries.exists(entry, entry.?manager.orValue("") in [variables.manager, "ancient-changes"] &&
    ("f:" + key) in entry.?fieldsV1[?"f:metadata"][?"f:{{ $field }}"].orValue({})))
{{- end }}
{{- /*
The API server itself edits another manager's entry when we change a key that it lists, or remove a map's last key.
It merges the oldest entries of updates when there are more than ten. A write of the status cannot set managedFields at all.
*/}}
- name: otherEntries
  expression: variables.old.metadata.?managedFields.orValue([]).filter(entry, entry.?manager.orValue("") != variables.manager)
- {name: isCrowded, expression: 'variables.otherEntries.filter(entry, entry.operation == "Update").size() >= 8'}
- name: editableEntries
  expression: >-
    variables.otherEntries.filter(entry, request.?subResource.orValue("") != "" ||
    (variables.isCrowded && entry.operation == "Update")
    {{- range $field := list "labels" "annotations" }} ||
    (entry.?fieldsV1[?"f:metadata"][?"f:{{ $field }}"].hasValue() && variables.own{{ title $field }}.exists(key,
    !has(variables.new.metadata.{{ $field }}) || ("f:" + key) in entry.fieldsV1["f:metadata"]["f:{{ $field }}"]))
    {{- end }})
{{- end }}

{{- define "topo.keepsManagedFields" -}}
variables.otherEntries.all(entry, entry in variables.entries || entry in variables.editableEntries) &&
variables.entries.all(entry, entry.?manager.orValue("") == variables.manager || entry in variables.otherEntries ||
variables.editableEntries.exists(before, before.?manager == entry.?manager) ||
(variables.isCrowded && entry.?manager.orValue("") == "ancient-changes"))
{{- end }}

{{- define "topo.onlyOurLabels" -}}
variables.new.spec == variables.old.spec &&
variables.metadata.all(key, key in ["labels", "annotations", "managedFields", "resourceVersion"]) &&
variables.ownAnnotations.size() == 0 &&
variables.ownLabels.all(key, key.startsWith("blocks.topo-updater.io/") || key == "topo-updater.io/shelved")
{{- end }}

{{- if and (.Values.webhook).enabled .Values.admissionPolicy.enabled }}
{{- $name := include "topo.webhook.name" . }}
{{- $metadata := include "topo.webhook.clusterMetadata" . | fromYaml }}
{{- $janitor := merge (dict "name" (printf "%s-janitor" $name)) $metadata }}
{{- $guard := merge (dict "name" (printf "%s-labels" $name)) $metadata }}
{{- $selectors := merge (dict "name" (printf "%s-selectors" $name)) $metadata }}
{{- $account := printf "system:serviceaccount:%s:%s" .Release.Namespace $name }}
# RBAC cannot limit a token to some fields.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{ toJson $metadata }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [events, secrets], operations: [CREATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [UPDATE]}
      - {apiGroups: [topology.node.k8s.io], apiVersions: ["*"], resources: [noderesourcetopologies], operations: [UPDATE]}
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
        operations: [UPDATE]
  matchConditions:
    # The uninstall's account is confined likewise, except that its pod may change its own images.
    - name: sent-by-the-webhook
      expression: >-
        request.userInfo.username == "{{ $account }}" || (request.userInfo.username == "{{ $account }}-uninstall" &&
        !(request.?namespace.orValue("") == "{{ .Release.Namespace }}" &&
        request.?name.orValue("") in request.userInfo.?extra[?"authentication.kubernetes.io/pod-name"].orValue([])))
  variables:
    {{- include "topo.changedKeys" (dict "metadata" "?metadata" "labels" "metadata.?labels" "annotations" "metadata.?annotations" "status" "?status") | nindent 4 }}
    {{- include "topo.ownChanges" "request.resource.resource == 'pods' ? 'topo-updater' : 'topo-updater-webhook'" | nindent 4 }}
  validations:
    - message: of a pod, the webhook may change only its own labels
      reason: Forbidden
      expression: >-
        request.resource.resource != "pods" || (
        {{- include "topo.onlyOurLabels" . | nindent 8 }})
    - message: of a pod's status, the webhook may change only nominatedNodeName
      reason: Forbidden
      expression: request.resource.resource != "pods" || variables.status.all(key, key == "nominatedNodeName")
    # A pod may be bound just before we take its nomination back.
    - message: of a bound pod's status, the webhook may only remove nominatedNodeName
      reason: Forbidden
      expression: >-
        request.resource.resource != "pods" || variables.old.spec.?nodeName.orValue("") == "" ||
        variables.status.all(key, key == "nominatedNodeName" && !(key in variables.new.status))
    - message: of a node's object, the webhook may change only the annotation topo-updater.io/in-flight
      reason: Forbidden
      expression: >-
        request.resource.resource != "noderesourcetopologies" || (
        variables.new.?zones == variables.old.?zones &&
        variables.new.?attributes == variables.old.?attributes &&
        variables.new.?topologyPolicies == variables.old.?topologyPolicies &&
        variables.metadata.all(key, key in ["labels", "annotations", "managedFields", "resourceVersion"]) &&
        variables.ownLabels.size() == 0 &&
        variables.ownAnnotations.all(key, key == "topo-updater.io/in-flight"))
    - message: the webhook may not change what managedFields says of other programs
      reason: Forbidden
      expression: >-
        !(request.resource.resource in ["pods", "noderesourcetopologies"]) || (
        {{- include "topo.keepsManagedFields" . | nindent 8 }})
    - message: the webhook may create Events only about waiting pods
      reason: Forbidden
      expression: >-
        request.resource.resource != "events" ||
        (variables.new.involvedObject.kind == "Pod" &&
        variables.new.?reason.orValue("") in ["WaitingForZone", "FitsNoZone", "LabelRefused", "RunsSplit", "WrongAlignment", "Audit"])
    - message: the webhook may write only its own Secret, of the type Opaque
      reason: Forbidden
      expression: >-
        request.resource.resource != "secrets" ||
        (variables.new.metadata.name == "{{ $name }}" && variables.new.?type.orValue("Opaque") == "Opaque")
    - message: of its configurations, the webhook may change only caBundle and the Service's path
      reason: Forbidden
      expression: >-
        !request.resource.resource.endsWith("webhookconfigurations") || (
        variables.metadata.all(key, key in ["generation", "managedFields", "resourceVersion"]) &&
        variables.new.webhooks.size() == variables.old.webhooks.size() &&
        variables.new.webhooks.size() <= 2 &&
        [0, 1].filter(at, at < variables.new.webhooks.size()).map(at,
        [variables.new.webhooks[at], variables.old.webhooks[at]]).all(both,
        both[0].size() == both[1].size() &&
        both[0].all(key, key == "clientConfig" || both[0][key] == both[1][key]) &&
        ["namespace", "name", "port"].all(key,
        both[0].clientConfig.?service[?key] == both[1].clientConfig.?service[?key]) &&
        both[0].clientConfig.?url == both[1].clientConfig.?url))
---
# A label keeps other tenants' pods off a node. This policy sees every write of a pod, so it must fail open.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{ toJson $guard }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [CREATE, UPDATE]}
      # A newer API server copies a Binding's labels to the pod.
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings], operations: [CREATE]}
  matchConditions:
    - {name: not-sent-by-the-webhook, expression: 'request.userInfo.username != "{{ $account }}"'}
  validations:
    - message: only topo-updater's webhook may add a label under blocks.topo-updater.io/
      reason: Forbidden
      expression: >-
        (oldObject == null && request.kind.kind == "Pod") || object.metadata.?labels.orValue({}).all(key,
        !key.startsWith("blocks.topo-updater.io/") || (oldObject != null && key in oldObject.metadata.?labels.orValue({})))
    # On a pod that has a node, this one keeps the replicas from being scheduled.
    - message: only topo-updater's webhook may add the label topo-updater.io/shelved
      reason: Forbidden
      expression: >-
        !("topo-updater.io/shelved" in object.metadata.?labels.orValue({})) ||
        (oldObject != null && "topo-updater.io/shelved" in oldObject.metadata.?labels.orValue({}))
---
# A controller replaces each pod that stops matching its selector, and leaves the old pod running. So a selector that
# names a label which we add and remove would make pods without end. A workload that has one can still be scaled down.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{ toJson $selectors }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [apps], apiVersions: [v1], resources: [daemonsets, deployments, replicasets, statefulsets], operations: [CREATE]}
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [replicationcontrollers], operations: [CREATE, UPDATE]}
  variables:
    - {name: selector, expression: 'dyn(object).spec.?selector.orValue({})'}
    - name: keys
      expression: >-
        request.kind.kind == "ReplicationController" ? variables.selector.map(key, key) :
        variables.selector.?matchLabels.orValue({}).map(key, key) +
        variables.selector.?matchExpressions.orValue([]).map(requirement, requirement.key)
  validations:
    - message: >-
        topo-updater's webhook adds and removes the labels under blocks.topo-updater.io/ and topo-updater.io/shelved,
        so this workload would make pods without end; take them out of its selector and its template
      reason: Forbidden
      expression: >-
        (oldObject != null && dyn(oldObject).spec.?selector.orValue({}) == variables.selector) ||
        !variables.keys.exists(key, key.startsWith("blocks.topo-updater.io/") || key == "topo-updater.io/shelved")
---
# The daemon removes the labels that a dead webhook has left on its node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{ toJson $janitor }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  {{- include "topo.sentByUs" . | nindent 2 }}
  variables:
    {{- include "topo.changedKeys" (dict "metadata" "?metadata" "labels" "metadata.?labels" "annotations" "metadata.?annotations") | nindent 4 }}
    {{- include "topo.ownChanges" "'topo-updater'" | nindent 4 }}
  validations:
    - message: topo-updater may change only the pods of the node that its pod runs on
      reason: Forbidden
      expression: >-
        variables.old.spec.?nodeName.orValue("") in
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
    - message: of a pod, topo-updater may only remove the webhook's labels
      reason: Forbidden
      expression: >-
        {{- include "topo.onlyOurLabels" . | nindent 8 }} &&
        variables.ownLabels.all(key, !(key in variables.new.metadata.?labels.orValue({})))
    - message: topo-updater may not change what managedFields says of other programs
      reason: Forbidden
      expression: >-
        {{- include "topo.keepsManagedFields" . | nindent 8 }}
{{- range list $metadata $guard $selectors $janitor }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{ toJson . }}
spec:
  policyName: {{ .name }}
  validationActions: [Deny]
{{- end }}
---
# It comes only with the policy above, without which each node could change any pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ toJson $janitor }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ toJson $janitor }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $janitor.name }}}
{{ include "topo.subjects" . }}
{{- end }}
