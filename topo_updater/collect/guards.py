"""Guards against the two moments at which kubelet answers without an error, but incompletely."""

from collections.abc import Callable, Collection, Mapping

from topo_updater.cluster.objects import ApiPod
from topo_updater.findings import FindingError, Kind
from topo_updater.kubelet.pod_resources import KubeletInstance
from topo_updater.parsing.text import some
from topo_updater.runtime import Clock, RequeueError, Stopwatch, timings
from topo_updater.topology.snapshot import Resources, Snapshot

ApiPods = Mapping[str, ApiPod] | None
"""By `namespace/name`. None where the API server's pods cannot be read."""


class IncompleteReplyError(RequeueError):
    """kubelet is in the middle of a change, and will give a complete reply in a moment."""

    def __init__(self) -> None:
        super().__init__(timings.INCOMPLETE_REPLY_PAUSE)


class RestartGuard:
    """Distrusts a kubelet that has just started, which lists no pods and offers all that they hold."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._seen: KubeletInstance | None = None
        self._started_at = 0.0
        self.trusted: KubeletInstance | None = None

    def check(self, instance: KubeletInstance, now: Snapshot, before: Snapshot | None, pods: ApiPods) -> None:
        """Raises FindingError until this run of kubelet has once given a complete reply."""
        if instance == self.trusted:
            return
        if instance != self._seen:
            self._seen = instance
            self._started_at = self._clock.now() - max(0, self._clock.wall() - instance.started_at)
        blind = pods is None and not now.pods  # nothing tells a slow start from an empty node
        window = timings.KUBELET_START_WINDOW_BLIND if blind else timings.KUBELET_START_WINDOW
        young = self._clock.now() - self._started_at < window
        if reason := _lacks_api_pods(now, pods, young) or (young and _lacks_earlier_state(now, before, pods)):
            fix = "The last good object stays. If this lasts, check that kubelet reaches the API server"
            raise FindingError(Kind.KUBELET_STARTING, "kubelet", f"kubelet is starting: {reason}", fix)
        self.trusted = instance


def _lacks_api_pods(now: Snapshot, api_pods: ApiPods, young: bool) -> str:
    live = {key: pod for key, pod in (api_pods or {}).items() if pod.admitted and not pod.finished}
    listed = {pod.key for pod in now.pods}
    from_api = {key for key, pod in live.items() if not pod.static}
    # A kubelet that cannot reach the API server lists its static pods alone, for however long that lasts.
    if live.keys() - listed and (young or (from_api and not from_api & listed)):
        return f"it does not yet list {some(live.keys() - listed)}"
    return ""


def _lacks_earlier_state(now: Snapshot, before: Snapshot | None, api_pods: ApiPods) -> str:
    config, offered, state = now.config, now.allocatable or Resources(), now.state
    if config and (config.manages_cpu > bool(offered.cpus) or config.manages_memory > bool(offered.memory)):
        return "it does not yet offer its CPUs and memory"
    if before is None:
        unexplained = api_pods is None and not now.pods and (state.cpus or state.devices or state.memory)
        return "it lists no pod, though its state files name some" if unexplained else ""
    live_uids = {pod.uid for pod in (api_pods or {}).values() if not pod.finished}
    missing = {pod.key for pod in before.pods if not pod.uid or pod.uid in live_uids}
    missing -= {pod.key for pod in now.pods}
    return f"it does not yet list {some(missing)}" if missing else ""


class AdmissionGuard:
    """Waits while kubelet admits a pod. List names the pod before it has all its devices, CPUs and memory.

    kubelet makes the pod's directory once the admission is over. Both waits are short, since what a
    half-finished admission shows is held all the same.
    """

    def __init__(self, clock: Clock) -> None:
        self._admitting, self._binding = Stopwatch(clock), Stopwatch(clock)
        self._waited_for: set[str] = set()

    def check_bound_pods(self, api_pods: ApiPods, has_directory: Callable[[str], bool]) -> None:
        """Raises IncompleteReplyError if a pod has just been bound. A scan would slow its admission down."""
        bound = {pod.uid for pod in (api_pods or {}).values() if not (pod.admitted or pod.finished)}
        _wait(self._binding, not all(map(has_directory, bound - self._waited_for)), timings.BOUND_POD_WAIT)
        self._waited_for = bound

    def check(self, now: Snapshot, before: Snapshot | None, pod_directories: Collection[str] | None) -> None:
        """Raises IncompleteReplyError if List names a new pod that had no directory before List was called.

        `pod_directories` is None if they or the pods' UIDs cannot be known.
        """
        known = {(pod.key, pod.uid) for pod in before.pods} if before else set()
        new = (pod for pod in now.pods if (pod.key, pod.uid) not in known and not pod.finished)
        limit = timings.UNVERIFIED_ADMISSION_WAIT if pod_directories is None else timings.ADMISSION_WAIT
        _wait(self._admitting, any(pod.uid not in (pod_directories or ()) for pod in new), limit)


def _wait(stopwatch: Stopwatch, is_busy: bool, limit: float) -> None:
    if is_busy and stopwatch.age(True) < limit:
        raise IncompleteReplyError
    stopwatch.age(False)
