"""What a model keeps of its held-out runs, and how their errors go together.

A specification comes after the fit. Its derived quantities are checked against these runs, so a
new one needs no refit.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float, Int

from guidejax.model.calibration import Calibration
from guidejax.model.sizing import branch_errors
from guidejax.storage.trees import stored_as
from guidejax.surrogates.base import Jump, Moments

MAX_RUNS, MAX_VALUES = 1_000, 3_000_000  # More would swell the file, and slow every new spec.
COUPLED_SHAPES = 5  # Of each response's errors. Correlations of lesser ones would be mostly noise.
SIGNIFICANT = 2.0  # Standard errors. A correlation within so many of 0 is taken for chance.
LEAST_PAIRS = 10  # Of runs, for a correlation to be measured.
LARGEST_SCORE = 4.0  # In standard deviations, so that one stray run makes no correlation.
LEAST_EIGENVALUE = 0.005  # Of the coupling, which must stay a correlation matrix.


@stored_as("held-out response")
class HeldResponse(eqx.Module):
    """One response of the held-out runs, standardised. `truth` is NaN where a run has none."""

    truth: Float[Any, "*n k"]
    mean: Float[Any, "*n k"]
    std: Float[Any, "*n k"]
    spread: Float[Any, "*n m k"]
    jump: tuple[Float[Any, "*n k"], ...] | None

    @classmethod
    def of(cls, truth: Float[np.ndarray, "n k"], moments: Moments) -> HeldResponse:
        mean, std, spread, jump = moments
        return cls(truth, mean, std, spread, None if jump is None else tuple(jump))

    @property
    def moments(self) -> Moments:
        return Moments(self.mean, self.std, self.spread, Jump(*self.jump) if self.jump else None)

    @property
    def scores(self) -> Float[np.ndarray, "n k"]:
        """The errors over their expected sizes."""
        size = np.sqrt(self.std**2 + (self.spread**2).sum(1) + 1e-24)
        scores = branch_errors(self.truth, self.moments) / size
        return scores.clip(-LARGEST_SCORE, LARGEST_SCORE)


class HeldRows(NamedTuple):
    """One response's held-out runs, by their rows among all the runs."""

    rows: Int[np.ndarray, " m"]
    response: HeldResponse


@stored_as("evidence")
@dataclass(frozen=True, eq=False)
class Evidence:
    """Runs, with each response as predicted by a surrogate that had not seen them."""

    offsets: Float[np.ndarray, "n d"]
    responses: tuple[HeldResponse, ...]

    @classmethod
    def of(cls, offsets: Float[np.ndarray, "runs d"], parts: Sequence[HeldRows]) -> Evidence:
        """Keep as many runs as fit, first those that were held out for the most responses."""
        rows, counts = np.unique(np.concatenate([part.rows for part in parts]), return_counts=True)
        each = sum(leaf[0].size for part in parts for leaf in jax.tree.leaves(part.response))
        order = np.lexsort([np.random.default_rng(0).random(len(rows)), -counts])
        rows = rows[order[: np.clip(MAX_VALUES // each, 1, MAX_RUNS)]]

        def aligned(part: HeldRows) -> HeldResponse:
            """The response at the kept rows, with NaN for a run that it did not hold out."""
            sources = np.full(len(offsets), -1)
            sources[part.rows] = np.arange(len(part.rows))
            held = jax.tree.map(lambda leaf: np.float32(leaf[sources[rows]]), part.response)
            held.truth[sources[rows] < 0] = np.nan
            return held

        return cls(offsets[rows], tuple(map(aligned, parts)))

    def coupling(self, calibrations: Sequence[Calibration]) -> Float[np.ndarray, "r m r m"]:
        """The correlation of the weights with which each response's leading shapes of error occur.

        An ensemble's own spread is drawn apart for each response, and would dilute the correlation
        that was seen. So the shapes' share of the variance carries all of it, as far as it can.
        """
        pairs = zip(self.responses, calibrations, strict=True)
        weights = np.hstack([_shape_weights(held, calibration) for held, calibration in pairs])
        known = np.isfinite(weights).astype(float)
        counts, weights = np.maximum(known.T @ known, 1), np.nan_to_num(weights)
        seen = weights.T @ weights / counts
        # A correlation shrinks toward 0, and reaches it at `SIGNIFICANT` standard errors.
        seen *= np.maximum(1 - SIGNIFICANT**2 / (counts * seen**2 + 1e-12), 0)
        owners = np.arange(len(self.responses)).repeat(COUPLED_SHAPES)
        shares = np.array([_share_of_shapes(held) for held in self.responses])[owners]
        across = np.where(owners == owners[:, None], 0, seen / np.sqrt(np.outer(shares, shares)))
        across /= max(1, -np.linalg.eigvalsh(across)[0] / (1 - LEAST_EIGENVALUE))
        return (np.eye(len(owners)) + across).reshape(2 * (len(self.responses), COUPLED_SHAPES))

    def correlation_across(self, conditions: Sequence[int], response: int) -> float:
        """How alike the errors are of runs that differ only in these parameters; 0 if none do."""
        held = self.responses[response]
        rows = np.flatnonzero(np.isfinite(held.truth).all(1))
        designs = np.delete(self.offsets[rows], conditions, axis=1)
        labels = np.unique(designs, axis=0, return_inverse=True)[1]
        order = np.argsort(labels, kind="stable")
        first, second = rows[order[:-1]], rows[order[1:]]
        differ = (self.offsets[first] != self.offsets[second]).any(1)
        paired = (np.diff(labels[order]) == 0) & differ
        if paired.sum() < LEAST_PAIRS:
            return 0.0
        one, other = held.scores[first[paired]], held.scores[second[paired]]
        seen = (one * other).sum() / np.sqrt((one**2).sum() * (other**2).sum() + 1e-24)
        # One standard error is taken off.
        return float(max(seen - paired.sum() ** -0.5, 0))


def _shape_weights(held: HeldResponse, calibration: Calibration) -> Float[np.ndarray, "n m"]:
    """How much of each leading shape each run's error holds, with a mean square of 1."""
    shapes = np.asarray(calibration.shapes)[:COUPLED_SHAPES]
    weights = np.pad(held.scores @ shapes.T, [(0, 0), (0, COUPLED_SHAPES - len(shapes))])
    weights[~np.isfinite(held.truth).all(1)] = np.nan
    counts = np.maximum(np.isfinite(weights).sum(0), 1)
    return weights / np.sqrt(np.nansum(weights**2, axis=0) / counts + 1e-24)


def _share_of_shapes(held: HeldResponse) -> float:
    """The share of the error's variance that lies in `std`, whose correlation the shapes give."""
    return float(np.mean(held.std**2 / (held.std**2 + (held.spread**2).sum(1) + 1e-24)) + 1e-6)
