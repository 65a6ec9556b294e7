import jax
import numpy as np
import pytest

import guidejax as gj
from guidejax.surrogates.base import Runs
from guidejax.surrogates.knots import find_knots

GRID = np.linspace(0, 1, 1000)
FEATURES = np.random.default_rng(0).uniform(-1, 1, (100, 2))
SMOOTH = FEATURES[:, :1] * np.sin(5 * GRID) + FEATURES[:, 1:] * (0.2 + GRID)


def standardised(curves):
    centre, scale = curves.mean(0), curves.std(0)
    return Runs(FEATURES, (curves - centre) / scale, np.arange(100), GRID, centre, scale)


@pytest.mark.parametrize(("height", "count"), [(0, 128), (0.01, 1000)])
def test_one_narrow_line_in_one_run_keeps_every_point(height, count):
    curves = SMOOTH.copy()
    curves[7, 403] += height
    assert len(find_knots(standardised(curves))) == count


@pytest.mark.slow
def test_a_network_trained_at_the_knots_predicts_every_point_and_trains_on():
    runs, settings, key = standardised(SMOOTH), gj.MLP(1, 600, widths=(32,)), jax.random.key(0)
    first = settings.train(runs, key)
    for predictor in first, settings.retrain(runs, key, first):
        mean = jax.jit(jax.vmap(lambda x, own=predictor: own(x).mean))(FEATURES)
        assert abs(runs.centre + runs.scale * mean - SMOOTH).mean(0).max() < 0.03
