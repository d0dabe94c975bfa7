"""Explains each pod that kubelet refuses, from the state of the node at that moment.

kubelet's own message does not say what was short. And when the refusal reaches us through the API server, the
node may have changed already. So each pod is followed from the time it is bound:

1. While kubelet has not decided, the Snapshots of the node are kept for the pod. They start with the last
   Snapshot from before the pod was seen. If the pod is admitted or deleted, they are dropped.
2. Once the pod is refused, the model predicts kubelet's decision on each of those Snapshots. The latest
   Snapshot that gives kubelet's reason is the closest to its decision, and explains the refusal.
3. Perhaps no Snapshot gives that reason. A pod that kubelet admitted just before may show only in the next
   scan, so the explanation waits for REFUSAL_WAIT. If every Snapshot still admits the pod after that, our
   model is wrong. That is counted, and the Event says so.
4. A kubelet that is starting is the exception. It frees what ended pods held only once it has been through
   its first list of pods (`sourcesReady`), so it may refuse a pod of that list for which the node has room.

Every refusal after our start is counted in a metric. The Events are limited for each workload and in all.
"""

from collections import deque
from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import structlog

from topo_updater.admission.budget import PREDICTION_STEPS, Budget
from topo_updater.admission.node_view import NodeView
from topo_updater.admission.pod_spec import PodManifest
from topo_updater.admission.prediction import Prediction, predict
from topo_updater.cluster.client import ApiError
from topo_updater.cluster.events import ADMISSION_EXPLAINED, post_warning
from topo_updater.cluster.objects import ApiPod
from topo_updater.cluster.problems import explain_error
from topo_updater.kubelet.pod_resources import KubeletInstance
from topo_updater.nrt.informers import NodeInformers
from topo_updater.nrt.scanner import Scan
from topo_updater.refusals import metrics
from topo_updater.refusals.message import refusal_message, starting_kubelet_message
from topo_updater.runtime import Manager, RateLimiter, Value, soonest, timings
from topo_updater.slots.annotation import empty_node_slots
from topo_updater.topology.snapshot import Snapshot

log = structlog.get_logger()

_MAX_SNAPSHOTS = 8


class _Refusal(NamedTuple):
    """A pod that kubelet has refused."""

    pod: ApiPod
    seen_at: float
    was_shown_as_admitted: bool
    """Only a kubelet that has just started refuses a pod to which it has given a start time."""


class _Replay(NamedTuple):
    """The model's decision on a refused pod, in a state that the node has been in."""

    node: NodeView
    prediction: Prediction


@dataclass
class _Admission:
    """A pod on which kubelet has yet to decide, or whose refusal is yet to be explained."""

    refusal: _Refusal | None = None
    """None while kubelet has not decided."""
    snapshots: deque[Snapshot] = field(default_factory=lambda: deque(maxlen=_MAX_SNAPSHOTS))
    """They start before the pod was bound. kubelet decided in one of these states, or just after."""
    last_added: Snapshot | None = None
    replays: list[_Replay] = field(default_factory=list)
    """Once the pod is refused, each Snapshot leaves `snapshots` and becomes a replay. The oldest is first."""
    budget: Budget = field(default_factory=Budget)
    """For all of the replays together."""

    def add_snapshot(self, snapshot: Snapshot | None) -> None:
        """Keeps a Snapshot, unless it was added last."""
        if snapshot and snapshot is not self.last_added:
            self.snapshots.append(snapshot)
            self.last_added = snapshot

    def replay_new_snapshots(self, manifest: PodManifest) -> None:
        """Predicts on each Snapshot that has come since the last call."""
        key = f"{manifest.namespace}/{manifest.name}"
        while self.snapshots:
            snapshot = self.snapshots.popleft()
            # kubelet's List names a pod while it is being admitted, and the pod must not be in its own way.
            other_pods = tuple(pod for pod in snapshot.pods if pod.key != key)
            node = NodeView.of(replace(snapshot, pods=other_pods))
            self.replays.append(_Replay(node, predict(manifest, node, self.budget)))

    def latest_agreeing_replay(self, reason: str, *, lost_its_slot: bool) -> _Replay | None:
        """The latest replay that gives kubelet's reason. For a pod that lost its slot, any refusal does."""
        for replay in reversed(self.replays):
            predicted_reason = replay.prediction.reason
            if predicted_reason == reason or (lost_its_slot and predicted_reason):
                return replay
        return None

    def next_best_replay(self) -> _Replay:
        """The first replay that does not admit the pod. The model is blamed only if all of them do."""
        for replay in self.replays:
            if replay.prediction.verdict != "admitted":
                return replay
        return self.replays[0]


