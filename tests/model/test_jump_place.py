"""The widening of a jump's place, against places that are drawn from known distributions."""

import numpy as np
import pytest
from scipy.special import expit

from guidejax.model.fitting.sizing import fit_sizing
from guidejax.storage.trees import flatten, unflatten
from guidejax.surrogates.base import Jump, Moments, Runs

RUNS, POINTS = 1000, 24
INDICES = np.arange(POINTS)
WIDTH = 0.3  # In points.
VARIED = WIDTH * np.random.default_rng(1).lognormal(0, 0.3, (RUNS, 1))


def held_out(true_width, claimed_width):
    """Runs that fall from 1 to 0 at a logistic place, a forecast of each, and the true log odds."""
    rng = np.random.default_rng(0)
    centre = rng.uniform(8, 16, (RUNS, 1))
    passed = centre + true_width * rng.logistic(size=(RUNS, 1)) <= INDICES
    curves, ones = 1 - passed + rng.normal(0, 0.01, passed.shape), np.ones(passed.shape)
    runs = Runs(centre, curves, np.arange(RUNS), INDICES, 0 * ones[0], ones[0], passed.argmax(1))
    jump = Jump(-ones, (INDICES - centre) / claimed_width)
    moments = Moments(expit(-jump.log_odds), 0.01 * ones, 0.01 * ones[:, None], jump)
    return runs, moments, (INDICES - centre) / true_width


def overclaim(log_odds, true_log_odds):
    """By how much the 100 surest claims about the step of the jump exceed its true chance."""
    claims, truth = (np.diff(expit(each)).ravel() for each in (log_odds, true_log_odds))
    return (claims - truth)[np.argsort(-claims)[:100]].mean()


@pytest.mark.parametrize(
    ("true_width", "claimed_width", "overclaims"),
    [
        pytest.param(WIDTH, WIDTH / 1.5, True, id="too narrow"),
        pytest.param(WIDTH, VARIED, True, id="narrow by chance"),
        pytest.param(WIDTH, WIDTH, False, id="right"),
        pytest.param(VARIED, VARIED, False, id="rightly varied"),
    ],
)
def test_the_surest_places_come_true(true_width, claimed_width, overclaims):
    runs, moments, truth = held_out(true_width, claimed_width)
    sizing, for_calibration = fit_sizing(runs, moments, np.ones(POINTS, bool))
    np.testing.assert_array_equal(for_calibration.jump.log_odds, moments.jump.log_odds)
    arrays = {}
    sized = unflatten(flatten(sizing, arrays), arrays)(runs.features, moments)
    assert (overclaim(moments.jump.log_odds, truth) > 0.1) == overclaims
    # The calibration's heavy tails, which come later, take off some more.
    assert -0.1 < overclaim(sized.jump.log_odds, truth) < 0.06
    np.testing.assert_allclose(sized.mean, expit(-sized.jump.log_odds), atol=1e-6)


def test_runs_that_never_jump_leave_the_place_alone():
    runs, moments, _ = held_out(WIDTH, WIDTH)
    unbroken = runs._replace(jumps=np.full(RUNS, POINTS))
    assert fit_sizing(unbroken, moments, np.ones(POINTS, bool))[0].place is None
