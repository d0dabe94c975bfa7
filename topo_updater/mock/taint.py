"""What a startup taint waits for."""

from collections.abc import Mapping

from topo_updater.mock.config import StartupTaint
from topo_updater.mock.wishes import Wish


def missing_resources(
    taint: StartupTaint, wishes: Mapping[str, Wish], labels: Mapping[str, str], allocatable: Mapping[str, int]
) -> list[str]:
    """Each with its reason, where one is known."""
    expected = {one.name: "" for one in taint.also_expect if one.selects(labels)}
    expected |= {name: wish.why for name, wish in wishes.items() if wish.expected or name in expected}
    return [
        f"{name} ({why})" if why else name
        for name, why in sorted(expected.items())
        if not allocatable.get(name)
    ]
