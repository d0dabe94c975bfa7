"""Generate the plain manifests from the Helm chart."""

import re
import subprocess
from pathlib import Path

from tests.testbed.toolchain import REPO, helm
from topo_updater import __version__

CHART = REPO / "manifests/chart"
_HEADER = "# Generated from manifests/chart by `make generate`.\n"
_NAMESPACE = """---
apiVersion: v1
kind: Namespace
metadata:
  name: topo-updater
  labels:
    pod-security.kubernetes.io/enforce: privileged  # for the hostPath volumes
"""
_VARIANTS = {
    "default": [],
    "mock": [
        "--set=mock.enabled=true",
        "--set=admissionPolicy.taintFromConfigMap=true",
        '--set-json=config={"mock": {"hami": {}}}',
    ],
    "nvml": ["--set=nvml.enabled=true"],
}


def render(*arguments: str, chart: Path = CHART) -> str:
    command = [helm(), "template", "topo-updater", chart, "--namespace=topo-updater", "--kube-version=1.34.0"]
    text = subprocess.run([*command, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout
    return re.sub(r"\n+---\n", "\n---\n", re.sub(r"(?m)^# Source: .*\n", "", text)).rstrip() + "\n"


def _write_chart_version(root: Path) -> None:
    """The chart's version and its default image follow the package's version."""
    text = re.sub(r"(?m)^(version|appVersion): .*", rf"\1: {__version__}", (CHART / "Chart.yaml").read_text())
    path = root / "manifests/chart/Chart.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def generate(root: Path) -> None:
    _write_chart_version(root)
    files = {
        "kustomization.yaml": "resources: [default]\n",
        "crd/kustomization.yaml": "resources: [crd.yaml]\n",
        "crd/crd.yaml": render("--show-only=templates/crd.yaml"),
        "controller/kustomization.yaml": "resources: [topo-updater.yaml]\n",
        "controller/topo-updater.yaml": render(
            "--set=controller.enabled=true", "--show-only=templates/controller.yaml"
        ),
        "webhook/kustomization.yaml": "resources: [topo-updater.yaml]\n",
        "webhook/topo-updater.yaml": render(
            "--set=webhook.enabled=true",
            # kubectl would otherwise remove the paths while replicas of 0.2.0 still need them.
            "--set=webhook.startWithPublicPaths=true",
            "--show-only=templates/webhook.yaml",
            "--show-only=templates/webhook-policy.yaml",
        ),
    }
    for variant, arguments in _VARIANTS.items():
        files[f"{variant}/kustomization.yaml"] = "resources: [../crd, topo-updater.yaml]\n"
        files[f"{variant}/topo-updater.yaml"] = _NAMESPACE + render(
            "--set=crd.install=false", "--no-hooks", *arguments
        )
    for name, text in files.items():
        path = root / "manifests" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(_HEADER + text)


if __name__ == "__main__":
    generate(REPO)
