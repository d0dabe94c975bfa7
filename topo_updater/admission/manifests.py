"""Pods in manifests as people write them: bare, in a workload's template, or in a List."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field

from topo_updater.admission.node_filters import NodeFilters
from topo_updater.parsing.errors import BadInputError, prefixed
from topo_updater.parsing.model import ForeignModel, Model
from topo_updater.parsing.quantity import parse_quantity
from topo_updater.parsing.text import near_miss, printable, quoted, some, suggestion, whole_number
from topo_updater.topology.requests import PodRequests, is_extended, pod_requests
from topo_updater.topology.snapshot import is_memory

GIVE_ITS_POD = "if an operator makes pods from it, give one of those"
MAX_PODS = 200
MAX_CONTAINERS = 100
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
    containers: tuple[_Container, ...] = Field(min_length=1, max_length=MAX_CONTAINERS)
    init_containers: tuple[_Container, ...] = Field(default=(), max_length=MAX_CONTAINERS)
    resources: _Resources | None = None
    overhead: _Amounts = Field(default_factory=dict)


class _PodExtras(ForeignModel):
    """More fields of a PodSpec. Their names are too like those of others to catch typos by."""

    node_name: str = ""
    priority: int | None = None
    priority_class_name: str = ""
    resource_claims: tuple[Any, ...] = ()


class _RequestMapping(ForeignModel):
    """A container's request that the scheduler has served through DRA."""

    container_name: str
    resource_name: str


class _ExtendedResourceClaimStatus(ForeignModel):
    """The field of a pod's status that lists those requests."""

    request_mappings: tuple[_RequestMapping, ...] = ()


class _PodStatus(ForeignModel):
    """The part of a pod's status that admission depends on."""

    extended_resource_claim_status: _ExtendedResourceClaimStatus = Field(
        default_factory=_ExtendedResourceClaimStatus
    )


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
    priority: int = 0
    """0 for a class that is not one of Kubernetes' own."""
    node_name: str = ""
    filters: NodeFilters = field(default_factory=NodeFilters)
    namespace: str = "default"
    replicas: int = 1
    served_by_dra: frozenset[tuple[str, str]] = frozenset()
    """By container and resource, the requests for which the scheduler has already allocated a claim."""


def pod_manifests(documents: Sequence[Any]) -> list[PodManifest]:
    """The pods in the documents. `without_pods` names the objects that hold none."""
    found = [manifest for kind, fields in _objects(documents) for manifest in _in_object(fields, kind)]
    if not found:
        only = some(without_pods(documents))
        raise BadInputError(
            f"holds no Pod and no workload with a pod template{only and f', only {only}'}; {GIVE_ITS_POD}"
        )
    if len(found) > MAX_PODS:
        raise BadInputError(f"holds more than the limit of {MAX_PODS} pods; split it")
    return found


def without_pods(documents: Sequence[Any]) -> list[str]:
    """The kind and name of each object that has no PodSpec. An operator may still make pods from it."""
    others = ((kind, one) for kind, one in _objects(documents) if kind != "Pod" and not any(_pod_specs(one)))
    return [f"{kind or 'a document'} {_metadata(fields)[0]}" for kind, fields in others]


def _objects(documents: Sequence[Any], kind: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    for document in documents:
        if not isinstance(document, dict | list):
            raise BadInputError(f"{quoted(document)} is not a Kubernetes object; give a Pod or a workload")
        fields = document if isinstance(document, dict) else {"kind": "List", "items": document}
        own = str(fields.get("kind") or kind)
        if own.endswith("List") and isinstance(fields.get("items"), list):
            yield from _objects(fields["items"], own.removesuffix("List"))
        else:
            yield own, fields


def _metadata(fields: Mapping[str, Any]) -> tuple[str, str]:
    metadata = given if isinstance(given := fields.get("metadata"), dict) else {}
    name = metadata.get("name") or metadata.get("generateName") or "unnamed"
    return str(name), str(metadata.get("namespace") or "default")


def _in_object(fields: dict[str, Any], kind: str) -> Iterator[PodManifest]:
    name, namespace = _metadata(fields)
    specs = [("spec", fields.get("spec"), 1)] if kind == "Pod" else list(_pod_specs(fields))
    with prefixed(f"Pod {quoted(name)}, status"):
        status = _PodStatus.read(
            (kind == "Pod" and fields.get("status")) or {}
        ).extended_resource_claim_status
    for path, spec, replicas in specs:
        with prefixed(f"{printable(kind, 40)} {quoted(name)}, {printable(path, 200)}"):
            manifest = pod_manifest(spec, kind or "Pod", name)
        yield replace(
            manifest,
            namespace=namespace,
            replicas=replicas,
            name=name if len(specs) == 1 else f"{name} {path}",
            served_by_dra=frozenset(
                (one.container_name, one.resource_name) for one in status.request_mappings
            ),
        )


def pod_manifest(spec: Any, kind: str, name: str) -> PodManifest:
    """Reads one PodSpec. Raises BadInputError."""
    checked, extras = _PodSpec.read(spec or {}).model_dump(), _PodExtras.read(spec)
    containers = (*checked["initContainers"], *checked["containers"])
    _check_containers(containers)
    claims = extras.resource_claims or any((one["resources"] or {}).get("claims") for one in containers)
    return PodManifest(
        kind,
        name,
        pod_requests(checked),
        checked,
        bool(claims),
        _without_limit(containers),
        extras.priority or _PRIORITY_CLASSES.get(extras.priority_class_name, 0),
        extras.node_name,
        NodeFilters.read(spec),
    )


def _pod_specs(holder: Any, path: str = "", replicas: int = 1) -> Iterator[tuple[str, Any, int]]:
    """Every `spec` that has containers, so that custom workloads such as PyTorchJob are found too."""
    if isinstance(holder, list):
        for index, item in enumerate(holder):
            yield from _pod_specs(item, f"{path}[{index}]", replicas)
    elif isinstance(holder, dict):
        given = whole_number(str(holder.get("replicas", holder.get("parallelism"))))
        replicas *= 1 if given is None else given
        for key, value in holder.items():
            below = f"{path}.{key}".removeprefix(".")
            if key == "spec" and isinstance(value, dict) and any(map(_is_containers, value.items())):
                yield below, value, replicas
            elif key not in ("metadata", "status"):
                yield from _pod_specs(value, below, replicas)


def _is_containers(item: tuple[object, object]) -> bool:
    """It also matches a misspelt key, so that the key gets an error and is not passed over."""
    return isinstance(item[1], list) and bool(near_miss(str(item[0]), ["containers"]))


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


def _check_containers(containers: Sequence[dict[str, Any]]) -> None:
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
