"""The webhook's metrics. The names are public."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client import Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from topo_updater.runtime import Manager, Value
from topo_updater.runtime.metrics import REGISTRY, counter, gauge
from topo_updater.webhook.state.index import ClusterIndex
from topo_updater.webhook.tls.certificate import Certificate

BINDINGS = counter("topo_updater_webhook_bindings_total", "Bindings that were checked.", ["result"])
UNKNOWN = counter("topo_updater_webhook_unknown_total", "Bindings allowed with no verdict.", ["reason"])
HOLD_SECONDS = Histogram(
    "topo_updater_webhook_hold_seconds",
    "How long the check of a binding took, for those that were not skipped.",
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 4),
    registry=REGISTRY,
)
EVICTIONS = counter(
    "topo_updater_webhook_evictions_total", "Victims of the scheduler that were checked.", ["result"]
)
ERRORS = counter("topo_updater_webhook_errors_total", "Reviews that could not be checked.", ["cause"])
TURNED_AWAY = counter(
    "topo_updater_webhook_turned_away_total", "Requests and connections that were not read.", ["reason"]
)
TERMS = counter("topo_updater_webhook_terms_total", "New pods that were given the term.")
NOMINATIONS = counter(
    "topo_updater_webhook_nominations_total", "Writes of a denied pod's nominated node.", ["result"]
)
AUDIT = counter("topo_updater_webhook_audit_total", "What an audit would have done.", ["would"])
LABEL_WRITES = counter("topo_updater_webhook_label_writes_total", "Writes of a pod's labels.")
LABEL_ERRORS = counter("topo_updater_webhook_label_errors_total", "Writes of a pod's labels that failed.")

# An alert on a rate needs a series that starts at 0.
for result in ("skipped", "fits", "unknown", "split", "refused", "reserved", "busy", "steered"):
    BINDINGS.labels(result)
for result in ("skipped", "allowed", "unknown", "put-off", "in-vain"):
    EVICTIONS.labels(result)
for result in ("set", "taken-back", "failed"):
    NOMINATIONS.labels(result)
for action in ("add-term", "deny", "steer", "let-split"):
    AUDIT.labels(action)
for cause in ("bad-request", "internal"):
    ERRORS.labels(cause)
for reason in ("not-the-api-server", "too-many-strangers", "busy"):
    TURNED_AWAY.labels(reason)
for reason in ("api-server", "model", "no-object", "no-term", "stale", "time", "unusable-object"):
    UNKNOWN.labels(reason)


@dataclass(eq=False)
class Gauges(Collector):
    """A Prometheus collector for the webhook's current state."""

    manager: Manager
    index: ClusterIndex
    certificate: Value[Certificate | None]
    why_not_working: Callable[[], str | None]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Called by the registry, on the thread of the HTTP request."""
        ready = 0 if self.why_not_working() else 1
        yield gauge("webhook_ready", "1 while it is registered, and its watches work.", {(): ready})
        kinds = Counter((finding.kind,) for finding in self.manager.findings.value)
        yield gauge("webhook_findings", "Findings that hold now.", kinds, "kind")
        labels = sum(self.index.tally.label_counts().values())
        yield gauge("webhook_labels", "Labels on blocking pods.", {(): labels})
        waiting = len(self.index.steered_pods())
        yield gauge("webhook_waiting_pods", "Pods with the term that are not bound.", {(): waiting})
        yield gauge(
            "webhook_longest_wait_seconds",
            "The age of the oldest pod that waits for a zone.",
            {(): self._longest_wait()},
        )
        shelved = len(self.index.tally.shelved_pods())
        yield gauge("webhook_shelved_pods", "Pods that fit no zone of a launched node.", {(): shelved})
        if certificate := self.certificate.value:
            yield gauge(
                "webhook_certificate_expiry_timestamp_seconds",
                "When the certificate that it serves expires.",
                {(): certificate.expires_at},
            )

    def _longest_wait(self) -> float:
        """A pod counts if we have denied it for lack of room, or if its shape has a blocking pod."""
        labelled = self.index.tally.labelled_shapes()
        times = [
            pod.waiting.created
            for pod in self.index.waiting_pods()
            if pod.waiting and (pod.waiting.lacked_room or (pod.has_term and pod.shape.digest in labelled))
        ]
        return self.manager.clock.age(min(times)) if times else 0
