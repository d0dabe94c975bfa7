"""Reads the cluster's waiting pods that ask for a device."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from topo_updater.admission.node_filters import BLOCKS_PREFIX, NodeFilters, filters_as_text
from topo_updater.admission.shape import Shape as AlignedShape
from topo_updater.cluster import pods
from topo_updater.cluster.client import ApiError, Client, Json
from topo_updater.nodes.idle import WaitingKind
from topo_updater.nodes.packing import Shape
from topo_updater.parsing.errors import BadInputError
from topo_updater.topology.requests import is_extended, pod_requests

_MAX_KINDS = 200


def waiting_kinds(client: Client) -> list[WaitingKind] | None:
    """They are in the scheduler's order, and only the first 200 count. It is None if the list fails."""
    try:
        # With a version, the server answers from its cache. Without, it may scan every pod in etcd.
        query = {"fieldSelector": "spec.nodeName=", "resourceVersion": "0"}
        listed = client.call("GET", "/api/v1/pods", query).get("items") or ()
    except ApiError:
        return None
    shapes: dict[tuple[str, str], Shape] = {}
    counts = Counter[tuple[str, str]]()
    for pod in sorted(filter(pods.is_schedulable, listed), key=_place_in_queue):
        with suppress(BadInputError):
            shape = _shape_of(pod)
            if any(map(is_extended, shape.total)):
                key = (shape.key, filters_as_text(pod["spec"]))
                shapes.setdefault(key, shape)
                counts[key] += 1
    kinds = []
    for key in list(shapes)[:_MAX_KINDS]:
        with suppress(BadInputError):
            kinds.append(WaitingKind(shapes[key], NodeFilters.read(json.loads(key[1])), counts[key]))
    return kinds


def _place_in_queue(pod: Json) -> tuple[int, str]:
    return -(pod["spec"].get("priority") or 0), pod["metadata"]["creationTimestamp"]


def _shape_of(pod: Json) -> Shape:
    """A pod's term says whether it must be aligned. Raises BadInputError."""
    requests = pod_requests(pod["spec"])
    aligned = replace(requests, must_be_aligned=True)
    has_its_term = BLOCKS_PREFIX + AlignedShape.of(aligned).digest in str(pod["spec"].get("affinity"))
    return Shape(aligned if has_its_term else requests)
