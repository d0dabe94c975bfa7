"""The webhook, which makes the default scheduler respect NUMA zones. docs/webhook.md is its manual.

`checks` answers the API server. It denies a binding that kubelet would refuse, puts off an eviction that
would be in vain, and gives a new pod an anti-affinity `term` for its shape. `steering` puts the label that
this term avoids on the pods that are in the shape's way. The scheduler and the autoscalers do the rest.

`state` keeps what both read, and `app` wires them together. Only `steering.janitor` runs in the daemon.
docs/architecture.md describes the threads, the locks and the states of a pod.
"""
