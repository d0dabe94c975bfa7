"""Why the webhook did not keep a pod from the node that has refused it.

Neither the daemon nor a developer may read the webhook's configurations. So this goes by the pod alone, and
each sentence must be true whether or not the webhook is installed.
"""

from typing import NamedTuple

from topo_updater.admission.node_filters import BLOCKS_PREFIX
from topo_updater.cluster import pods
from topo_updater.parsing.text import printable

OPT_OUT = ("topo-updater.io/webhook", "ignore")
_DEFAULT_SCHEDULER = "default-scheduler"


class PassedOver(NamedTuple):
    """What an Event and `explain` say about the webhook."""

    cause: str
    """A sentence without its full stop."""
    fix: str = ""
    """How the webhook would make such a pod wait for room. It is empty where that cannot be."""


def passed_over(pod: pods.Pod) -> PassedOver | None:
    """For a Pod object that kubelet has refused. None if the webhook does not prevent such a refusal."""
    if pod["status"].get("reason", "").startswith("OutOf"):  # the Node's totals are the scheduler's business
        return None
    metadata = pod["metadata"]
    spec = pod["spec"]
    if pods.stays_on_node(pod):
        return PassedOver("The webhook passes over the pods of DaemonSets, and static pods")
    if pods.was_created_with_node_name(metadata):
        return PassedOver(
            "The webhook passes over a pod that is created with a nodeName", "use a nodeSelector instead"
        )
    if metadata.get("namespace") == "kube-system":
        return PassedOver("The webhook passes over the pods of kube-system", "use another namespace")
    if OPT_OUT in (metadata.get("labels") or {}).items():
        return PassedOver(
            f"The webhook passes over a pod that has the label {'='.join(OPT_OUT)}", "remove that label"
        )
    if BLOCKS_PREFIX in str(spec.get("affinity")):
        return PassedOver(
            "The webhook gave this pod its term, and did not stop the binding",
            "check its replicas and their logs",
        )
    scheduler = spec.get("schedulerName") or _DEFAULT_SCHEDULER
    if scheduler != _DEFAULT_SCHEDULER:
        return PassedOver(
            "The webhook is off, or passed over this pod because its scheduler "
            f"{printable(scheduler, 80)} is not in `webhook.schedulers`",
            "list the scheduler there, if it is a profile of kube-scheduler",
        )
    return PassedOver(
        "The webhook is off, did not answer, or leaves this namespace out", "set `webhook.enabled=true`"
    )
