"""The reconciler that keeps the labels of the blocking pods true.

Every replica runs it. They compute the same labels from the same objects, so they need no leader, and the
loss of one costs no time.

A pass looks at the nodes that have changed. A new demand makes it look at all others too, which may take
thousands of writes. So that sweep is cut into short passes, and a changed node never waits for its end. Each
replica takes the nodes in an order of its own and sees the other's labels, so together they share the writes.
"""

import math
from collections.abc import Mapping, Sequence, Set
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

import structlog

from topo_updater.admission.node_filters import BLOCKS_PREFIX
from topo_updater.cluster.client import ApiError
from topo_updater.cluster.problems import explain_error
from topo_updater.findings import Finding, Kind
from topo_updater.runtime import Manager, RateLimiter, RetryError, Stopwatch, Value, timings
from topo_updater.webhook import metrics
from topo_updater.webhook.state.informers import WebhookInformers
from topo_updater.webhook.state.node_entry import Reading
from topo_updater.webhook.state.pod import WatchedPod
from topo_updater.webhook.state.protection import Protection
from topo_updater.webhook.steering.demand import Demand
from topo_updater.webhook.steering.demands import Demands
from topo_updater.webhook.steering.labels import pods_to_label
from topo_updater.webhook.steering.pod_writes import write_labels
from topo_updater.webhook.steering.removals import Removals
from topo_updater.webhook.steering.stamp import stamp_of

log = structlog.get_logger()
_Changes = dict[str, str | None]
"""By digest, a label's new stamp, or None to remove it."""
_Writes = Sequence[tuple[WatchedPod, _Changes]]
_NODES_WRITTEN_AT_ONCE = 8


class _Failure(NamedTuple):
    pod: WatchedPod
    error: ApiError
    adds_a_label: bool


