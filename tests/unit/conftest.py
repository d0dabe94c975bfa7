import random

import pytest
import structlog

from tests.support.virtual import World


@pytest.fixture
def world():
    random.seed(1)  # for the jitter
    with structlog.testing.capture_logs() as log:
        made = World()
        made.log = log
        yield made
