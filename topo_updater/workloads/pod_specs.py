"""Finds the PodSpecs inside a workload of any kind, and how many pods each stands for.

No list of kinds can be complete, so this goes by the form of the object. Whatever has a list of `containers`
is a PodSpec. Most are the `spec` of a pod template. Others are embedded in an operator's own fields, and may
have a further PodSpec inside.

Amounts that stand outside any container are called loose. The operator makes a pod or a container of them in
a way that only it knows, so they cannot be judged, and must not be passed over in silence. Wherever they
stand, they may be meant for a pod that we judge, as Flink's and a TrainJob's are. Amounts in a patch are
loose too, since a patch is no pod of its own, and changes one whose template is elsewhere.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from topo_updater.parsing.text import near_miss
from topo_updater.workloads.pod_counts import PodCount

_CONTAINER_LISTS = ("containers", "initContainers", "ephemeralContainers")
_NOT_SEARCHED = ("metadata", "status", "overhead", "volumes")
_FREE_FORM = ("annotations", "labels", "params", "selector")
"""The endings of fields whose keys a user chooses, so that `gpu` there is no amount."""
_AMOUNT_KEYS = ("cores", "cpu", "gpu", "gpus", "memory")
_PATCH_KEY = re.compile("(^p|P)atch(es)?$")


class FoundSpec(NamedTuple):
    """A PodSpec inside an object, which has not been checked yet."""

    path: str
    """Where it is in the object, such as `spec.template.spec`."""
    spec: Any
    metadata: Any
    """That of its template, if it has any."""
    replicas: int


class LoosePart(NamedTuple):
    """A part of an object that is about pods, and is no PodSpec."""

    path: str
    may_add_amounts: bool
    """To the pods that we judge, which then get no verdict. Any other part is only named."""


def search(workload: Mapping[str, Any]) -> tuple[list[FoundSpec], list[LoosePart]]:
    """The PodSpecs and the loose parts of an object, in the order in which they are written."""
    found = list(_search_fields(workload, path="", count=PodCount(), inside=""))
    specs = [entry for entry in found if isinstance(entry, FoundSpec)]
    return specs, [entry for entry in found if isinstance(entry, LoosePart)]


def _search_fields(
    fields: Mapping[str, Any], path: str, count: PodCount, inside: str
) -> Iterator[FoundSpec | LoosePart]:
    """`inside` is the path of the embedded PodSpec that the fields stand in, if any."""
    for written_key, child in fields.items():
        key = str(written_key)
        is_container_list = path == inside and key in _CONTAINER_LISTS
        if is_container_list or key in _NOT_SEARCHED or key.lower().endswith(_FREE_FORM):
            continue
        child_path = f"{path}.{key}".removeprefix(".")
        # The object's own `spec` is no template, though it may be a PodSpec with further fields.
        if key == "spec" and path and _has_containers(child):
            if count.total or child.get("containers") != []:  # a template for no pods may be left empty
                yield FoundSpec(child_path, child, fields.get("metadata"), count.total)
        elif _PATCH_KEY.search(key) and child:
            yield LoosePart(child_path, may_add_amounts=isinstance(child, str) or "resources" in str(child))
        elif _are_amounts(key, child):
            # Those of Ray's autoscaler are for a small helper, which nearly every RayCluster has.
            is_for_helper = child_path.endswith(".autoscalerOptions.resources")
            yield LoosePart(child_path, may_add_amounts=not is_for_helper)
        else:
            if key == "templateRef":  # its pods are not among those that are counted for the template
                yield LoosePart(child_path, may_add_amounts=False)
            for part_path, part in _mappings(child, child_path):
                yield from _search_part(part, part_path, count.under(fields, key, part).inside(part), inside)


def _mappings(value: Any, path: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """The value itself or its items, with their paths."""
    if isinstance(value, dict):
        yield path, value
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _mappings(item, f"{path}[{index}]")


def _search_part(
    part: Mapping[str, Any], path: str, count: PodCount, inside: str
) -> Iterator[FoundSpec | LoosePart]:
    if _is_embedded_spec(part, path):
        # Here, `resources` are those of a container that the operator adds, and not those of the pod.
        spec = {key: child for key, child in part.items() if key != "resources"}
        yield FoundSpec(path, spec, None, count.total)
        inside = path
    yield from _search_fields(part, path, count, inside)


def _has_containers(spec: object) -> bool:
    """Whether it has a list of containers. A misspelt key counts, so that it gets an error later."""
    if not isinstance(spec, dict):
        return False
    lists = (str(key) for key, value in spec.items() if isinstance(value, list))
    return any(near_miss(key, ["containers"]) for key in lists)


def _is_embedded_spec(fields: Mapping[str, Any], path: str) -> bool:
    """Outside a `spec`, a list of `containers` may also be just their names."""
    if path == "spec":
        return _has_containers(fields)
    containers = fields.get("containers")
    return isinstance(containers, list) and any(isinstance(container, dict) for container in containers)


def _are_amounts(key: str, value: object) -> bool:
    """Whether a field is like a container's `resources`, or is named like an amount."""
    if key.lower() in _AMOUNT_KEYS:
        return bool(value)
    if not isinstance(value, dict):
        return False
    lists = (value.get("requests"), value.get("limits"))
    # A volume claim has only `storage`.
    return any(isinstance(amounts, dict) and amounts.keys() - {"storage"} for amounts in lists)
