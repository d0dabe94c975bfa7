"""The pods of the waves. A node has 32 CPUs, 64 GiB, 8 GPUs and 8 NICs, on two zones or on four."""

import random

from tests.testbed.api import Json
from tests.testbed.pods import GPU, limits, pod

NIC = "example.com/nic"
DEVICES_PER_NODE = 8
_WHOLE_NODE_SHARE = 0.04


def _burstable(gpus: int) -> Json:
    manifest = pod("", {GPU: gpus, NIC: 1})
    manifest["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "1500m", "memory": "256Mi"}
    return manifest


_ON_ANY_NODE = [
    *(pod("", limits(cpus, gpus)) for cpus, gpus in ((2, 1), (5, 1), (6, 2))),
    pod("", limits(gpu=2)),
    pod("", limits(5, 2), sidecars=[limits(1)]),
    pod("", limits(2, 1), init=[limits(1)]),
    pod("", limits(3, 1) | {NIC: 2}),
    _burstable(2),
]
_BY_ZONES = {
    2: [*_ON_ANY_NODE, *(pod("", limits(cpus, gpus)) for cpus, gpus in ((9, 2), (8, 3), (12, 4)))],
    4: [*_ON_ANY_NODE, _burstable(1), pod("", limits(12, 4, "20Gi"))],
}
"""An empty node aligns each of them. The last one takes two zones of four."""
_WHOLE_NODE = pod("", limits(26, DEVICES_PER_NODE, "44Gi"))


def random_shape(rng: random.Random, zones: int) -> Json:
    return _WHOLE_NODE if rng.random() < _WHOLE_NODE_SHARE else rng.choice(_BY_ZONES[zones])