class Labeller:
    """The reconciler. While the webhook is not registered, it wants no label at all."""

    def __init__(
        self,
        manager: Manager,
        informers: WebhookInformers,
        demands: Demands,
        is_registered: Value[bool | None],
    ) -> None:
        self._clock = manager.clock
        self._findings = manager.findings
        self._informers = informers
        self._index = informers.index
        self._demands = demands
        self._is_registered = is_registered
        self._take_changed_nodes = informers.index.follow_changes()
        self._pass_limiter = RateLimiter(self._clock, timings.LABEL_PASS_RATE)
        self._write_limiter = RateLimiter(self._clock, timings.LABEL_WRITE_RATE)
        self._writers = ThreadPoolExecutor(_NODES_WRITTEN_AT_ONCE)
        self._refused = informers.refused_labels
        self._removals = Removals()
        self._orphan_ages = Stopwatch(self._clock)
        self._last_demands: Mapping[str, Demand] = {}
        self._protection = informers.protection()
        self._changed: set[str] = set()
        self._to_sweep: set[str] = set()
        self._due_at: dict[str, float] = {}
        """Nodes to look at again, even if they do not change."""
        self._outdated_since: dict[str, float] = {}
        """By node, since when a label that is still true has had an old stamp."""
        self._failures: dict[str, Finding] = {}
        """By node, why a write to one of its pods has failed."""

    def reconcile(self) -> float | None:
        """Makes one pass."""
        if self._informers.why_not_synced() or self._is_registered.value is None:
            return None
        if not self._informers.are_watching():  # a replica that is behind would undo the other's labels
            return timings.LABEL_RECHECK
        self._pass_limiter.acquire()
        began = self._clock.now()
        self._changed |= (
            self._take_changed_nodes() | self._demands.take_urgent_nodes() | self._refused.update()
        )
        self._changed.update(name for name, due_at in self._due_at.items() if due_at <= began)
        demands = self._demands.current() if self._is_registered.value else {}
        self._sweep_for(demands)
        self._sweep_for_protection(demands)
        self._last_demands = demands
        in_grace = self._sweep_orphans(demands)

        self._finish(self._visit_queued(demands, in_grace))
        self._changed |= self._refused.update()
        refusals = self._refused.current.value.values()
        self._findings.report(
            "labeller", [*self._failures.values(), *(refusal.finding for refusal in islice(refusals, 1))]
        )
        if self._changed or self._to_sweep:
            return 0
        if self._due_at or in_grace or refusals:
            return timings.LABEL_RECHECK
        return self._demands.next_end() if demands else None

    def _sweep_for(self, demands: Mapping[str, Demand]) -> None:
        """Queues the nodes that may need other labels than for the last demands."""
        for digest, demand in demands.items():
            earlier = self._last_demands.get(digest)
            if earlier is None or demand.affects_every_node(earlier):
                self._to_sweep.update(self._index.node_names())
                return
            if demand.affects_labelled_nodes(earlier):
                self._to_sweep.update(self._index.tally.labelled_nodes(digest))
            if demand.launched_since != earlier.launched_since:
                since = min(filter(None, (demand.launched_since, earlier.launched_since)))
                self._to_sweep.update(self._index.nodes_created_after(since))

    def _sweep_for_protection(self, demands: Mapping[str, Demand]) -> None:
        """Queues the nodes on which a changed budget or namespace may move a label."""
        earlier, self._protection = self._protection, self._informers.protection()
        if not demands or self._protection is earlier:
            return
        selected = self._protection.selected_namespaces
        if namespaces := selected ^ earlier.selected_namespaces:  # this may also give a node its first label
            self._to_sweep.update(self._index.nodes_with_pods_of(namespaces, self._index.node_names()))
        if namespaces := selected & self._protection.budgets.namespaces_that_differ(earlier.budgets):
            labelled = {name for digest in demands for name in self._index.tally.labelled_nodes(digest)}
            self._to_sweep.update(self._index.nodes_with_pods_of(namespaces, labelled))

    def _sweep_orphans(self, demands: Mapping[str, Demand]) -> set[str]:
        """Queues the nodes that have a label for no demand. Returns the digests that may stay for now.

        Another replica may have set a label for a new pod that our watch has yet to bring.
        """
        ages = self._orphan_ages.ages(self._index.tally.labelled_shapes() - demands.keys())
        grace = timings.NEW_POD_WAIT if self._is_registered.value else 0
        in_grace = {digest for digest, age in ages.items() if age < grace}
        for digest in ages.keys() - in_grace:
            self._to_sweep.update(self._index.tally.labelled_nodes(digest) - self._due_at.keys())
        return in_grace

    def _visit_queued(
        self, demands: Mapping[str, Demand], in_grace: Set[str]
    ) -> dict[str, Future[_Failure | None]]:
        """Visits nodes as far as the time and the rate of writes allow. Returns the writes that it began."""
        ends_at = self._clock.now() + timings.LABEL_PASS
        begun = {}
        while (queue := self._changed or self._to_sweep) and self._clock.now() < ends_at:
            if self._write_limiter.is_empty():
                break
            name = queue.pop()
            self._to_sweep.discard(name)
            if writes := self._visit(name, demands, in_grace):
                self._write_limiter.take(len(writes))
                begun[name] = self._writers.submit(self._write, writes)
        return begun

    def _visit(self, name: str, demands: Mapping[str, Demand], in_grace: Set[str]) -> _Writes:
        """Returns the writes that correct the labels of one node."""
        self._due_at.pop(name, None)
        self._failures.pop(name, None)
        pods = self._index.pods_on(name)
        if not demands and not any(pod.blocks for pod in pods):
            self._outdated_since.pop(name, None)
            return ()
        reading = self._index.read(name)
        if reading.state:
            reading.state.answers.keep_blockers_of(demands.keys())
        wanted = _wanted_labels(pods, reading, demands, in_grace, self._protection)
        stamp = stamp_of(reading.state.published.topology) if reading.state else ""
        is_outdated = any(
            pod.blocks.get(digest, stamp) != stamp for pod in pods for digest in wanted[pod.uid]
        )
        may_renew = reading.state is not None and not reading.changes
        renews = self._is_renewal_due(name, is_outdated) and may_renew
        if reading.changes or reading.awaits_daemon or is_outdated:
            self._due_at[name] = self._clock.now() + timings.LABEL_RECHECK
        writes = [
            (pod, changes) for pod in pods if (changes := _changes(pod, wanted[pod.uid], stamp, renews))
        ]
        self._removals.keep_only(name, wanted)
        if contested := [pod for pod, changes in writes if self._is_contested(pod, changes, reading)]:
            for pod in contested:
                message = f"another controller keeps removing our label from the pod {pod.key}"
                fix = f"Let it ignore the labels that start with {BLOCKS_PREFIX}"
                finding = Finding(Kind.API_REFUSED, "labels", message, fix)
                self._refused.note(pod, "another controller keeps removing the label", finding)
            return ()
        # Removals go last. A removal wakes the waiting pod, which must then find the new labels in place.
        return sorted(writes, key=lambda write: None in write[1].values())

    def _is_contested(self, pod: WatchedPod, changes: _Changes, reading: Reading) -> bool:
        """Whether the write would put back a label that somebody has removed again and again."""
        now = self._clock.now()
        is_contested = False
        for digest, stamp in changes.items():
            if stamp is not None and digest not in pod.blocks:
                relabelled_at = reading.relabelled_at.get(digest, -math.inf)
                is_contested |= self._removals.note_addition(
                    pod.node_name, (pod.uid, digest), stamp, now, relabelled_at
                )
        return is_contested

    def _is_renewal_due(self, name: str, is_outdated: bool) -> bool:
        """A new stamp tells the node's daemon that we still vouch for a label. A busy node's are merged."""
        if not is_outdated:
            self._outdated_since.pop(name, None)
            return False
        now = self._clock.now()
        return now - self._outdated_since.setdefault(name, now) >= timings.LABEL_RENEWAL

    def _write(self, writes: _Writes) -> _Failure | None:
        """Runs on a writer's thread. Where a label cannot be added, the old ones stay for now."""
        failure = None
        for pod, changes in writes:
            try:
                write_labels(self._informers.client, pod.key, pod.uid, changes)
            except ApiError as error:
                metrics.LABEL_ERRORS.inc()
                failure = _Failure(
                    pod, error.with_traceback(None), adds_a_label=not changes.keys() <= pod.blocks.keys()
                )
                if failure.adds_a_label:
                    break
            else:
                metrics.LABEL_WRITES.inc()
                log.info("labelled", pod=pod.key, node=pod.node_name, shapes=changes)
        return failure

    def _finish(self, begun: Mapping[str, Future[_Failure | None]]) -> None:
        """Waits for the writes of a pass. Raises RetryError if the API server takes none."""
        retry = None
        for name, writes in begun.items():
            if not (failure := writes.result()):
                continue
            error = failure.error
            finding = explain_error(error, "patch", "pods", "a waiting pod may not find its node")
            if error.status in (401, 429):
                retry = RetryError(timings.LABEL_BACKOFF, finding, error.retry_after)
                self._changed.add(name)
            elif error.status and failure.adds_a_label:  # a policy or a webhook keeps us from just this pod
                self._refused.note(failure.pod, str(error), finding)
            else:
                self._failures[name] = finding
                self._due_at[name] = self._clock.now() + _retry_delay(error)
        if retry:
            raise retry


