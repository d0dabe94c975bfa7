"""The writes that we make to a pod."""

from collections.abc import Mapping

from topo_updater.admission.node_filters import BLOCKS_PREFIX
from topo_updater.cluster.client import ApiError, Client, Json
from topo_updater.cluster.objects import FIELD_MANAGER
from topo_updater.webhook.state.pod import WatchedPod


def write_labels(client: Client, pod_key: str, uid: str, stamps: Mapping[str, str | None]) -> None:
    """Sets a blocking pod's labels by the shape's digest, and removes those with None. Raises ApiError."""
    patch_labels(client, pod_key, uid, {BLOCKS_PREFIX + digest: stamp for digest, stamp in stamps.items()})


def patch_labels(client: Client, pod_key: str, uid: str, labels: Mapping[str, str | None]) -> None:
    """Sets labels, and removes those with None. Raises ApiError."""
    _patch(client, pod_key, "", {"metadata": {"uid": uid, "labels": labels}})


def write_nomination(client: Client, pod: WatchedPod, node_name: str) -> bool:
    """Sets a waiting pod's nominatedNodeName, or removes it for an empty name. Raises ApiError.

    Returns False if the pod has changed since it was read.
    """
    assert pod.waiting
    metadata = {"uid": pod.uid, "resourceVersion": pod.waiting.version}
    try:
        _patch(
            client,
            pod.key,
            "/status",
            {"metadata": metadata, "status": {"nominatedNodeName": node_name or None}},
        )
    except ApiError as error:
        if error.status != 409:
            raise
        return False
    return True


def _patch(client: Client, pod_key: str, subresource: str, patch: Json) -> None:
    """The patch does nothing if the pod is gone, or if a new pod has its name."""
    namespace, _, name = pod_key.partition("/")
    path = f"/api/v1/namespaces/{namespace}/pods/{name}{subresource}"
    try:
        client.call("PATCH", path, {"fieldManager": FIELD_MANAGER}, patch)
    except ApiError as error:
        has_other_uid = error.status in (409, 422) and "uid" in str(error).lower()
        if error.status != 404 and not has_other_uid:
            raise
