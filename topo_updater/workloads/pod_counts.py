"""How many pods a PodSpec inside a workload stands for.

The count is carried down through the object. `replicas` means the same nearly everywhere, but each operator
that runs groups of pods has a field of its own for their size.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from topo_updater.parsing.text import whole_number

_Fields = Mapping[str, Any]
_DEFAULT_PARALLEL_TRIALS = 3


class PodCount(NamedTuple):
    """The number of pods at some depth of an object."""

    copies: int = 1
    """Of the enclosing templates and groups."""
    replicas: int = 1
    """What the nearest field inside those says."""

    @property
    def total(self) -> int:
        """For a PodSpec that stands here."""
        return self.copies * self.replicas

    def inside(self, fields: _Fields) -> "PodCount":
        """The count for these fields, which may name replicas of their own."""
        replicas = _replicas(fields)
        return self if replicas is None else self._replace(replicas=replicas)

    def under(self, fields: _Fields, key: str, child: _Fields) -> "PodCount":
        """The count for the value of one field, or for one item of it.

        A template is copied for each replica. Any other part with `replicas` of its own counts by those.
        """
        if "template" in key.lower():
            return PodCount(copies=self.total * _pods_in_a_group(fields, key))
        if key == "roles":  # a DisaggregatedSet has all of them in each slice
            return self._replace(copies=self.copies * (_number(fields, "slices") or 1))
        if key == "cliques":
            return self._replace(copies=self.copies * _scaling_group_replicas(fields, child))
        return self


def _pods_in_a_group(fields: _Fields, template_key: str) -> int:
    """How many pods one replica makes from this template."""
    if template_key == "template":  # of a StormService or a RoleBasedGroup
        return _number(fields, "podGroupSize") or _number(fields, "size") or 1
    if template_key != "workerTemplate":
        return 1
    workers = _number(fields, "workerReplicas")  # of a ModelServing
    if workers is not None:
        return workers
    size = _number(fields, "size") or 1  # of a LeaderWorkerSet, with the leader
    return size - 1 if fields.get("leaderTemplate") else size


def _scaling_group_replicas(fields: _Fields, clique: _Fields) -> int:
    """A PodCliqueSet's groups name the cliques that they copy."""
    groups = fields.get("podCliqueScalingGroups")
    for group in groups if isinstance(groups, list) else ():
        names = group.get("cliqueNames") if isinstance(group, dict) else None
        if isinstance(names, list) and clique.get("name") in names:
            return _number(group, "replicas") or 1
    return 1


def _replicas(fields: _Fields) -> int | None:
    """How many pods or templates these fields ask for at once. None if they do not say."""
    replicas = _number(fields, "replicas")
    fewest = _number(fields, "minReplicas")
    if fewest is not None:  # KServe gives only this, and Ray raises `replicas` to it
        replicas = max(replicas or 0, fewest)
    hosts = _number(fields, "numOfHosts")
    if hosts is not None:  # a replica of Ray's workers is a group of hosts
        return hosts * (1 if replicas is None else replicas)
    if replicas is not None:
        return replicas

    parallelism = _number(fields, "parallelism")
    completions = _number(fields, "completions")
    if "trialTemplate" in fields:  # of Katib's Experiment
        parallelism = _number(fields, "parallelTrialCount") or _DEFAULT_PARALLEL_TRIALS
        completions = _number(fields, "maxTrialCount")
    if parallelism is not None and completions is not None:
        return min(parallelism, completions)
    if parallelism is not None:
        return parallelism
    return _number(fields, "count") if "template" in fields else None  # a pod set of Kueue's


def _number(fields: _Fields, key: str) -> int | None:
    return whole_number(str(fields.get(key)))
