"""What a check can find, and how that becomes the report."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

from topo_updater.cluster.client import ApiError
from topo_updater.doctor.outputs import CheckV1, DoctorV1
from topo_updater.findings import Finding

_Context = TypeVar("_Context")


class Fault(NamedTuple):
    """Something that a check found wrong."""

    message: str
    fix: str

    @classmethod
    def of(cls, finding: Finding) -> "Fault":
        """A finding as a fault."""
        return cls(finding.message, finding.fix or "See the troubleshooting guide")


class Note(NamedTuple):
    """Something that an operator should know, and that may be meant so."""

    text: str


class SkippedError(Exception):
    """Says why a check does not apply, or cannot be made."""


def report_of(
    checks: Mapping[str, Callable[[_Context], Iterable[Fault | Note]]], context: _Context, node_name: str
) -> DoctorV1:
    """Runs every check. If one is skipped half way, the faults that it has found until then still count."""
    results = []
    for name, check in checks.items():
        result: CheckV1 = {"name": name, "status": "ok", "faults": [], "skippedBecause": "", "notes": []}
        try:
            for found in check(context):
                if isinstance(found, Note):
                    result["notes"].append(found.text)
                else:
                    result["faults"].append({"message": found.message, "fix": found.fix})
        except (SkippedError, ApiError) as error:
            result["skippedBecause"] = str(error)
        if result["faults"]:
            result["status"] = "fault"
        elif result["skippedBecause"]:
            result["status"] = "skipped"
        results.append(result)
    return {"node": node_name, "ok": not any(result["faults"] for result in results), "checks": results}
