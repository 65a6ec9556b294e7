"""Training an ensemble's members side by side, each with early stopping on runs of its own.

Training is a row of stages. A stage takes some steps of the optimiser, and then checks the
member's error on its held-out runs.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from guidejax.errors import InputError
from guidejax.runtime.batching import batch_map
from guidejax.runtime.control import on_accelerator, repeat, when
from guidejax.runtime.progress import progress
from guidejax.runtime.seeds import generator, next_key
from guidejax.surrogates.base import Runs
from guidejax.surrogates.ensemble import Batch, Ensemble, Sizes

STAGES = 40
PATIENCE = 12  # A member stops after so many stages in a row that leave it worse.
# Errors as multiples of a member's least. Up to the first, the longer trained weights are the
# better bet. From the second on, a stage counts against its patience.
AS_GOOD, WORSE = 1.02, 1.1
FOLDS = 12  # A member holds out one of so many parts of the runs,
MAX_HELD = 384  # but no more runs than this.
# Without early stopping, a few checks of a few runs are enough to show progress and divergence.
BRIEF_STAGES, BRIEF_HELD = 8, 16
# The runs are padded to a length from a coarse ladder, so that all splits share one compilation.
LEAST_ROWS, LADDER_RATIO, MAX_PADDED_VALUES = 1024, 8, 2**24
RETRAINING_SHARE = 0.4  # Of the steps, for training that goes on from earlier weights.
AVERAGED_STAGES = 1 / 3  # How far back the running average of the weights reaches.
# On one core, XLA keeps a packed copy of a matrix for each product until the call returns. So a
# call reads no more weights than this, or the paper's LSTM would take 18 GB.
MAX_WEIGHTS_A_CALL = 2**29

# AdamW's rate rises over a share of the steps, and falls as a cosine to a share of its peak.
ADAMW_WARM_UP, ADAMW_END = 1 / 30, 0.01
MUON_WARM_UP = 30  # Steps. The rate then falls linearly to 0.
MUON_MOMENTUM = 0.98
ADAM_B2 = 0.99  # Adam's usual 0.999 would remember for as long as a short training lasts.
MAX_GRADIENT_NORM = 1.0


class _State(NamedTuple):
    """It is the running `average` of the weights that is kept: it is free of the steps' jitter."""

    weights: PyTree
    average: PyTree
    optimiser: optax.OptState


class _Member(NamedTuple):
    """A member's training so far. `waited` counts the latest stages that left it worse."""

    state: _State
    best: PyTree
    least_error: Float[Any, "*members"]
    waited: Int[Any, "*members"]

    def checked(self, state: _State, error: Float[Array, ""], stops_early: bool) -> _Member:
        """The member after a stage that ended in this state, with this held-out error."""
        kept = error < (AS_GOOD * self.least_error if stops_early else jnp.inf)
        best = jax.tree.map(partial(jnp.where, kept), state.average, self.best)
        least = jnp.fmin(self.least_error, error)
        return _Member(state, best, least, jnp.where(error < WORSE * least, 0, self.waited + 1))


class _Split(NamedTuple):
    """A member trains on the first `count` of `rows`, and is checked on `held`."""

    rows: Int[Any, "*members padded"]
    count: Int[Any, "*members"]
    held: Int[Any, "*members held"]


class _Plan(NamedTuple):
    """The settings that are arguments of the compiled code, so that they may change.

    A call takes a stage's steps from `first_step` up to `end_step`, which is usually all of them.
    """

    stages_a_call: Int[Any, ""]
    steps_a_stage: Int[Any, ""]
    steps: Int[Any, ""]
    first_step: Int[Any, ""]
    end_step: Int[Any, ""]
    weight_decay: Float[Any, ""]


