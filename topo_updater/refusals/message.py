"""The message of the Event on a refused pod. Its reader may see no other namespace, so it names none."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from topo_updater.admission.allocation_state import within
from topo_updater.admission.decision import Rejection
from topo_updater.admission.node_view import NodeView
from topo_updater.admission.pod_spec import PodManifest
from topo_updater.admission.prediction import Prediction, predict
from topo_updater.admission.totals import InsufficientResource
from topo_updater.cluster.passed_over import PassedOver
from topo_updater.explain.advice import Choice, advise
from topo_updater.parsing.text import printable, some
from topo_updater.topology.usage import amount_text, zone_name

_MAX_MESSAGE = 1000
"""An Event holds 1,024 characters. The rest is left for the punctuation between the parts."""
_MAX_PART = 230
"""The length of each sentence."""
_MAX_CHANGE = 160
_MAX_ZONES_IN_FULL = 3
_MAX_NAMED_HOLDERS = 3
_WITH_A_SLOT = (
    "start it again, since its slot does not hold against a pod that is bound at the same moment. "
    "If this repeats, its shape may differ from the pod"
)


def refusal_message(
    pod: PodManifest,
    reason: str,
    node: NodeView,
    prediction: Prediction,
    passed_over: PassedOver | None,
    *,
    has_slot: bool,
) -> str:
    """kubelet's reason, and then the cause in the state of the node at that moment."""
    if prediction.verdict == "unknown":
        return (
            f"{reason}: topo-updater cannot tell why. `topo-updater explain` on the node says what it lacks."
        )
    if prediction.verdict == "admitted":
        return (
            f"{reason}: topo-updater's model of kubelet would have admitted this pod. That is a bug in "
            "topo-updater. Please report it, with the pod and the output of `topo-updater dump --save -`."
        )
    sentences = [prediction.cause, *_needed_and_free(node, prediction)]
    empty_node = node.emptied({})
    when_empty = predict(pod, empty_node)
    if when_empty.verdict == "refused":
        # The other pods are not to blame, so they are not named.
        choices = _fixes(advise(pod, empty_node, when_empty, is_empty=True), "use other nodes")
        fix = f"it would not fit even the empty node, so {choices}"
    else:
        alternative = _WITH_A_SLOT if has_slot else _wait_for_room(passed_over)
        fix = _fixes(advise(pod, node, prediction, is_empty=False), alternative)
        if holders := "; ".join(_holders(prediction, pod.namespace)):
            sentences.append(f"Held by: {holders}")
    body = ". ".join(printable(sentence, _MAX_PART) for sentence in sentences)
    # The end says what to do, so it is the body that gets cut. A pod with a slot needs no webhook.
    end = f"{passed_over.cause}. Fix: {fix}" if passed_over and not has_slot else f"Fix: {fix}"
    return f"{reason}: {printable(body, _MAX_MESSAGE - len(end) - len(reason))}. {end}."


def starting_kubelet_message(reason: str) -> str:
    """For a pod that the node has room for, and that kubelet has refused during its start."""
    return (
        f"{reason}: kubelet refused the pod while it was starting, although the node has room. At that time "
        "it still counts what ended pods held, and may lack its plugins' devices. Fix: create the pod again."
    )


def _wait_for_room(passed_over: PassedOver | None) -> str:
    """The webhook comes first, since it needs no change to each workload."""
    if passed_over and passed_over.fix:
        return f"make it wait for room with the webhook ({passed_over.fix}) or with `topo-updater slots`"
    return "make it wait for room with `topo-updater slots`"


def _fixes(choices: Sequence[Choice], alternative: str) -> str:
    """An Event has room for two choices. One that gives up devices comes last."""
    before: list[str] = []
    after: list[str] = []
    for choice in choices[:2]:
        (after if choice.gives_up == "devices" else before).append(printable(choice.as_fix, _MAX_CHANGE))
    return ", or ".join([*before, alternative, *after])


def _needed_and_free(node: NodeView, prediction: Prediction) -> Iterator[str]:
    """The sentences on what the pod needed and what was free, in each zone or else on the whole node."""
    if prediction.widths:  # what is free has no bearing then
        return
    if prediction.rejection:
        yield from _needed_and_free_in_zones(node, prediction.rejection, prediction.short)
        return
    needed = {shortage.resource: shortage.wanted / shortage.scale for shortage in prediction.short}
    free = {shortage.resource: shortage.free / shortage.scale for shortage in prediction.short}
    yield f"Needed {_format_amounts(needed)}"
    yield f"Free then: {_format_amounts(free)}"


def _needed_and_free_in_zones(
    node: NodeView, rejection: Rejection, shortages: Sequence[InsufficientResource]
) -> Iterator[str]:
    yield f"Needed {_format_amounts(rejection.wanted)}"
    short_resources = {shortage.resource for shortage in shortages}
    if short_resources:
        yield f"Short: {some(short_resources)}"

    zones = next(iter(node.machines(rejection.wanted.keys()))).zones
    shown = list(rejection.wanted)
    if len(zones) > _MAX_ZONES_IN_FULL:  # then there is room only for the resources that are short
        shown = [resource for resource in shown if resource in short_resources]
    if not shown:
        return
    usable = {resource: rejection.state.usable(resource) for resource in shown}
    by_zone = []
    for zone in zones:
        free = {resource: within(usable[resource], (zone,)) for resource in shown}
        by_zone.append(f"{zone_name(zone)} {_format_amounts(free)}")
    yield f"Free then: {'; '.join(by_zone)}"


def _holders(prediction: Prediction, namespace: str) -> Iterator[str]:
    """For each resource that is short, the pods that hold it."""
    by_resource: dict[str, list[InsufficientResource]] = {}
    for shortage in prediction.short:
        by_resource.setdefault(shortage.resource, []).append(shortage)
    for resource, shortages in by_resource.items():
        if holders := _holders_of(resource, shortages, namespace):
            yield f"{', '.join(holders)} for {resource}"


def _holders_of(resource: str, shortages: Sequence[InsufficientResource], namespace: str) -> list[str]:
    """Names the largest holders in the pod's own namespace, and only counts all others."""
    held_by_pod = Counter[str]()
    for shortage in shortages:
        held_by_pod += Counter(shortage.holders)
    scale = shortages[0].scale
    prefix = f"{namespace}/"
    in_namespace = [key for key, _ in held_by_pod.most_common() if key.startswith(prefix)]

    parts = []
    for key in in_namespace[:_MAX_NAMED_HOLDERS]:
        amount = held_by_pod.pop(key)
        parts.append(f"{key.removeprefix(prefix)} ({amount_text(resource, amount / scale)})")
    if held_by_pod:
        noun = "pod" if len(held_by_pod) == 1 else "pods"
        parts.append(
            f"{len(held_by_pod)} other {noun} ({amount_text(resource, held_by_pod.total() / scale)})"
        )
    return parts


def _format_amounts(amounts: Mapping[str, float]) -> str:
    return ", ".join(f"{amount_text(name, amount)} {name}" for name, amount in sorted(amounts.items()))
