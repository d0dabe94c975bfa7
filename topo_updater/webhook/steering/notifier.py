"""The reconciler that sends the Events which the binding check and the auditor have asked for."""

from topo_updater.cluster.client import Client
from topo_updater.runtime import RateLimiter, timings
from topo_updater.webhook.steering.inbox import Notice, Tray
from topo_updater.webhook.steering.reporter import warn_owner


class Notifier:
    """The reconciler. An Event that cannot be sent is dropped, so that it holds up no other."""

    def __init__(self, client: Client, notices: Tray[Notice]) -> None:
        self._client = client
        self._notices = notices
        self._limiter = RateLimiter(client.clock, timings.WAIT_EVENT_RATE)

    def reconcile(self) -> None:
        """Sends as many as the limit allows."""
        while self._notices.items:
            self._limiter.acquire()
            warn_owner(self._client, *self._notices.items.popleft())
