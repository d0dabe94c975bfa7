"""One write of the NodeResourceTopology, with whichever verbs the role allows."""

from topo_updater.cluster.client import ApiError, Client, Json, resource_version
from topo_updater.cluster.objects import FIELD_MANAGER
from topo_updater.formats.nrt import NRT_PATH, Nrt, content_of

FOLLOW_UP_ANNOTATION = "topo-updater.io/follow-up"
_OTHERS_FINGERPRINT = "topology.node.k8s.io/fingerprint"
_QUERY = {"fieldManager": FIELD_MANAGER}


class NrtWriter:
    """Writes with a merge patch and not an apply, since that also replaces an earlier exporter's owner."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._may_patch = True

    def write(self, nrt: Nrt, node_uid: str | None, follow_up: str | None = None) -> str:
        """Changes or creates the object, and returns its new resourceVersion. Raises ApiError."""
        name = nrt["metadata"]["name"]
        owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node_uid}
        metadata: Json = {"ownerReferences": [owner]} if node_uid else {}
        try:
            written = self._change(f"{NRT_PATH}/{name}", content_of(nrt), metadata, follow_up)
        except ApiError as error:
            if error.status != 404:
                raise
            written = self._client.call(
                "POST", NRT_PATH, _QUERY, {**nrt, "metadata": {"name": name, **metadata}}
            )
        return resource_version(written)

    def _change(self, path: str, content: Json, metadata: Json, follow_up: str | None) -> Json:
        annotations = {FOLLOW_UP_ANNOTATION: follow_up, _OTHERS_FINGERPRINT: None}

        def patch() -> Json:
            body = {**content, "metadata": {**metadata, "annotations": annotations}}
            return self._client.call("PATCH", path, _QUERY, body)

        def replace() -> Json:
            current = self._client.call("GET", path)
            merged = current["metadata"].get("annotations", {}) | annotations
            current["metadata"] |= {
                **metadata,
                "annotations": {k: v for k, v in merged.items() if v is not None},
            }
            return self._client.call("PUT", path, _QUERY, current | content)

        usual, other = (patch, replace) if self._may_patch else (replace, patch)
        try:
            return usual()
        except ApiError as refusal:
            if refusal.status != 403:
                raise
            try:
                written = other()
            except ApiError as error:
                raise (refusal if error.status == 403 else error) from None
        self._may_patch = not self._may_patch
        return written
