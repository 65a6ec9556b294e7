"""Two further trainings that show a model's limits: on half of the runs, and without their edge."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, PRNGKeyArray
from scipy.stats import trim_mean

from guidejax.model.extrapolation import UNMEASURED, Rates
from guidejax.model.fitting.choice import Choice
from guidejax.model.fitting.extrapolation import Shell, split_shell
from guidejax.model.fitting.holdout import Rows, Splits, predict_moments
from guidejax.runtime.seeds import generator
from guidejax.surrogates.base import Predictor, Runs

LEAST_GROUPS = 30  # With fewer, the parts are too small to tell anything.
MAX_GAIN = 3.0  # More than this is taken for chance.
TRIMMED = 0.1  # Of the runs at each end, which a mean leaves out.


class ModelLimits(NamedTuple):
    """`doubling_gain` is the factor by which twice the runs cut the error.

    The `shell` waits for the errors to be sized, and then gives the `rates` beyond the data.
    """

    doubling_gain: float | None = None
    shell: Shell | None = None
    rates: Rates = UNMEASURED

    def final_share(self, splits: Splits) -> float:
        """The final predictor's error, over that of the predictors that saw fewer runs."""
        fewer = len(splits.training[0]) / len(splits.training[-1])
        return float(fewer ** np.log2(self.doubling_gain or 1))


def find_limits(choice: Choice, runs: Runs, splits: Splits, key: PRNGKeyArray) -> ModelLimits:
    if len(np.unique(runs.groups)) < LEAST_GROUPS:
        return ModelLimits()
    rng, first = generator(key), splits.training[0]
    half = first[runs.take(first).folds(2, rng) == 0]
    inner, outer = split_shell(runs, rng)
    on_half, *on_inner = choice.train_on([half, inner] if len(outer) else [half], runs, key)
    gain = _doubling_gain(choice, runs, splits.rows, on_half, half)
    if not on_inner:
        return ModelLimits(gain)
    moments = predict_moments(on_inner[0], runs.features[outer])
    return ModelLimits(gain, Shell(runs.features[inner], runs.take(outer), moments))


def _doubling_gain(choice: Choice, runs: Runs, held: Rows, on_half: Predictor, half: Rows) -> float:
    """The typical ratio of the two errors, on the held-out runs that neither predictor saw."""
    unseen = ~np.isin(held, half)
    runs = runs.take(held[unseen])

    def log_errors(mean: Float[Any, "n k"]) -> Float[np.ndarray, " n"]:
        return np.log(np.linalg.norm((runs.responses - mean) * runs.emphasis, axis=1) + 1e-12)

    with_half = log_errors(predict_moments(on_half, runs.features).mean)
    gain = np.exp(trim_mean(with_half - log_errors(choice.moments.mean[unseen]), TRIMMED))
    return float(np.clip(np.nan_to_num(gain, nan=1), 1, MAX_GAIN))
