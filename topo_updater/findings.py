"""Problems as values. Logs, metrics, Events and the debugging commands all show the same ones."""

from dataclasses import dataclass
from enum import StrEnum


class Kind(StrEnum):
    """The kinds of finding. They are public, as metric labels and as the reasons of Events."""

    API_FORBIDDEN = "api-forbidden"
    API_REFUSED = "api-refused"
    API_UNREACHABLE = "api-unreachable"
    CONFIG_INVALID = "config-invalid"
    CONTAINER_MISALIGNED = "container-misaligned"
    CRD_MISSING = "crd-missing"
    DEVICE_UNPLACED = "device-unplaced"
    DEVICE_ZONE_CONFLICT = "device-zone-conflict"
    DEVICE_ZONE_UNKNOWN = "device-zone-unknown"
    HAMI_ANNOTATION_MISSING = "hami-annotation-missing"
    HAMI_ANNOTATION_UNSERVED = "hami-annotation-unserved"
    HAMI_CONFIG_MISSING = "hami-config-missing"
    HARDWARE_CHANGED = "hardware-changed"
    INTERNAL_ERROR = "internal-error"
    KUBELET_CONFIG_UNCERTAIN = "kubelet-config-uncertain"
    KUBELET_CONFIG_UNREADABLE = "kubelet-config-unreadable"
    KUBELET_CONTENT_UNKNOWN = "kubelet-content-unknown"
    KUBELET_CPUS_LOST = "kubelet-cpus-lost"
    KUBELET_REPLY_TOO_LARGE = "kubelet-reply-too-large"
    KUBELET_STARTING = "kubelet-starting"
    KUBELET_STATE_UNREADABLE = "kubelet-state-unreadable"
    KUBELET_UNREACHABLE = "kubelet-unreachable"
    MOCK_DEVICE_MISSING = "mock-device-missing"
    MOCK_HELD_BACK = "mock-held-back"
    MOCK_INPUT_INVALID = "mock-input-invalid"
    MOCK_RIVAL = "mock-rival"
    MOCK_UNREGISTERED = "mock-unregistered"
    NODE_CLAIM_STUCK = "node-claim-stuck"
    NODE_CLASS_MISSING = "node-class-missing"
    NODE_MISSING = "node-missing"
    NVML_FAILED = "nvml-failed"
    OVERLAY_CONFLICT = "overlay-conflict"
    OVERLAY_INVALID = "overlay-invalid"
    OVERLAY_UNCERTAIN = "overlay-uncertain"
    RIVAL_WRITER = "rival-writer"
    SLOT_POD_DIFFERS = "slot-pod-differs"
    SLOT_SHAPE_UNFIT = "slot-shape-unfit"
    SLOTS_UNKNOWN = "slots-unknown"
    STARTUP_TAINT_WAITING = "startup-taint-waiting"
    SYSFS_UNREADABLE = "sysfs-unreadable"
    WAKEUPS_UNAVAILABLE = "wakeups-unavailable"
    WEBHOOK_UNGUARDED = "webhook-unguarded"
    WEBHOOK_UNREGISTERED = "webhook-unregistered"
    ZONE_ID_TOO_HIGH = "zone-id-too-high"


@dataclass(frozen=True, order=True)
class Finding:
    """One problem, with its fix."""

    kind: Kind
    subject: str
    """What it is about."""
    message: str
    fix: str = ""

    @property
    def key(self) -> tuple[Kind, str]:
        """What identifies it while its texts change."""
        return self.kind, self.subject

    def __str__(self) -> str:
        return f"{self.message}. {self.fix}." if self.fix else f"{self.message}."


class FindingError(Exception):
    """A source could not be read at all."""

    def __init__(self, kind: Kind, subject: str, message: str, fix: str = "") -> None:
        self.finding = Finding(kind, subject, message, fix)
        super().__init__(str(self.finding))
