"""Training several Flax networks independently, side by side, each with early stopping."""

import abc
import math
from dataclasses import replace
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from guidejax.errors import InputError, require_count
from guidejax.runtime.batching import batch_map
from guidejax.runtime.control import on_accelerator, repeat, when
from guidejax.runtime.progress import progress
from guidejax.runtime.seeds import generator, next_key
from guidejax.surrogates.base import Jump, Predictor, Runs, Surrogate
from guidejax.surrogates.jumps import branch_frames, passed_log_odds, place_loss

CHECKS = 40  # How often in a full budget a member is scored on its own held-out runs.
PATIENCE = 12
# Errors as multiples of a member's least. Up to the first, the longer trained weights are the
# better bet. From the second on, a check counts against its patience.
AS_GOOD, WORSE = 1.02, 1.1
FOLDS = 12
MAX_HELD = 384
# Without early stopping, a few checks of a few runs are enough to show progress and divergence.
BRIEF_CHECKS, BRIEF_HELD = 8, 16
# The data is padded to a length from a coarse ladder, so that its parts share one compilation.
LEAST_ROWS, MAX_PADDED_VALUES = 1024, 2**24
WARM_UP = 30  # Steps.
WARM_SHARE = 0.4  # Of the steps, for training that goes on from earlier weights.


class Batch(NamedTuple):
    features: Float[Array, "n features"]
    responses: Float[Array, "n k"]
    grid: Float[Array, " k"]
    emphasis: Float[Array, " k"]
    frames: Float[Array, "2 b k"]  # A network's outputs are scaled by the second, then shifted.
    jumps: Int[Array, " n"] | None

    @property
    def layout(self) -> tuple[int, int, int]:
        """The features, the points, and the branches: two if the curves jump."""
        return self.features.shape[1], len(self.grid), 1 if self.jumps is None else 2

    def take(self, rows: Int[Array, " m"]) -> "Batch":
        jumps = None if self.jumps is None else self.jumps[rows]
        return self._replace(
            features=self.features[rows], responses=self.responses[rows], jumps=jumps
        )

    def on_branch(self, branches: Float[Array, "n b k"]) -> Float[Array, "n k"]:
        """Each run's values on the side of the jump where it really was."""
        if self.jumps is None:
            return branches[:, 0]
        return jnp.where(
            jnp.arange(len(self.grid)) < self.jumps[:, None], branches[:, 0], branches[:, 1]
        )


class Outputs(NamedTuple):
    branches: Float[Array, "*n b k"]
    place: Float[Array, "*n 6"] | None
    std: Float[Array, "*n b k"] | None = None


class _Training(NamedTuple):
    """A member's weights, their average and the optimiser's state; and its best so far."""

    state: PyTree
    best: PyTree
    least_error: Float[Any, "*members"]
    waited: Int[Any, "*members"]

    def checked(self, state: PyTree, error: Float[Array, ""], stops_early: bool) -> "_Training":
        kept = error < (AS_GOOD * self.least_error if stops_early else jnp.inf)
        best = jax.tree.map(partial(jnp.where, kept), state[1], self.best)
        least = jnp.fmin(self.least_error, error)
        return _Training(state, best, least, jnp.where(error < WORSE * least, 0, self.waited + 1))


