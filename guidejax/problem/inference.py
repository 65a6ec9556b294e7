"""The space that runs fill: each parameter's kind, its gaps, and how near to them designs stay."""

from dataclasses import astuple

import numpy as np
import pandas as pd
import scipy
from jaxtyping import Bool, Float

from guidejax.errors import InputError
from guidejax.problem.domain import Inferred, nearness_weights
from guidejax.problem.parameters import Categorical, Integer, Parameter, Real, is_fixed, is_log
from guidejax.problem.relations import find_equalities, find_orderings, find_totals
from guidejax.problem.space import Space

MAX_LABELS = 200
MAX_INTEGER_SPAN = 1000  # Whole numbers that span more are likelier rounded than counted.
LOG_SPAN = 20  # The least ratio of the largest value to the smallest on a logarithmic scale.
SIGMAS = 4  # The reach of extrapolation: α in Sec. 4.4.

# A gap is a step between neighbouring values that takes over this share of the range,
GAP_SHARE = 0.1
GAP_CHANCE = 0.01  # that even sampling would leave more rarely than this,
GAP_RATIO = 8  # and that is so many times the steps on one side of it, unlike a thinning tail.
SIDE_STEPS, LEAST_SIDE_STEPS = 5, 3

# Designs stay near the runs if this share of the space is farther from them than they lie apart.
EMPTY_SHARE = 0.05
RADIUS_MARGIN = 1.25  # Times the widest distance from a run to its neighbour.
LEAST_RUNS = 30  # Fewer leave any space mostly empty.
MAX_ANCHORS = 1024
TRIAL_DESIGNS = 512


def infer_space(designs: pd.DataFrame) -> Space:
    """The space that the runs fill."""
    space = Space({name: _kind(name, column) for name, column in designs.items()})
    vectors = space.vectors(designs)
    vectors = vectors[np.sort(np.unique(vectors, axis=0, return_index=True)[1])]
    kinds = {
        name: kind
        for name, kind in space.parameters.items()
        if isinstance(kind, Real) and not is_fixed(kind)
    }
    columns = {name: vectors[:, space.names.index(name)] for name in kinds}

    equalities = find_equalities(columns)
    # Whole numbers that meet an equality only roughly were rounded, and are no integers.
    kinds |= {name: Real(*astuple(kinds[name])) for name in equalities.inexact}
    others = {name: values for name, values in columns.items() if name not in equalities.names}
    relations = (*equalities.texts, *find_orderings(columns), *find_totals(others))
    reach = {name: _reach(kind, columns[name]) for name, kind in kinds.items()}

    space = Space(space.parameters | kinds).replace(inferred=Inferred(reach, relations))
    return space.replace(inferred=Inferred(reach, relations, *_neighbourhood(space, vectors)))


def _kind(name: str, column: pd.Series) -> Parameter:
    if (missing := column.isna() | column.isin([np.inf, -np.inf])).any():
        raise InputError(
            f"Parameter {name!r} is NaN or infinite in {missing.sum()} run(s), the first at row "
            f"{missing.argmax()} (counting from 0). Remove those runs or fill them in."
        )
    if pd.api.types.is_bool_dtype(column):
        return Categorical(tuple(sorted(set(column.tolist()))))
    if pd.api.types.is_numeric_dtype(column):
        return _numeric_kind(np.unique(column.to_numpy(float)))
    labels = tuple(sorted(set(map(str, column))))
    if len(labels) > MAX_LABELS:
        raise InputError(
            f"Parameter {name!r} is text with {len(labels):,} different labels; the limit is "
            f"{MAX_LABELS}. Leave the column out, or make it numeric."
        )
    return Categorical(labels)


def _numeric_kind(levels: Float[np.ndarray, " m"]) -> Real:
    """The kind of a parameter with these distinct, rising values."""
    low, high = levels[0], levels[-1]
    is_wide = low > 0 and high > LOG_SPAN * low
    log = bool(is_wide and _unevenness(np.log(levels)) < _unevenness(levels) / 2)
    whole = (levels == levels.round()).all() and 0 < high - low <= MAX_INTEGER_SPAN and not log
    is_gap = _are_gaps(np.diff(np.log(levels) if log else levels))
    gaps = tuple(zip(levels[:-1][is_gap], levels[1:][is_gap], strict=True))
    return (Integer if whole else Real)(low, high, log, gaps)


def _unevenness(levels: Float[np.ndarray, " m"]) -> float:
    """How far the values are at most from evenly spaced ones, as a share of their range."""
    return abs((levels - levels[0]) / np.ptp(levels) - np.linspace(0, 1, len(levels))).max()


def _are_gaps(steps: Float[np.ndarray, " m"]) -> Bool[np.ndarray, " m"]:
    share = steps / steps.sum()
    # The chance that the widest of m even spacings takes a share g is at most m (1 - g)^(m - 1).
    is_gap = (share > GAP_SHARE) & (len(steps) * (1 - share) ** (len(steps) - 1) < GAP_CHANCE)
    for at in np.flatnonzero(is_gap):
        sides = steps[:at][-SIDE_STEPS:], steps[at + 1 :][:SIDE_STEPS]
        is_gap[at] = any(
            len(side) >= LEAST_SIDE_STEPS and steps[at] > GAP_RATIO * side.mean() for side in sides
        )
    return is_gap


def _reach(kind: Real, values: Float[np.ndarray, " n"]) -> tuple[float, float]:
    """The mean ± `SIGMAS`, on the parameter's own scale. What was never negative stays so."""
    scaled = np.log(values) if kind.log else values
    ends = scaled.mean() + SIGMAS * scaled.std() * np.array([-1, 1])
    low, high = np.exp(ends) if kind.log else ends
    if isinstance(kind, Integer):
        low, high = np.ceil(low), np.floor(high)
    if kind.low >= 0:
        low = max(low, 0)
    return float(min(low, kind.low)), float(max(high, kind.high))


def _neighbourhood(space: Space, vectors: np.ndarray) -> tuple[np.ndarray | None, float]:
    """Anchors and a radius, if much of the space is farther from the runs than they are apart."""
    kinds = list(space.parameters.values())
    if len(vectors) < LEAST_RUNS:
        return None, 0.0
    anchors = vectors[np.random.default_rng(0).permutation(len(vectors))[:MAX_ANCHORS]]
    weights = nearness_weights(kinds, anchors)
    if np.count_nonzero(weights) < 2:  # In one parameter, gaps say it all.
        return None, 0.0
    logs = np.array([is_log(kind) for kind in kinds])

    def scaled(designs: np.ndarray) -> np.ndarray:
        return np.where(logs, np.log(np.where(logs, designs, 1)), designs) * weights

    tree = scipy.spatial.KDTree(np.unique(scaled(anchors), axis=0))
    among_anchors, to_anchors = tree.query(tree.data, k=2)[0][:, 1], tree.query(scaled(vectors))[0]
    radius = RADIUS_MARGIN * max(among_anchors.max(), to_anchors.max())
    if space.relations:
        trials = space.vectors(space.sample(TRIAL_DESIGNS))
    else:  # Shuffled columns fill the space too, without loading JAX.
        repeated = np.resize(vectors, (TRIAL_DESIGNS, len(kinds)))
        trials = np.random.default_rng(0).permuted(repeated, axis=0)
    empty = (tree.query(scaled(trials))[0] > radius).mean()
    return (anchors, float(radius)) if empty > EMPTY_SHARE else (None, 0.0)
