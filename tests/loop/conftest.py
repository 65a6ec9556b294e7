"""Tests of the loop's bookkeeping replace its model with the prior, which costs no training."""

from types import SimpleNamespace

import numpy as np
import pytest

from guidejax.loop import refinement
from guidejax.loop.proposal import Batch


@pytest.fixture
def blind(monkeypatch, model):
    def next_batch(model, data, target, space, n, rng):
        return Batch(space.vectors(space.sample(n, int(rng.integers(2**31)))), np.full(n, 0.5), 0)

    training = SimpleNamespace(model=model, with_failures=lambda _: training)
    monkeypatch.setattr(refinement, "train", lambda *_: training)
    monkeypatch.setattr(refinement, "next_batch", next_batch)
