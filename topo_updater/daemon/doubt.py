"""Two moments at which kubelet answers with success and is wrong."""

import time
from collections.abc import Callable, Collection, Mapping

from topo_updater.cluster.objects import ApiPod
from topo_updater.findings import FindingError, Kind
from topo_updater.kubelet.pod_resources import KubeletInstance
from topo_updater.parsing.text import some
from topo_updater.topology.snapshot import Snapshot

_STARTING_SECONDS = 5  # it takes about one
_BLIND_SECONDS = 60
_EXPECTED_SECONDS = 0.1
_ADMISSION_SECONDS = 0.3
_UNVERIFIED_ADMISSION_SECONDS = 0.05  # it takes about 0.02


class UnsettledError(Exception):
    """Ask again in a moment."""


class RestartGuard:
    """A kubelet that has just started lists no pods, and offers all that they hold."""

    def __init__(self) -> None:
        self.trusted: KubeletInstance | None = None
        self._seen: KubeletInstance | None = None
        self._started_at = 0.0

    def check(
        self,
        instance: KubeletInstance,
        now: Snapshot,
        before: Snapshot | None,
        api_pods: Mapping[str, ApiPod] | None,
    ) -> None:
        if instance == self.trusted:
            return
        if instance != self._seen:
            self._seen = instance
            self._started_at = time.monotonic() - max(0, time.time() - instance.started_at)
        blind = api_pods is None and not now.pods  # nothing tells a slow start from an empty node
        young = time.monotonic() - self._started_at < (_BLIND_SECONDS if blind else _STARTING_SECONDS)
        if reason := _lacks_api_pods(now, api_pods, young) or (young and _lacks_more(now, before, api_pods)):
            fix = "The last good object stands. If this lasts, see that kubelet reaches the API server"
            raise FindingError(Kind.KUBELET_STARTING, "kubelet", f"kubelet is starting: {reason}", fix)
        self.trusted = instance


def _lacks_api_pods(now: Snapshot, api_pods: Mapping[str, ApiPod] | None, young: bool) -> str:
    live = {key: pod for key, pod in (api_pods or {}).items() if pod.admitted and not pod.finished}
    listed = {pod.key for pod in now.pods}
    from_api = {key for key, pod in live.items() if not pod.static}
    # A kubelet that cannot reach the API server lists its static pods alone, for however long that lasts.
    if live.keys() - listed and (young or (from_api and not from_api & listed)):
        return f"it does not yet list {some(live.keys() - listed)}"
    return ""


def _lacks_more(now: Snapshot, before: Snapshot | None, api_pods: Mapping[str, ApiPod] | None) -> str:
    config, offered, state = now.config, now.allocatable, now.state
    if (
        config
        and offered
        and (config.manages_cpu > bool(offered.cpus) or config.manages_memory > bool(offered.memory))
    ):
        return "it does not yet offer its CPUs and memory"
    if before is None:
        unexplained = api_pods is None and not now.pods and (state.cpus or state.devices or state.memory)
        return "it lists no pod, though its state files name some" if unexplained else ""
    live_uids = {pod.uid for pod in (api_pods or {}).values() if not pod.finished}
    missing = {pod.key for pod in before.pods if not pod.uid or pod.uid in live_uids}
    missing -= {pod.key for pod in now.pods}
    return f"it does not yet list {some(missing)}" if missing else ""


class AdmissionGuard:
    """List names a pod while kubelet is still giving it devices, then CPUs, then memory.

    kubelet makes the pod's directory once that is over. The wait has a bound, since what a half-finished
    admission shows is held all the same, and a stream of new pods must not starve the object.
    """

    def __init__(self) -> None:
        self._waiting_since: float | None = None
        self._expected: set[str] = set()
        self._expecting_since: float | None = None

    def expects(self, api_pods: Mapping[str, ApiPod], has_directory: Callable[[str], bool]) -> bool:
        """Whether a pod has just been bound. A scan now would only take CPU and calls from its admission."""
        coming = {pod.uid for pod in api_pods.values() if not (pod.admitted or pod.finished)}
        if any(not has_directory(uid) for uid in coming - self._expected):
            self._expecting_since = self._expecting_since or time.monotonic()
            if time.monotonic() - self._expecting_since < _EXPECTED_SECONDS:
                return True
        self._expected, self._expecting_since = coming, None
        return False

    def check(self, now: Snapshot, before: Snapshot | None, pod_directories: Collection[str] | None) -> None:
        """`pod_directories` were read before List. None if they or the pods' UIDs cannot be known."""
        known = {(pod.key, pod.uid) for pod in before.pods} if before else set()
        if any(
            (pod.key, pod.uid) not in known and not pod.finished and pod.uid not in (pod_directories or ())
            for pod in now.pods
        ):
            self._waiting_since = self._waiting_since or time.monotonic()
            patience = _UNVERIFIED_ADMISSION_SECONDS if pod_directories is None else _ADMISSION_SECONDS
            if time.monotonic() - self._waiting_since < patience:
                raise UnsettledError
        self._waiting_since = None
