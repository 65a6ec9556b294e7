"""A second model, of the size of the held-out errors, by point and by design.

A search finds the designs where a surrogate is at its best, so one size for all would claim too
little there, and too much where noise grows. At a point, the variance is a weighted sum of signs
of trouble. For the whole design it is then multiplied by a factor, from a sparse regression on the
design and on its predicted curve.
"""

from dataclasses import replace
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize
from scipy.special import expit

from guidejax.problem.arrays import Values, namespace
from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Moments, Runs

OUTLIER = 8  # In σ. Past this, an error's size no longer counts in full.
MAX_POINTS = 256  # Of a longer curve, so many are enough to weigh the signs.
MAX_STRETCHES = 40  # A sign is averaged over a stretch, as an error is seldom just where it shows.
POINTS_A_STRETCH = 3
COMPONENTS = 4  # Of the predicted curve, as inputs of the regression.
USUAL_EFFECT = 0.015  # The prior's scale for an input's effect on the log of the factor.
LUCK = 2.0  # The factor by which a search can find a spread too small by chance.
SWEEPS = 12
LARGEST_RATIO = 4  # An error counts as at most so many times what was expected.
EXTREME_SHARE = (
    0.01  # No design gets a factor beyond those of all but this share of the held-out runs.
)


@stored_as("sizing")
class Sizing(eqx.Module):
    """From raw moments to moments of the right size.

    Attributes:
        unit, centre: `centre + unit * mean` is a curve in one unit for all its points.
        floor: The typical held-out error at each point.
        levels: The typical levels, over a curve, of the spread's variance and the surrogate's own.
        hats: Overlapping stretches of the curve, which add up to 1 at each point.
        gains: A factor on each of the `signs`.
        axes: The runs' leading principal axes.
        standard: The centre and the inverse scale of each of the `inputs`.
        effects: On the log factor: a constant, then each input's, then each square's.
        log_factors: The least, the median and the largest. The regression says nothing beyond them.
        optimism: A search finds the designs where the regression errs low. So a log factor
            under the usual one is raised by up to this much.
    """

    unit: Float[Any, " k"]
    centre: Float[Any, " k"]
    floor: Float[Any, " k"]
    levels: Float[Any, " 2"]
    hats: Float[Any, "stretches k"]
    gains: Float[Any, " signs"]
    axes: Float[Any, "components k"]
    standard: Float[Any, "2 inputs"]
    effects: Float[Any, " terms"]
    log_factors: Float[Any, " 3"]
    optimism: Float[Any, ""]

    def __call__(self, features: Float[Values, "*n features"], moments: Moments) -> Moments:
        xp, moments = namespace(moments.mean), self.unflattered(moments)
        signs = self.signs(moments)
        least, usual, most = self.log_factors
        log_factor = xp.clip(self.terms(features, moments) @ self.effects, least, most)
        log_factor = log_factor + xp.clip(usual - log_factor, 0, self.optimism)
        return self.sized(moments, signs, log_factor)

    def unflattered(self, moments: Moments) -> Moments:
        """Moments whose level is raised toward the typical one, by as much as luck can explain.

        Among a million designs, a search finds those where a few networks agree by chance.
        """
        xp, own = namespace(moments.mean), _levels(moments, self.unit)
        spread, std = (xp.clip(xp.sqrt(self.levels[i] / own[i]), 1, LUCK) for i in range(2))
        return moments._replace(std=std * moments.std, spread=spread[..., None] * moments.spread)

    def sized(self, moments: Moments, signs: list[Values], log_factor: Values) -> Moments:
        xp = namespace(moments.mean)
        factor = xp.exp(log_factor)[..., None]
        variance = sum(self.gains[i] ** 2 * sign for i, sign in enumerate(signs) if i)
        spread = self.gains[0] * factor[..., None] * moments.spread
        return moments._replace(std=factor * xp.sqrt(variance), spread=spread)

    def signs(self, moments: Moments) -> list[Float[Values, "*n k"]]:
        """Variances: the spread, the surrogate's own, the floor, and nearby spread and change.

        The change is the curve's slope, or if it jumps, the chance that it does so here.
        """
        xp, spread = namespace(moments.mean), (moments.spread**2).sum(-2)
        curve = self.centre + self.unit * moments.mean
        change = xp.diff(curve, axis=-1, prepend=curve[..., :1]) ** 2
        if moments.jump is not None:
            size, log_odds = moments.jump
            change = (self.unit * size) ** 2 * (1 - xp.tanh(log_odds / 2) ** 2)
        nearby = [
            (sign @ self.hats.T / self.hats.sum(1)) @ self.hats / xp.maximum(self.unit, 1e-6) ** 2
            for sign in (spread * self.unit**2, change)
        ]
        return [spread, moments.std**2, xp.broadcast_to(self.floor**2, spread.shape), *nearby]

    def inputs(self, features: Values, moments: Moments) -> Values:
        """The design, its curve's principal components, and the log levels of two signs."""
        xp = namespace(moments.mean)
        levels = map(xp.log, _levels(moments, self.unit))
        scores = (moments.mean * self.unit) @ self.axes.T
        return xp.concatenate([features, scores, *levels], axis=-1)

    def terms(self, features: Values, moments: Moments) -> Values:
        xp = namespace(moments.mean)
        x = (self.inputs(features, moments) - self.standard[0]) * self.standard[1]
        x = xp.clip(x, -3, 3)
        # Errors grow toward every edge of the data, so the squares also have one effect in common.
        squares = x**2 - 1
        common = squares[..., : features.shape[-1]].sum(-1, keepdims=True)
        common = common / features.shape[-1] ** 0.5
        return xp.concatenate([xp.ones_like(common), x, squares, common], axis=-1)


