"""The reconciler that keeps an autoscaler from launching one useless node after another.

An autoscaler compares totals. For a pod that fits no zone of an instance type, it launches a node, removes it
since it stays empty, and launches the next. So once a node that is younger than a waiting pod turns out to be
too small in every zone, and no other node would do, the pod is shelved: it gets a label.

The replicas' own pods have a required anti-affinity to that label, whose domain is the operating system. The
scheduler and the autoscalers thus agree that no Linux node, present or future, can take a shelved pod. The
label does nothing once the replicas' pods are gone.

The label comes off when some node would do, or may do for all we know. It also comes off at the time that is
its value, since the autoscaler may have other types by then. A pod is shelved for as long as it has waited so
far, so launches get ever rarer.
"""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from itertools import islice

import structlog

from topo_updater.admission.shape import Shape
from topo_updater.cluster.client import ApiError
from topo_updater.cluster.events import FITS_NO_ZONE
from topo_updater.cluster.problems import explain_error
from topo_updater.runtime import Manager, RateLimiter, RetryError, Stopwatch, Value, timings
from topo_updater.webhook.sentence import why_shelved
from topo_updater.webhook.state.informers import WebhookInformers
from topo_updater.webhook.state.node_entry import Reading
from topo_updater.webhook.state.node_totals import NodeTotals
from topo_updater.webhook.state.pod import WatchedPod
from topo_updater.webhook.state.room import may_have_room
from topo_updater.webhook.steering.blockers import never_takes, victims_for
from topo_updater.webhook.steering.demands import MAX_SHAPES
from topo_updater.webhook.steering.node_search import NodeSearch
from topo_updater.webhook.steering.pod_writes import patch_labels
from topo_updater.webhook.steering.reporter import warn_owner
from topo_updater.webhook.steering.wake_up import set_and_remove_label
from topo_updater.webhook.term import SHELVED_LABEL

log = structlog.get_logger()


