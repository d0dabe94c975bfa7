"""A pod's shape in a few words."""

from topo_updater.nodes.packing import Shape
from topo_updater.topology.usage import amount_text


def in_whole_units(resource: str, amount: int) -> float:
    """An amount of the model, with CPU no longer in thousandths. A whole number stays an integer."""
    if resource != "cpu":
        return amount
    return amount // 1000 if amount % 1000 == 0 else amount / 1000


def shape_text(shape: Shape) -> str:
    """Such as `2 example.com/gpu, 8 cpu, 32Gi memory (Guaranteed, 2 containers)`."""
    requests = shape.requests
    total = requests.total()
    names = sorted(total.keys() - {"ephemeral-storage"}, key=lambda name: ("/" not in name, name))
    amounts = ", ".join(f"{amount_text(name, in_whole_units(name, total[name]))} {name}" for name in names)
    traits = []
    if requests.guaranteed:
        traits.append("Guaranteed")
    if len(requests.containers) > 1:
        traits.append(f"{len(requests.containers)} containers")
    return f"{amounts} ({', '.join(traits)})" if traits else amounts
