"""The list of the cluster's checks. Their names are public."""

from collections.abc import Callable, Iterator

from topo_updater.cluster.client import ApiError, Client
from topo_updater.doctor.cluster import daemons, webhook
from topo_updater.doctor.cluster.context import ClusterContext
from topo_updater.doctor.outputs import DoctorV1
from topo_updater.doctor.results import Fault, Note, report_of
from topo_updater.findings import FindingError, Kind

CHECKS: dict[str, Callable[[ClusterContext], Iterator[Fault | Note]]] = {
    "crd": daemons.crd,
    "daemons": daemons.daemon_sets,
    "objects": daemons.objects,
    "webhook-replicas": webhook.replicas,
    "webhook-configurations": webhook.configurations,
    "webhook-certificate": webhook.certificate,
    "webhook-reachable": webhook.reachable,
    "schedulers": webhook.schedulers,
}


def check_cluster(client: Client, namespace: str) -> DoctorV1:
    """`namespace` is the daemons', or empty to look in all. Raises FindingError."""
    try:
        client.call("GET", "/api")
    except ApiError as error:
        message = f"the API server did not answer: {error}"
        raise FindingError(Kind.API_UNREACHABLE, "", message, "Check --kubeconfig and --context") from None
    return report_of(CHECKS, ClusterContext(client, namespace), node_name="")
