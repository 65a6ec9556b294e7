"""What every ensemble of neural networks has: its settings, its batches and its loss.

`training` holds the loop that fits one. A member is a Flax network, whose weights are trained and
stored as a plain nested dictionary.
"""

import abc
from dataclasses import replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from guidejax.errors import InputError, require_count
from guidejax.surrogates.base import Jump, Predictor, Runs, Surrogate
from guidejax.surrogates.jumps import branch_frames, passed_log_odds, place_loss
lazy from guidejax.surrogates.weights import new_weights, with_weights

MAX_WIDTH = 2**14  # Of a layer.
LEAST_STD = 1e-3  # In the runs' standard deviations. It keeps the loss finite on exact curves.
INPUT_SCALE = 0.25  # Small inputs start an encoder out nearly linear, which generalises better.

Optimiser = Literal["adamw", "muon", "adam"]


class Sizes(NamedTuple):
    """What a network's shape depends on. There are two branches if the curves jump, else one."""

    features: int
    points: int
    branches: int


class Batch(NamedTuple):
    """Some `Runs` in float32, with the ensemble's `frames`."""

    features: Float[Array, "n features"]
    responses: Float[Array, "n k"]
    grid: Float[Array, " k"]
    emphasis: Float[Array, " k"]
    frames: Float[Array, "2 b k"]
    jumps: Int[Array, " n"] | None

    @property
    def sizes(self) -> Sizes:
        return Sizes(self.features.shape[1], len(self.grid), self.frames.shape[1])

    def take(self, rows: Int[Array, " m"]) -> Batch:
        jumps = None if self.jumps is None else self.jumps[rows]
        return self._replace(
            features=self.features[rows], responses=self.responses[rows], jumps=jumps
        )

    def on_branch(self, branches: Float[Array, "n b k"]) -> Float[Array, "n k"]:
        """Each run's values on the side of the jump where it really was."""
        if self.jumps is None:
            return branches[:, 0]
        is_before = jnp.arange(len(self.grid)) < self.jumps[:, None]
        return jnp.where(is_before, branches[:, 0], branches[:, 1])


class Outputs(NamedTuple):
    """What one network predicts.

    Attributes:
        branches: The standardised curve, or the curves before and after a jump.
        place: The parameters of the distribution of the jump's place.
        std: The network's own estimate of its error, if it makes one.
    """

    branches: Float[Array, "*n b k"]
    place: Float[Array, "*n 6"] | None
    std: Float[Array, "*n b k"] | None = None


class Ensemble(Surrogate):
    """Networks that differ in their first weights, their batches and their held-out runs.

    Args:
        members: How many networks there are.
        steps: The most that each trains for. By default it grows with the number of runs.
    """

    stops_early: ClassVar[bool] = True

    members: int
    steps: int | None
    batch_size: int
    learning_rate: float
    weight_decay: float

    def __check_init__(self) -> None:
        require_count("members", self.members, 1, 256)
        require_count("steps", 1 if self.steps is None else self.steps)
        require_count("batch_size", self.batch_size, 1, 2**16)
        if not (0 < self.learning_rate < 1 and self.weight_decay >= 0):
            raise InputError(
                "learning_rate must lie between 0 and 1, and weight_decay be 0 or more."
            )

    @abc.abstractmethod
    def network_class(self) -> type:
        """The `flax.nnx.Module` of a member. It is made from these settings, `Sizes` and `Rngs`."""

    @abc.abstractmethod
    def outputs(self, weights: PyTree, batch: Batch, key: PRNGKeyArray | None) -> Outputs:
        """One member's predictions. The key is for dropout, and is `None` outside training."""

    @abc.abstractmethod
    def misfit(self, errors: Float[Array, "n k"], std: Any, emphasis: Array) -> Float[Array, ""]:
        """The part of the loss that the curves' errors make."""

    @abc.abstractmethod
    def default_steps(self, runs: int) -> int:
        """The length of training for so many runs."""

    @abc.abstractmethod
    def optimiser(self) -> Optimiser:
        """The name of one that `training` offers."""

    @abc.abstractmethod
    def retrain(self, runs: Runs, key: PRNGKeyArray, previous: Any) -> Predictor:
        """Train from the weights of `previous`, or from scratch if that is `None`."""

    def train(self, runs: Runs, key: PRNGKeyArray) -> Predictor:
        return self.retrain(runs, key, None)

    def passes(self, sizes: Sizes) -> int:
        """How many times in a row one prediction goes through the weights."""
        return 1

    def initial_weights(self, key: PRNGKeyArray, sizes: Sizes) -> PyTree:
        """One member's weights before training."""
        return new_weights(self.network_class(), self, sizes, key)

    def network(self, weights: PyTree, sizes: Sizes) -> Any:
        """The member that has these weights."""
        return with_weights(self.network_class(), self, sizes, weights)

    def frames(self, runs: Runs) -> Float[np.ndarray, "2 b k"]:
        """A shift and a scale: a standardised curve is `frames[0] + frames[1] * raw outputs`."""
        return branch_frames(runs).astype(np.float32)

    def architecture(self) -> Self:
        """The settings that compiled code depends on. Ensembles that share them share it."""
        return replace(self, members=1, steps=None, weight_decay=0.0)

    def loss(self, weights: PyTree, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        """What training minimises: the misfit on each run's own branch, and that of its jump."""
        branches, place, std = self.outputs(weights, batch, key)
        errors = batch.on_branch(branches) - batch.responses
        loss = self.misfit(errors, None if std is None else batch.on_branch(std), batch.emphasis)
        if place is not None and batch.jumps is not None:
            loss += place_loss(place, batch.jumps, len(batch.grid))
        return loss

    def error(self, weights: PyTree, batch: Batch) -> Float[Array, ""]:
        """The mean absolute error, by which training stops."""
        branches, place, _ = self.outputs(weights, batch, None)
        mean = branches[:, 0]
        if place is not None:
            mean += Jump(branches[:, 1] - mean, passed_log_odds(place, len(batch.grid))).mean
        return abs((mean - batch.responses) * batch.emphasis).mean()


def shared_frames(runs: Runs, centre: float | None = None) -> Float[np.ndarray, "2 b k"]:
    """Frames with one centre and one scale for all points, so a peak looks the same everywhere.

    By default the centre is the mean of all the values.
    """
    centre = runs.centre.mean() if centre is None else centre
    frame = np.stack([(centre - runs.centre) / runs.scale, 1 / runs.emphasis])
    return frame[:, None].repeat(1 if runs.jumps is None else 2, axis=1).astype(np.float32)
