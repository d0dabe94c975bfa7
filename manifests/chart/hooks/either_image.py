"""Lets an uninstall's pod end although one of its two images cannot be pulled.

Helm uninstalls with the hooks of the last upgrade, also if that has failed for a wrong image. The image from
before the upgrade may be gone by then too. So the pod has a container of each, and whichever starts gives its
own image to the other if that needs it. This file runs in the images of other releases, and so uses only the
standard library.

The arguments are the container's name, and then any command to run afterwards.
"""

import json
import os
import ssl
import subprocess
import sys
import time  # noqa: TID251 (it cannot import our Clock)
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_NO_IMAGE = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")


def _own_pod(patch: object = None) -> Any:
    """Reads this pod, or patches it."""
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    server = f"https://{f'[{host}]' if ':' in host else host}:{os.environ['KUBERNETES_SERVICE_PORT']}"
    request = Request(
        f"{server}/api/v1/namespaces/{(_ACCOUNT / 'namespace').read_text()}/pods/{os.environ['POD_NAME']}",
        data=json.dumps(patch).encode() if patch else None,
        method="PATCH" if patch else "GET",
        headers={
            "Authorization": f"Bearer {(_ACCOUNT / 'token').read_text()}",
            "Content-Type": "application/strategic-merge-patch+json",
        },
    )
    tls = ssl.create_default_context(cafile=_ACCOUNT / "ca.crt")
    with urlopen(request, context=tls, timeout=30) as reply:
        return json.load(reply)


def _see_that_the_other_starts(own_name: str) -> None:
    while True:
        pod = _own_pod()
        statuses = pod["status"].get("containerStatuses", ())
        other = next((status for status in statuses if status["name"] != own_name), None)
        if other and "waiting" not in other["state"]:
            return
        if other and other["state"]["waiting"].get("reason") in _NO_IMAGE:
            image = next(own["image"] for own in pod["spec"]["containers"] if own["name"] == own_name)
            _own_pod({"spec": {"containers": [{"name": other["name"], "image": image}]}})
            return
        time.sleep(1)


if __name__ == "__main__":
    _see_that_the_other_starts(sys.argv[1])
    if command := sys.argv[2:]:
        status = subprocess.call(command)
        # The other image may be of a release that makes no forecast, and that must not stop the uninstall.
        sys.exit(0 if "--dry-run" in command else status)