class RefusalExplainer:
    """The reconciler that counts refusals, and puts an Event on such pods, within limits."""

    def __init__(
        self,
        manager: Manager,
        informers: NodeInformers,
        scan: Value[Scan | None],
        kubelet_instance: Value[KubeletInstance | None],
    ) -> None:
        self._manager = manager
        self._clock = manager.clock
        self._informers = informers
        self._scan = scan
        self._kubelet_instance = kubelet_instance
        self._previous_pods: Mapping[str, ApiPod] | None = None
        """The pods at the last reconcile, or None before the first."""
        self._previous_snapshot: Snapshot | None = None
        self._admissions: dict[tuple[str, str], _Admission] = {}
        """By the pod's key and UID, since a StatefulSet makes a new pod of the same name."""
        self._event_limiter = RateLimiter(self._clock, timings.REFUSAL_EVENT_RATE)
        self._limiters_by_owner: dict[str, RateLimiter] = {}

    def reconcile(self) -> float | None:
        """Follows the pods that wait, and explains those that kubelet has refused."""
        pods = self._informers.pods.cache.items
        scan = self._scan.value
        now = self._clock.now()
        if pods is None:
            return None
        snapshot = scan.snapshot if scan else None

        for key, pod in pods.items():
            self._observe(key, pod, now)
        self._previous_pods = pods
        self._previous_snapshot = snapshot
        for admission in self._admissions.values():
            admission.add_snapshot(snapshot)
        self._forget_pods_not_refused(pods)
        return self._explain_refusals(now)

    def _observe(self, key: str, pod: ApiPod, now: float) -> None:
        """Starts to follow a new pod that waits for kubelet, and notes a new refusal."""
        previous = (self._previous_pods or {}).get(key)
        if previous and previous.uid != pod.uid:
            previous = None

        if not pod.refusal:
            awaits_admission = not (pod.admitted or pod.finished)
            if awaits_admission and not previous:
                self._follow(key, pod, refusal=None)
            return

        refused_before_our_start = self._previous_pods is None
        already_counted = previous is not None and previous.refusal
        if refused_before_our_start or already_counted:
            return
        reason = pod.refusal if pod.refusal in metrics.REASONS else metrics.OTHER_REASON
        metrics.REFUSALS.labels(reason).inc()

        # A running pod that fails when kubelet restarts was refused in a state of the node that we never saw.
        was_running = previous is not None and not previous.pending
        if not was_running:
            was_shown_as_admitted = previous is not None and previous.admitted
            self._follow(key, pod, _Refusal(pod, now, was_shown_as_admitted))

    def _follow(self, key: str, pod: ApiPod, refusal: _Refusal | None) -> None:
        admission = self._admissions.setdefault((key, pod.uid), _Admission())
        if not admission.last_added:
            admission.add_snapshot(self._previous_snapshot)
        admission.refusal = refusal

    def _forget_pods_not_refused(self, pods: Mapping[str, ApiPod]) -> None:
        """Stops following each pod that was admitted, has ended or is gone, with no refusal to explain."""
        for (key, uid), admission in list(self._admissions.items()):
            if admission.refusal:
                continue
            pod = pods.get(key)
            is_gone = pod is None or pod.uid != uid
            is_decided = pod is not None and (pod.admitted or pod.finished)
            if is_gone or is_decided:
                del self._admissions[key, uid]

    def _explain_refusals(self, now: float) -> float | None:
        """Explains the refusals that it can. Returns the delay after which to try the others again."""
        delays: list[float] = []
        steps_spent = 0
        for (key, uid), admission in list(self._admissions.items()):
            if not admission.refusal:
                continue
            # Many hard pods at once must not keep the other loops waiting.
            if steps_spent >= PREDICTION_STEPS:
                delays.append(timings.REFUSAL_WAIT)
                continue
            time_left = admission.refusal.seen_at + timings.REFUSAL_WAIT - now
            steps_left_before = admission.budget.left
            is_done = self._explain(key, admission.refusal, admission, may_wait=time_left > 0)
            steps_spent += steps_left_before - admission.budget.left
            if is_done:
                del self._admissions[key, uid]
            else:
                delays.append(time_left)
        return soonest(*delays)

    def _explain(self, key: str, refusal: _Refusal, admission: _Admission, *, may_wait: bool) -> bool:
        """Puts the Event on a refused pod. Returns False if it waits for a later Snapshot instead.

        A slot only stands for room in the zones, so the model is asked about the pod without its slots.
        If kubelet's reason is that a slot has run out, the model therefore cannot give the same reason. Any
        refusal then shows what was really short. If the model sees room, it is not wrong either: the slot
        went to another pod.
        """
        pod = refusal.pod
        slot_names = self._slot_names()
        namespace, name = key.split("/")
        manifest = PodManifest(
            kind="Pod",
            name=name,
            requests=pod.by_container.without_resources(slot_names),
            priority=pod.priority,
            namespace=namespace,
        )
        lost_its_slot = pod.refusal.removeprefix("OutOf") in slot_names

        admission.replay_new_snapshots(manifest)
        replay = admission.latest_agreeing_replay(pod.refusal, lost_its_slot=lost_its_slot)
        if replay is None:
            if may_wait:
                return False
            if lost_its_slot:
                message = f"{pod.refusal}: another pod took its room between its binding and its admission."
                self._send_event(manifest, pod, message)
                return True
            if not admission.replays:  # the node has not been scanned, so there is nothing to say
                return True
            replay = admission.next_best_replay()

        if replay.prediction.verdict == "admitted":
            if self._met_a_starting_kubelet(refusal):
                self._send_event(manifest, pod, starting_kubelet_message(pod.refusal))
                return True
            metrics.UNPREDICTED_REFUSALS.inc()
            log.warning("kubelet refused a pod that our model admits", pod=key, reason=pod.refusal)
        has_slot = any(resource in slot_names for resource in pod.by_container.total())
        message = refusal_message(
            manifest, pod.refusal, replay.node, replay.prediction, pod.passed_over, has_slot=has_slot
        )
        self._send_event(manifest, pod, message)
        return True

    def _met_a_starting_kubelet(self, refusal: _Refusal) -> bool:
        """Such a kubelet may hold the refusal back for seconds, and first shows the pod as admitted."""
        if refusal.was_shown_as_admitted:
            return True
        kubelet = self._kubelet_instance.value
        refused_at = self._clock.wall() - (self._clock.now() - refusal.seen_at)
        return kubelet is not None and refused_at - kubelet.started_at < timings.KUBELET_START_WINDOW

    def _slot_names(self) -> Set[str]:
        node = self._informers.node.cache.only
        return empty_node_slots(node).keys() if node else set()

    def _send_event(self, manifest: PodManifest, pod: ApiPod, message: str) -> None:
        """Posts the Event, if the rate limits allow it.

        It is not tried again, since the API server may be in trouble. The log has the same text.
        """
        if not self._acquire_event(pod):
            return
        log.info("explained a refusal", pod=f"{manifest.namespace}/{manifest.name}", cause=message)
        involved_object = {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": manifest.namespace,
            "name": manifest.name,
            "uid": pod.uid,
        }
        client = self._informers.client
        host = self._informers.node_name
        try:
            # The Event outlasts the pod, and then only its owner's UID tells whose pod that was.
            post_warning(
                client,
                involved_object,
                ADMISSION_EXPLAINED,
                message,
                host=host,
                key=pod.uid,
                related_uid=pod.controller_uid,
            )
        except ApiError as error:
            # A namespace that is being deleted answers 403 too, and no right is missing then.
            if error.status == 403 and "being terminated" not in str(error):
                finding = explain_error(error, "create", "events", "refused pods get none")
                self._manager.findings.report("refusals", [finding])
        else:
            self._manager.findings.report("refusals")

    def _acquire_event(self, pod: ApiPod) -> bool:
        """Takes a token from the limiter of the pod's owner, and then from the limiter for all Events.

        The owner's limit comes first, so that a failing workload cannot use up the Events of the others.
        """
        # A full limiter is as good as new. Dropping it keeps the owners of the past from piling up.
        self._limiters_by_owner = {
            uid: limiter for uid, limiter in self._limiters_by_owner.items() if not limiter.is_full()
        }
        owner_limiter = RateLimiter(self._clock, timings.OWNER_EVENT_RATE)
        if pod.controller_uid:
            owner_limiter = self._limiters_by_owner.setdefault(pod.controller_uid, owner_limiter)
        return owner_limiter.try_acquire() and self._event_limiter.try_acquire()
