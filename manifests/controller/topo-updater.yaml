# Generated from manifests/chart by `make generate`.
---
apiVersion: v1
kind: ServiceAccount
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-controller"},"name":"topo-updater-controller","namespace":"topo-updater"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-controller"},"name":"topo-updater-controller"}
rules:
  - {apiGroups: [karpenter.sh], resources: [nodeoverlays], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [karpenter.sh], resources: [nodepools, nodeclaims], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: ["karpenter.k8s.aws"], resources: ["ec2nodeclasses"], verbs: [list, watch]}
  - {apiGroups: ["eks.amazonaws.com"], resources: ["nodeclasses"], verbs: [list, watch]}
  - {apiGroups: ["karpenter.azure.com"], resources: ["aksnodeclasses"], verbs: [list, watch]}
  - {apiGroups: ["karpenter.k8s.gcp"], resources: ["gcenodeclasses"], verbs: [list, watch]}
  - {apiGroups: ["karpenter.kwok.sh"], resources: ["kwoknodeclasses"], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-controller"},"name":"topo-updater-controller"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: topo-updater-controller}
subjects: [{kind: ServiceAccount, name: topo-updater-controller, namespace: topo-updater}]
---
# Events about a NodePool, which has no namespace, go into this one.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-controller"},"name":"topo-updater-controller","namespace":"default"}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-controller"},"name":"topo-updater-controller","namespace":"default"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: topo-updater-controller}
subjects: [{kind: ServiceAccount, name: topo-updater-controller, namespace: topo-updater}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-controller"},"name":"topo-updater-controller","namespace":"topo-updater"}
spec:
  replicas: 1
  selector:
    matchLabels: {"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-controller"}
  template:
    metadata:
      labels: {"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-controller"}
    spec:
      serviceAccountName: topo-updater-controller
      enableServiceLinks: false
      nodeSelector: {"kubernetes.io/os":"linux"}
      containers:
        - name: controller
          image: topo-updater:0.3.0
          imagePullPolicy: IfNotPresent
          args: [controller, --config=/etc/topo-updater/config.yaml, --port=8080]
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
          resources: {"limits":{"memory":"256Mi"},"requests":{"cpu":"10m","memory":"96Mi"}}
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
          volumeMounts:
            - {name: config, mountPath: /etc/topo-updater, readOnly: true}
      volumes:
        - {name: config, configMap: {name: topo-updater}}
---
# RBAC cannot limit a token to the objects with a label.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-controller"},"name":"topo-updater-controller"}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [karpenter.sh], apiVersions: ["*"], resources: [nodeoverlays], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: sent-by-the-controller
      expression: request.userInfo.username == "system:serviceaccount:topo-updater:topo-updater-controller"
  validations:
    - message: the controller may change only the NodeOverlays that topo-updater manages
      reason: Forbidden
      expression: >-
        [dyn(object), dyn(oldObject)].all(one, one == null ||
        one.metadata.?labels[?"app.kubernetes.io/managed-by"].orValue("") == "topo-updater")
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {"labels":{"app.kubernetes.io/instance":"topo-updater","app.kubernetes.io/name":"topo-updater-controller"},"name":"topo-updater-controller"}
spec:
  policyName: topo-updater-controller
  validationActions: [Deny]
