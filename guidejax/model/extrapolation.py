"""Doubt beyond the data, where held-out runs say nothing and an ensemble agrees too readily.

With d the distance beyond the runs' ranges, in standard deviations of the parameters, the error is
multiplied by 1 + growth d, and gains surprise d^1.5 of the spread of the runs' curves, which no
ensemble member foresees. Both rates are measured by holding out the outer shell of the runs. They
hold as far as that shell reached. Farther out a search meets errors that no shell shows, so there
the doubt grows at least at cautious rates.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.optimize import minimize
from scipy.special import expit

from guidejax.model.holdout import MAX_HELD, Rows
from guidejax.model.sizing import Sizing, branch_errors, deciding
from guidejax.problem.arrays import Values, namespace
from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Jump, Moments, Runs
from guidejax.surrogates.jumps import branch_frames

CAUTIOUS_GROWTH, CAUTIOUS_SURPRISE = 0.6, 0.02
REACH = 0.75  # The quantile of the shell's distances up to which its rates hold.
RATE_SPREAD = 1.5  # How far the logarithm of a rate differs from one problem to the next.
EXTREME_SHARE = 0.05  # Of the runs, at each end of a feature. The others make up the bulk.
STRAY = 1.0  # In standard deviations: how far from the bulk a run lies that is not known ground.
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


class Rates(NamedTuple):
    """By default nothing was measured, as with few runs or in a file of format 1."""

    growth: float = CAUTIOUS_GROWTH
    surprise: float = CAUTIOUS_SURPRISE
    reach: float = 0.0


UNMEASURED = Rates()


@stored_as("extent")
class Extent(eqx.Module):
    """The ranges of the runs' features, and their curves' spread on each side of any jump."""

    low: Float[Any, " features"]
    high: Float[Any, " features"]
    spread: Float[Any, "b k"]
    growth: Float[Any, ""] = CAUTIOUS_GROWTH
    surprise: Float[Any, ""] = CAUTIOUS_SURPRISE
    reach: Float[Any, ""] = 0.0

    @classmethod
    def of(cls, runs: Runs, rates: Rates = UNMEASURED) -> "Extent":
        """A few runs far out, as a closed loop makes, do not make their whole box known ground."""
        features = runs.features
        # A rare label, or a rare setting of a switch, is as well known as its runs make it.
        is_switch = ((features == features.min(0)) | (features == features.max(0))).all(0)
        bulk = np.quantile(features, [EXTREME_SHARE, 1 - EXTREME_SHARE], axis=0)
        bulk = np.where(is_switch, [features.min(0), features.max(0)], bulk)
        apart = np.linalg.norm(features - features.clip(*bulk), axis=1)
        near = features[apart <= max(STRAY, 2 * np.median(apart))]
        return cls(near.min(0), near.max(0), branch_frames(runs)[1], *map(np.asarray, rates))

    def distance(self, features: Float[Values, "*n features"]) -> Float[Values, "*n"]:
        xp = namespace(features)
        beyond = xp.maximum(xp.maximum(self.low - features, features - self.high), 0)
        return xp.sqrt((beyond**2).sum(-1) + 1e-12)

    def widen(
        self, features: Float[Array, " features"], moments: Moments
    ) -> tuple[Moments, Float[Array, " k"]]:
        """The moments widened, and the variance to add to them."""
        distance = self.distance(features)
        # Over as far again as the shell reached, a rate rises to the cautious one.
        unknown = jnp.clip(distance / jnp.maximum(self.reach, 1e-6) - 1, 0, 1)
        growth = self.growth + unknown * jnp.maximum(CAUTIOUS_GROWTH - self.growth, 0)
        rate = self.surprise + unknown * jnp.maximum(CAUTIOUS_SURPRISE - self.surprise, 0)
        factor = 1 + growth * distance
        jump, size = moments.jump, jnp.ones(())
        if jump is not None:
            first, jump = moments.mean - jump.mean, Jump(jump.size, jump.log_odds / factor)
            size = self.branch_spread(jax.nn.sigmoid(jump.log_odds))
            moments = moments._replace(mean=first + jump.mean, jump=jump)
        widened = moments._replace(std=factor * moments.std, spread=factor * moments.spread)
        return widened, (rate * size) ** 2 * distance**3

    def branch_spread(self, passed: Float[Values, "*n k"]) -> Float[Values, "*n k"]:
        return self.spread[0] + passed * (self.spread[-1] - self.spread[0])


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
