"""Gives a new pod the term of its shape, if kubelet could refuse it on some node."""

import asyncio
from dataclasses import replace

from topo_updater.cluster.client import Json
from topo_updater.runtime import timings
from topo_updater.webhook import metrics
from topo_updater.webhook.state.informers import WebhookInformers
from topo_updater.webhook.state.pod import WatchedPod, waiting_state
from topo_updater.webhook.steering.demands import Demands
from topo_updater.webhook.steering.labeller import Labeller
from topo_updater.webhook.term import patch_for, term_for


class Mutation:
    """It lives on the server's event loop."""

    def __init__(self, informers: WebhookInformers, demands: Demands, labeller: Labeller) -> None:
        self._informers = informers
        self._demands = demands
        self._labeller = labeller

    async def patch(self, raw_pod: Json, *, is_dry_run: bool) -> list[Json]:
        """The JSON patch for a pod that is being created. Most pods get an empty one."""
        scope = self._informers.scope
        index = self._informers.index
        pod = WatchedPod.of(raw_pod, scope)
        may_have_term = pod.is_covered and self._informers.quotas.allow_term(pod.namespace)
        if pod.node_name or not may_have_term or not index.may_be_refused(pod.shape):
            return patch_for(raw_pod, None)
        if not is_dry_run and not pod.has_term:
            metrics.TERMS.inc()
            if index.tally.outranks_a_holder(pod):
                await self._prepare_preemption(replace(pod, has_term=True, waiting=waiting_state(raw_pod)))
        return patch_for(raw_pod, term_for(pod.shape.digest))

    async def _prepare_preemption(self, pod: WatchedPod) -> None:
        """Waits briefly for the labeller, so that the scheduler sees the labels before it sees the pod."""
        clock = self._informers.client.clock
        if not self._demands.announce(pod):
            return
        announced_at = clock.now()
        self._demands.changed.fire()
        while not self._labeller.is_ready_for(pod.shape, announced_at):
            if clock.now() - announced_at > timings.PREEMPTOR_HOLD:
                return
            await asyncio.sleep(timings.BINDING_POLL)
