"""The binding check's calls and waiting. `binding_decision` says what to do at each moment."""

import asyncio
from concurrent.futures import Executor
from typing import NamedTuple
from urllib.parse import quote
from weakref import WeakValueDictionary

import structlog

from topo_updater.cluster.client import ApiError, Json
from topo_updater.cluster.objects import FIELD_MANAGER
from topo_updater.fleet.belief import Standing
from topo_updater.fleet.in_flight import InFlight
from topo_updater.nrt.schema import NRT_PATH
from topo_updater.runtime import timings
from topo_updater.webhook import metrics
from topo_updater.webhook.checks.binding_decision import (
    decide,
    is_exempt,
    node_kept_after,
    screen,
    when_time_is_up,
    why_it_cannot_move,
)
from topo_updater.webhook.checks.binding_step import SKIPPED, Action, Decision, Facts, Step
from topo_updater.webhook.checks.first_seen import FirstSeen
from topo_updater.webhook.sentence import why_it_runs_split, why_label_is_wrong
from topo_updater.webhook.state.informers import WebhookInformers
from topo_updater.webhook.state.pod import WatchedPod
from topo_updater.webhook.steering.inbox import RUNS_SPLIT, WRONG_ALIGNMENT, AuditedBinding, Inbox

log = structlog.get_logger()
_CUT_OFF = Decision("unknown", "api-server")


class Binding(NamedTuple):
    """What the scheduler asks for."""

    namespace: str
    name: str
    uid: str
    """The pod's UID, or an empty string if the client has not given it."""
    node_name: str
    is_dry_run: bool = False


class _NodeQueue:
    """The bindings to one node that this replica holds. They are decided in turn."""

    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        self.waiting: dict[str, WatchedPod] = {}
        """The key is the pod's UID."""
        self.allowed: set[str] = set()
        """The UIDs of those waiting pods that another pod's record has allowed."""


