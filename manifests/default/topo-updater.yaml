# Generated from manifests/chart by `make generate`.
---
apiVersion: v1
kind: Namespace
metadata:
  name: topo-updater
  labels:
    pod-security.kubernetes.io/enforce: privileged  # for the hostPath volumes
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: topo-updater
  name: topo-updater
  labels:
    app.kubernetes.io/name: topo-updater
    app.kubernetes.io/instance: topo-updater
---
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: topo-updater
  name: topo-updater
  labels:
    app.kubernetes.io/name: topo-updater
    app.kubernetes.io/instance: topo-updater
data:
  config.yaml: |
    {}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: topo-updater
  labels:
    app.kubernetes.io/name: topo-updater
    app.kubernetes.io/instance: topo-updater
rules:
  - {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch, create, patch]}
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes/configz], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: topo-updater
  labels:
    app.kubernetes.io/name: topo-updater
    app.kubernetes.io/instance: topo-updater
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: topo-updater}
subjects:
  - {kind: ServiceAccount, name: topo-updater, namespace: topo-updater}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  namespace: topo-updater
  name: topo-updater
  labels:
    app.kubernetes.io/name: topo-updater
    app.kubernetes.io/instance: topo-updater
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: topo-updater
      app.kubernetes.io/instance: topo-updater
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: topo-updater
        app.kubernetes.io/instance: topo-updater
    spec:
      serviceAccountName: topo-updater
      priorityClassName: "system-node-critical"
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      tolerations:
        - operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        - name: topo-updater
          image: topo-updater:0.1.0
          imagePullPolicy: IfNotPresent
          args: [run]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: TOPO_FLAG_CONFIG, value: "/etc/topo-updater/config.yaml"}
            - {name: TOPO_FLAG_PORT, value: "8080"}
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 10
            periodSeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            limits:
              memory: 192Mi
            requests:
              cpu: 10m
              memory: 80Mi
          securityContext:
            runAsUser: 0  # kubelet's socket and state files belong to root
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/topo-updater, readOnly: true}
            - {name: sys, mountPath: /host-sys, readOnly: true}
            # The directory, since kubelet replaces its sockets and state files. With propagation, so that
            # this pod never keeps another pod's volume mounted.
            - {name: kubelet, mountPath: /host-var/lib/kubelet, readOnly: true, mountPropagation: HostToContainer}
      volumes:
        - {name: config, configMap: {name: topo-updater}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: kubelet, hostPath: {path: "/var/lib/kubelet", type: Directory}}
---
# RBAC cannot say "its own node". A pod's token names its node, and this policy holds it to that.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: topo-updater
  labels:
    app.kubernetes.io/name: topo-updater
    app.kubernetes.io/instance: topo-updater
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [topology.node.k8s.io], apiVersions: ["*"], resources: [noderesourcetopologies], operations: [CREATE, UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [events], operations: [CREATE]}
  matchConditions:
    - name: sent-by-topo-updater
      expression: request.userInfo.username == "system:serviceaccount:topo-updater:topo-updater"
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
  name: topo-updater
  labels:
    app.kubernetes.io/name: topo-updater
    app.kubernetes.io/instance: topo-updater
spec:
  policyName: topo-updater
  validationActions: [Deny]
