"""Two further trainings that show a model's limits: on half of the runs, and without their edge."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, PRNGKeyArray
from scipy.stats import trim_mean

from guidejax.model.extrapolation import UNMEASURED, Rates
from guidejax.model.fitting.choice import Choice
from guidejax.model.fitting.extrapolation import Shell, split_shell
from guidejax.model.fitting.holdout import Splits, predict_moments
from guidejax.runtime.seeds import generator
from guidejax.surrogates.base import Runs

LEAST_GROUPS = 30  # With fewer, the parts are too small to tell anything.
MOST_GAIN = 3.0
TRIMMED = 0.1


class Probes(NamedTuple):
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


def probe(choice: Choice, runs: Runs, splits: Splits, key: PRNGKeyArray) -> Probes:
    if len(np.unique(runs.groups)) < LEAST_GROUPS:
        return Probes()
    rng, first = generator(key), splits.training[0]
    half = first[runs.take(first).folds(2, rng) == 0]
    inner, outer = split_shell(runs, rng)
    halved, *cut = choice.train_on([half, inner] if len(outer) else [half], runs, key)
    unseen = ~np.isin(splits.rows, half)
    held = runs.take(splits.rows[unseen])

    def log_errors(mean: Float[Any, "n k"]) -> Float[np.ndarray, " n"]:
        return np.log(np.linalg.norm((held.responses - mean) * runs.emphasis, axis=1) + 1e-12)

    losses = log_errors(predict_moments(halved, held.features).mean)
    gain = np.exp(trim_mean(losses - log_errors(choice.moments.mean[unseen]), TRIMMED))
    shell = None
    if cut:
        moments = predict_moments(cut[0], runs.features[outer])
        shell = Shell(runs.features[inner], runs.take(outer), moments)
    return Probes(float(np.clip(np.nan_to_num(gain, nan=1), 1, MOST_GAIN)), shell)
