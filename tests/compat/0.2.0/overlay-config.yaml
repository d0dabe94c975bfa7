apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata:
  name: topo-updater-config-test-2fd1605b
  labels:
    app.kubernetes.io/managed-by: topo-updater
    topo-updater.io/source: config
spec:
  weight: 1
  requirements:
  - key: pool
    operator: In
    values:
    - test
  capacity:
    example.com/fake-gpu: '8'
---
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata:
  name: topo-updater-config-78d465cc
  labels:
    app.kubernetes.io/managed-by: topo-updater
    topo-updater.io/source: config
spec:
  weight: 2
  requirements: []
  capacity:
    example/fuse: '100'
---
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata:
  name: topo-updater-config-gpu-p5-48xlarge-b688b083
  labels:
    app.kubernetes.io/managed-by: topo-updater
    topo-updater.io/source: config
spec:
  weight: 3
  requirements:
  - key: karpenter.sh/nodepool
    operator: In
    values:
    - gpu
  - key: node.kubernetes.io/instance-type
    operator: In
    values:
    - p5.48xlarge
  capacity:
    example/fuse: '100'
    nvidia.com/gpu: '80'
    nvidia.com/gpucores: '800'
    nvidia.com/gpumem: '652472'
