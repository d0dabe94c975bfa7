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
    app.kubernetes.io/instance: topo-updater
    app.kubernetes.io/name: topo-updater
---
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: topo-updater
  name: topo-updater
  labels:
    app.kubernetes.io/instance: topo-updater
    app.kubernetes.io/name: topo-updater
data:
  config.yaml: |
    {}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: topo-updater
  labels:
    app.kubernetes.io/instance: topo-updater
    app.kubernetes.io/name: topo-updater
rules:
  # Where the API server enforces owner references, as on OpenShift, only an account that may delete an
  # object may change its owner. The daemon deletes none, and the admission policy would refuse it.
  - {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes/configz], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, deviceclasses], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: topo-updater
  labels:
    app.kubernetes.io/instance: topo-updater
    app.kubernetes.io/name: topo-updater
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
    app.kubernetes.io/instance: topo-updater
    app.kubernetes.io/name: topo-updater
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: topo-updater
      app.kubernetes.io/instance: topo-updater
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # The old pod goes first, so that the new one finds its room and preempts nothing.
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: topo-updater
        app.kubernetes.io/name: topo-updater
    spec:
      serviceAccountName: topo-updater
      priorityClassName: "system-node-critical"
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      tolerations:
        - operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      runtimeClassName: nvidia
      initContainers:
        # kubelet's root may hold its credentials, so only these two mount it. They copy the state files and
        # kubelet's config to the daemon: the first before the daemon starts, and the second after each change.
        - name: first-copy
          image: topo-updater:0.3.0
          imagePullPolicy: IfNotPresent
          command: [python, -m, topo_updater.kubelet.copier, /host-var/lib/kubelet, /copies]
          args: [--once]
          resources: {"limits":{"memory":"192Mi"},"requests":{"cpu":"10m","memory":"80Mi"}}
          securityContext: {"capabilities":{"drop":["ALL"]},"readOnlyRootFilesystem":true,"runAsUser":0,"seccompProfile":{"type":"RuntimeDefault"}}
          volumeMounts:
            - {name: copies, mountPath: /copies}
            # With propagation, so that this pod never keeps another pod's volume mounted.
            - {name: kubelet, mountPath: /host-var/lib/kubelet, readOnly: true, mountPropagation: HostToContainer}
            # An empty directory covers the other pods' volumes, the CSI drivers' mounts and kubelet's keys.
            - {name: empty, mountPath: /host-var/lib/kubelet/pods, readOnly: true}
            - {name: empty, mountPath: /host-var/lib/kubelet/plugins, readOnly: true}
            - {name: empty, mountPath: /host-var/lib/kubelet/plugins_registry, readOnly: true}
            - {name: empty, mountPath: /host-var/lib/kubelet/checkpoints, readOnly: true}
            - {name: empty, mountPath: /host-var/lib/kubelet/pki, readOnly: true}
            # A directory can be covered only if it exists, and kubelet makes one only for a volume that is used.
            - {name: host-checkpoints, mountPath: /mount-points/checkpoints, readOnly: true}
            - {name: host-pki, mountPath: /mount-points/pki, readOnly: true}
        - name: copier
          image: topo-updater:0.3.0
          imagePullPolicy: IfNotPresent
          command: [python, -m, topo_updater.kubelet.copier, /host-var/lib/kubelet, /copies]
          restartPolicy: Always
          resources: {"limits":{"memory":"64Mi"},"requests":{"cpu":"0","memory":"0"}}
          securityContext: {"capabilities":{"drop":["ALL"]},"readOnlyRootFilesystem":true,"runAsUser":0,"seccompProfile":{"type":"RuntimeDefault"}}
          volumeMounts:
            - {name: copies, mountPath: /copies}
            # With propagation, so that this pod never keeps another pod's volume mounted.
            - {name: kubelet, mountPath: /host-var/lib/kubelet, readOnly: true, mountPropagation: HostToContainer}
            # An empty directory covers the other pods' volumes, the CSI drivers' mounts and kubelet's keys.
            - {name: empty, mountPath: /host-var/lib/kubelet/pods, readOnly: true}
            - {name: empty, mountPath: /host-var/lib/kubelet/plugins, readOnly: true}
            - {name: empty, mountPath: /host-var/lib/kubelet/plugins_registry, readOnly: true}
            - {name: empty, mountPath: /host-var/lib/kubelet/checkpoints, readOnly: true}
            - {name: empty, mountPath: /host-var/lib/kubelet/pki, readOnly: true}
      containers:
        - name: topo-updater
          image: topo-updater:0.3.0
          imagePullPolicy: IfNotPresent
          args: [run]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: TOPO_FLAG_CONFIG, value: "/etc/topo-updater/config.yaml"}
            - {name: TOPO_FLAG_DEVICE_PLUGINS_DIR, value: "/host-device-plugins"}
            - {name: TOPO_FLAG_PORT, value: "8080"}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
          ports:
            - {name: http, containerPort: 8080}
          # With its small CPU request, the daemon can take minutes to start on a very busy node.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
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
            capabilities:
              add:
              - SYS_ADMIN
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsUser: 0
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - {name: config, mountPath: /etc/topo-updater, readOnly: true}
            - {name: sys, mountPath: /host-sys, readOnly: true}
            - {name: copies, mountPath: /host-var/lib/kubelet, readOnly: true}
            - {name: pod-resources, mountPath: /host-var/lib/kubelet/pod-resources, readOnly: true}
            - {name: device-plugins, mountPath: /host-device-plugins, readOnly: true}
      volumes:
        - {name: config, configMap: {name: topo-updater}}
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: kubelet, hostPath: {path: "/var/lib/kubelet", type: Directory}}
        - {name: copies, emptyDir: {medium: Memory}}
        - {name: empty, emptyDir: {}}
        - {name: host-checkpoints, hostPath: {path: "/var/lib/kubelet/checkpoints", type: DirectoryOrCreate}}
        - {name: host-pki, hostPath: {path: "/var/lib/kubelet/pki", type: DirectoryOrCreate}}
        - {name: pod-resources, hostPath: {path: "/var/lib/kubelet/pod-resources", type: Directory}}
        - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}}
