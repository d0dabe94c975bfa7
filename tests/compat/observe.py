"""What a topo-updater program shows to other programs, seen from outside.

`python -m tests.compat.observe PROGRAM FOLDER` records a release. The tests compare today's program with it.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.compat.observe_webhook import observe_webhook
from tests.testbed.api import NODE, NODE_PATH
from tests.testbed.control_plane import ControlPlane
from tests.testbed.exporter import Exporter
from tests.testbed.processes import free_port
from tests.testbed.stand_in_kubelet import StandInKubelet
from tests.testbed.waiting import until

HERE = Path(__file__).parent
DATA = HERE.parent / "data"
SNAPSHOTS = {"real": DATA / "snapshot-v1.json", "full": HERE / "inputs/snapshot-v1-every-field.json"}
COMMANDS = {
    **{
        f"dump-{name}.{suffix}": ["dump", "--from", path, "-o", output]
        for name, path in SNAPSHOTS.items()
        for output, suffix in (("json", "json"), ("yaml", "yaml"), ("nrt", "nrt.json"))
    },
    **{
        f"explain-{name}.json": ["explain", "--from", path, "-o", "json", HERE / "inputs/pods.yaml"]
        for name, path in SNAPSHOTS.items()
    },
    "overlay-config.yaml": ["overlay", "--from-config", "--config", DATA / "config.yaml"],
}
"""By the name of the file that holds the output. None needs a cluster."""

_RESOURCES = [
    {"name": "a/seats", "count": 50_000},
    {"name": "a/wrong", "countFrom": {"nodeLabel": "a/wrong"}},
]
_NODE = {
    "metadata": {
        "name": NODE,
        "labels": {
            "a/wrong": "many",
            "karpenter.sh/nodepool": "gpu",
            "karpenter.sh/initialized": "true",
            "node.kubernetes.io/instance-type": "large",
        },
        "annotations": {"hami.io/node-nvidia-register": "a,10,81559,100,H100,0,true:"},
    },
    "status": {"capacity": {"nvidia.com/gpu": "10"}},
}


def observe_daemon(program):
    """Runs the daemon on a real API server, and returns what it published and served."""
    with (
        ControlPlane() as bed,
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        StandInKubelet(Path(folder)) as kubelet,
    ):
        bed.install_crd()
        bed.install_rbac("mock")
        bed.api.call("POST", "/api/v1/nodes", _NODE)
        kubelet.set_devices({"a/gpu": {"g0": [0], "g1": [1]}})
        kubelet.admit("p", [8, 9], {"a/gpu": ["g1"]})
        config = {"mock": {"hami": {"transport": "node-status"}, "resources": _RESOURCES}}
        port = free_port()
        flags = [
            *kubelet.flags,
            f"--node-name={NODE}",
            f"--kubeconfig={bed.kubeconfig('daemon', bed.token())}",
            f"--config={bed.put('config.yaml', config)}",
        ]
        command = [program, "run", *flags, f"--port={port}", "--bind-address=127.0.0.1"]
        with Exporter(bed.launcher, command, port=port) as daemon:
            until(lambda: daemon.is_ready() and bed.api.allocatable("nvidia.com/gpumem"))
            until(
                lambda: daemon.metric('topo_updater_mock_count{resource="a/seats",transport="node-status"}')
            )
            event = until(lambda: bed.api.get("/api/v1/namespaces/default/events")["items"])[0]
            nrt, node, metrics = bed.api.nrt(), bed.api.get(NODE_PATH), daemon.http("/metrics")[1]
            doctor = bed.launcher.run(program, "doctor", "-o", "json", *flags, check=False)
            return {
                "nrt": {key: value for key, value in nrt.items() if key != "metadata"},
                "record": json.loads(node["metadata"]["annotations"]["topo-updater.io/mock-resources"]),
                "allocatable": node["status"]["allocatable"],
                "event": {key: event[key] for key in ("type", "reason", "source", "involvedObject")},
                "paths": {path: daemon.http(path)[0] for path in ("/healthz", "/readyz", "/metrics", "/")},
                "metricTypes": dict(re.findall(r"(?m)^# TYPE (\w+) (\w+)", metrics)),
                "metricLabels": {
                    name: re.findall(r'(\w+)="', labels)
                    for name, labels in re.findall(r"(?m)^(\w+)(\{.*\})? ", metrics)
                },
                "doctor": {"status": doctor.returncode, "output": json.loads(doctor.stdout)},
                "overlay": bed.launcher.run(program, "overlay", *flags).stdout,
            }


def record(program, folder):
    statuses = {}
    for name, arguments in COMMANDS.items():
        result = subprocess.run([program, *arguments], capture_output=True, text=True, check=False)
        (folder / name).write_text(result.stdout)
        statuses[name] = result.returncode
    seen = {"statuses": statuses, "daemon": observe_daemon(program), "webhook": observe_webhook(program)}
    for name, content in seen.items():
        (folder / f"{name}.json").write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    record(sys.argv[1], Path(sys.argv[2]))
