# Generated from manifests/chart by `make generate`.
---
# No class but Kubernetes' own two can be higher. Those would evict a tenant's pod for each new replica.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"},"name":"topo-updater-webhook"}
value: 1000000000
preemptionPolicy: Never
description: Keeps other pods from preempting the replicas of topo-updater's webhook.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"},"name":"topo-updater-webhook","namespace":"topo-updater"}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"}
---
apiVersion: v1
kind: ServiceAccount
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"},"name":"topo-updater-webhook","namespace":"topo-updater"}
---
# The webhook fills it. It is here so that an uninstall deletes it.
apiVersion: v1
kind: Secret
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"},"name":"topo-updater-webhook","namespace":"topo-updater"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"},"name":"topo-updater-webhook"}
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
    resourceNames: [topo-updater-webhook]
    verbs: [list, watch, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"},"name":"topo-updater-webhook"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: topo-updater-webhook}
subjects: [{kind: ServiceAccount, name: topo-updater-webhook, namespace: topo-updater}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"},"name":"topo-updater-webhook","namespace":"topo-updater"}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [topo-updater-webhook], verbs: [list, watch, patch]}
  # To put back a Secret that was deleted. Only the admission policy can limit its name and its type.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"},"name":"topo-updater-webhook","namespace":"topo-updater"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: topo-updater-webhook}
subjects: [{kind: ServiceAccount, name: topo-updater-webhook, namespace: topo-updater}]
---
apiVersion: v1
kind: Service
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"},"name":"topo-updater-webhook","namespace":"topo-updater"}
spec:
  selector: {"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"}
  ports: [{name: https, port: 443, targetPort: https}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"},"name":"topo-updater-webhook","namespace":"topo-updater"}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"}
  template:
    metadata:
      labels: {"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"}
    spec:
      serviceAccountName: topo-updater-webhook
      priorityClassName: "topo-updater-webhook"
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"}}
      affinity: {"podAntiAffinity":{"requiredDuringSchedulingIgnoredDuringExecution":[{"labelSelector":{"matchExpressions":[{"key":"topo-updater.io/shelved","operator":"Exists"}]},"namespaceSelector":{},"namespaces":["topo-updater-none"],"topologyKey":"kubernetes.io/os"}]}}
      nodeSelector: {"kubernetes.io/os":"linux"}
      containers:
        - name: webhook
          image: topo-updater:0.3.0
          imagePullPolicy: IfNotPresent
          args:
            - webhook
            - --name=topo-updater-webhook
            - --namespace=topo-updater
            - "--schedulers=default-scheduler,gke.io/default-scheduler,gke.io/first-fit,gke.io/high-throughput-scheduler,gke.io/optimize-utilization-scheduler"
            - --alignment=preferred
            - --https-port=9443
            - --port=8080
          ports:
            - {name: https, containerPort: 9443}
            - {name: http, containerPort: 8080}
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
          resources: {"limits":{"memory":"1Gi"},"requests":{"cpu":"100m","memory":"325Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsGroup: 65534
            runAsNonRoot: true
            runAsUser: 65534
            seccompProfile:
              type: RuntimeDefault
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {"annotations":{"admissions.enforcer/disabled":"true","argocd.argoproj.io/sync-wave":"1"},"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"},"name":"topo-updater-webhook"}
webhooks:
  - name: term.topo-updater.io
    clientConfig:
      service: {"name":"topo-updater-webhook","namespace":"topo-updater","path":"/pods"}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, "topo-updater"]}
        - {key: topo-updater.io/webhook, operator: NotIn, values: [ignore]}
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
metadata: {"annotations":{"admissions.enforcer/disabled":"true","argocd.argoproj.io/sync-wave":"1"},"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"},"name":"topo-updater-webhook"}
webhooks:
  - name: binding.topo-updater.io
    clientConfig:
      service: {"name":"topo-updater-webhook","namespace":"topo-updater","path":"/bindings"}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, "topo-updater"]}
        - {key: topo-updater.io/webhook, operator: NotIn, values: [ignore]}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding, bindings]}]
    timeoutSeconds: 5
  - name: eviction.topo-updater.io
    clientConfig:
      service: {"name":"topo-updater-webhook","namespace":"topo-updater","path":"/evictions"}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    failurePolicy: Ignore
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, "topo-updater"]}
        - {key: topo-updater.io/webhook, operator: NotIn, values: [ignore]}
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
---
# It comes only with the policy above, without which each node could change any pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"},"name":"topo-updater-webhook-janitor"}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"},"name":"topo-updater-webhook-janitor"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: topo-updater-webhook-janitor}
subjects:
  - {kind: ServiceAccount, name: topo-updater, namespace: topo-updater}
