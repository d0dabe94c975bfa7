"""The value of a blocking pod's label, which names the state of the node that the label was true for."""

from xxhash import xxh32_hexdigest

from topo_updater.nrt.attributes import HOLDINGS
from topo_updater.nrt.published import PublishedTopology


def stamp_of(topology: PublishedTopology) -> str:
    """It changes with all that could let a shape in: the holdings, the zones' amounts and the policy.

    The webhook and the daemon must compute the same value, also while they are of different releases.
    """
    config = topology.config
    parts = [topology.attributes.get(HOLDINGS, "")]
    if config:
        parts += [config.policy, config.scope, *sorted(config.options)]
    for zone in topology.zones:
        parts += [f"{name}={info.available}" for name, info in sorted(zone.resources.items())]
    return xxh32_hexdigest(" ".join(parts).encode())
