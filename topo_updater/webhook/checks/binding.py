"""The binding check: it denies a binding that kubelet would refuse.

kubelet admits a batch of pods in the order of their creation, and not of their binding. A verdict thus holds
only if no pod of another shape is on its way to the same node. So a binding is held until the node's object
shows all earlier changes, and is then recorded on the object as in flight. Pods of one shape need not wait
for each other, as long as the node is certain to take them all.

Whenever the check cannot be sure, it allows the binding. The cluster is then as it would be without us.
"""

import asyncio
from collections import OrderedDict
from typing import Literal, NamedTuple
from urllib.parse import quote
from weakref import WeakValueDictionary

import structlog

from topo_updater.admission.decision import UndecidedError
from topo_updater.cluster.client import ApiError, Json
from topo_updater.cluster.objects import FIELD_MANAGER
from topo_updater.fleet.in_flight import InFlight
from topo_updater.fleet.lag import Change
from topo_updater.nrt.schema import NRT_PATH
from topo_updater.runtime import timings
from topo_updater.webhook import metrics
from topo_updater.webhook.sentence import why_refused
from topo_updater.webhook.state.informers import WebhookInformers
from topo_updater.webhook.state.node_state import NodeState
from topo_updater.webhook.state.pod import DENIAL_MARK, WatchedObject, WatchedPod
from topo_updater.webhook.steering.demands import Demands

log = structlog.get_logger()
_MAX_REMEMBERED_PODS = 10_000


class Binding(NamedTuple):
    """What the scheduler asks for."""

    namespace: str
    name: str
    uid: str
    """It may be empty."""
    node_name: str
    is_dry_run: bool = False


class Decision(NamedTuple):
    """The outcome of one check."""

    result: Literal["skipped", "fits", "unknown", "refused", "busy"]
    detail: str = ""
    """The message of a denial, or the short reason for `unknown`."""

    @property
    def denial(self) -> str:
        """What the scheduler is told. It is empty if the binding is allowed."""
        if self.result == "refused":
            return f"{DENIAL_MARK} {self.detail}"
        return self.detail if self.result == "busy" else ""


