"""Asks the API server what it would make of a pod, by creating it in a dry run.

A LimitRange adds amounts, a RuntimeClass adds overhead, a PriorityClass gives the priority, and a webhook may
add containers. kubelet decides on the result. A dry run goes through all of that, and stores nothing.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

from topo_updater.admission.pod_spec import PodManifest
from topo_updater.cluster.client import ApiError, Client, Json
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.names import is_object_name
from topo_updater.parsing.text import printable, quoted, some
from topo_updater.workloads.manifests import WrittenPod, labels_in, with_spec
from topo_updater.workloads.runtime_class import RuntimeClass

NOT_COUNTED = "What a LimitRange or an injected sidecar would add is not counted"
_RUNTIME_CLASSES = "/apis/node.k8s.io/v1/runtimeclasses"
_STAND_IN_IMAGE = "dry-run.invalid/image"
_TEXT_KEYS = frozenset(
    "annotations args claimName command divisor hostname image key labels matchLabels mountPath name "  # noqa: SIM905
    "nodeName nodeSelector options overhead path priorityClassName resources runtimeClassName secretName "
    "serviceAccountName sizeLimit subdomain subPath value values volumeAttributes".split()
)
"""The fields of a pod whose text may look like a number or like a boolean."""
_OTHER_READ_KEYS = (
    "nodeName",
    "preemptionPolicy",
    "priority",
    "priorityClassName",
    "resourceClaims",
    "schedulerName",
)
"""The keys of a PodSpec that we read, besides those in a PodManifest's `spec` and `filters`."""


def as_created(pods: Sequence[WrittenPod], client: Client) -> list[PodManifest]:
    """The pods as they would reach kubelet. A pod that has to stay as it is written gets a note."""
    manifests = []
    outage: ApiError | None = None
    for pod in pods:
        if pod.template is None:
            manifests.append(pod.manifest)
        elif outage:  # each further try would take as long to fail
            manifests.append(_without_dry_run(pod.manifest, outage))
        else:
            try:
                manifests.append(_after_dry_run(pod, client))
            except ApiError as error:
                outage = None if error.status else error
                manifest = pod.manifest if outage else _with_class_of_cluster(pod, client)
                manifests.append(_without_dry_run(manifest, error))
    return manifests


def _after_dry_run(pod: WrittenPod, client: Client) -> PodManifest:
    """Raises ApiError."""
    written = pod.manifest
    if not is_object_name(written.namespace):
        raise BadInputError(f"{quoted(written.namespace)} is not a namespace's name; correct it")
    path = f"/api/v1/namespaces/{written.namespace}/pods"
    body = _pod_to_create(pod)
    try:
        created = client.call("POST", path, {"dryRun": "All"}, body)
    except ApiError as error:
        if "error looking up service account" not in str(error):
            raise
        # A workload often comes with an account of its own, which does not exist yet.
        body["spec"] |= {"serviceAccountName": "default", "serviceAccount": "default"}
        created = client.call("POST", path, {"dryRun": "All"}, body)

    manifest = with_spec(written, created.get("spec"), pod.runtime_class)
    changes = "; ".join(_changes(written, manifest))
    return replace(
        manifest,
        labels=labels_in(created.get("metadata")),
        added_containers=_container_names(manifest) - _container_names(written),
        notes=(f"The API server {changes}. That is counted.",) if changes else (),
    )


def _pod_to_create(pod: WrittenPod) -> Json:
    """The template as a Pod, with stand-ins for what its controller would fill in."""
    as_read = {**dict.fromkeys(_OTHER_READ_KEYS), **pod.manifest.spec, **pod.manifest.filters.model_dump()}
    template = _typed(_respelled(pod.template, {"spec": as_read}))
    metadata = template["metadata"] if isinstance(template["metadata"], dict) else {}
    spec = template["spec"]
    if pod.runtime_class:  # it comes with the file, so the cluster may not have it yet
        del spec["runtimeClassName"]
        spec.pop("overhead", None)

    containers = [*(spec.get("initContainers") or ()), *(spec.get("containers") or ())]
    for container, fields in zip(
        containers, [*as_read["initContainers"], *as_read["containers"]], strict=True
    ):
        container.update({key: value for key, value in fields.items() if value})  # such as a made-up name
        container["image"] = container.get("image") or _STAND_IN_IMAGE
    # A StatefulSet adds the volumes of its claim templates, and many operators add some of their own.
    mounted = {name for container in containers for name in _names(container.get("volumeMounts"))}
    volumes = spec.get("volumes") or []
    if isinstance(volumes, list):
        missing = sorted(mounted - _names(volumes))
        spec["volumes"] = [*volumes, *({"name": name, "emptyDir": {}} for name in missing)]

    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "generateName": "topo-dry-run-",
            "labels": metadata.get("labels"),
            "annotations": metadata.get("annotations"),
        },
        "spec": spec,
    }


