"""How `doctor` learns that the API server reaches the webhook, and what the webhook is set to.

It creates a pod with the probe's label in a dry run. The webhook takes the label off, also in an audit, and
adds its answer as an annotation. Nothing is stored.
"""

import json
from collections.abc import Mapping
from typing import Any

from topo_updater.admission.node_filters import BLOCKS_PREFIX
from topo_updater.parsing.errors import BadInputError
from topo_updater.parsing.model import ForeignModel

PROBE_LABEL = f"{BLOCKS_PREFIX}probe"
"""With this prefix, the pod passes the mutating webhook's match conditions."""
_ANSWER = "topo-updater.io/probe"


class ProbeAnswer(ForeignModel):
    """The webhook's settings that decide which pods it acts on, and how."""

    schedulers: tuple[str, ...]
    alignment: str
    is_audit: bool

    @classmethod
    def in_annotations(cls, annotations: Mapping[str, str]) -> "ProbeAnswer | None":
        """Reads the answer from the pod that a dry run has returned. Raises BadInputError."""
        if _ANSWER not in annotations:
            return None
        try:
            return cls.read(json.loads(annotations[_ANSWER]))
        except ValueError:
            raise BadInputError(f"{_ANSWER} is not JSON") from None

    def patch_for(self, metadata: Mapping[str, Any]) -> list[dict[str, Any]]:
        """The JSON patch that answers a probe."""
        labels = {key: value for key, value in metadata["labels"].items() if key != PROBE_LABEL}
        annotations = {**(metadata.get("annotations") or {}), _ANSWER: self.model_dump_json()}
        return [
            {"op": "add", "path": "/metadata/labels", "value": labels},
            {"op": "add", "path": "/metadata/annotations", "value": annotations},
        ]
