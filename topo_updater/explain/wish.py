"""The alignment that a pod asks of the webhook, as far as a command can tell.

A command cannot read the webhook's flags. But a pod that the webhook has seen, also in a dry run, shows by
its term that it requires alignment. Any other pod is judged by its labels, as if the webhook were running.
"""

from collections.abc import Mapping
from typing import NamedTuple

from topo_updater.admission.alignment import ALIGNMENT_LABEL, Alignment, alignment_of
from topo_updater.admission.alignment_prediction import needing_alignment
from topo_updater.admission.node_filters import BLOCKS_PREFIX
from topo_updater.admission.pod_spec import DEFAULT_SCHEDULER, PodManifest
from topo_updater.admission.shape import Shape
from topo_updater.cluster.passed_over import OPT_OUT
from topo_updater.cluster.pods import DAEMON_NAMESPACE
from topo_updater.parsing.text import printable, quoted

_SPARED_NAMESPACES = ("kube-system", DAEMON_NAMESPACE)


class Wish(NamedTuple):
    """What one pod asks for."""

    alignment: Alignment | None
    """It is None where the webhook's default decides."""
    note: str = ""
    """What the reader must know if some node would split the pod."""
    fault: str = ""
    """What is wrong with the label."""

    @property
    def is_required(self) -> bool:
        """Whether a split keeps the pod off a node."""
        return self.alignment is Alignment.REQUIRED


NO_WISH = Wish(None)


def wish_of(manifest: PodManifest, namespace_labels: Mapping[str, str] | None) -> Wish:
    """`namespace_labels` is None where the namespace was not read."""
    aligned_shape = Shape.of(needing_alignment(manifest).requests)
    has_term = BLOCKS_PREFIX + aligned_shape.digest in manifest.filters.blocking_labels()
    if has_term and not manifest.skips_scheduler:  # a term cannot change, so it outlasts the labels
        return Wish(Alignment.REQUIRED)
    labels = (manifest.labels, namespace_labels or {})
    if who := _passed_over(manifest, *labels):
        return Wish(Alignment.NONE, f"The webhook passes over {who}, so nothing keeps it from being split.")
    if not any(ALIGNMENT_LABEL in of_one for of_one in labels):
        if namespace_labels is not None:
            return NO_WISH
        return Wish(
            None,
            f"The namespace {printable(manifest.namespace, 80)} was not read. If it has the label "
            f"{ALIGNMENT_LABEL}=required, the pod does not run where it would be split.",
        )
    alignment, wrong_value = alignment_of(Alignment.PREFERRED, *labels)
    if wrong_value is not None:
        holder = "the pod" if ALIGNMENT_LABEL in manifest.labels else "its namespace"
        fault = (
            f"The label {ALIGNMENT_LABEL} of {holder} has the value {quoted(wrong_value)}, so the webhook "
            "uses its default. Write preferred, required or none."
        )
        return Wish(None, fault=fault)
    if alignment is Alignment.REQUIRED:
        return Wish(alignment, _what_it_needs(manifest))
    return Wish(alignment)


def _passed_over(manifest: PodManifest, *labels: Mapping[str, str]) -> str:
    """The kind of pod that this is, if the webhook leaves such pods alone under any of its settings."""
    if manifest.stays_on_node:
        return "the pods of DaemonSets, and static pods"
    if manifest.skips_scheduler:
        return "a pod that is created with a nodeName"
    if manifest.namespace in _SPARED_NAMESPACES:
        return f"the pods of {manifest.namespace}"
    if any(OPT_OUT in of_one.items() for of_one in labels):
        return f"a pod or a namespace that has the label {'='.join(OPT_OUT)}"
    return ""


def _what_it_needs(manifest: PodManifest) -> str:
    """The label alone does nothing, and this pod has no term to show that the webhook acts on it."""
    note = f"The label {ALIGNMENT_LABEL}=required holds only while the webhook runs, and not in an audit."
    if manifest.scheduler == DEFAULT_SCHEDULER:
        return note
    return f"{note} The scheduler {printable(manifest.scheduler, 80)} must be in `webhook.schedulers`."
