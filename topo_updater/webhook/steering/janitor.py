"""Runs in the node's daemon, and removes the labels that a webhook has left behind.

A label's stamp names the state of the node that it was true for. After a change of the node, a living webhook
soon removes the label or stamps it anew. If it does neither, it is dead or cut off, and the label may keep a
pod from a node that has room. So no heartbeat is needed, and an idle cluster gets no write.
"""

import structlog

from topo_updater.admission.node_filters import BLOCKS_PREFIX, blocked_shapes
from topo_updater.cluster.client import ApiError
from topo_updater.cluster.problems import explain_error
from topo_updater.nrt.informers import NodeInformers
from topo_updater.nrt.published import PublishedTopology
from topo_updater.nrt.schema import Nrt
from topo_updater.runtime import RetryError, Stopwatch, Value, soonest, timings
from topo_updater.webhook.steering.pod_writes import patch_labels
from topo_updater.webhook.steering.stamp import stamp_of
from topo_updater.webhook.term import SHELVED_LABEL

log = structlog.get_logger()


class LabelJanitor:
    """The reconciler. On a node without such labels it does nothing, and needs no permission."""

    def __init__(self, informers: NodeInformers, desired: Value[Nrt | None]) -> None:
        self._informers = informers
        self._desired = desired
        self._outdated_ages = Stopwatch(informers.client.clock)

    def reconcile(self) -> float | None:
        """Removes each label whose stamp has been out of date for too long."""
        self._unshelve()
        ages = self._outdated_ages.ages(self._outdated_labels())
        overdue: dict[tuple[str, str], list[str]] = {}
        for (pod_key, uid, digest, _), age in ages.items():
            if age >= timings.LABEL_ABANDONED:
                overdue.setdefault((pod_key, uid), []).append(digest)
        for (pod_key, uid), digests in overdue.items():
            self._remove(pod_key, uid, [BLOCKS_PREFIX + digest for digest in digests])
        return soonest(
            *(timings.LABEL_ABANDONED - age for age in ages.values() if age < timings.LABEL_ABANDONED)
        )

    def _unshelve(self) -> None:
        """A shelved pod may be bound while no replica has a pod. Its label would keep new ones Pending."""
        for pod in (self._informers.pods.cache.items or {}).values():
            if SHELVED_LABEL in dict(pod.own_labels) and not pod.static:
                self._remove(pod.key, pod.uid, [SHELVED_LABEL])

    def _remove(self, pod_key: str, uid: str, labels: list[str]) -> None:
        try:
            patch_labels(self._informers.client, pod_key, uid, dict.fromkeys(labels))
        except ApiError as error:
            finding = explain_error(error, "patch", "pods", "a label of an absent webhook stays")
            raise RetryError(timings.NODE_BACKOFF, finding, error.retry_after) from None
        log.info("removed the labels of an absent webhook", pod=pod_key)

    def _outdated_labels(self) -> list[tuple[str, str, str, str]]:
        """Each as its pod's key and UID, its digest and its stamp. So a new stamp starts a new wait."""
        pods = self._informers.pods.cache.items or {}
        labels = [
            (pod.key, pod.uid, digest, stamp)
            for pod in pods.values()
            for digest, stamp in blocked_shapes(dict(pod.own_labels)).items()
        ]
        nrt = self._desired.value
        if not labels or nrt is None:
            return []
        current = stamp_of(PublishedTopology.of(nrt))
        return [(key, uid, digest, stamp) for key, uid, digest, stamp in labels if stamp != current]
