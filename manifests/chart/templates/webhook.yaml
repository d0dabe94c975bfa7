{{- /* A Service's name holds 63 characters. */}}
{{- define "topo.webhook.name" -}}
{{ include "topo.name" . | trunc 45 | trimSuffix "-" }}-webhook
{{- end }}

{{- /*
Not empty while the old daemons must stay. A replica of 0.2.0 does not wait for a daemon that is being replaced, and
lets kubelet refuse the waiting pods. Only such a replica has /readyz as its readiness probe.
*/}}
{{- define "topo.holdsDaemons" -}}
{{- if .Values.holdDaemons }}true{{ else if (.Values.webhook).enabled }}
{{- $selector := include "topo.webhook.selector" . | fromYaml }}
{{- range (lookup "apps/v1" "ReplicaSet" .Release.Namespace "").items }}
{{- $labels := pick (.spec.selector.matchLabels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/instance" }}
{{- $probe := dig "readinessProbe" "httpGet" "path" "" (first .spec.template.spec.containers) }}
{{- if and .status.readyReplicas (deepEqual $labels $selector) (eq $probe "/readyz") }}true{{ end }}
{{- end }}
{{- end }}
{{- end }}

{{- /* Another name than the daemon's, so that no selector of the DaemonSet's pods takes these. */}}
{{- define "topo.webhook.selector" -}}
app.kubernetes.io/name: topo-updater-webhook
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "topo.webhook.clusterMetadata" -}}
name: {{ include "topo.webhook.name" . }}
labels: {{ merge (include "topo.webhook.selector" . | fromYaml) (include "topo.labels" (list .) | fromYaml).labels | toJson }}
{{- end }}

{{- /*
AKS edits the namespaceSelector of a configuration that has not opted out, and Helm 4 then fails with a conflict.
Argo CD applies a later wave once the Deployment has rolled out. Until then, replicas of 0.2.0 keep their public paths.
*/}}
{{- define "topo.webhook.configurationMetadata" -}}
{{ include "topo.webhook.clusterMetadata" . }}
annotations:
  admissions.enforcer/disabled: "true"
  argocd.argoproj.io/sync-wave: "1"
{{- end }}

{{- /*
The fields that all three webhooks share. Takes the root, the configuration's kind, and the webhook's name and public path.

A replica fills in caBundle and a secret path, so a manifest that names either would differ from the cluster for ever.
But replicas of 0.2.0 know only the public path, so it stays for as long as the cluster has it.
*/}}
{{- define "topo.webhook.common" -}}
{{- $root := first . }}
{{- $name := include "topo.webhook.name" $root }}
{{- $live := dict }}
{{- range (lookup "admissionregistration.k8s.io/v1" (index . 1) "" $name).webhooks }}
{{- if eq .name (index $ 2) }}{{ $live = . }}{{ end }}
{{- end }}
{{- $service := dict "namespace" $root.Release.Namespace "name" $name }}
{{- if or $root.Values.webhook.startWithPublicPaths (eq (dig "clientConfig" "service" "path" "" $live) (last .)) }}
{{- $_ := set $service "path" (last .) }}
{{- end }}
{{- $selector := $root.Values.webhook.namespaceSelector | default dict -}}
name: {{ index . 2 }}
clientConfig:
  service: {{ toJson $service }}
admissionReviewVersions: [v1]
sideEffects: NoneOnDryRun
failurePolicy: Ignore
namespaceSelector:
  {{- with $selector.matchLabels }}
  matchLabels: {{ toJson . }}
  {{- end }}
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ quote $root.Release.Namespace }}]}
    - {key: topo-updater.io/webhook, operator: NotIn, values: [ignore]}
    {{- range $selector.matchExpressions }}
    - {{ toJson . }}
    {{- end }}
    {{- /* AKS owns a selector that it has edited, and Helm 4 may apply only the same value. */}}
    {{- range dig "namespaceSelector" "matchExpressions" list $live }}
    {{- if and (has .key (list "control-plane" "kubernetes.azure.com/managedby")) (has (toJson .values) (list `["true"]` `["aks"]`)) }}
    {{- if and (eq .operator "NotIn") (not (has . ($selector.matchExpressions | default list))) }}
    - {{ toJson . }}
    {{- end }}
    {{- end }}
    {{- end }}
{{- end }}