class BindingCheck:
    """It lives on the server's event loop, where a binding that is held costs no thread."""

    def __init__(self, informers: WebhookInformers, demands: Demands) -> None:
        self._informers = informers
        self._index = informers.index
        self._client = informers.client
        self._clock = informers.client.clock
        self._demands = demands
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._first_denied_at: OrderedDict[str, float] = OrderedDict()

    async def check(self, binding: Binding) -> Decision:
        """Decides within the time that the API server gives us."""
        began = self._clock.now()
        try:
            decision = await self._check(binding)
        except ApiError:
            decision = Decision("unknown", "api-server")
        except UndecidedError:
            decision = Decision("unknown", "model")
        held_for = self._clock.now() - began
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
        return decision

    async def _check(self, binding: Binding) -> Decision:
        deadline = asyncio.get_running_loop().time() + timings.BINDING_HOLD
        if self._informers.why_not_synced():
            return Decision("unknown", "api-server")
        pod = await self._find_pod(binding)
        if binding.is_dry_run or not pod or pod.node_name or not pod.is_covered:
            return Decision("skipped")
        if not pod.shape.requests.total():
            return Decision("skipped")
        is_at_risk = pod.has_term or self._index.may_be_refused(pod.shape)
        if is_at_risk and not await self._wait_for_first_object(binding.node_name):
            return Decision(
                "busy", f"{binding.node_name} has not shown its zones yet; the pod is tried again"
            )
        reading = self._index.read(binding.node_name)
        if reading.state is None:
            return Decision("unknown", reading.unknown) if is_at_risk else Decision("skipped")
        if not reading.state.taken_by(pod.shape):
            return Decision("skipped")
        return await self._hold(pod, reading.state, deadline)

    async def _hold(self, pod: WatchedPod, node: NodeState, deadline: float) -> Decision:
        """Queues the binding behind the node's earlier ones, and tries until there is a decision."""
        queue = self._queues.setdefault(node.name, asyncio.Lock())
        is_connected = asyncio.create_task(self._proves_connection(node, deadline))
        try:
            async with asyncio.timeout_at(deadline), queue:
                while not (decision := await self._try_once(pod, node.name)):
                    await asyncio.sleep(timings.BINDING_POLL)
                return decision
        except TimeoutError:
            if await is_connected or self._has_changed_since(node):
                return Decision("busy", f"{node.name} is still admitting other pods; the pod is tried again")
            return Decision("unknown", "api-server")
        finally:
            is_connected.cancel()

    async def _proves_connection(self, node: NodeState, deadline: float) -> bool:
        """If the object does not change, we may be cut off without a sign. Then no pod must wait for us.

        The read begins so early that even a slow API server has answered by the deadline.
        """
        await asyncio.sleep(deadline - timings.BINDING_CALL - asyncio.get_running_loop().time())
        try:
            return self._has_changed_since(node) or bool(await self._read_object(node.name))
        except ApiError:
            return False

    def _has_changed_since(self, earlier: NodeState) -> bool:
        state = self._index.state(earlier.name)
        return state is not None and state.published.version != earlier.published.version

    async def _find_pod(self, binding: Binding) -> WatchedPod | None:
        """The scheduler may be quicker than our watch."""
        pod = self._index.pod(f"{binding.namespace}/{binding.name}")
        if pod and pod.uid == binding.uid:
            return pod
        path = f"/api/v1/namespaces/{quote(binding.namespace, '')}/pods/{quote(binding.name, '')}"
        try:
            return WatchedPod.of(await self._call("GET", path), self._informers.scope)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def _wait_for_first_object(self, node_name: str) -> bool:
        """False if it is still due. A new node's GPUs may be there a little sooner than its daemon."""
        ends_at = self._clock.now() + timings.BINDING_HOLD_FOR_OBJECT
        while self._index.awaits_first_object(node_name):
            if self._clock.now() > ends_at:
                return False
            await asyncio.sleep(timings.BINDING_POLL)
        return True

    async def _try_once(self, pod: WatchedPod, node_name: str) -> Decision | None:
        """None if the pod must wait, or if the object has changed meanwhile."""
        state, changes, unknown = self._index.read(node_name)
        if state is None:
            return Decision("unknown", unknown)
        earlier = [change for change in changes if change.short_uid != pod.short_uid]  # it may be a retry
        if earlier:
            if not _may_join(earlier, pod, state):
                return None
            return await self._record(pod, state, earlier)
        try:
            refusal = _why_not(pod, state)
        except UndecidedError:
            # The pod takes from the zones all the same, so the next one has to wait for it.
            return await self._record(pod, state, []) and Decision("unknown", "model")
        if not refusal:
            return await self._record(pod, state, [])
        # A denial writes nothing, so only a read can show that it rests on the current object.
        if await self._read_object(node_name) != state.published.version:
            return None
        if not pod.has_term and (quota := self._informers.quotas.against_term(pod.namespace)):
            # Its replacement would have no term either, so nothing is won by letting kubelet refuse it.
            return Decision("refused", f"{refusal}. The ResourceQuota {quota} keeps us from steering the pod")
        if self._has_waited_too_long(pod):
            return Decision("unknown", "no-term")
        self._demands.note_denial(pod.shape)
        return Decision("refused", refusal)

    async def _record(self, pod: WatchedPod, state: NodeState, earlier: list[Change]) -> Decision | None:
        """Records the pod as in flight. None if the object is no longer the one that we have decided on."""
        uids = (*(change.short_uid for change in earlier), pod.short_uid)
        record = InFlight(state.published.version, pod.shape.digest, uids)
        try:
            written = await self._call("PATCH", f"{NRT_PATH}/{state.name}", record.as_patch())
        except ApiError as error:
            if error.status != 409:
                raise
            await self._read_object(state.name)
            return None
        self._index.put_object(state.name, WatchedObject.of(written))
        return Decision("fits")

    async def _read_object(self, node_name: str) -> str:
        """Brings the index up to date with a node's object, and returns its version."""
        published = WatchedObject.of(await self._call("GET", f"{NRT_PATH}/{node_name}"))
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

    def _has_waited_too_long(self, pod: WatchedPod) -> bool:
        """A pod from a time when we were away has no term, so the scheduler may choose this node for ever.

        In the end we let kubelet refuse it, as without us. Its controller then makes a pod that gets the
        term. A pod without a controller would be lost, so it goes on waiting.
        """
        if pod.has_term or not pod.has_controller:
            return False
        first_denied_at = self._first_denied_at.setdefault(pod.uid, self._clock.now())
        if len(self._first_denied_at) > _MAX_REMEMBERED_PODS:
            self._first_denied_at.popitem(last=False)
        return self._clock.now() - first_denied_at > timings.WAIT_WITHOUT_TERM


def _may_join(earlier: list[Change], pod: WatchedPod, state: NodeState) -> bool:
    """Whether the pod may be in flight together with the earlier ones."""
    if any(change.digest != pod.shape.digest for change in earlier) or state.terminating_holders():
        return False
    return state.admits_in_a_row(pod.shape, len(earlier) + 1)


def _why_not(pod: WatchedPod, state: NodeState) -> str:
    """Why kubelet would refuse the pod, or an empty string. Raises UndecidedError."""
    if not state.allocatable_takes(pod.shape.requests):
        raise UndecidedError("the scheduler has found a resource elsewhere, as through DRA")
    if rejection := state.rejection(pod.requests):
        return why_refused(state, pod.requests, rejection)
    # More room can turn a verdict too: the first container may then go to a zone that is bad for the next.
    terminating = state.terminating_holders()
    for ended in {*((uid,) for uid in terminating), tuple(terminating)} - {()}:
        if state.rejection(pod.requests, ended):
            return f"kubelet on {state.name} would refuse the pod if a terminating pod ended first"
    return ""
