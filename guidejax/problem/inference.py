"""Where the data is: each parameter's kind, its gaps, and the relations that every run obeys."""

from dataclasses import astuple
from itertools import combinations

import numpy as np
import pandas as pd
import scipy
from jaxtyping import Float

from guidejax.errors import InputError
from guidejax.problem.domain import Inferred, nearness_weights
from guidejax.problem.language import quote
from guidejax.problem.parameters import Categorical, Integer, Parameter, Real, is_fixed, is_log
from guidejax.problem.space import Space

CHANCE = 1e-3  # A pattern counts when independent, even sampling would show it this rarely.
SIGMAS = 4  # The reach of extrapolation: α in Sec. 4.4.
MAX_LABELS = 200
MAX_ANCHORS = 1024
MAX_INTEGER_SPAN = 1000
EXACT = 0.03  # An equality's largest scatter, in standard deviations: room for rounded tables.


def infer_space(designs: pd.DataFrame) -> Space:
    """The space that the runs fill."""
    space = Space({name: _kind(name, column) for name, column in designs.items()})
    vectors = space.vectors(designs)
    vectors = vectors[np.sort(np.unique(vectors, axis=0, return_index=True)[1])]
    varied = {
        name: (kind, values)
        for (name, kind), values in zip(space.parameters.items(), vectors.T, strict=True)
        if isinstance(kind, Real) and not is_fixed(kind)
    }
    columns = {name: values for name, (_, values) in varied.items()}
    equalities, bound, rounded = _equalities(columns)
    for name in rounded:  # Whole numbers that meet an equality only roughly were rounded.
        varied[name] = Real(*astuple(varied[name][0])), columns[name]
    space = Space(space.parameters | {name: kind for name, (kind, _) in varied.items()})
    loose = {name: values for name, values in columns.items() if name not in bound}
    relations = (*equalities, *_orderings(columns), *_totals(loose))
    reach = {name: _reach(kind, values) for name, (kind, values) in varied.items()}
    space = space.replace(inferred=Inferred(reach, relations))
    anchors, radius = _neighbourhood(space, vectors)
    return space.replace(inferred=Inferred(reach, relations, anchors, radius))


def _kind(name: str, column: pd.Series) -> Parameter:
    if (missing := column.isna() | column.isin([np.inf, -np.inf])).any():
        raise InputError(
            f"Parameter {name!r} is NaN or infinite in {missing.sum()} run(s), the first at row "
            f"{missing.argmax()} (counting from 0). Remove those runs or fill them in."
        )
    if pd.api.types.is_bool_dtype(column):
        return Categorical(tuple(sorted(set(column.tolist()))))
    if not pd.api.types.is_numeric_dtype(column):
        labels = tuple(sorted(set(map(str, column))))
        if len(labels) > MAX_LABELS:
            raise InputError(
                f"Parameter {name!r} is text with {len(labels):,} different labels; the limit is "
                f"{MAX_LABELS}. Leave the column out, or make it numeric."
            )
        return Categorical(labels)
    levels = np.unique(column.to_numpy(float))
    low, high = levels[0], levels[-1]
    log = bool(
        low > 0 and high > 20 * low and _unevenness(np.log(levels)) < _unevenness(levels) / 2
    )
    whole = (levels == levels.round()).all() and 0 < high - low <= MAX_INTEGER_SPAN and not log
    wide = _gaps(np.diff(np.log(levels) if log else levels))
    gaps = tuple(zip(levels[:-1][wide], levels[1:][wide], strict=True))
    return (Integer if whole else Real)(low, high, log, gaps)


def _gaps(steps: Float[np.ndarray, " m"]) -> np.ndarray:
    """Which steps between neighbouring values are too wide for chance, or for a thinning tail."""
    share = steps / steps.sum()
    # The chance that the widest of m even spacings takes a share g is at most m (1 - g)^(m - 1).
    wide = (share > 0.1) & (len(steps) * (1 - share) ** (len(steps) - 1) < 10 * CHANCE)
    for index in np.flatnonzero(wide):
        sides = steps[max(index - 5, 0) : index], steps[index + 1 : index + 6]
        wide[index] = any(len(side) >= 3 and steps[index] > 8 * side.mean() for side in sides)
    return wide


def _unevenness(levels: Float[np.ndarray, " m"]) -> float:
    return abs((levels - levels[0]) / np.ptp(levels) - np.linspace(0, 1, len(levels))).max()


def _reach(kind: Real, values: Float[np.ndarray, " n"]) -> tuple[float, float]:
    scaled = np.log(values) if kind.log else values
    ends = scaled.mean() + SIGMAS * scaled.std() * np.array([-1, 1])
    low, high = np.exp(ends) if kind.log else ends
    if isinstance(kind, Integer):
        low, high = np.ceil(low), np.floor(high)
    return float(min(max(low, 0) if kind.low >= 0 else low, kind.low)), float(max(high, kind.high))


def in_equalities(columns: dict[str, np.ndarray]) -> set[str]:
    """The columns that take part in a linear equality."""
    return _equalities(columns)[1]


