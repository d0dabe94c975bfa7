"""How and when a pod is woken that the scheduler has left asleep."""

from typing import NamedTuple

from topo_updater.cluster.client import Client
from topo_updater.runtime.timings import Backoff
from topo_updater.webhook.state.pod import WatchedPod
from topo_updater.webhook.steering.pod_writes import write_labels

WAKE_UP = "wake-up"
"""In the place of a digest, it gives a label that no term avoids."""


class NextWakeUp(NamedTuple):
    """The delay doubles, since a wake-up may be in vain."""

    at: float
    delay: float

    @classmethod
    def after(cls, now: float, backoff: Backoff, last: "NextWakeUp | None" = None) -> "NextWakeUp":
        """The one that follows `last`, or else the first."""
        delay = backoff.after(last.delay if last else 0)
        return cls(now + delay, delay)


def set_and_remove_label(client: Client, pod: WatchedPod, digest: str) -> None:
    """The scheduler takes the removal for news, and tries waiting pods again. Raises ApiError."""
    write_labels(client, pod.key, pod.uid, {digest: WAKE_UP})
    write_labels(client, pod.key, pod.uid, {digest: None})
