"""The JSON output of `doctor`, version 1. Keys may be added."""

from typing import Literal, TypedDict


class FaultV1(TypedDict):
    """What a check found."""

    message: str
    fix: str


class CheckV1(TypedDict):
    """The result of one check."""

    name: str
    status: Literal["ok", "fault", "skipped"]
    faults: list[FaultV1]
    skippedBecause: str
    notes: list[str]


class DoctorV1(TypedDict):
    """The output of `doctor`."""

    node: str
    """It is empty for the checks of the whole cluster."""
    ok: bool
    checks: list[CheckV1]