class BindingCheck:
    """The check lives on the server's event loop, where a binding that is held costs no thread."""

    def __init__(self, informers: WebhookInformers, inbox: Inbox, model_threads: Executor) -> None:
        self._informers = informers
        self._index = informers.index
        self._client = informers.client
        self._clock = informers.client.clock
        self._inbox = inbox
        self._model_threads = model_threads
        self._queues: WeakValueDictionary[str, _NodeQueue] = WeakValueDictionary()
        self._denied_pods = FirstSeen()
        self._awaited_nodes = FirstSeen()

    async def check(self, binding: Binding) -> Decision:
        """Decides within the time that the API server gives us."""
        began = self._clock.now()
        try:
            decision = await self._check(binding, deadline=began + timings.BINDING_HOLD)
        except ApiError:
            decision = _CUT_OFF
        _report(binding, decision, held_for=self._clock.now() - began)
        return decision

    async def _check(self, binding: Binding, deadline: float) -> Decision:
        if self._informers.why_not_synced():
            return _CUT_OFF
        pod = None if binding.is_dry_run else await self._find_pod(binding)
        if pod is None or is_exempt(pod):
            return SKIPPED
        self._check_label(pod)
        facts = self._facts(pod, binding.node_name, deadline)
        if self._informers.scope.is_audit:
            self._inbox.audited.put(
                AuditedBinding(facts.pod, binding.node_name, facts.reading, facts.prefers_alignment)
            )
            return SKIPPED
        step = screen(facts)
        if step and step.action is Action.ANSWER:
            decision = step.decision
        else:
            decision = await self._hold(pod, binding.node_name, deadline)
        latest = self._watched(pod.key, pod.uid) or pod
        return decision._replace(nominated_node=node_kept_after(decision, latest, binding.node_name))

    async def _hold(self, pod: WatchedPod, node_name: str, deadline: float) -> Decision:
        """Queues the binding behind the node's earlier ones, and takes steps until a decision stands."""
        queue = self._queues.setdefault(node_name, _NodeQueue())
        first_version = self._index.object_version(node_name)
        is_connected = asyncio.create_task(self._proves_connection(node_name, first_version, deadline))
        try:
            async with asyncio.timeout_at(deadline):
                await self._wait_for_watch(pod)
                queue.waiting[pod.uid] = pod
                async with queue.turn:
                    queue.waiting.pop(pod.uid, None)
                    if pod.uid in queue.allowed:
                        return Decision("fits")
                    return await self._take_steps(pod, node_name, deadline, queue)
        except TimeoutError:
            queue.waiting.pop(pod.uid, None)
            if pod.uid in queue.allowed:
                return Decision("fits")
            if not (await is_connected or self._index.object_version(node_name) != first_version):
                return _CUT_OFF
            return when_time_is_up(self._facts(pod, node_name, deadline))
        finally:
            queue.waiting.pop(pod.uid, None)
            queue.allowed.discard(pod.uid)
            is_connected.cancel()

    async def _take_steps(
        self, pod: WatchedPod, node_name: str, deadline: float, queue: _NodeQueue
    ) -> Decision:
        loop = asyncio.get_running_loop()
        while True:
            queued = [self._informers.as_it_asks(other) for other in queue.waiting.values()]
            facts = self._facts(pod, node_name, deadline)._replace(queued=queued)
            step = await loop.run_in_executor(self._model_threads, decide, facts)
            other_node = obstacle = ""
            if step.action is Action.SEEK_ALIGNMENT:
                other_node, obstacle = await self._seek_alignment(facts)
            if await self._stands(step, facts):
                if other_node:
                    return Decision("steered", step.decision.detail, other_node)
                queue.allowed.update(uid for uid in step.companions if uid in queue.waiting)
                if obstacle:
                    self._inbox.tell_owner(pod, RUNS_SPLIT, why_it_runs_split(step.decision.detail, obstacle))
                return step.decision
            await asyncio.sleep(timings.CHECK_POLL)

    async def _stands(self, step: Step, facts: Facts) -> bool:
        """Takes the step, and returns whether its decision may be given."""
        if step.action is Action.WAIT:
            if facts.reading.standing is Standing.MISSING and facts.reading.totals:
                self._awaited_nodes.note(facts.reading.totals.node.uid, facts.now)
            return False
        if step.action in (Action.RECORD, Action.SEEK_ALIGNMENT):
            assert step.record
            return await self._write_record(facts.node_name, step.record)
        if step.action is Action.CONFIRM:
            assert facts.reading.state
            if await self._read_object(facts.node_name) != facts.reading.state.published.version:
                return False
        if step.decision.result == "refused":
            self._denied_pods.note(facts.pod.uid, facts.now)
            self._inbox.denied_pods.put(facts.pod)
        return True

    async def _seek_alignment(self, facts: Facts) -> tuple[str, str]:
        """Returns a node that would align the pod, or else why the pod stays."""
        pod = facts.pod
        if obstacle := why_it_cannot_move(facts, len(self._index.names_of_nodes_left_by(pod.uid))):
            return "", obstacle
        try:
            async with asyncio.timeout(timings.ALIGNMENT_SEARCH):
                if not await self._has_only_shared_volumes(pod):
                    return "", "it has a volume that other nodes may not reach"
                node_name = await asyncio.wrap_future(self._inbox.ask_for_aligned_room(pod, facts.node_name))
        except TimeoutError:
            return "", "no other node was found in time"
        return node_name, "no other node has aligned room for it"

    async def _has_only_shared_volumes(self, pod: WatchedPod) -> bool:
        assert pod.waiting
        for name in pod.waiting.claim_names:
            path = f"/api/v1/namespaces/{quote(pod.namespace, '')}/persistentvolumeclaims/{quote(name, '')}"
            try:
                claim = await self._call("GET", path)
            except ApiError:
                return False
            if not {"ReadWriteMany", "ReadOnlyMany"}.intersection(claim["spec"].get("accessModes") or ()):
                return False
        return True

    def _check_label(self, pod: WatchedPod) -> None:
        default, wrong_value = self._informers.alignment_of(pod.namespace, pod.labels)
        if wrong_value is not None:
            self._inbox.tell_owner(pod, WRONG_ALIGNMENT, why_label_is_wrong(wrong_value, default))

    def _facts(self, pod: WatchedPod, node_name: str, deadline: float) -> Facts:
        pod = self._informers.as_it_asks(self._watched(pod.key, pod.uid) or pod)
        reading = self._index.read(node_name)
        now = self._clock.now()
        return Facts(
            pod=pod,
            node_name=node_name,
            reading=reading,
            now=now,
            is_at_risk=pod.has_term or self._index.may_be_refused(pod.shape),
            quota=self._informers.quotas.against_term(pod.namespace),
            denied_for=self._denied_pods.age(pod.uid, now),
            object_awaited_for=self._awaited_nodes.age(reading.totals.node.uid, now) if reading.totals else 0,
            prefers_alignment=self._informers.prefers_alignment(pod),
            held_for=now - (deadline - timings.BINDING_HOLD),
        )

    def _watched(self, key: str, uid: str) -> WatchedPod | None:
        pod = self._index.pod(key)
        return pod if pod and pod.uid == uid else None

    async def _find_pod(self, binding: Binding) -> WatchedPod | None:
        """The scheduler may be quicker than our watch."""
        if pod := self._watched(f"{binding.namespace}/{binding.name}", binding.uid):
            return pod
        path = f"/api/v1/namespaces/{quote(binding.namespace, '')}/pods/{quote(binding.name, '')}"
        try:
            return WatchedPod.of(await self._call("GET", path), self._informers.scope)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def _wait_for_watch(self, pod: WatchedPod) -> None:
        """Once the watch has brought the pod, it has also brought the evictions that were made before."""
        gives_up_at = self._clock.now() + timings.POD_WATCH_WAIT
        while not self._watched(pod.key, pod.uid) and self._clock.now() < gives_up_at:
            await asyncio.sleep(timings.CHECK_POLL)

    async def _proves_connection(self, node_name: str, first_version: str, deadline: float) -> bool:
        """If the object does not change, we may be cut off without a sign. Then no pod must wait for us.

        The read begins so early that even a slow API server has answered by the deadline.
        """
        await asyncio.sleep(deadline - timings.BINDING_CALL - self._clock.now())
        try:
            if self._index.object_version(node_name) == first_version:
                await self._read_object(node_name)
        except ApiError as error:
            return error.status == 404
        return True

    async def _write_record(self, node_name: str, record: InFlight) -> bool:
        """Returns False if the object is no longer the one that we have decided on."""
        try:
            written = await self._call("PATCH", f"{NRT_PATH}/{node_name}", record.as_patch())
        except ApiError as error:
            if error.status != 409:
                raise
            await self._read_object(node_name)
            return False
        self._index.put_object(node_name, self._index.parse_object(written))
        return True

    async def _read_object(self, node_name: str) -> str:
        """Brings the index up to date with a node's object, and returns its version."""
        published = self._index.parse_object(await self._call("GET", f"{NRT_PATH}/{node_name}"))
        self._index.put_object(node_name, published)
        return published.version

    async def _call(self, method: str, path: str, body: object = None) -> Json:
        query = {"fieldManager": f"{FIELD_MANAGER}-webhook"} if body else None
        try:
            return await asyncio.wait_for(
                asyncio.to_thread(self._client.call, method, path, query, body), timings.BINDING_CALL
            )
        except TimeoutError:
            raise ApiError(0, "the answer took too long") from None


def _report(binding: Binding, decision: Decision, held_for: float) -> None:
    metrics.BINDINGS.labels(decision.result).inc()
    if decision.result == "unknown":
        metrics.UNKNOWN.labels(decision.detail).inc()
    if decision.result != "skipped":
        metrics.HOLD_SECONDS.observe(held_for)
        log.info(
            "binding",
            pod=f"{binding.namespace}/{binding.name}",
            node=binding.node_name,
            result=decision.result,
            detail=decision.detail,
            held=round(held_for, 3),
        )