def fit_sizing(held: Runs, moments: Moments, varies: np.ndarray) -> tuple[Sizing, Moments]:
    """The model of the errors of these held-out predictions, and the predictions sized by it.

    Each run's factor is the one that the regression gives without that run.
    """
    unit, errors = held.emphasis * varies, branch_errors(held.responses, moments) * varies
    centre = (held.centre - held.centre.mean()) * held.emphasis / held.scale
    axes = np.zeros((COMPONENTS, len(unit)))
    leading = np.linalg.svd(moments.mean[:MAX_POINTS] * unit, full_matrices=False)[2][:COMPONENTS]
    axes[: len(leading)] = leading
    blank = np.zeros(0)
    levels = np.median(_levels(moments, unit), axis=(1, 2))
    sizing = Sizing(unit, centre, blank, levels, _hats(len(unit)), blank, axes, *[blank] * 4)
    moments = sizing.unflattered(moments)
    log_factor = np.zeros(len(errors))
    # The factors and the weights of the signs each depend on the other.
    for _ in range(2):
        even = errors / np.exp(log_factor)[:, None]
        sizing = replace(sizing, floor=typical_errors(even))
        signs = sizing.signs(moments)
        inputs = sizing.inputs(held.features, moments)
        scale = np.where(inputs.std(0) > 1e-6, inputs.std(0), np.inf)
        standard = np.stack([inputs.mean(0), 1 / scale])
        sizing = replace(sizing, gains=fit_gains(even, np.stack(signs), unit), standard=standard)
        expected = np.sqrt(np.tensordot(sizing.gains**2, np.stack(signs), 1))
        ratios = _ratios(abs(errors) / expected, (expected * unit) ** 2)
        terms = sizing.terms(held.features, moments)
        effects, log_factor, optimism = _regress(terms, ratios, held.groups)
    least, _, most = seen = np.quantile(log_factor, [EXTREME_SHARE, 0.5, 1 - EXTREME_SHARE])
    sizing = replace(sizing, effects=effects, log_factors=seen, optimism=np.asarray(optimism))
    return sizing, sizing.sized(moments, signs, log_factor.clip(least, most))


def branch_errors(
    responses: Float[np.ndarray, "n k"], moments: Moments
) -> Float[np.ndarray, "n k"]:
    """The errors; if curves jump, each from the branch that the run most likely took there."""
    errors = responses - moments.mean
    if moments.jump is None:
        return errors
    size, log_odds = moments.jump
    errors = errors + size * expit(log_odds)
    taken = log_odds + (abs(errors) - abs(errors - size)) / (moments.std + abs(size) / 8) > 0
    return errors - taken * size


def deciding(size: Float[np.ndarray, "n k"]) -> Float[np.ndarray, "n k"]:
    """A weight for each point. Where a curve is all but certain, no band is decided."""
    return np.minimum((size + 1e-30) / (size.mean(1, keepdims=True) + 1e-30), 1)


def typical_errors(errors: Float[np.ndarray, "n k"]) -> Float[np.ndarray, " k"]:
    return np.maximum(np.quantile(abs(errors), 0.75, axis=0), 1e-4)


