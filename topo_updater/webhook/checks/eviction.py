"""The eviction check's waiting. `eviction_decision` says what to answer at each moment."""

import asyncio
from concurrent.futures import Executor
from typing import NamedTuple

import structlog

from topo_updater.runtime import timings
from topo_updater.webhook import metrics
from topo_updater.webhook.checks.eviction_decision import Decision, decide, screen
from topo_updater.webhook.checks.eviction_opinion import Facts
from topo_updater.webhook.checks.first_seen import FirstSeen
from topo_updater.webhook.state.informers import WebhookInformers
from topo_updater.webhook.state.pod import WatchedPod
from topo_updater.webhook.steering.demands import Demands

log = structlog.get_logger()


class Eviction(NamedTuple):
    """The write by which a scheduler marks a victim, before it deletes that."""

    victim: WatchedPod
    scheduler: str
    is_dry_run: bool = False


class _Allowed(NamedTuple):
    """A victim that this replica has let go, and when."""

    short_uid: str
    at: float


class EvictionCheck:
    """The check lives on the server's event loop. It makes no call, so it cannot hang on the API server."""

    def __init__(self, informers: WebhookInformers, demands: Demands, model_threads: Executor) -> None:
        self._informers = informers
        self._index = informers.index
        self._clock = informers.client.clock
        self._demands = demands
        self._model_threads = model_threads
        self._put_off = FirstSeen(forgets_after=timings.EVICTION_MEMORY)
        self._last_allowed: dict[str, _Allowed] = {}
        """The key is the node's name. Only those of the last moments are kept."""

    async def check(self, eviction: Eviction) -> Decision:
        """Decides within the time that the API server gives us."""
        asked_at = self._clock.now()
        victim = eviction.victim
        hold = self._hold if victim.node_name else self._hold_unbound
        decision = self._screen(eviction) or await hold(victim, asked_at)
        for uid in decision.timed_uids:
            self._put_off.note((victim.node_name, uid), asked_at)

        metrics.EVICTIONS.labels(decision.result).inc()
        if decision.result != "skipped":
            log.info(
                "eviction",
                pod=victim.key,
                node=victim.node_name,
                result=decision.result,
                detail=decision.detail,
                preemptors=[pod.key for pod in decision.preemptors],
                held=round(self._clock.now() - asked_at, 3),
            )
        return decision

    def _screen(self, eviction: Eviction) -> Decision | None:
        is_ours = eviction.scheduler in self._informers.scope.schedulers
        if eviction.is_dry_run or self._informers.scope.is_audit or not is_ours or eviction.victim.is_spared:
            return Decision("skipped")
        if self._informers.why_not_synced():
            return Decision("unknown", "api-server")
        return (
            screen(self._index.read(eviction.victim.node_name), self._index.waiting_pods())
            if eviction.victim.node_name
            else None
        )

    async def _hold(self, victim: WatchedPod, asked_at: float) -> Decision:
        """Decides again and again, until a decision has waited for as long as it asks to."""
        loop = asyncio.get_running_loop()
        while True:
            began = self._clock.now()
            facts = self._facts(victim, asked_at)
            decision = await loop.run_in_executor(self._model_threads, decide, facts)
            if decision.preemptors:  # the labels are written while the review is held
                self._demands.note_denied_eviction(victim.node_name, decision.preemptors)
            is_premature = not decision.is_denial and self._lacks_an_allowed_victim(facts)
            hold = timings.EVICTION_LONGEST_HOLD if is_premature else decision.hold
            remaining = asked_at + hold - self._clock.now()
            if remaining <= 0:
                if not decision.is_denial:
                    self._note_allowed(victim)
                return decision
            # With thousands of waiting pods a decision is slow, and must leave the core to other checks.
            pause = max(timings.EVICTION_POLL, 2 * (self._clock.now() - began))
            await asyncio.sleep(min(remaining, pause))

    def _lacks_an_allowed_victim(self, facts: Facts) -> bool:
        """Whether the decision has missed a victim that we have just let go, whose end may be enough."""
        last = self._last_allowed.get(facts.victim.node_name)
        node = facts.reading.totals
        if not (last and node) or self._clock.now() - last.at > timings.EVICTION_MARK_WAIT:
            return False
        is_other = last.short_uid != facts.victim.short_uid and last.short_uid in node.pods
        return is_other and last.short_uid not in node.preempted_uids()

    def _note_allowed(self, victim: WatchedPod) -> None:
        now = self._clock.now()
        earlier = self._last_allowed.items()
        recent = {name: last for name, last in earlier if now - last.at <= timings.EVICTION_MARK_WAIT}
        self._last_allowed = recent | {victim.node_name: _Allowed(victim.short_uid, now)}

    async def _hold_unbound(self, victim: WatchedPod, asked_at: float) -> Decision:
        """The scheduler counts a pod on its node while we hold the binding, and may evict it from there.

        If we then deny the binding, the pod goes on waiting, and is in nobody's way.
        """
        may_be_held = victim.is_covered and victim.shape.requests.total()
        if not may_be_held or self._put_off.age(("", victim.uid), asked_at) > timings.BINDING_HOLD:
            return Decision("skipped")
        await asyncio.sleep(timings.EVICTION_HOLD)
        return Decision("put-off", timed_uids=[victim.uid])

    def _facts(self, victim: WatchedPod, asked_at: float) -> Facts:
        return Facts(
            victim=victim,
            reading=self._index.read(victim.node_name),
            waiting=self._index.waiting_pods(),
            protection=self._informers.protection(),
            asked_at=asked_at,
            freed_nodes=self._index.nodes_freed_since(asked_at - timings.LABELS_SEEN),
            busy_nodes=self._index.nodes_bound_to_since(asked_at - timings.EVICTION_HELD_BINDING),
            nodes_left_by=self._index.nodes_left_by,
            times_of_leaving=self._index.times_of_leaving,
            put_off_for=lambda uid: self._put_off.age((victim.node_name, uid), asked_at),
        )
