"""Reads each kind of AdmissionReview, hands it to its check, and words the response."""

import base64
import json
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from functools import partial

from topo_updater.cluster import pods
from topo_updater.cluster.client import Json
from topo_updater.webhook import denials
from topo_updater.webhook.checks.binding import Binding, BindingCheck
from topo_updater.webhook.checks.eviction import Eviction, EvictionCheck
from topo_updater.webhook.checks.mutation import patch_for_new_pod
from topo_updater.webhook.state.informers import WebhookInformers
from topo_updater.webhook.state.pod import WatchedPod
from topo_updater.webhook.steering.demands import Demands
from topo_updater.webhook.steering.inbox import Inbox
from topo_updater.webhook.tls.configurations import BINDINGS_PATH, EVICTIONS_PATH, NO_PATH, PODS_PATH

Compute = Callable[[Callable[[], Json]], Awaitable[Json]]
"""Does work that grows with the review's size, where that holds up no smaller review."""
Check = Callable[[Compute], Awaitable[Json]]
"""Gives the fields of the response. An exception in it is a fault of ours."""
Reader = Callable[[Json], Check]
"""Takes a review's `request`. An exception in it means that the request is malformed.

It may run on any thread.
"""


class Reviews:
    """The readers for the server's paths."""

    def __init__(
        self, informers: WebhookInformers, demands: Demands, inbox: Inbox, model_threads: Executor
    ) -> None:
        self._informers = informers
        self._bindings = BindingCheck(informers, inbox, model_threads)
        self._evictions = EvictionCheck(informers, demands, model_threads)
        self.readers: dict[str, Reader] = {
            PODS_PATH: self._read_pod,
            BINDINGS_PATH: self._read_binding,
            EVICTIONS_PATH: self._read_eviction,
            NO_PATH: self._read_any,
        }

    def _read_any(self, request: Json) -> Check:
        if request["kind"]["kind"] == "Binding":
            return self._read_binding(request)
        return self._read_pod(request) if request["operation"] == "CREATE" else self._read_eviction(request)

    def _read_pod(self, request: Json) -> Check:
        pod = request["object"]
        metadata = {**pod["metadata"], "namespace": request["namespace"]}
        pod = {"metadata": metadata, "spec": {**pod["spec"]}}
        mutate = partial(self._mutate, pod, is_dry_run=bool(request.get("dryRun")))
        return lambda compute: compute(mutate)

    def _mutate(self, pod: Json, *, is_dry_run: bool) -> Json:
        patch = patch_for_new_pod(pod, self._informers, is_dry_run=is_dry_run)
        if not patch:
            return {}
        return {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(patch).encode()).decode()}

    def _read_binding(self, request: Json) -> Check:
        metadata = request["object"]["metadata"]
        binding = Binding(
            namespace=request["namespace"],
            name=metadata["name"],
            uid=metadata.get("uid", ""),
            node_name=request["object"]["target"]["name"],
            is_dry_run=bool(request.get("dryRun")),
        )
        return lambda _: self._check_binding(binding)

    async def _check_binding(self, binding: Binding) -> Json:
        denial = (await self._bindings.check(binding)).denial
        return _denied(denial) if denial else {}

    def _read_eviction(self, request: Json) -> Check:
        victim = request["object"]
        # The scheduler starts its message with its own name.
        scheduler, _, _ = pods.condition(victim, "DisruptionTarget").get("message", "").partition(":")
        eviction = Eviction(
            WatchedPod.of(victim, self._informers.scope), scheduler, bool(request.get("dryRun"))
        )
        return lambda _: self._check_eviction(eviction)

    async def _check_eviction(self, eviction: Eviction) -> Json:
        decision = await self._evictions.check(eviction)
        return _denied(denials.preemption_put_off(eviction.victim.node_name)) if decision.is_denial else {}


def _denied(message: str) -> Json:
    return {"allowed": False, "status": {"code": 403, "message": message}}