def _retry_delay(error: ApiError) -> float:
    """A write that times out holds up its whole pass, so it is tried less often."""
    return timings.LABEL_BACKOFF.longest if error.status else timings.LABEL_RETRY_AFTER_TIMEOUT


def _wanted_labels(
    pods: Sequence[WatchedPod],
    reading: Reading,
    demands: Mapping[str, Demand],
    in_grace: Set[str],
    protection: Protection,
) -> dict[str, set[str]]:
    """The digests that each pod must have, by its UID. A node that stays unknown gets none."""
    wanted = {pod.uid: set(pod.blocks.keys() & in_grace) for pod in pods}
    last_state = reading.expected_state
    if last_state and (reading.changes or reading.awaits_daemon):
        # The verdicts will be known in a moment. A label stays until then, unless it may be false already.
        ended = last_state.ended_holders()
        for pod in pods:
            for digest in pod.blocks.keys() & demands.keys():
                if last_state.refuses_without(demands[digest].shape, ended):
                    wanted[pod.uid].add(digest)
    elif reading.state:
        for digest, demand in demands.items():
            for short_uid in pods_to_label(reading.state, demand, protection):
                wanted.setdefault(reading.state.pods[short_uid].uid, set()).add(digest)
    return wanted


def _changes(pod: WatchedPod, wanted: Set[str], stamp: str, renews: bool) -> _Changes:
    changes: _Changes = dict.fromkeys(pod.blocks.keys() - wanted)
    for digest in wanted:
        if digest not in pod.blocks or (renews and pod.blocks[digest] != stamp):
            changes[digest] = stamp
    return changes