class Ensemble(Surrogate):
    """Networks that differ in their first weights, their batches and their held-out runs."""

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
    def network(self, features: int, points: int, branches: int, rngs: nnx.Rngs) -> nnx.Module: ...

    @abc.abstractmethod
    def outputs(self, network: Any, batch: Batch, key: PRNGKeyArray | None) -> Outputs:
        """A training pass, or without a key one for scoring."""

    @abc.abstractmethod
    def misfit(
        self, errors: Float[Array, "n k"], std: Any, emphasis: Array
    ) -> Float[Array, ""]: ...

    @abc.abstractmethod
    def default_steps(self, runs: int) -> int: ...

    @abc.abstractmethod
    def retrain(self, runs: Runs, key: PRNGKeyArray, previous: Any) -> Predictor: ...

    def frames(self, runs: Runs) -> Float[np.ndarray, "2 b k"]:
        return branch_frames(runs).astype(np.float32)

    def architecture(self) -> Self:
        """The settings that compiled code depends on. Ensembles that share them share it."""
        return replace(self, members=1, steps=None, weight_decay=0.0)

    def optimiser(self, steps: Array, decay: Array) -> optax.GradientTransformation:
        def rate(step: Array) -> Array:
            done = jnp.minimum(step / steps, 1)
            return self.learning_rate * jnp.minimum(
                30 * done, 0.505 + 0.495 * jnp.cos(jnp.pi * done)
            )

        adam = optax.adamw(rate, b2=0.99, weight_decay=decay)
        return optax.chain(optax.clip_by_global_norm(1.0), adam)

    def loss(self, network: Any, batch: Batch, key: PRNGKeyArray) -> Float[Array, ""]:
        branches, place, std = self.outputs(network, batch, key)
        errors = batch.on_branch(branches) - batch.responses
        loss = self.misfit(errors, None if std is None else batch.on_branch(std), batch.emphasis)
        if place is not None and batch.jumps is not None:
            loss += place_loss(place, batch.jumps, len(batch.grid))
        return loss

    def error(self, network: Any, batch: Batch) -> Float[Array, ""]:
        """The mean absolute error, by which training stops."""
        branches, place, _ = self.outputs(network, batch, None)
        mean = branches[:, 0]
        if place is not None:
            mean += Jump(branches[:, 1] - mean, passed_log_odds(place, len(batch.grid))).mean
        return abs((mean - batch.responses) * batch.emphasis).mean()

    def assemble(self, weights: PyTree, *layout: int) -> Any:
        """One member's network, from its plain dictionary of weights."""
        return nnx.merge(_structure(self, *layout), weights)

    def train(self, runs: Runs, key: PRNGKeyArray) -> Predictor:
        return self.retrain(runs, key, None)

    def train_members(self, runs: Runs, key: PRNGKeyArray, previous: Any) -> PyTree:
        """Each member's best weights, stacked. They start from a `previous` predictor's, if any."""
        rng = generator(key)
        steps = self.steps or self.default_steps(len(runs.features))
        data, splits = _padded(runs, self.frames(runs), self, rng)
        network, members = self.architecture(), np.arange(self.members)
        state = batch_map(_start, members, network, *data.layout, chunk=1, key=key)
        # New runs can change the layout, by showing that the curves jump.
        if previous is not None and previous.frames.shape == data.frames.shape:
            state = *jax.tree.map(np.array, (previous.weights,) * 2), state[2]
            steps = math.ceil(WARM_SHARE * steps)
        interval = math.ceil(steps / min(CHECKS if self.stops_early else BRIEF_CHECKS, steps))
        errors, waited = np.full(self.members, np.inf, np.float32), np.zeros(self.members, np.int32)
        training = _Training(state, jax.tree.map(np.copy, state[0]), errors, waited)
        # A CPU returns after each check, to share out the members that are left. An accelerator
        # keeps them to the end, since it would have to copy them out and in again.
        checks = math.ceil(steps / interval) if on_accelerator() else 1
        budget = np.array([checks, interval, steps], np.int32)
        shared = network, data, budget, np.array([self.weight_decay], np.float32)
        with progress(f"Training {type(self).__name__}", steps) as advance:
            for _ in range(0, steps, checks * interval):
                if not len(active := np.flatnonzero(training.waited < PATIENCE)):
                    break
                items = jax.tree.map(lambda leaf, rows=active: leaf[rows], (training, splits))
                moved = batch_map(
                    _advance, items, *shared, chunk=1, key=next_key(rng), vectorised=True
                )
                for whole, part in zip(
                    jax.tree.leaves(training), jax.tree.leaves(moved), strict=True
                ):
                    whole[active] = part
                advance(checks * interval)
        if not np.isfinite(training.least_error).all():
            raise InputError(f"Training diverged. Lower {type(self).__name__}'s learning_rate.")
        return training.best


def muon(peak: float, steps: Array, decay: Array) -> optax.GradientTransformation:
    """Muon for the matrices and Adam for the rest, at a rate that falls linearly to 0."""

    def rate(step: Array) -> Array:
        return peak * jnp.clip(1 - step / steps, 0, (step + 1) / WARM_UP)

    return optax.contrib.muon(rate, beta=0.98, weight_decay=decay, adam_b2=0.99)


def shared_frames(runs: Runs) -> Float[np.ndarray, "2 b k"]:
    """One centre and one scale for the whole curve, so that a peak looks the same everywhere."""
    frame = np.stack([(runs.centre.mean() - runs.centre) / runs.scale, 1 / runs.emphasis])
    return frame[:, None].repeat(1 if runs.jumps is None else 2, axis=1).astype(np.float32)