{{- /*
The operator's affinity, with the term that keeps shelved pods off every Linux node. Like the term that the webhook
gives to pods, it names other namespaces. So where the API server forbids that, no replica starts and no pod is harmed.
That must hold without shelvePods too, so the term then stays, with a label that no pod has.
*/}}
{{- define "topo.webhook.affinity" -}}
{{- $affinity := .Values.webhook.affinity | default dict | deepCopy }}
{{- $shelves := ne (toString .Values.webhook.shelvePods) "false" }}
{{- $label := dict "key" (ternary "topo-updater.io/shelved" "topo-updater.io/unused" $shelves) "operator" "Exists" }}
{{- $term := dict "labelSelector" (dict "matchExpressions" (list $label)) "namespaceSelector" dict "namespaces" (list "topo-updater-none") }}
{{- $_ := set $term "topologyKey" (ternary "kubernetes.io/os" "kubernetes.io/hostname" $shelves) }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $anti := $affinity.podAntiAffinity | default dict }}
{{- $_ := set $anti $required (append (get $anti $required | default list) $term) }}
{{- $_ := set $affinity "podAntiAffinity" $anti }}
{{- toJson $affinity }}
{{- end }}

{{- with .Values.webhook }}{{ if .enabled }}
{{- $name := include "topo.webhook.name" $ }}
{{- $selector := include "topo.webhook.selector" $ | fromYaml }}
{{- $cluster := include "topo.webhook.clusterMetadata" $ | fromYaml }}
{{- $configuration := include "topo.webhook.configurationMetadata" $ | fromYaml }}
{{- $namespaced := merge (dict "namespace" $.Release.Namespace) $cluster }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $namespaced }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ toJson $cluster }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [namespaces, nodes, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [get, list, watch, patch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [list, watch, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ toJson $cluster }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ toJson $namespaced }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}], verbs: [list, watch, patch]}
  {{- if $.Values.admissionPolicy.enabled }}
  # To put back a Secret that was deleted. Only the admission policy can limit its name and its type.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ toJson $namespaced }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}]
---
# The webhook fills it. It is here so that an uninstall deletes it.
apiVersion: v1
kind: Secret
metadata: {{ toJson $namespaced }}
---
apiVersion: v1
kind: Service
metadata: {{ toJson $namespaced }}
spec:
  selector: {{ toJson $selector }}
  ports: [{name: https, port: 443, targetPort: https}]
