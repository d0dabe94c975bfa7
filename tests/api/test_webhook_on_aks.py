"""The chart against a real API server, while the test acts out AKS's admissions enforcer."""

import pytest

from tests.support.daemon_pod import run_helm
from tests.testbed.control_plane import MANIFESTS, ControlPlane
from tests.testbed.webhook import CONFIGURATIONS

ENFORCED = [
    {"key": "control-plane", "operator": "NotIn", "values": ["true"]},
    {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]},
]


@pytest.mark.long
def test_the_configurations_opt_out_and_an_upgrade_passes_where_aks_has_edited_them_already():
    with ControlPlane() as bed:
        release = ("topo-updater", MANIFESTS / "chart", "--set=webhook.enabled=true")
        run_helm(bed, "install", *release, "--create-namespace")
        for path in CONFIGURATIONS:
            stored = bed.api.get(path)
            patch = [
                {"op": "add", "path": f"/webhooks/{at}/namespaceSelector/matchExpressions/-", "value": added}
                for at in range(len(stored["webhooks"]))
                for added in ENFORCED
            ]
            bed.api.call("PATCH", f"{path}?fieldManager=admissionsenforcer", patch)
        for _ in range(2):
            run_helm(bed, "upgrade", *release)
        for stored in map(bed.api.get, CONFIGURATIONS):
            assert stored["metadata"]["annotations"]["admissions.enforcer/disabled"] == "true"
            assert stored["webhooks"][-1]["namespaceSelector"]["matchExpressions"][2:] == ENFORCED
