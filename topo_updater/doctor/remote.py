"""`doctor` for another machine."""

from typing import Literal, cast

from pydantic import BaseModel, ValidationError

from topo_updater.doctor.outputs import DoctorV1
from topo_updater.dump.daemon_pod import DaemonPod
from topo_updater.findings import FindingError, Kind
from topo_updater.parsing.model import describe


class _Fault(BaseModel, extra="allow"):
    """What is printed of a FaultV1. A newer daemon may add keys."""

    message: str
    fix: str


class _Check(BaseModel, extra="allow"):
    """What is printed of a CheckV1."""

    name: str
    status: Literal["ok", "fault", "skipped"]
    faults: list[_Fault]
    skippedBecause: str
    notes: list[str] = []


class _Report(BaseModel, extra="allow"):
    """What is printed of a DoctorV1."""

    node: str
    ok: bool
    checks: list[_Check]


def remote_checks(daemon: DaemonPod) -> DoctorV1:
    """Runs the checks in a daemon's pod. Raises FindingError or BadInputError."""
    output = daemon.output_of("doctor", "--output=json")
    try:
        return cast(DoctorV1, _Report.model_validate_json(output).model_dump())
    except ValidationError as error:
        message = f"{daemon} did not answer with a report of doctor: {describe(error)}"
        raise FindingError(
            Kind.API_REFUSED, daemon.name, message, "Check that it runs topo-updater"
        ) from None
