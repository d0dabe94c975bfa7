"""Pods in manifests as people write them: bare, in a workload's template, or in a List."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic import Field

from topo_updater.admission.pod_spec import PodManifest, pod_manifest
from topo_updater.cluster.pods import stays_on_node, was_created_with_node_name
from topo_updater.parsing.errors import BadInputError, prefixed
from topo_updater.parsing.model import ForeignModel
from topo_updater.parsing.text import printable, quoted, some
from topo_updater.workloads.pod_specs import FoundSpec, LoosePart, search
from topo_updater.workloads.runtime_class import RuntimeClass

GIVE_ITS_POD = "if an operator makes pods from it, give one of those"
MAX_PODS = 200
_MAY_BE_PINNED = (
    "If its nodeName is its creator's and not a scheduler's, only that node counts. "
    "Only its managedFields show which, and it has none. `kubectl get` needs --show-managed-fields for them."
)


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


class WrittenPod(NamedTuple):
    """A pod as a file or a workload has it."""

    manifest: PodManifest
    template: Mapping[str, Any] | None
    """Its `metadata` and `spec`. None for a pod that the API server has created already."""
    runtime_class: RuntimeClass | None
    """Its class, if that comes with the file."""


class Workloads(NamedTuple):
    """What some documents hold."""

    pods: list[WrittenPod]
    skipped: list[str]
    """The objects and the parts of objects that have no PodSpec. An operator may make pods from them."""

    @property
    def manifests(self) -> list[PodManifest]:
        """The pods as they are written."""
        return [pod.manifest for pod in self.pods]


def read_workloads(documents: Sequence[Any], default_namespace: str = "default") -> Workloads:
    """The pods in the documents, of which there must be some. Raises BadInputError."""
    objects = list(_objects(documents))
    runtime_classes = _runtime_classes(objects)
    pods: list[WrittenPod] = []
    skipped: list[str] = []
    for kind, fields in objects:
        found = _in_object(kind, fields, default_namespace, runtime_classes)
        pods += found.pods
        skipped += found.skipped
    if not pods:
        message = "holds no Pod and no workload with a pod template"
        if skipped:
            message += f", only {some(skipped)}"
        raise BadInputError(f"{message}; {GIVE_ITS_POD}")
    if len(pods) > MAX_PODS:
        raise BadInputError(f"holds more than the limit of {MAX_PODS} pods; split it")
    used_classes = {f"RuntimeClass {_class_name(pod.template['spec'])}" for pod in pods if pod.template}
    return Workloads(pods, [title for title in skipped if title not in used_classes])


def with_spec(manifest: PodManifest, spec: Any, runtime_class: RuntimeClass | None) -> PodManifest:
    """A pod that is yet to be created, with another PodSpec. Raises BadInputError."""
    if runtime_class:
        spec = runtime_class.applied_to(spec)
    changed = pod_manifest(spec, manifest.kind, manifest.name)
    return replace(
        changed,
        skips_scheduler=bool(changed.node_name),  # a webhook may have named the node
        # A PodSpec tells nothing about these fields.
        namespace=manifest.namespace,
        labels=manifest.labels,
        stays_on_node=manifest.stays_on_node,
        replicas=manifest.replicas,
        served_by_dra=manifest.served_by_dra,
        added_containers=manifest.added_containers,
        doubt=manifest.doubt,
        notes=manifest.notes,
    )


def _objects(documents: Sequence[Any], default_kind: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    """The kind and the fields of each object, with lists opened. The items of a PodList may have no kind."""
    for document in documents:
        if not isinstance(document, dict | list):
            raise BadInputError(f"{quoted(document)} is not a Kubernetes object; give a Pod or a workload")
        fields = document if isinstance(document, dict) else {"kind": "List", "items": document}
        kind = str(fields.get("kind") or default_kind)
        if kind.endswith("List") and isinstance(fields.get("items"), list):
            yield from _objects(fields["items"], kind.removesuffix("List"))
        else:
            yield kind, fields


def _metadata(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    metadata = fields.get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def labels_in(metadata: object) -> dict[str, str]:
    """The labels in metadata that has not been checked."""
    labels = metadata.get("labels") if isinstance(metadata, dict) else None
    return {str(key): str(value) for key, value in labels.items()} if isinstance(labels, dict) else {}


def _name(fields: Mapping[str, Any]) -> str:
    metadata = _metadata(fields)
    return str(metadata.get("name") or metadata.get("generateName") or "unnamed")


def _class_name(spec: Mapping[str, Any]) -> str:
    return str(spec.get("runtimeClassName") or "")


def _runtime_classes(objects: Sequence[tuple[str, dict[str, Any]]]) -> dict[str, RuntimeClass]:
    by_name = {}
    for kind, fields in objects:
        if kind == "RuntimeClass":
            with prefixed(f"RuntimeClass {quoted(_name(fields))}"):
                by_name[_name(fields)] = RuntimeClass.read(fields)
    return by_name


def _in_object(
    kind: str, fields: dict[str, Any], default_namespace: str, runtime_classes: Mapping[str, RuntimeClass]
) -> Workloads:
    name = _name(fields)
    metadata = _metadata(fields)
    title = f"{kind or 'a document'} {name}"
    specs = [FoundSpec("spec", fields.get("spec"), metadata, replicas=1)]
    loose_parts: list[LoosePart] = []
    if kind != "Pod":
        specs, loose_parts = search(fields)
    if not specs:
        return Workloads([], [title])

    pods = []
    for found in specs:
        pod_name = name if len(specs) == 1 else f"{name} {found.path}"
        with prefixed(f"{printable(kind, 40)} {quoted(name)}, {printable(found.path, 200)}"):
            manifest = pod_manifest(found.spec, kind or "Pod", pod_name)
            manifest = replace(
                manifest,
                namespace=str(metadata.get("namespace") or default_namespace),
                labels=labels_in(found.metadata),
                stays_on_node=kind == "DaemonSet",
                replicas=found.replicas,
                skips_scheduler=bool(manifest.node_name),
                doubt=_doubt(loose_parts),
            )
            pod = _written_pod(manifest, found, runtime_classes)
        pods.append(_with_what_is_stored(pod, fields, as_written=manifest) if kind == "Pod" else pod)
    return Workloads(pods, [f"{title} {loose.path}" for loose in loose_parts if not loose.may_add_amounts])


def _doubt(loose_parts: Sequence[LoosePart]) -> str:
    if paths := some(loose.path for loose in loose_parts if loose.may_add_amounts):
        return f"the amounts in {paths} belong to no container, and are not counted; {GIVE_ITS_POD}"
    return ""


def _written_pod(
    manifest: PodManifest, found: FoundSpec, runtime_classes: Mapping[str, RuntimeClass]
) -> WrittenPod:
    class_name = _class_name(found.spec)
    runtime_class = runtime_classes.get(class_name)
    if runtime_class:
        manifest = with_spec(manifest, found.spec, runtime_class)
    elif class_name and not manifest.requests.overhead:
        note = f"The RuntimeClass {quoted(class_name)} was not read, so its overhead is not counted."
        manifest = replace(manifest, notes=(note,))
    return WrittenPod(manifest, {"metadata": found.metadata, "spec": found.spec}, runtime_class)


def _with_what_is_stored(pod: WrittenPod, fields: Mapping[str, Any], as_written: PodManifest) -> WrittenPod:
    """A Pod with a UID comes from the API server, which has added all that it adds."""
    metadata = _metadata(fields)
    served_by_dra = _requests_served_by_dra(fields, as_written.name)
    if not metadata.get("uid"):
        return pod._replace(manifest=replace(pod.manifest, served_by_dra=served_by_dra))
    skips_scheduler = as_written.skips_scheduler and was_created_with_node_name(metadata)
    manifest = replace(as_written, served_by_dra=served_by_dra, skips_scheduler=skips_scheduler)
    manifest = replace(manifest, stays_on_node=_stays_on_node(fields))
    if as_written.node_name and "managedFields" not in metadata:  # kubectl leaves them out
        manifest = replace(manifest, notes=(_MAY_BE_PINNED,))
    return WrittenPod(manifest, template=None, runtime_class=None)


def _stays_on_node(pod: Mapping[str, Any]) -> bool:
    try:
        return stays_on_node(pod)
    except (AttributeError, KeyError, TypeError):  # a file's owners and annotations have not been checked
        return False


def _requests_served_by_dra(pod: Mapping[str, Any], name: str) -> frozenset[tuple[str, str]]:
    """The container and the resource of each request for which the pod's status shows a claim."""
    with prefixed(f"Pod {quoted(name)}, status"):
        status = _PodStatus.read(pod.get("status") or {})
    mappings = status.extended_resource_claim_status.request_mappings
    return frozenset((mapping.container_name, mapping.resource_name) for mapping in mappings)