def _as_batch(runs: Runs, frames: Float[np.ndarray, "2 b k"]) -> Batch:
    arrays = runs.features, runs.responses, runs.grid, runs.emphasis, frames
    floats: Any = (np.asarray(array, np.float32) for array in arrays)
    return Batch._make((*floats, runs.jumps))


@cache
def _structure(settings: Ensemble, features: int, points: int, branches: int) -> Any:
    return nnx.graphdef(
        nnx.eval_shape(lambda: settings.network(features, points, branches, nnx.Rngs(0)))
    )


def _padded(
    runs: Runs, frames: np.ndarray, settings: Ensemble, rng: np.random.Generator
) -> tuple[Batch, tuple[Any, ...]]:
    """The data, and each member's rows, in shapes that let nearby sizes share a compilation."""
    count = len(runs.features)
    coarse = LEAST_ROWS
    while coarse < count:
        coarse *= 8
    size = min(coarse, max(1 << (count - 1).bit_length(), MAX_PADDED_VALUES // len(runs.grid)))
    checked = min(size // 4, MAX_HELD) if settings.stops_early else BRIEF_HELD
    fold_count = min(FOLDS, len(np.unique(runs.groups)))
    folds, splits = runs.folds(fold_count, rng), []
    for member in range(settings.members):
        held = rng.permutation(np.flatnonzero(folds == member % fold_count))[:checked]
        rest = np.flatnonzero(~np.isin(runs.groups, runs.groups[held]) | (not settings.stops_early))
        splits.append((np.resize(rest, size), len(rest), np.resize(held, checked)))
    data = jax.device_put(_as_batch(runs.take(np.arange(size) % count), frames))
    return data, tuple(np.array(column, np.int32) for column in zip(*splits, strict=True))


def _start(
    _: Array, key: PRNGKeyArray, settings: Ensemble, features: int, points: int, branches: int
) -> PyTree:
    weights = nnx.to_pure_dict(
        nnx.state(settings.network(features, points, branches, nnx.Rngs(key)))
    )
    return weights, weights, settings.optimiser(jnp.ones(()), jnp.zeros(())).init(weights)


def _advance(
    members: PyTree,
    keys: PRNGKeyArray,
    settings: Ensemble,
    data: Batch,
    budget: Int[Array, " 3"],
    decay: Float[Array, " 1"],
) -> PyTree:
    checks, interval, steps = budget
    optimiser = settings.optimiser(steps, decay[0])
    shape = data.layout

    def advance(member: PyTree, first_key: PRNGKeyArray) -> _Training:
        training, (rows, count, held) = member

        def step(key: PRNGKeyArray, index: Array, state: PyTree) -> PyTree:
            weights, average, moments = state
            pick, noise = jax.random.split(jax.random.fold_in(key, index))
            batch = data.take(rows[jax.random.randint(pick, (settings.batch_size,), 0, count)])
            slope = jax.grad(lambda w: settings.loss(settings.assemble(w, *shape), batch, noise))
            updates, moments = optimiser.update(slope(weights), moments, weights)
            weights = optax.apply_updates(weights, updates)
            # The running average is what gets scored: it is free of the steps' jitter.
            rate = jnp.minimum(3 / interval, 1).astype(data.grid.dtype)
            return weights, optax.incremental_update(weights, average, rate), moments

        def check(training: _Training, key: PRNGKeyArray) -> _Training:
            # A gradient needs few digits, so a GPU may use TF32.
            with jax.default_matmul_precision("high"):
                state = jax.lax.fori_loop(0, interval, partial(step, key), training.state)
            error = settings.error(settings.assemble(state[1], *shape), data.take(held))
            return training.checked(state, error, settings.stops_early)

        def next_check(index: Array, training: _Training) -> _Training:
            key = jax.random.fold_in(first_key, index)
            return when(training.waited < PATIENCE, lambda now: check(now, key), training)

        return (
            repeat(checks, next_check, training) if on_accelerator() else check(training, first_key)
        )

    if len(keys) > 1:
        return jax.vmap(advance)(members, keys)
    # A batch axis of one would keep XLA from its fastest matrix products.
    alone = advance(*jax.tree.map(lambda leaf: leaf[0], (members, keys)))
    return jax.tree.map(lambda leaf: leaf[None], alone)
