"""Measuring how errors grow beyond the data, by holding out the outer shell of the runs."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import minimize
from scipy.special import expit

from guidejax.model.extrapolation import (
    CAUTIOUS_GROWTH,
    CAUTIOUS_SURPRISE,
    UNMEASURED,
    Extent,
    Rates,
)
from guidejax.model.fitting.holdout import MAX_HELD, Rows
from guidejax.model.fitting.variances import TYPICAL, some_points
from guidejax.model.sizing import Sizing, branch_errors
from guidejax.surrogates.base import Moments, Runs
from guidejax.surrogates.jumps import branch_frames

EXTREME_SHARE = 0.05  # Of the runs, at each end of a feature. The others make up the bulk.
STRAY = 1.0  # In standard deviations: how far from the bulk a run lies that is not known ground.

SHELL_SHARE = 0.6  # Of the runs.
SHELL_FEATURES = 3  # Cutting more of them would leave the shell too thin to show a trend.
LEAST_LEVELS = 4  # Of a feature that is cut.
REACH = 0.75  # The quantile of the shell's distances up to which its rates hold.
LOG_RATE_PRIOR = 1.5  # How far the logarithm of a rate differs from one problem to the next.
LOG_RATE_TOLERANCE = 0.02
TUNING_POINTS = 64


class Shell(NamedTuple):
    """Runs beyond the `inner` ones, and what a surrogate that saw only those predicts for them."""

    inner: Float[np.ndarray, "n features"]
    outer: Runs
    moments: Moments


def find_extent(runs: Runs, rates: Rates = UNMEASURED) -> Extent:
    """The ranges of the runs. A few far out, as a closed loop makes, do not count."""
    features = runs.features
    # A rare label, or a rare setting of a switch, is as well known as its runs make it.
    is_switch = ((features == features.min(0)) | (features == features.max(0))).all(0)
    bulk = np.quantile(features, [EXTREME_SHARE, 1 - EXTREME_SHARE], axis=0)
    bulk = np.where(is_switch, [features.min(0), features.max(0)], bulk)
    apart = np.linalg.norm(features - features.clip(*bulk), axis=1)
    # With many features, most runs are extreme in some of them.
    near = features[apart <= max(STRAY, 2 * np.median(apart))]
    return Extent(near.min(0), near.max(0), branch_frames(runs)[1], *map(np.asarray, rates))


def split_shell(runs: Runs, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """Rows within and beyond a cut across one end of each of the most telling features.

    None are beyond if no such cut leaves enough to train on.
    """
    rows, cut = np.arange(len(runs.features)), _telling_features(runs)
    if not len(cut):
        return rows, rows[:0]
    signed = runs.features[:, cut] * rng.choice([-1, 1], len(cut))
    beyond = (signed > np.quantile(signed, (1 - SHELL_SHARE) ** (1 / len(cut)), axis=0)).any(1)
    inner = ~np.isin(runs.groups, runs.groups[beyond])
    if inner.mean() < (1 - SHELL_SHARE) / 2:
        return rows, rows[:0]
    return rows[inner], rng.permutation(rows[beyond])[:MAX_HELD]


def _telling_features(runs: Runs) -> Int[np.ndarray, " m"]:
    """Features are standardised, so their covariance with the curves measures what they do."""
    features, curves = runs.features, runs.responses * runs.emphasis
    numeric = np.flatnonzero([len(np.unique(column)) >= LEAST_LEVELS for column in features.T])
    effects = np.linalg.norm(features[:, numeric].T @ (curves - curves.mean(0)), axis=1)
    return numeric[np.argsort(-effects)[:SHELL_FEATURES]]


def measure_rates(
    shell: Shell, extent: Extent, sizing: Sizing, held: Runs, held_moments: Moments
) -> Rates:
    """The rates that make the shell's errors, over their sizes, like those of the `held` runs.

    It is a quantile regression of the log errors, since a likelihood would follow the largest few.
    """
    inner, outer = shell.inner, shell.outer
    distance = replace(extent, low=inner.min(0), high=inner.max(0)).distance(outer.features)
    moments, distance = sizing(outer.features, shell.moments), distance[:, None]
    indices = some_points(sizing.unit, TUNING_POINTS)
    size = 1 if moments.jump is None else extent.branch_spread(expit(moments.jump.log_odds))
    unit_surprise = np.broadcast_to(size**2 * distance**3, moments.std.shape)[:, indices]

    log_errors, variance, weights = _log_errors(held, held_moments, sizing.unit, indices)
    log_scores = log_errors - np.log(variance) / 2
    usual = np.quantile(log_scores, TYPICAL, weights=weights, method="inverted_cdf")
    log_errors, variance, weights = _log_errors(outer, moments, sizing.unit, indices)
    cautious, groups = np.log([CAUTIOUS_GROWTH, CAUTIOUS_SURPRISE]), len(np.unique(outer.groups))

    def cost(log_rates: np.ndarray) -> float:
        growth, surprise = np.exp(log_rates)
        widened = variance * (1 + growth * distance) ** 2 + surprise**2 * unit_surprise
        excess = log_errors - usual - np.log(widened) / 2
        pinball = np.average(np.maximum(TYPICAL * excess, (TYPICAL - 1) * excess), weights=weights)
        return groups * pinball + (((log_rates - cautious) / LOG_RATE_PRIOR) ** 2).sum() / 2

    found = minimize(cost, cautious, method="Nelder-Mead", tol=LOG_RATE_TOLERANCE)
    growth, surprise = np.exp(found.x)
    return Rates(float(growth), float(surprise), float(np.quantile(distance, REACH)))


def _log_errors(
    runs: Runs, moments: Moments, unit: Float[np.ndarray, " k"], indices: Int[np.ndarray, " m"]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At these points: the log errors, their predicted variances, and how much each matters."""
    variance = np.asarray(moments.std**2 + (moments.spread**2).sum(1))[:, indices]
    errors = abs(branch_errors(runs.responses, moments))[:, indices]
    # Where a curve is all but certain, no band is decided.
    std = np.sqrt(variance) * unit[indices]
    weights = np.minimum((std + 1e-30) / (std.mean(1, keepdims=True) + 1e-30), 1)
    return np.log(errors + 1e-12), variance, weights
