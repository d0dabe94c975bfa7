"""What a startup taint waits for."""

from collections.abc import Mapping

from topo_updater.findings import Finding, Kind
from topo_updater.mock.config import StartupTaint
from topo_updater.mock.desired import DesiredState


def waits_for(
    taint: StartupTaint,
    desired: DesiredState | None,
    labels: Mapping[str, str],
    allocatable: Mapping[str, int],
) -> list[str]:
    """What the node still lacks, each with its reason where one is known."""
    if desired is None:
        return ["an answer from kubelet"]
    expected = {one.name: "" for one in taint.also_expect if one.selects(labels)}
    expected |= {name: one.why for name, one in desired.resources.items() if one.expected or name in expected}
    slots = {name for name, one in desired.resources.items() if one.is_slot}
    present = {name for name, amount in allocatable.items() if amount or name in slots}
    missing = [name + (why and f" ({why})") for name, why in sorted(expected.items()) if name not in present]
    return (
        [*missing, "HAMi's device config"] if desired.hami_is_unknown and desired.has_hami_cards else missing
    )


def waiting_finding(key: str, missing: list[str]) -> Finding:
    """The finding for a startup taint that is still there."""
    fix = "See that their plugins run and tolerate the taint; `topo-updater doctor` checks that"
    return Finding(
        Kind.STARTUP_TAINT_WAITING, key, f"the startup taint {key} waits for {'; '.join(missing)}", fix
    )
