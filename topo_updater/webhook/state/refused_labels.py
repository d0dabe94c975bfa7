"""The pods that cannot keep our label, as under a policy that refuses the write. Other pods are chosen."""

from collections.abc import Mapping
from typing import NamedTuple

from topo_updater.findings import Finding
from topo_updater.runtime import Clock, Value, timings
from topo_updater.webhook.state.pod import WatchedPod


class Refusal(NamedTuple):
    """Why one pod has no label."""

    node_name: str
    cause: str
    """The cause does not name the pod, since another tenant may read it."""
    finding: Finding
    until: float
    delay: float
    """The delay doubles with each refusal in a row."""


class RefusedLabels:
    """Each replica learns these for itself. Only the labeller changes them, and any thread may read."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._latest: dict[str, Refusal] = {}
        self.current: Value[Mapping[str, Refusal]] = Value({})
        """The key is the pod's short UID."""

    def note(self, pod: WatchedPod, cause: str, finding: Finding) -> None:
        """Spares the pod for a while, from the next `update` on."""
        earlier = self._latest.get(pod.short_uid)
        delay = timings.REFUSED_LABEL_BACKOFF.after(earlier.delay if earlier else 0)
        cause = cause.replace(f'"{pod.name}"', '"..."')
        self._latest[pod.short_uid] = Refusal(pod.node_name, cause, finding, self._clock.now() + delay, delay)

    def update(self) -> set[str]:
        """Returns the nodes on which a pod has become spared, or may be tried again."""
        now = self._clock.now()
        self._latest = {uid: last for uid, last in self._latest.items() if now < last.until + last.delay}
        before = self.current.value
        after = {uid: refusal for uid, refusal in self._latest.items() if now < refusal.until}
        self.current.set(after)
        return {(before.get(uid) or after[uid]).node_name for uid in before.keys() ^ after.keys()}
