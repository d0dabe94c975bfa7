groups:
  - name: topo-updater-webhook
    rules:
      - alert: TopoUpdaterWebhookNotReady
        expr: absent(topo_updater_webhook_ready == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No webhook checks the scheduler's bindings
          description: Pods start as they would without it, and kubelet may refuse them. The pod's /readyz gives the reason.
      - alert: TopoUpdaterWebhookFailsOpen
        expr: sum by (reason) (increase(topo_updater_webhook_unknown_total[15m])) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The webhook allows bindings without a verdict: {{ $labels.reason }}"
          description: kubelet may refuse these pods. The webhook's log names each pod and its node.
      - alert: TopoUpdaterWebhookDoesNotAnswer
        expr: sum(increase(apiserver_admission_webhook_fail_open_count{name=~".+[.]topo-updater[.]io"}[15m])) > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API server goes on without the webhook
          description: It gets no answer in time. Its log gives the cause, such as a firewall or an expired certificate.
      - alert: TopoUpdaterPodWaitsLong
        expr: max(topo_updater_webhook_longest_wait_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A pod has waited for room in a NUMA zone for more than 30 minutes
          description: "`kubectl get pods -A --field-selector spec.nodeName=` lists the waiting pods, and `kubectl topo explain pod/NAME` names the pods in the way."
      - alert: TopoUpdaterWebhookNeedsAttention
        expr: max by (kind) (topo_updater_webhook_findings)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The webhook reports {{ $labels.kind }}"
          description: Its log gives the fix.
      - alert: TopoUpdaterWebhookHasErrors
        expr: sum(increase(topo_updater_webhook_errors_total{cause="internal"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The webhook has allowed a request because of a fault of its own
          description: Its log has the traceback. Please report it.
