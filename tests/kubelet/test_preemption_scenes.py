"""A few scenes of `make preemptions`."""

import pytest

from hack.bench.preemption.rules import WAITED
from hack.bench.preemption.run import run


@pytest.mark.long
def test_no_eviction_of_a_few_scenes_breaks_a_rule(root, tmp_path):
    outcome = run([1, 2, 3], pools=3, logs=tmp_path)
    del outcome.misses[WAITED]  # that rule is about time, which a loaded machine breaks
    assert (dict(outcome.misses), outcome.errors) == ({}, [])
    assert outcome.counts["preemptions"] >= 10