---
{{- if not .priorityClassName }}
# No class but Kubernetes' own two can be higher. Those would evict a tenant's pod for each new replica.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {{ toJson $cluster }}
value: 1000000000
preemptionPolicy: Never
description: Keeps other pods from preempting the replicas of topo-updater's webhook.
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{ toJson $namespaced }}
spec:
  replicas: {{ .replicas | default 2 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ toJson $cluster.labels }}
      {{- with .podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      priorityClassName: {{ .priorityClassName | default $name | quote }}
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {{ toJson $selector }}}
      affinity: {{ include "topo.webhook.affinity" $ }}
      {{- range $key, $value := merge (pick . "tolerations" "nodeSelector") (pick $.Values "imagePullSecrets") }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      containers:
        - name: webhook
          {{- include "topo.image" $ | nindent 10 }}
          args:
            - webhook
            - --name={{ $name }}
            - --namespace={{ $.Release.Namespace }}
            {{- with .schedulers }}
            - {{ printf "--schedulers=%s" (join "," .) | quote }}
            {{- end }}
            {{- with .alignment }}
            - --alignment={{ . }}
            {{- end }}
            {{- if .audit }}
            - --audit
            {{- end }}
            - --https-port={{ .port | default 9443 }}
            - --port={{ $.Values.port }}
          {{- with .extraEnv }}
          env: {{ toJson . }}
          {{- end }}
          ports:
            - {name: https, containerPort: {{ .port | default 9443 }}}
            - {name: http, containerPort: {{ $.Values.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /servingz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{ .resources | default dict | toJson }}
          securityContext:
            {{- mergeOverwrite (include "topo.unprivileged" $ | fromYaml) (.securityContext | default dict) | toYaml | nindent 12 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{ toJson $namespaced }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ toJson $selector }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{ toJson $configuration }}
webhooks:
  - {{ include "topo.webhook.common" (list $ "MutatingWebhookConfiguration" "term.topo-updater.io" "/pods") | indent 4 | trim }}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
    timeoutSeconds: 2
    reinvocationPolicy: IfNeeded
    objectSelector:
      matchExpressions: [{key: topo-updater.io/webhook, operator: NotIn, values: [ignore]}]
    matchConditions:
      - name: not-of-a-daemon-set
        expression: '!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == "DaemonSet")'
      # The pod has our labels or may have our term, or kubelet may align something of it. No other pod waits for us.
      - name: may-need-a-change
        expression: >-
          object.metadata.?labels.orValue({}).exists(key,
          key.startsWith("blocks.topo-updater.io/") || key == "topo-updater.io/shelved") ||
          object.spec.?affinity.?podAntiAffinity.?requiredDuringSchedulingIgnoredDuringExecution.hasValue() ||
          (!has(object.spec.nodeName) && (has(object.spec.resources) ||
          (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(container,
          [container.?resources.?limits.orValue({})].exists(limits, limits.exists(name, name.contains("/")) ||
          ["cpu", "memory"].all(name, name in limits &&
          quantity(limits[name]).compareTo(
          quantity(container.resources.?requests[?name].orValue(limits[name]))) == 0)))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{ toJson $configuration }}
webhooks:
  - {{ include "topo.webhook.common" (list $ "ValidatingWebhookConfiguration" "binding.topo-updater.io" "/bindings") | indent 4 | trim }}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding, bindings]}]
    timeoutSeconds: 5
  - {{ include "topo.webhook.common" (list $ "ValidatingWebhookConfiguration" "eviction.topo-updater.io" "/evictions") | indent 4 | trim }}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}]
    timeoutSeconds: 3
    objectSelector:
      matchExpressions: [{key: topo-updater.io/webhook, operator: NotIn, values: [ignore]}]
    # Only the write by which a scheduler marks a victim reaches the webhook, and none of kubelet's.
    matchConditions:
      - name: marks-a-victim
        expression: >-
          [object, oldObject].map(pod, pod.?status.?conditions.orValue([]).exists(condition,
          condition.type == "DisruptionTarget" && condition.status == "True" &&
          condition.?reason.orValue("") == "PreemptionByScheduler")) == [true, false]
{{- if ($.Values.networkPolicy).enabled }}
{{- $rules := include "topo.networkRules" $ | fromYaml }}
{{- $fromApiServer := dict "ports" (list (dict "port" "https")) }}
{{- with .ingressFrom }}{{ $_ := set $fromApiServer "from" . }}{{ end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{ toJson $namespaced }}
spec:
  podSelector:
    matchLabels: {{ toJson $selector }}
  {{- set $rules "ingress" (append $rules.ingress $fromApiServer) | toYaml | nindent 2 }}
{{- end }}
{{- if $.Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ merge (deepCopy $namespaced) (include "topo.labels" (list $ $.Values.monitoring.labels) | fromYaml) | toJson }}
spec:
  selector:
    matchLabels: {{ toJson $selector }}
  podMetricsEndpoints: [{port: http}]
{{- end }}
{{- end }}{{ end }}
