"""The waiting pods that kubelet would refuse if the webhook no longer held them back.

The scheduler then binds such a pod to any node whose totals take it. A refused pod holds nothing, so one node
can refuse any number of them in a row, and each pod counts by itself.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from topo_updater.admission.node_filters import BLOCKS_PREFIX, filters_as_text
from topo_updater.admission.pod_spec import PodManifest, pod_manifest
from topo_updater.admission.prediction import predict
from topo_updater.admission.totals import insufficient_resources
from topo_updater.cluster import pods
from topo_updater.cluster.client import Client, Json
from topo_updater.explain.assessment import Assessor, Candidate, untolerated_taints
from topo_updater.explain.candidate import candidate
from topo_updater.fleet.reader import FleetReader
from topo_updater.parsing.errors import BadInputError
from topo_updater.workloads.owners import owner_of

_DOMAIN = "topo-updater.io"
"""The API server puts the name of our webhook, which ends like this, before each denial."""


def pods_that_would_fail(client: Client) -> Counter[str]:
    """Counts them by their owner, such as `ReplicaSet ml/web-5d8c7`. Raises ApiError or FindingError."""
    manifests: dict[str, PodManifest] = {}
    owners: dict[str, Counter[str]] = {}
    for pod in _held_back(client):
        # A pod that we cannot read gets no verdict from the webhook either.
        with suppress(BadInputError):
            manifest = pod_manifest(pod["spec"], "Pod", pod["metadata"]["name"])
            kind = json.dumps(manifest.spec) + filters_as_text(pod["spec"])
            manifests.setdefault(kind, manifest)
            owners.setdefault(kind, Counter())[_title(pod["metadata"])] += 1
    failing = Counter[str]()
    if manifests:
        nodes = _nodes(client, list(manifests.values()))
        for kind, manifest in manifests.items():
            if any(_is_bound_and_refused(manifest, node) for node in nodes):
                failing += owners[kind]
    return failing


def _held_back(client: Client) -> Iterator[Json]:
    """The waiting pods that have the term or were denied. Another scheduler's go on waiting without us."""
    for pod in client.list_all("/api/v1/pods", {"fieldSelector": "spec.nodeName="}):
        has_term = BLOCKS_PREFIX in str(pod["spec"].get("affinity"))
        was_denied = _DOMAIN in pods.condition(pod, "PodScheduled").get("message", "")
        if pods.is_schedulable(pod) and (has_term or was_denied):
            yield pod


def _title(metadata: Json) -> str:
    owner = owner_of(metadata)
    kind, name = (owner.kind, owner.name) if owner else ("Pod", metadata["name"])
    return f"{kind} {metadata['namespace']}/{name}"


def _nodes(client: Client, manifests: Sequence[PodManifest]) -> list[Candidate]:
    label_keys = sorted({key for manifest in manifests for key in manifest.filters.label_keys()})
    reader = FleetReader(client, progress=lambda _: None)
    return [candidate(node) for node in reader.read(label_keys=label_keys)]


def _is_bound_and_refused(manifest: PodManifest, node: Candidate) -> bool:
    view = node.view
    if Assessor(manifest).lasting_obstacle(node) or untolerated_taints(manifest, node.taints):
        return False
    if any(insufficient_resources(manifest.requests, view, view.pods, with_devices=True)):
        return False
    return predict(manifest, view).verdict == "refused"
