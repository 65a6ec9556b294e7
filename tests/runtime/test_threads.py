import threading

import jax
import numpy as np
import pytest

from guidejax.runtime.batching import batch_map
from guidejax.runtime.threads import side_by_side


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr("guidejax.runtime.threads.cores", lambda: 3)


def double(x):
    return 2 * x


def test_jobs_run_at_once_in_the_callers_precision():
    meeting = threading.Barrier(3, timeout=60)

    def job(x):
        meeting.wait()
        return batch_map(double, np.array([x]), chunk=1)[0]

    with jax.enable_x64():
        assert side_by_side(job, [1 + 1e-12, 2.0, 3.0]) == [2 + 2e-12, 4, 6]


def test_a_failure_ends_the_other_jobs():
    def job(fails):
        while not fails:
            batch_map(double, np.ones(1), chunk=1)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        side_by_side(job, [True, False])
