"""Measuring how errors grow beyond the runs."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize
from scipy.special import expit

from guidejax.model.extrapolation import CAUTIOUS_GROWTH, CAUTIOUS_SURPRISE, Extent, Rates
from guidejax.model.fitting.holdout import MAX_HELD, Rows
from guidejax.model.fitting.sizing import deciding
from guidejax.model.sizing import Sizing, branch_errors
from guidejax.surrogates.base import Moments, Runs

REACH = 0.75  # The quantile of the shell's distances up to which its rates hold.
RATE_SPREAD = 1.5  # How far the logarithm of a rate differs from one problem to the next.
SHELL = 0.6  # The share of the runs that is held out.
SHELL_FEATURES = 3  # Cutting more of them would leave the shell too thin to show a trend.
LEAST_LEVELS = 4  # Of a feature that is cut.
TUNING_POINTS = 64
QUANTILE = 0.75  # Of the errors.


class Shell(NamedTuple):
    """Runs beyond the `inner` ones, and what a surrogate that saw only those predicts for them."""

    inner: Float[np.ndarray, "n features"]
    outer: Runs
    moments: Moments


def measure_rates(
    shell: Shell, extent: Extent, sizing: Sizing, held: Runs, sized: Moments
) -> Rates:
    """The rates at which the errors in the shell, over their sizes, are like those `held` within.

    It is a quantile regression, since a likelihood would follow the few largest errors.
    """
    inner, outer, moments = shell
    distance = replace(extent, low=inner.min(0), high=inner.max(0)).distance(outer.features)
    moments, distance = sizing(outer.features, moments), distance[:, None]
    size = 1 if moments.jump is None else extent.branch_spread(expit(moments.jump.log_odds))
    columns = np.flatnonzero(sizing.unit)
    columns = columns[:: -(-len(columns) // TUNING_POINTS)]
    unforeseen = np.broadcast_to(size**2 * distance**3, moments.std.shape)[:, columns]

    def compared(runs: Runs, own: Moments) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The log errors, their variances, and how much each point matters."""
        variance = np.asarray(own.std**2 + (own.spread**2).sum(1))[:, columns]
        errors = abs(branch_errors(runs.responses, own))[:, columns]
        return np.log(errors + 1e-12), variance, deciding(np.sqrt(variance) * sizing.unit[columns])

    logs, known, weights = compared(held, sized)
    usual = np.quantile(logs - np.log(known) / 2, QUANTILE, weights=weights, method="inverted_cdf")
    logs, known, weights = compared(outer, moments)
    cautious, evidence = np.log([CAUTIOUS_GROWTH, CAUTIOUS_SURPRISE]), len(np.unique(outer.groups))

    def cost(log_rates: np.ndarray) -> float:
        growth, rate = np.exp(log_rates)
        excess = (
            logs - usual - np.log(known * (1 + growth * distance) ** 2 + rate**2 * unforeseen) / 2
        )
        misfit = np.average(np.maximum(QUANTILE * excess, (QUANTILE - 1) * excess), weights=weights)
        return evidence * misfit + (((log_rates - cautious) / RATE_SPREAD) ** 2).sum() / 2

    growth, rate = np.exp(minimize(cost, cautious, method="Nelder-Mead", tol=0.02).x)
    return Rates(float(growth), float(rate), float(np.quantile(distance, REACH)))


def split_shell(runs: Runs, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """Rows within and beyond a cut across one end of each of the most telling features."""
    features, curves = runs.features, runs.responses * runs.emphasis
    numeric = np.flatnonzero([len(np.unique(column)) >= LEAST_LEVELS for column in features.T])
    # Features are standardised, so their covariance with the curves measures what they do.
    effects = np.linalg.norm(features[:, numeric].T @ (curves - curves.mean(0)), axis=1)
    cut = numeric[np.argsort(-effects)[:SHELL_FEATURES]]
    everything = np.arange(len(features))
    if not len(cut):
        return everything, everything[:0]
    signed = features[:, cut] * rng.choice([-1, 1], len(cut))
    beyond = (signed > np.quantile(signed, (1 - SHELL) ** (1 / len(cut)), axis=0)).any(1)
    inner = ~np.isin(runs.groups, runs.groups[beyond])
    if inner.mean() < (1 - SHELL) / 2:
        return everything, everything[:0]
    return everything[inner], rng.permutation(everything[beyond])[:MAX_HELD]