---
# RBAC cannot limit a token to some fields.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"},"name":"topo-updater-webhook"}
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
        request.userInfo.username == "system:serviceaccount:topo-updater:topo-updater-webhook" || (request.userInfo.username == "system:serviceaccount:topo-updater:topo-updater-webhook-uninstall" &&
        !(request.?namespace.orValue("") == "topo-updater" &&
        request.?name.orValue("") in request.userInfo.?extra[?"authentication.kubernetes.io/pod-name"].orValue([])))
  variables:
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
    - name: annotations
      expression: >-
        [[variables.new.metadata.?annotations.orValue({}), variables.old.metadata.?annotations.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1]) || both[0][key] != both[1][key]) +
        both[1].filter(key, !(key in both[0])))[0]
    - name: labels
      expression: >-
        [[variables.new.metadata.?labels.orValue({}), variables.old.metadata.?labels.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1]) || both[0][key] != both[1][key]) +
        both[1].filter(key, !(key in both[0])))[0]
    - name: metadata
      expression: >-
        [[variables.new.?metadata.orValue({}), variables.old.?metadata.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1]) || both[0][key] != both[1][key]) +
        both[1].filter(key, !(key in both[0])))[0]
    - name: status
      expression: >-
        [[variables.new.?status.orValue({}), variables.old.?status.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1]) || both[0][key] != both[1][key]) +
        both[1].filter(key, !(key in both[0])))[0]
    - {name: manager, expression: "request.resource.resource == 'pods' ? 'topo-updater' : 'topo-updater-webhook'"}
    - {name: entries, expression: 'variables.new.metadata.?managedFields.orValue([])'}
    - name: ownLabels
      expression: >-
        variables.labels.filter(key, !(key in variables.new.metadata.?labels.orValue({})) ||
        variables.entries.size() == 0 || request.?options.?fieldManager.orValue("") != variables.manager ||
        variables.entries.exists(entry, entry.?manager.orValue("") in [variables.manager, "ancient-changes"] &&
        ("f:" + key) in entry.?fieldsV1[?"f:metadata"][?"f:labels"].orValue({})))
    - name: ownAnnotations
      expression: >-
        variables.annotations.filter(key, !(key in variables.new.metadata.?annotations.orValue({})) ||
        variables.entries.size() == 0 || request.?options.?fieldManager.orValue("") != variables.manager ||
        variables.entries.exists(entry, entry.?manager.orValue("") in [variables.manager, "ancient-changes"] &&
        ("f:" + key) in entry.?fieldsV1[?"f:metadata"][?"f:annotations"].orValue({})))
    - name: otherEntries
      expression: variables.old.metadata.?managedFields.orValue([]).filter(entry, entry.?manager.orValue("") != variables.manager)
    - {name: isCrowded, expression: 'variables.otherEntries.filter(entry, entry.operation == "Update").size() >= 8'}
    - name: editableEntries
      expression: >-
        variables.otherEntries.filter(entry, request.?subResource.orValue("") != "" ||
        (variables.isCrowded && entry.operation == "Update") ||
        (entry.?fieldsV1[?"f:metadata"][?"f:labels"].hasValue() && variables.ownLabels.exists(key,
        !has(variables.new.metadata.labels) || ("f:" + key) in entry.fieldsV1["f:metadata"]["f:labels"])) ||
        (entry.?fieldsV1[?"f:metadata"][?"f:annotations"].hasValue() && variables.ownAnnotations.exists(key,
        !has(variables.new.metadata.annotations) || ("f:" + key) in entry.fieldsV1["f:metadata"]["f:annotations"])))
  validations:
    - message: of a pod, the webhook may change only its own labels
      reason: Forbidden
      expression: >-
        request.resource.resource != "pods" || (
        variables.new.spec == variables.old.spec &&
        variables.metadata.all(key, key in ["labels", "annotations", "managedFields", "resourceVersion"]) &&
        variables.ownAnnotations.size() == 0 &&
        variables.ownLabels.all(key, key.startsWith("blocks.topo-updater.io/") || key == "topo-updater.io/shelved"))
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
        variables.otherEntries.all(entry, entry in variables.entries || entry in variables.editableEntries) &&
        variables.entries.all(entry, entry.?manager.orValue("") == variables.manager || entry in variables.otherEntries ||
        variables.editableEntries.exists(before, before.?manager == entry.?manager) ||
        (variables.isCrowded && entry.?manager.orValue("") == "ancient-changes")))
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
        (variables.new.metadata.name == "topo-updater-webhook" && variables.new.?type.orValue("Opaque") == "Opaque")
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
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"},"name":"topo-updater-webhook-labels"}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/status], operations: [CREATE, UPDATE]}
      # A newer API server copies a Binding's labels to the pod.
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/binding, bindings], operations: [CREATE]}
  matchConditions:
    - {name: not-sent-by-the-webhook, expression: 'request.userInfo.username != "system:serviceaccount:topo-updater:topo-updater-webhook"'}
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
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"},"name":"topo-updater-webhook-selectors"}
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
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"},"name":"topo-updater-webhook-janitor"}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
    - name: sent-by-topo-updater
      expression: request.userInfo.username == "system:serviceaccount:topo-updater:topo-updater"
  variables:
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
    - name: annotations
      expression: >-
        [[variables.new.metadata.?annotations.orValue({}), variables.old.metadata.?annotations.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1]) || both[0][key] != both[1][key]) +
        both[1].filter(key, !(key in both[0])))[0]
    - name: labels
      expression: >-
        [[variables.new.metadata.?labels.orValue({}), variables.old.metadata.?labels.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1]) || both[0][key] != both[1][key]) +
        both[1].filter(key, !(key in both[0])))[0]
    - name: metadata
      expression: >-
        [[variables.new.?metadata.orValue({}), variables.old.?metadata.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1]) || both[0][key] != both[1][key]) +
        both[1].filter(key, !(key in both[0])))[0]
    - {name: manager, expression: "'topo-updater'"}
    - {name: entries, expression: 'variables.new.metadata.?managedFields.orValue([])'}
    - name: ownLabels
      expression: >-
        variables.labels.filter(key, !(key in variables.new.metadata.?labels.orValue({})) ||
        variables.entries.size() == 0 || request.?options.?fieldManager.orValue("") != variables.manager ||
        variables.entries.exists(entry, entry.?manager.orValue("") in [variables.manager, "ancient-changes"] &&
        ("f:" + key) in entry.?fieldsV1[?"f:metadata"][?"f:labels"].orValue({})))
    - name: ownAnnotations
      expression: >-
        variables.annotations.filter(key, !(key in variables.new.metadata.?annotations.orValue({})) ||
        variables.entries.size() == 0 || request.?options.?fieldManager.orValue("") != variables.manager ||
        variables.entries.exists(entry, entry.?manager.orValue("") in [variables.manager, "ancient-changes"] &&
        ("f:" + key) in entry.?fieldsV1[?"f:metadata"][?"f:annotations"].orValue({})))
    - name: otherEntries
      expression: variables.old.metadata.?managedFields.orValue([]).filter(entry, entry.?manager.orValue("") != variables.manager)
    - {name: isCrowded, expression: 'variables.otherEntries.filter(entry, entry.operation == "Update").size() >= 8'}
    - name: editableEntries
      expression: >-
        variables.otherEntries.filter(entry, request.?subResource.orValue("") != "" ||
        (variables.isCrowded && entry.operation == "Update") ||
        (entry.?fieldsV1[?"f:metadata"][?"f:labels"].hasValue() && variables.ownLabels.exists(key,
        !has(variables.new.metadata.labels) || ("f:" + key) in entry.fieldsV1["f:metadata"]["f:labels"])) ||
        (entry.?fieldsV1[?"f:metadata"][?"f:annotations"].hasValue() && variables.ownAnnotations.exists(key,
        !has(variables.new.metadata.annotations) || ("f:" + key) in entry.fieldsV1["f:metadata"]["f:annotations"])))
  validations:
    - message: topo-updater may change only the pods of the node that its pod runs on
      reason: Forbidden
      expression: >-
        variables.old.spec.?nodeName.orValue("") in
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
    - message: of a pod, topo-updater may only remove the webhook's labels
      reason: Forbidden
      expression: >-
        variables.new.spec == variables.old.spec &&
        variables.metadata.all(key, key in ["labels", "annotations", "managedFields", "resourceVersion"]) &&
        variables.ownAnnotations.size() == 0 &&
        variables.ownLabels.all(key, key.startsWith("blocks.topo-updater.io/") || key == "topo-updater.io/shelved") &&
        variables.ownLabels.all(key, !(key in variables.new.metadata.?labels.orValue({})))
    - message: topo-updater may not change what managedFields says of other programs
      reason: Forbidden
      expression: >-
        variables.otherEntries.all(entry, entry in variables.entries || entry in variables.editableEntries) &&
        variables.entries.all(entry, entry.?manager.orValue("") == variables.manager || entry in variables.otherEntries ||
        variables.editableEntries.exists(before, before.?manager == entry.?manager) ||
        (variables.isCrowded && entry.?manager.orValue("") == "ancient-changes"))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"},"name":"topo-updater-webhook"}
spec:
  policyName: topo-updater-webhook
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"},"name":"topo-updater-webhook-labels"}
spec:
  policyName: topo-updater-webhook-labels
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"},"name":"topo-updater-webhook-selectors"}
spec:
  policyName: topo-updater-webhook-selectors
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-webhook"},"name":"topo-updater-webhook-janitor"}
spec:
  policyName: topo-updater-webhook-janitor
  validationActions: [Deny]
