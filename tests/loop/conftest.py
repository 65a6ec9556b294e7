"""Tests of the loop's bookkeeping replace its model with the prior, which costs no training."""

from types import SimpleNamespace

import numpy as np
import pytest

from guidejax.loop import planner
from guidejax.loop.proposal import Batch


@pytest.fixture
def blind(monkeypatch, model):
    """Returns what each fit was given, and the designs that were running at each search."""

    def train(data, *_):
        seen.fits.append(data)
        seen.during_fit()
        return training

    def next_batch(model, data, job, n, rng, running, leads):
        seen.running.append(running)
        space = job.design_space
        return Batch(space.vectors(space.sample(n, int(rng.integers(2**31)))), np.full(n, 0.5), 0)

    seen = SimpleNamespace(fits=[], running=[], during_fit=lambda: None)
    seen.training = training = SimpleNamespace(model=model, responses=())
    training.with_failures = training._replace = lambda *_, **__: training
    monkeypatch.setattr(planner, "train", train)
    monkeypatch.setattr(planner, "next_batch", next_batch)
    return seen