class Shelver:
    """The reconciler. Every replica runs it, and comes to the same result."""

    def __init__(
        self, manager: Manager, informers: WebhookInformers, is_registered: Value[bool | None]
    ) -> None:
        self._clock = manager.clock
        self._findings = manager.findings
        self._informers = informers
        self._client = informers.client
        self._index = informers.index
        self._is_registered = is_registered
        self._useful_nodes = NodeSearch(informers.index, self._would_do)
        self._useless_nodes = NodeSearch(informers.index, _is_useless)
        self._blind_for = Stopwatch(self._clock)
        self._pass_limiter = RateLimiter(self._clock, timings.SHELF_PASS_RATE)
        self._write_limiter = RateLimiter(self._clock, timings.SHELF_WRITE_RATE)
        self._failures: dict[str, tuple[float, ApiError]] = {}
        """By UID, the pods that we could not patch, each with the time of the next try."""

    def reconcile(self) -> float | None:
        """Makes one pass."""
        self._pass_limiter.acquire()
        self._useful_nodes.begin_pass()
        self._useless_nodes.begin_pass()
        if not self._informers.knows_the_pods() or self._is_registered.value is None:
            return None
        is_blind = self._informers.why_not_synced() is not None
        blind_for = self._blind_for.age(is_blind)
        if not (is_blind or self._informers.are_watching()):
            return timings.LABEL_RECHECK
        now = self._clock.wall()
        self._failures = {uid: failure for uid, failure in self._failures.items() if failure[0] > now}
        shelved = self._index.tally.shelved_pods()
        # Without the nodes or their objects we would not see room appear, and so must keep no pod waiting.
        releases_all = not self._is_registered.value or blind_for >= timings.SHELF_BLIND
        self._release(pod for pod in shelved if releases_all or self._has_ended(pod))
        if self._is_registered.value and not is_blind:
            for pods in self._waiting_by_kind():
                self._reconcile_kind(pods)
        errors = [error for _, error in self._failures.values()]
        consequence = "a pod that fits no zone is not shelved or released"
        self._findings.report(
            "shelver", [explain_error(error, "patch", "pods", consequence) for error in errors]
        )
        return timings.SHELF_RECHECK if shelved or self._failures else None

    def _has_ended(self, shelved: WatchedPod) -> bool:
        """On a pod that has a node, the label would keep the replicas' own pods from being scheduled."""
        is_due = (shelved.shelved_until or 0) <= self._clock.wall()
        return is_due or not (shelved.waiting and shelved.has_term)

    def _waiting_by_kind(self) -> list[list[WatchedPod]]:
        """Each kind has its oldest pod first. Kinds with a shelved pod come first, as there is a limit."""
        by_kind: dict[Hashable, list[WatchedPod]] = {}
        for pod in sorted(self._index.steered_pods(), key=lambda pod: (_created(pod), pod.uid)):
            by_kind.setdefault(pod.waiting_kind(), []).append(pod)
        kinds = sorted(by_kind.values(), key=lambda pods: not any(pod.is_shelved for pod in pods))
        return kinds[:MAX_SHAPES]

    def _reconcile_kind(self, pods: Sequence[WatchedPod]) -> None:
        others = [pod for pod in pods if not pod.is_shelved]
        useless_node = self._youngest_useless_node(others[0]) if others else None
        if len(others) == len(pods) and not useless_node:
            return
        useful_nodes = len(list(islice(self._useful_nodes.find(pods[0]), len(pods))))
        if useful_nodes:
            # A further pod would find no room, and cause a launch.
            self._release(pod for pod in pods[:useful_nodes] if pod.is_shelved)
        elif useless_node and self._replicas_can_hold(pods[0]):
            for pod in others:
                if _created(pod) < useless_node.node.created:
                    self._shelve(pod, useless_node)

    def _youngest_useless_node(self, pod: WatchedPod) -> NodeTotals | None:
        """Looks among the nodes that may have been launched for the pod."""
        younger = self._index.nodes_created_after(_created(pod))
        return next(self._useless_nodes.find(pod, younger), None) if younger else None

    def _would_do(self, reading: Reading, pod: WatchedPod) -> bool:
        """Whether the node may have room for the pod, now or once the pod has preempted.

        Where the zones are not known, the totals decide, as they would without us.
        """
        assert reading.totals
        if may_have_room(reading, pod):
            return True
        if not reading.totals.is_open_to_preemption_by(pod):
            return False
        state = reading.state
        if state is None or not state.refuses(pod.shape):
            return True
        return bool(victims_for(state, [pod], self._informers.protection()))

    def _replicas_can_hold(self, pod: WatchedPod) -> bool:
        """The label does nothing if no replica runs in a pod, or if the pod can preempt all on one node."""
        replicas = self._index.tally.repelling_pods()
        is_spread = len({replica.node_name for replica in replicas}) > 1
        return is_spread or any(replica.priority >= pod.priority for replica in replicas)

    def _shelve(self, pod: WatchedPod, useless_node: NodeTotals) -> None:
        until = self._clock.wall() + max(timings.SHORTEST_SHELF_TIME, self._clock.age(_created(pod)))
        if self._set_label(pod, str(int(until))):
            log.info("shelved", pod=pod.key, node=useless_node.name)
            with suppress(RetryError):  # a lost Event must not hold up the release of other pods
                warn_owner(self._client, pod, FITS_NO_ZONE, why_shelved(useless_node))

    def _release(self, pods: Iterable[WatchedPod]) -> None:
        shapes = set()
        try:
            for pod in pods:
                if self._set_label(pod, None):
                    log.info("released", pod=pod.key)
                    shapes.add(pod.shape)
        finally:  # the limit on writes may end the pass
            for shape in shapes:
                self._wake(shape)

    def _wake(self, shape: Shape) -> None:
        """The scheduler does not wake a pod whose own labels change, but one whose blocking pod's do.

        If this fails, the pod waits for the scheduler's next sweep.
        """
        if replicas := self._index.tally.repelling_pods():
            with suppress(ApiError):
                set_and_remove_label(self._client, replicas[0], shape.digest)

    def _set_label(self, pod: WatchedPod, value: str | None) -> bool:
        """Returns whether the write worked. One tenant's broken webhook must not hold up other pods."""
        if pod.uid in self._failures:
            return False
        self._write_limiter.acquire()
        try:
            patch_labels(self._client, pod.key, pod.uid, {SHELVED_LABEL: value})
        except ApiError as error:
            self._failures[pod.uid] = (self._clock.wall() + timings.SHELF_RETRY, error.with_traceback(None))
            return False
        return True


def _is_useless(reading: Reading, pod: WatchedPod) -> bool:
    """While an object still shows a pod that has ended, no pod's end seems to help."""
    state = reading.state
    return (
        state is not None and not reading.changes and state.is_open_to(pod) and never_takes(state, pod.shape)
    )


def _created(pod: WatchedPod) -> str:
    assert pod.waiting
    return pod.waiting.created
