"""The findings about reading and writing the object."""

from topo_updater.cluster.client import ApiError
from topo_updater.cluster.problems import explain_error
from topo_updater.findings import Finding, Kind
from topo_updater.nrt.schema import NRT_PLURAL
from topo_updater.nrt.stored import ApiNrt
from topo_updater.parsing.text import some

ONE_EXPORTER = "Run one exporter per node: switch off NFD's topology updater, RTE or koordlet's reporting"


def rival_finding(published: ApiNrt) -> Finding:
    """The finding for an object that another exporter writes too."""
    message = f"the object is also written by {some(published.other_writers)}"
    return Finding(kind=Kind.RIVAL_WRITER, subject="object", message=message, fix=ONE_EXPORTER)


def explain_call(error: ApiError, action: str, resource: str, consequence: str = "") -> Finding:
    """As `explain_error`, for a call that may be about the object, whose CRD may be missing."""
    if error.status == 404 and resource == NRT_PLURAL:
        message = "the NodeResourceTopology CRD is not installed"
        return Finding(kind=Kind.CRD_MISSING, subject=resource, message=message, fix="Apply manifests/crd/")
    return explain_error(error, action, resource, consequence)
