"""What the owner of a refused pod can change so that kubelet admits it. Devices are given up last.

A refusal says what each zone lacks, and that gives a few changed pods. The model is asked about the one that
differs least. It may be refused too, for example because another container does not fit either. That refusal
then gives further pods to choose from. A search ends at the first pod that is admitted, or after a few tries.
There is one search for each thing that the owner may give up.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from topo_updater.admission.budget import Budget
from topo_updater.admission.cpu_manager import exclusive_cpus
from topo_updater.admission.node_view import NodeView
from topo_updater.admission.pod_spec import PodManifest
from topo_updater.admission.prediction import Prediction, predict
from topo_updater.explain.changed_pods import (
    MILLICPUS_PER_CPU,
    equally_wide_pods,
    smaller_pods,
    unpinned_pods,
)
from topo_updater.parsing.text import printable
from topo_updater.topology.requests import PodRequests
from topo_updater.topology.usage import amount_text

_MAX_TRIES = 6
GivenUp = Literal["", "exclusive CPUs", "alignment", "devices"]


class Choice(NamedTuple):
    """One way to get a pod admitted, which the model has checked."""

    change: str
    """Other requests, such as `cpu: 4 in app`. It is empty for the pod as it is, under `best-effort`."""
    gives_up: GivenUp

    @property
    def as_fix(self) -> str:
        """The words that follow `Fix:` in an Event."""
        if not self.change:
            return "use a node with the policy best-effort"
        return f"ask for {self.change}{' (shared CPUs)' if self.gives_up == 'exclusive CPUs' else ''}"


class _Change(NamedTuple):
    """A request of a container that differs."""

    container: str
    resource: str
    old: int
    new: int


def advise(manifest: PodManifest, node: NodeView, refusal: Prediction, *, is_empty: bool) -> list[Choice]:
    """The choices, with the mildest first. Another policy is one only if even the empty node refuses."""
    choices = [*_search(manifest, node, refusal, ""), *_search(manifest, node, refusal, "exclusive CPUs")]
    can_keep_devices = bool(choices)
    if is_empty and refusal.rejection and _fits_under_best_effort(manifest, node):
        choices.append(Choice("", "alignment"))
    if not can_keep_devices:
        choices += _search(manifest, node, refusal, "devices")
    return choices


def smallest_change(choices: Sequence[Choice]) -> str:
    """The requests of the first choice that has any, or an empty string."""
    return next((choice.change for choice in choices if choice.change), "")


def _search(manifest: PodManifest, node: NodeView, refusal: Prediction, gives_up: GivenUp) -> list[Choice]:
    """At most one choice. No request is lowered to 0."""
    original = manifest.requests

    def following(requests: PodRequests, prediction: Prediction) -> Iterator[PodRequests]:
        rejection = prediction.rejection
        if rejection and gives_up == "exclusive CPUs":
            yield from unpinned_pods(requests, rejection)
        if gives_up == "exclusive CPUs" and requests is original:
            return
        yield from smaller_pods(requests, prediction, keeps_devices=gives_up != "devices")
        if rejection and gives_up != "devices":
            machine = next(iter(node.machines(requests.total().keys())))
            yield from equally_wide_pods(requests, rejection, machine)

    untried = list(following(original, refusal))
    budget = Budget()
    for _ in range(_MAX_TRIES):
        if not untried:
            break
        requests = min(untried, key=lambda changed: _distance(original, changed))
        untried.remove(requests)
        prediction = predict(replace(manifest, requests=requests), node, budget)
        if prediction.verdict == "admitted":
            return [Choice(_describe_changes(original, requests), _given_up(original, requests))]
        untried.extend(following(requests, prediction))
    return []


def _fits_under_best_effort(manifest: PodManifest, node: NodeView) -> bool:
    relaxed = replace(
        node,
        machines=lambda wanted: [
            replace(machine, config=replace(machine.config, policy="best-effort"))
            for machine in node.machines(wanted)
        ],
    )
    return predict(manifest, relaxed).verdict == "admitted"


def _changes(before: PodRequests, after: PodRequests) -> Iterator[_Change]:
    for old_container, new_container in zip(before.containers, after.containers, strict=True):
        for resource, old in old_container.amounts.items():
            new = new_container.amounts[resource]
            if new != old:
                yield _Change(container=old_container.name, resource=resource, old=old, new=new)


def _given_up(before: PodRequests, after: PodRequests) -> GivenUp:
    changes = list(_changes(before, after))
    if any("/" in change.resource and change.new < change.old for change in changes):
        return "devices"
    of_cpus = (change for change in changes if change.resource == "cpu" and before.guaranteed)
    is_unpinned = any(exclusive_cpus(change.old) and not exclusive_cpus(change.new) for change in of_cpus)
    return "exclusive CPUs" if is_unpinned else ""


def _distance(before: PodRequests, after: PodRequests) -> float:
    """The sum of the fractions by which the requests differ. So CPUs and bytes can be compared."""
    return sum(
        1 - min(change.old, change.new) / max(change.old, change.new) for change in _changes(before, after)
    )


def _describe_changes(before: PodRequests, after: PodRequests) -> str:
    parts = []
    for change in sorted(_changes(before, after)):
        amount = change.new / MILLICPUS_PER_CPU if change.resource == "cpu" else change.new
        parts.append(f"{change.resource}: {amount_text(change.resource, amount)} in {change.container}")
    return printable(" and ".join(parts), 300)
