"""Pods in manifests as people write them: bare, in a workload's template, or in a List."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field

from topo_updater.admission.budget import MAX_CONTAINERS
from topo_updater.admission.node_filters import NodeFilters
from topo_updater.parsing.errors import BadInputError, prefixed
from topo_updater.parsing.model import ForeignModel, Model
from topo_updater.parsing.quantity import parse_quantity
from topo_updater.parsing.text import printable, quoted, suggestion
from topo_updater.topology.requests import PodRequests, is_extended, pod_requests
from topo_updater.topology.snapshot import is_memory

_MAX_PER_LIST = MAX_CONTAINERS // 2
"""Of `containers`, and of `initContainers`."""
DEFAULT_SCHEDULER = "default-scheduler"
CRITICAL_PRIORITY = 2_000_000_000
_PRIORITY_CLASSES = {
    "system-cluster-critical": CRITICAL_PRIORITY,
    "system-node-critical": CRITICAL_PRIORITY + 1000,
}
_NATIVE = ("cpu", "memory", "ephemeral-storage")


def _amounts(quantities: Mapping[str, str | None]) -> dict[str, str]:
    given = {name: text for name, text in quantities.items() if text is not None}
    for name, text in given.items():
        if name not in _NATIVE and "/" not in name and not is_memory(name):
            close = suggestion(name, (*_NATIVE, "hugepages-2Mi", "hugepages-1Gi"))
            raise BadInputError(
                f"unknown resource {quoted(name)}; {close if '?' in close else 'write domain/name'}"
            )
        with prefixed(printable(name, 80)):
            amount = parse_quantity(text)
        if not 0 <= amount < 2**63 or (is_extended(name) and amount.denominator != 1):
            kind = "a whole number" if is_extended(name) else "an amount"
            raise BadInputError(f"{printable(name, 80)}: {quoted(text)} must be {kind} from 0 to 2^63")
    return given


_Quantity = Annotated[str, Field(coerce_numbers_to_str=True)]
_Amounts = Annotated[Mapping[str, _Quantity | None], AfterValidator(_amounts)]


class _Resources(Model):
    """A container's or a pod's `resources`."""

    requests: _Amounts = Field(default_factory=dict)
    limits: _Amounts = Field(default_factory=dict)
    claims: tuple[Any, ...] = ()


class _Container(ForeignModel):
    """The fields of a container that admission depends on."""

    catches_typos: ClassVar = True
    misplaced: ClassVar = {"limits": "resources", "requests": "resources"}
    name: str = ""
    restart_policy: str = ""
    resources: _Resources | None = None


class _PodSpec(ForeignModel):
    """The fields of a PodSpec that admission depends on."""

    catches_typos: ClassVar = True
    containers: tuple[_Container, ...] = Field(min_length=1, max_length=_MAX_PER_LIST)
    init_containers: tuple[_Container, ...] = Field(default=(), max_length=_MAX_PER_LIST)
    resources: _Resources | None = None
    overhead: _Amounts = Field(default_factory=dict)


class _PodExtras(ForeignModel):
    """More fields of a PodSpec. Their names are too like those of others to catch typos by."""

    node_name: str = ""
    scheduler_name: str = ""
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    resource_claims: tuple[Any, ...] = ()


@dataclass(frozen=True)
class PodManifest:
    """One pod of a manifest file."""

    kind: str
    name: str
    requests: PodRequests
    spec: Mapping[str, Any] = field(default_factory=dict)
    """The fields of its PodSpec that admission depends on."""
    has_claims: bool = False
    without_limit: tuple[str, ...] = ()
    """The resources for which the API server would refuse the pod, since their limit is not their request."""
    priority: int = 0
    """0 for a class that is not one of Kubernetes' own."""
    node_name: str = ""
    filters: NodeFilters = field(default_factory=NodeFilters)
    namespace: str = "default"
    labels: Mapping[str, str] = field(default_factory=dict)
    scheduler: str = DEFAULT_SCHEDULER
    replicas: int = 1
    served_by_dra: frozenset[tuple[str, str]] = frozenset()
    """By container and resource, the requests for which the scheduler has already allocated a claim."""
    may_preempt: bool = True
    stays_on_node: bool = False
    """Whether it is a DaemonSet's pod or a static pod."""
    skips_scheduler: bool = False
    """Whether it is created with its `node_name`, and so goes straight to that kubelet."""
    added_containers: frozenset[str] = frozenset()
    """Those that a webhook adds to the pod as it is written."""
    doubt: str = ""
    """Why it may not run even where the model admits it."""
    notes: tuple[str, ...] = ()
    """What has been added to the pod as it is written, and what may still be."""


def pod_manifest(spec: Any, kind: str, name: str) -> PodManifest:
    """Reads one PodSpec. Raises BadInputError."""
    checked = _PodSpec.read(spec or {}).model_dump()
    extras = _PodExtras.read(spec)
    containers = (*checked["initContainers"], *checked["containers"])
    _name_and_check(containers)
    container_has_claims = any((container["resources"] or {}).get("claims") for container in containers)
    return PodManifest(
        kind=kind,
        name=name,
        requests=pod_requests(checked),
        spec=checked,
        has_claims=bool(extras.resource_claims) or container_has_claims,
        without_limit=_without_limit(containers),
        priority=extras.priority or _PRIORITY_CLASSES.get(extras.priority_class_name, 0),
        may_preempt=extras.preemption_policy != "Never",
        node_name=extras.node_name,
        scheduler=extras.scheduler_name or DEFAULT_SCHEDULER,
        filters=NodeFilters.read(spec),
    )


def _without_limit(containers: Sequence[dict[str, Any]]) -> tuple[str, ...]:
    """The extended resources and hugepages whose limit is not their request. They cannot be overcommitted."""
    given = [container["resources"] for container in containers if container["resources"]]
    unequal = {
        name
        for resources in given
        for name, text in resources["requests"].items()
        if is_extended(name) or name.startswith("hugepages-")
        if parse_quantity(text) != parse_quantity(resources["limits"].get(name, 0))
    }
    return tuple(sorted(unequal))


def _name_and_check(containers: Sequence[dict[str, Any]]) -> None:
    """Gives each container without a name one, in place. Raises BadInputError."""
    seen = set()
    for number, container in enumerate(containers, 1):
        container["name"] = container["name"] or f"container-{number}"
        where = f"container {quoted(container['name'])}"
        if container["name"] in seen:
            raise BadInputError(f"{where}: the name appears twice; rename one")
        seen.add(container["name"])
        resources = container["resources"] or {"requests": {}, "limits": {}}
        for name, text in resources["requests"].items():
            if parse_quantity(text) > parse_quantity(resources["limits"].get(name, text)):
                raise BadInputError(f"{where}: the request for {quoted(name)} is above its limit; lower it")
