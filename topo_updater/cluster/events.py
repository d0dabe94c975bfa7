"""Warning Events about any object."""

from collections.abc import Mapping

from topo_updater.cluster.client import ApiError, Client
from topo_updater.cluster.objects import FIELD_MANAGER

MAX_MESSAGE = 1024
ADMISSION_EXPLAINED = "AdmissionExplained"
"""The reason of our Event on a pod that kubelet has refused. Its message starts with kubelet's reason."""
WAITING_FOR_ZONE = "WaitingForZone"
FITS_NO_ZONE = "FitsNoZone"
LABEL_REFUSED = "LabelRefused"
REASONS_FOR_WAITING = (WAITING_FOR_ZONE, FITS_NO_ZONE, LABEL_REFUSED)
NOT_NOW = "The pod can start once other pods have ended."
NEVER = "Waiting does not help, since no present node would take the pod even when empty."
"""The Event WaitingForZone has one of these two sentences, and `explain` reads them back."""


def post_warning(
    client: Client,
    about: Mapping[str, str],
    reason: str,
    message: str,
    *,
    host: str = "",
    key: str = "",
    related_uid: str = "",
) -> None:
    """Creates an Event, unless the object already has an Event with this `key`. Raises ApiError."""
    now = client.clock.timestamp()
    stem = about["name"][:50].rstrip(".-")
    event = {
        "metadata": {"name": f"{stem}.{key}"} if key else {"generateName": f"{stem}-"},
        "involvedObject": about,
        "type": "Warning",
        "reason": reason,
        "message": message[:MAX_MESSAGE],
        "source": {"component": FIELD_MANAGER, "host": host},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    if related_uid:
        event["related"] = {"uid": related_uid}
    try:
        client.call("POST", f"/api/v1/namespaces/{about.get('namespace', 'default')}/events", body=event)
    except ApiError as error:
        exists_already = key and error.status == 409
        if not exists_already:
            raise
