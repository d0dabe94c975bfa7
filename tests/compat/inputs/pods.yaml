kind: Pod
metadata: {name: small}
spec: {containers: [{name: app, resources: {limits: {cpu: 2, memory: 1Gi}}}]}
---
kind: Deployment
metadata: {name: wide, namespace: ml}
spec: {template: {spec: {containers: [{name: app, resources: {limits: {cpu: 12, memory: 1.5Gi, example.com/gpu: 2}}}]}}}
---
kind: Job
metadata: {name: with-init}
spec:
  template:
    spec:
      initContainers: [{name: setup, resources: {limits: {cpu: 1, memory: 1Gi}}}]
      containers: [{name: app, resources: {limits: {cpu: 3, memory: 1Gi, example.com/absent: 1}}}]
---
kind: Pod
metadata: {name: shared-pool}
spec: {containers: [{name: app, resources: {requests: {cpu: 29500m}}}]}
---
kind: Pod
metadata: {name: pod-level}
spec: {resources: {limits: {cpu: 2, memory: 1Gi}}, containers: [{name: app}]}