def train_members(ensemble: Ensemble, runs: Runs, key: PRNGKeyArray, previous: Any) -> PyTree:
    """Each member's best weights, stacked. They start from a `previous` predictor's, if any."""
    rng, architecture = generator(key), ensemble.architecture()
    data = _padded(runs, ensemble.frames(runs))
    splits = _splits(ensemble, runs, len(data.features), rng)
    # New runs can change the networks' shape, by showing that the curves jump.
    is_warm = previous is not None and previous.frames.shape == data.frames.shape
    members = _new_members(ensemble, data.sizes, key, previous.weights if is_warm else None)
    plan = _plan(ensemble, len(runs.features), is_warm)
    steps, steps_a_call = int(plan.steps), int(plan.stages_a_call * plan.steps_a_stage)
    weights = sum(leaf[0].size for leaf in jax.tree.leaves(members.best))
    parts = _parts(plan, weights * ensemble.passes(data.sizes))
    with progress(f"Training {type(ensemble).__name__}", steps) as advance:
        for _ in range(0, steps, steps_a_call):
            if not len(active := np.flatnonzero(members.waited < PATIENCE)):
                break
            moved, own = jax.tree.map(lambda leaf, rows=active: leaf[rows], (members, splits))
            call = partial(batch_map, _advance, chunk=1, key=next_key(rng), vectorised=True)
            for part in parts:
                moved = call((moved, own), architecture, data, part)
            for whole, rows in zip(jax.tree.leaves(members), jax.tree.leaves(moved), strict=True):
                whole[active] = rows
            advance(steps_a_call)
    if not np.isfinite(members.least_error).all():
        raise InputError(f"Training diverged. Lower {type(ensemble).__name__}'s learning_rate.")
    return members.best


def _plan(ensemble: Ensemble, runs: int, is_warm: bool) -> _Plan:
    steps = ensemble.steps or ensemble.default_steps(runs)
    steps = math.ceil(RETRAINING_SHARE * steps) if is_warm else steps
    steps_a_stage = math.ceil(steps / min(STAGES if ensemble.stops_early else BRIEF_STAGES, steps))
    # A CPU returns after each stage, to share out the members that are left. An accelerator
    # keeps them to the end, since it would have to copy them out and in again.
    stages_a_call = math.ceil(steps / steps_a_stage) if on_accelerator() else 1
    counts = np.array([stages_a_call, steps_a_stage, steps, 0, steps_a_stage], np.int32)
    return _Plan._make([*counts, np.array(ensemble.weight_decay, np.float32)])


