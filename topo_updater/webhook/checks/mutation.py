"""Gives a new pod the term of its shape, if kubelet could refuse it on some node."""

from topo_updater.admission.alignment import Alignment
from topo_updater.admission.shape import Shape
from topo_updater.cluster import pods
from topo_updater.cluster.anti_affinity import own_anti_affinity
from topo_updater.cluster.client import Json
from topo_updater.webhook import metrics
from topo_updater.webhook.probe import PROBE_LABEL, ProbeAnswer
from topo_updater.webhook.state.informers import WebhookInformers
from topo_updater.webhook.state.pod import requests_and_shape
from topo_updater.webhook.state.scope import Scope
from topo_updater.webhook.term import has_term_for, patch_for, term_for


def patch_for_new_pod(pod: Json, informers: WebhookInformers, *, is_dry_run: bool) -> list[Json]:
    """The JSON patch for a pod that is being created. Most pods get an empty one."""
    metadata = pod["metadata"]
    if is_dry_run and PROBE_LABEL in (metadata.get("labels") or {}):
        return _answer_to_probe(informers.scope).patch_for(metadata)
    alignment, _ = informers.alignment_of(metadata["namespace"], metadata.get("labels") or {})
    _, shape = requests_and_shape(pod, must_be_aligned=alignment is Alignment.REQUIRED)
    if informers.scope.is_audit:
        if not is_dry_run and _needs_term(pod, shape, informers):
            metrics.AUDIT.labels("add-term").inc()
        return []
    if not _needs_term(pod, shape, informers):
        return patch_for(pod, None)
    if not is_dry_run and not has_term_for(pod["spec"], shape.digest):
        metrics.TERMS.inc()
    return patch_for(pod, term_for(shape.digest))


def _answer_to_probe(scope: Scope) -> ProbeAnswer:
    settings = {
        "schedulers": sorted(scope.schedulers),
        "alignment": scope.alignment,
        "isAudit": scope.is_audit,
    }
    return ProbeAnswer.read(settings)


def _needs_term(pod: Json, shape: Shape, informers: WebhookInformers) -> bool:
    if (
        pod["spec"].get("nodeName")
        or not informers.scope.covers(pod)
        or _is_better_off_without_term(pod, shape)
    ):
        return False
    return informers.quotas.allow_term(pod["metadata"]["namespace"]) and informers.index.may_be_refused(shape)


def _is_better_off_without_term(pod: Json, shape: Shape) -> bool:
    """Two kinds of pod are steered by nomination alone.

    A gang's other members hold their resources while one waits, so that one must not wait for ever. And
    `kubectl apply` replaces a bare pod's whole list of terms, and fails if ours was among them. So a bare pod
    with a term of its own gets ours only if that has to find its victims.
    """
    if pods.is_in_a_gang(pod) and not shape.requests.must_be_aligned:
        return True
    spec = pod["spec"]
    may_preempt = (spec.get("priority") or 0) > 0 and spec.get("preemptionPolicy") != "Never"
    return not (may_preempt or pods.controller_uid(pod)) and bool(own_anti_affinity(pod))