def _respelled(written: Any, as_read: Any) -> Any:
    """A copy whose keys are spelt as in `as_read`, where that has them.

    We take `Limits` for `limits`, and the API server would drop it without a word.
    """
    if isinstance(written, list) and isinstance(as_read, tuple):
        return list(map(_respelled, written, chain(as_read, repeat(None))))
    if not (isinstance(written, dict) and isinstance(as_read, dict)):
        return written
    spellings = {key.lower(): key for key in as_read}
    respelled = {}
    for key, child in written.items():
        spelling = key if key in as_read else spellings.get(str(key).lower(), key)
        respelled[spelling] = _respelled(child, as_read.get(spelling))
    return respelled


def _names(entries: object) -> set[str]:
    """The names in a list that has not been checked. The API server says what is wrong with it."""
    if not isinstance(entries, list):
        return set()
    return {str(entry["name"]) for entry in entries if isinstance(entry, dict) and "name" in entry}


def _typed(value: Any, is_text: bool = False) -> Any:
    """A copy with numbers and booleans, which the API server needs. Our reader keeps each scalar as text."""
    if isinstance(value, dict):
        return {str(key): _typed(child, is_text or key in _TEXT_KEYS) for key, child in value.items()}
    if isinstance(value, list):
        return [_typed(item, is_text) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    text = str(value)
    if is_text:
        return text
    if text.lower() in ("true", "yes", "false", "no"):
        return text.lower() in ("true", "yes")
    if re.fullmatch("0o?[0-7]{1,10}", text):  # as in a file's mode
        return int(text, 8)
    return int(text) if re.fullmatch("-?[0-9]{1,18}", text) else text


def _container_names(manifest: PodManifest) -> frozenset[str]:
    return frozenset(container.name for container in manifest.requests.containers)


def _changes(written: PodManifest, created: PodManifest) -> Iterator[str]:
    """What the API server has done to the requests."""
    before = {container.name: container for container in written.requests.containers}
    if added := some(_container_names(created) - before.keys()):
        yield f"adds the container {added}"
    changed = [
        container.name
        for container in created.requests.containers
        if before.get(container.name, container) != container
    ]
    if changed:
        yield f"changes the requests or limits of {some(changed)}"
    if created.requests.overhead != written.requests.overhead:
        yield "adds the overhead of a RuntimeClass"


def _with_class_of_cluster(pod: WrittenPod, client: Client) -> PodManifest:
    """The pod with its RuntimeClass, which a user who may not create pods may still be allowed to read."""
    assert pod.template
    spec = pod.template["spec"]
    name = str(spec.get("runtimeClassName") or "")
    if pod.runtime_class or not is_object_name(name):
        return pod.manifest
    with suppress(ApiError):
        found = client.call("GET", f"{_RUNTIME_CLASSES}/{name}")
        return replace(with_spec(pod.manifest, spec, RuntimeClass.read(found)), notes=())
    return pod.manifest


def _without_dry_run(manifest: PodManifest, error: ApiError) -> PodManifest:
    if error.status == 403 and "cannot create resource" in str(error):
        namespace = printable(manifest.namespace, 80)
        cause = f"That takes a dry run, for which you need the permission to create pods in {namespace}."
    elif error.status:
        cause = f"The API server refused a dry run of the pod, and may refuse the pod itself: {error}"
    else:
        cause = f"The API server did not answer a dry run: {error}"
    return replace(manifest, notes=(*manifest.notes, f"{NOT_COUNTED}. {cause}"))