def _equalities(columns: dict[str, np.ndarray]) -> tuple[list[str], set[str], set[str]]:
    """Linear equalities, such as a fixed total, the parameters in them, and in inexact ones."""
    names = np.array(list(columns))
    if len(names) < 2 or len(columns[names[0]]) < 2 * len(names) + 5:
        return [], set(), set()
    values = np.stack(list(columns.values()), axis=1)
    std = values.std(0)
    standard = (values - values.mean(0)) / std
    triangle, order = scipy.linalg.qr(standard / np.sqrt(len(values)), mode="r", pivoting=True)
    rank = (abs(np.diag(triangle)) > EXACT).sum()
    texts, bound, rounded = [], set(), set()
    for dependent in order[rank:]:
        others = order[:rank]
        others = others[abs(np.linalg.lstsq(standard[:, others], standard[:, dependent])[0]) > 0.01]
        slopes = np.linalg.lstsq(standard[:, others], standard[:, dependent])[0]
        terms = np.append(others, dependent)
        exact = np.append(-slopes * std[dependent] / std[others], 1)[np.argsort(terms)]
        terms = np.sort(terms)
        exact /= exact[0]
        scatter = 1.2 * (values[:, terms] @ exact).std() + 1e-9 * abs(exact * std[terms]).max()
        for digits in range(1, 16):  # The shortest coefficients that fit as well.
            weights = np.array([float(f"{weight:.{digits}g}") for weight in exact])
            total = values[:, terms] @ weights
            if total.std() <= scatter:
                break
        left = " ".join(map(_term, weights, names[terms])).removeprefix("+ ")
        texts.append(f"{left} == {_roundest(total.mean(), scatter):.15g}")
        bound |= set(names[terms].tolist())
        if np.ptp(total) > 1e-9 * std[terms].max():
            rounded |= set(names[terms].tolist())
    return texts, bound, rounded


def _term(weight: float, name: str) -> str:
    factor = "" if abs(weight) == 1 else f"{abs(weight):.15g} * "
    return f"{'+' if weight > 0 else '-'} {factor}{quote(str(name))}"


def _roundest(value: float, slack: float) -> float:
    candidates = [0.0, *(float(f"{value:.{digits}g}") for digits in range(1, 18))]
    return next(x for x in candidates if abs(x - value) <= slack)


def _is_pattern(broken: float, runs: int, tests: int) -> bool:
    """Whether a rule that this share of independent draws would break is worth keeping."""
    return broken > 0.02 and tests * (1 - broken) ** runs < CHANCE


def _orderings(columns: dict[str, np.ndarray]) -> list[str]:
    ordered = {}
    for a, first in columns.items():
        for b, second in columns.items():
            if (
                (first[:32] <= second[:32]).all()
                and (first <= second).all()
                and (first < second).any()
            ):
                broken = np.searchsorted(np.sort(second), first).mean() / len(second)
                if _is_pattern(broken, len(first), len(columns) ** 2):
                    ordered[a, b] = "<" if (first < second).all() else "<="
    return [
        f"{quote(a)} {sign} {quote(b)}"
        for (a, b), sign in ordered.items()
        if not any((a, c) in ordered and (c, b) in ordered for c in columns)
    ]


def _totals(columns: dict[str, np.ndarray]) -> list[str]:
    """Caps on a sum, as when ingredients are listed without the one that makes up the rest."""
    names = [name for name, values in columns.items() if values.min() >= 0]
    if not 2 <= len(names) <= 30:
        return []
    rng = np.random.default_rng(0)
    mixed = {name: rng.choice(columns[name], 4096) for name in names}
    sets = list(dict.fromkeys([tuple(names), *combinations(names, 3), *combinations(names, 2)]))
    texts: dict[tuple[str, ...], str] = {}
    for subset in sets:
        total = np.sum([columns[name] for name in subset], axis=0)
        spreads = [columns[name].std() for name in subset]
        broken = (np.sum([mixed[name] for name in subset], axis=0) > total.max()).mean()
        # A cap is a wall that the runs crowd against, not the thin tail of a correlation.
        crowded = total.max() - np.quantile(total, 0.9) < 0.6 * total.std()
        alike = min(spreads) > 0.2 * max(spreads) and not any({*subset} & {*s} for s in texts)
        if crowded and alike and _is_pattern(broken, len(total), len(sets)):
            margin = 0.02 * total.std()
            cap = _roundest(total.max() + margin, margin)
            texts[subset] = f"{' + '.join(map(quote, subset))} <= {cap:.15g}"
    return list(texts.values())


def _neighbourhood(space: Space, vectors: np.ndarray) -> tuple[np.ndarray | None, float]:
    """Anchors and a radius, if much of the space is farther from the runs than they are apart."""
    kinds = list(space.parameters.values())
    if len(vectors) < 30:
        return None, 0.0
    anchors = vectors[np.random.default_rng(0).permutation(len(vectors))[:MAX_ANCHORS]]
    weights = nearness_weights(kinds, anchors)
    if np.count_nonzero(weights) < 2:
        return None, 0.0
    logs = np.array([is_log(kind) for kind in kinds])

    def place(points: np.ndarray) -> np.ndarray:
        return np.where(logs, np.log(np.where(logs, points, 1)), points) * weights

    tree = scipy.spatial.KDTree(np.unique(place(anchors), axis=0))
    apart = np.append(tree.query(tree.data, k=2)[0][:, 1], tree.query(place(vectors))[0].max())
    radius = 1.25 * apart.max()
    if space.relations:
        probes = space.vectors(space.sample(512))
    else:  # The same test, without loading JAX.
        probes = np.random.default_rng(0).permuted(np.resize(vectors, (512, len(kinds))), axis=0)
    empty = (tree.query(place(probes))[0] > radius).mean()
    return (anchors, float(radius)) if empty > 0.05 else (None, 0.0)