def _surprise(errors: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Minus the log likelihood, and its derivative by the log of the standard deviation.

    It is Laplace's, with heavier tails: led neither by outliers nor by errors of exactly zero.
    """
    score = abs(errors) * np.sqrt(2 / variance)
    value = np.log(variance) / 2 + OUTLIER * np.log1p(score / OUTLIER)
    return value, 1 - score / (1 + score / OUTLIER)


def fit_gains(
    errors: Float[np.ndarray, "n k"],
    variances: Float[np.ndarray, "parts n k"],
    unit: Float[np.ndarray, " k"],
    bounds: list[tuple[float, float]] | None = None,
) -> Float[np.ndarray, " parts"]:
    """The factors under which the sum of the variances explains the errors best.

    `bounds` are on their logarithms. By default each part may take any share, and the first, the
    spread, keeps some: it alone grows away from the runs.
    """
    columns = np.flatnonzero(unit)[:: -(-np.count_nonzero(unit) // MAX_POINTS)]
    scale = unit[columns] / unit.max()
    errors = (errors[:, columns] * scale).ravel()
    parts = (variances[..., columns] * scale**2).reshape(len(variances), -1).astype(float)
    even = np.log(np.mean(errors**2) / len(parts) + 1e-24) - np.log(parts.mean(1) + 1e-24)
    start = (even / 2).clip(-12, 5)
    if bounds is None:
        bounds = [
            (max(start[0] - 2, -1), max(start[0], 0) + 3),
            *((s - 6, s + 3) for s in start[1:]),
        ]
    start = start.clip(*np.transpose(bounds))
    weights = deciding(np.sqrt(np.exp(2 * start) @ parts).reshape(-1, len(columns))).ravel()
    weights /= weights.sum()

    def cost(logs: np.ndarray) -> tuple[float, np.ndarray]:
        squares = np.exp(2 * logs)
        variance = squares @ parts + 1e-30
        value, slope = _surprise(errors, variance)
        return weights @ value, squares * (parts @ (weights * slope / variance))

    return np.exp(minimize(cost, start, jac=True, bounds=bounds, options={"ftol": 1e-6}).x)


def _ratios(
    scores: Float[np.ndarray, "n k"], weights: Float[np.ndarray, "n k"]
) -> Float[np.ndarray, " n"]:
    """Each run's root mean square score. A few wild points, as beside a jump, do not rule it."""
    typical = np.average(np.sqrt(scores), axis=1, weights=weights, keepdims=True) ** 2
    capped = np.minimum(scores, LARGEST_RATIO * typical)
    return np.sqrt(np.average(capped**2, axis=1, weights=weights)) + 1e-12


def _levels(moments: Moments, unit: Float[Values, " k"]) -> list[Float[Values, "*n 1"]]:
    """The means, over a curve, of the spread's variance and of the surrogate's own."""
    variances = (moments.spread**2).sum(-2), moments.std**2
    return [(variance * unit**2).mean(-1, keepdims=True) + 1e-12 for variance in variances]


def _hats(points: int) -> Float[np.ndarray, "stretches k"]:
    count = int(np.clip(points // POINTS_A_STRETCH, 1, MAX_STRETCHES))
    places = np.linspace(0, count - 1, points)
    return np.maximum(1 - abs(places - np.arange(count)[:, None]), 0)


def _regress(
    terms: Float[np.ndarray, "n terms"], ratios: Float[np.ndarray, " n"], groups: np.ndarray
) -> tuple[Float[np.ndarray, " terms"], Float[np.ndarray, " n"], float]:
    """A Gamma regression's effects, its fit of each log ratio without that run, and `optimism`.

    Each effect has a Student-t prior, so that most stay near 0 and a real one is not held back.
    """
    terms, fitted = terms.astype(float), np.full(len(ratios), np.log(ratios.mean()))
    _, group, counts = np.unique(groups, return_inverse=True, return_counts=True)
    share = 1 / counts[group]  # The runs of a group err together, and count as one.
    precision = np.full(terms.shape[1], 10.0)
    for _ in range(SWEEPS):
        residuals = np.minimum(ratios / np.exp(fitted), LARGEST_RATIO) - 1
        weights, working = share / max(np.mean(residuals**2), 0.01), fitted + residuals
        precision[0] = 1e-3
        covariance = np.linalg.inv((terms.T * weights) @ terms + np.diag(precision))
        effects = covariance @ (terms.T @ (weights * working))
        fitted = terms @ effects
        precision = (2 - precision * covariance.diagonal()) / (effects**2 + USUAL_EFFECT**2)
    variances = ((terms @ covariance) * terms).sum(1)
    leverage = np.minimum(variances * weights / share, 0.9)
    left_out = fitted - leverage / (1 - leverage) * (working - fitted)
    # Where a real effect dwarfs the fit's error, a search follows the effect and not the error.
    error = np.sqrt(variances.mean())
    return effects, left_out, float(error * min(1, 2 * error / (fitted.std() + 1e-9)))