def _parts(plan: _Plan, weights_a_step: int) -> list[_Plan]:
    """The plan of a call, cut so that no part reads too many weights. The result is the same."""
    if on_accelerator():
        return [plan]
    length = min(max(MAX_WEIGHTS_A_CALL // weights_a_step, 1), int(plan.steps_a_stage))
    return [
        plan._replace(first_step=first, end_step=np.minimum(first + length, plan.steps_a_stage))
        for first in np.arange(0, plan.steps_a_stage, length, dtype=np.int32)
    ]


def _padded(runs: Runs, frames: Float[np.ndarray, "2 b k"]) -> Batch:
    """The runs on the device, repeated up to the next length of the ladder."""
    count, length = len(runs.features), LEAST_ROWS
    while length < count:
        length *= LADDER_RATIO
    # Long curves would fill the memory, and take the next power of two instead.
    length = min(length, max(1 << (count - 1).bit_length(), MAX_PADDED_VALUES // len(runs.grid)))
    runs = runs.take(np.arange(length) % count)
    arrays = runs.features, runs.responses, runs.grid, runs.emphasis, frames
    floats: Any = (np.asarray(array, np.float32) for array in arrays)
    return jax.device_put(Batch._make((*floats, runs.jumps)))


def _splits(ensemble: Ensemble, runs: Runs, length: int, rng: np.random.Generator) -> _Split:
    """Each member's rows. One that does not stop early trains on its held-out runs too."""
    most_held = min(length // 4, MAX_HELD) if ensemble.stops_early else BRIEF_HELD
    fold_count = min(FOLDS, len(np.unique(runs.groups)))
    folds, splits = runs.folds(fold_count, rng), []
    for member in range(ensemble.members):
        held = rng.permutation(np.flatnonzero(folds == member % fold_count))[:most_held]
        rows = np.flatnonzero(~np.isin(runs.groups, runs.groups[held]) | (not ensemble.stops_early))
        splits.append((np.resize(rows, length), len(rows), np.resize(held, most_held)))
    return _Split(*(np.array(column, np.int32) for column in zip(*splits, strict=True)))


def _new_members(
    ensemble: Ensemble, sizes: Sizes, key: PRNGKeyArray, weights: PyTree | None
) -> _Member:
    """All the members before training, with these weights or else with random ones."""
    count = ensemble.members
    state = batch_map(_start, np.arange(count), ensemble.architecture(), sizes, chunk=1, key=key)
    if weights is not None:
        own, average = jax.tree.map(np.array, (weights, weights))  # Copies, which training changes.
        state = _State(own, average, state.optimiser)
    best = jax.tree.map(np.copy, state.weights)
    return _Member(state, best, np.full(count, np.inf, np.float32), np.zeros(count, np.int32))


def _start(_: Array, key: PRNGKeyArray, ensemble: Ensemble, sizes: Sizes) -> _State:
    weights = ensemble.initial_weights(key, sizes)
    return _State(weights, weights, _optimiser(ensemble, jnp.ones(()), jnp.zeros(())).init(weights))


def _optimiser(ensemble: Ensemble, steps: Array, decay: Array) -> optax.GradientTransformation:
    """`steps` is traced, which Optax's schedules refuse, so they get the share that is done."""
    peak = ensemble.learning_rate
    if ensemble.optimiser() == "adam":
        return optax.adam(peak)
    if ensemble.optimiser() == "muon":
        rise, fall = optax.linear_schedule(0, peak, MUON_WARM_UP), optax.linear_schedule(peak, 0, 1)
        return optax.contrib.muon(
            lambda step: jnp.minimum(rise(step + 1), fall(step / steps)),
            beta=MUON_MOMENTUM,
            weight_decay=decay,
            adam_b2=ADAM_B2,
        )
    rise, fall = optax.linear_schedule(0, peak, 1), optax.cosine_decay_schedule(peak, 1, ADAMW_END)
    adamw = optax.adamw(
        lambda step: jnp.minimum(rise(step / steps / ADAMW_WARM_UP), fall(step / steps)),
        b2=ADAM_B2,
        weight_decay=decay,
    )
    return optax.chain(optax.clip_by_global_norm(MAX_GRADIENT_NORM), adamw)


def _advance(
    items: tuple[_Member, _Split], keys: PRNGKeyArray, ensemble: Ensemble, data: Batch, plan: _Plan
) -> _Member:
    """Some members, after the stages of one call."""

    def advance(item: tuple[_Member, _Split], key: PRNGKeyArray) -> _Member:
        stage = partial(_stage, ensemble, data, plan, item[1])
        if not on_accelerator():
            return stage(key, item[0])

        def next_stage(index: Array, member: _Member) -> _Member:
            goes_on = member.waited < PATIENCE
            return when(goes_on, partial(stage, jax.random.fold_in(key, index)), member)

        return repeat(plan.stages_a_call, next_stage, item[0])

    if len(keys) > 1:
        return jax.vmap(advance)(items, keys)
    # A batch axis of one would keep XLA from its fastest matrix products.
    alone = advance(*jax.tree.map(lambda leaf: leaf[0], (items, keys)))
    return jax.tree.map(lambda leaf: leaf[None], alone)


def _stage(
    ensemble: Ensemble, data: Batch, plan: _Plan, split: _Split, key: PRNGKeyArray, member: _Member
) -> _Member:
    optimiser = _optimiser(ensemble, plan.steps, plan.weight_decay)
    averaging = jnp.minimum(1 / AVERAGED_STAGES / plan.steps_a_stage, 1).astype(data.grid.dtype)

    def step(index: Array, state: _State) -> _State:
        for_batch, for_loss = jax.random.split(jax.random.fold_in(key, index))
        picks = jax.random.randint(for_batch, (ensemble.batch_size,), 0, split.count)
        gradient = jax.grad(ensemble.loss)(state.weights, data.take(split.rows[picks]), for_loss)
        updates, optimiser_state = optimiser.update(gradient, state.optimiser, state.weights)
        weights = optax.apply_updates(state.weights, updates)
        average = optax.incremental_update(weights, state.average, averaging)
        return _State(weights, average, optimiser_state)

    # A gradient needs few digits, so a GPU may use TF32.
    with jax.default_matmul_precision("high"):
        state = jax.lax.fori_loop(plan.first_step, plan.end_step, step, member.state)

    def checked() -> _Member:
        error = ensemble.error(state.average, data.take(split.held))
        return member.checked(state, error, ensemble.stops_early)

    is_last_part = plan.end_step == plan.steps_a_stage
    return jax.lax.cond(is_last_part, checked, lambda: member._replace(state=state))
