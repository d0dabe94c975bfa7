"""The Prometheus registry of the process."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from prometheus_client import CollectorRegistry, Counter, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.metrics import disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)
counter = partial(Counter, registry=REGISTRY)


def gauge(name: str, text: str, samples: Mapping[Any, float], *labels: str) -> GaugeMetricFamily:
    """A gauge for one scrape. The keys of `samples` are the values of the labels."""
    family = GaugeMetricFamily(f"topo_updater_{name}", text, labels=labels)
    for values, sample in sorted(samples.items()):
        family.add_metric(values, sample)
    return family