---
# `kubectl topo doctor NODE` needs pods/exec, and RBAC cannot limit that to the daemon's container.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: topo-updater-exec
  labels:
    app.kubernetes.io/instance: topo-updater
    app.kubernetes.io/name: topo-updater
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "topo-updater"}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/exec], operations: [CONNECT]}
  matchConditions:
    # The API server cuts a longer name before it appends a pod's random suffix.
    - name: in-our-pod
      expression: request.name.startsWith("topo-updater-")
  validations:
    - message: this container sees kubelet's credentials; run the command in the container topo-updater
      reason: Forbidden
      expression: '!(object.?container.orValue("") in ["first-copy", "copier"])'
---
# RBAC can limit a token neither to its own node nor to some fields. This policy does both.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: topo-updater
  labels:
    app.kubernetes.io/instance: topo-updater
    app.kubernetes.io/name: topo-updater
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [topology.node.k8s.io], apiVersions: ["*"], resources: [noderesourcetopologies], operations: [CREATE, UPDATE, DELETE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes, nodes/status], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [events], operations: [CREATE]}
  matchConditions:
    - name: sent-by-topo-updater
      expression: request.userInfo.username == "system:serviceaccount:topo-updater:topo-updater"
  variables:
    - {name: isNode, expression: 'request.resource.resource == "nodes"'}
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
    - name: allocatable
      expression: >-
        [[variables.new.status.?allocatable.orValue({}), variables.old.status.?allocatable.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1]) || both[0][key] != both[1][key]) +
        both[1].filter(key, !(key in both[0])))[0]
    - name: annotations
      expression: >-
        [[variables.new.metadata.?annotations.orValue({}), variables.old.metadata.?annotations.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1]) || both[0][key] != both[1][key]) +
        both[1].filter(key, !(key in both[0])))[0]
    - name: capacity
      expression: >-
        [[variables.new.status.?capacity.orValue({}), variables.old.status.?capacity.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1]) || both[0][key] != both[1][key]) +
        both[1].filter(key, !(key in both[0])))[0]
    - name: metadata
      expression: >-
        [[variables.new.?metadata.orValue({}), variables.old.?metadata.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1]) || both[0][key] != both[1][key]) +
        both[1].filter(key, !(key in both[0])))[0]
    - name: spec
      expression: >-
        [[variables.new.?spec.orValue({}), variables.old.?spec.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1]) || both[0][key] != both[1][key]) +
        both[1].filter(key, !(key in both[0])))[0]
    - name: status
      expression: >-
        [[variables.new.?status.orValue({}), variables.old.?status.orValue({})]].map(both,
        both[0].filter(key, !(key in both[1]) || both[0][key] != both[1][key]) +
        both[1].filter(key, !(key in both[0])))[0]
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
  name: topo-updater-exec
  labels:
    app.kubernetes.io/instance: topo-updater
    app.kubernetes.io/name: topo-updater
spec:
  policyName: topo-updater-exec
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: topo-updater
  labels:
    app.kubernetes.io/instance: topo-updater
    app.kubernetes.io/name: topo-updater
spec:
  policyName: topo-updater
  validationActions: [Deny]
