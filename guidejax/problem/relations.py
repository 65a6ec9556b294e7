"""Relations that every run obeys, as constraints: equalities, orderings and caps on sums."""

from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float, Int

from guidejax.problem.language import quote

# A rule is kept if it cuts off over this share of independent designs,
LEAST_CUT = 0.02
CHANCE = 1e-3  # and if independent runs would all obey some rule of its kind this rarely.

EXACT = 0.03  # An equality's largest scatter, in standard deviations: room for rounded tables.
LEAST_SLOPE = 0.01  # In standard deviations. A smaller term is left out of an equality.
RUNS_A_COLUMN, SPARE_RUNS = 2, 5  # With fewer runs, columns are dependent by chance.
ROUNDER_FIT = 1.2  # How much more scatter shorter coefficients may bring.

QUICK_RUNS = 32  # So many refute most orderings, before all the runs are compared.

MAX_SUMMED = 30  # Columns. More have too many triples to try.
SHUFFLED_RUNS = 4096
# A cap is a wall that the runs crowd against, and not the thin tail of a correlation: the top tenth
# of the sums lies within so many standard deviations of it.
CROWDED = 0.6
ALIKE = 0.2  # The least ratio of two spreads in one sum. Others are hardly in the same unit.
CAP_MARGIN = 0.02  # In standard deviations: the room in which a round number is sought.

Columns = dict[str, Float[np.ndarray, " n"]]


class FoundEqualities(NamedTuple):
    """The constraints, the parameters in them, and those in ones that hold only roughly."""

    texts: list[str]
    names: set[str]
    inexact: set[str]


def find_equalities(columns: Columns) -> FoundEqualities:
    """Linear equalities, such as a fixed total, found by a QR factorisation with pivoting."""
    names, found = np.array(list(columns)), FoundEqualities([], set(), set())
    if len(names) < 2 or len(columns[names[0]]) < RUNS_A_COLUMN * len(names) + SPARE_RUNS:
        return found
    values = np.stack(list(columns.values()), axis=1)
    std = values.std(0)
    standard = (values - values.mean(0)) / std
    triangle, order = scipy.linalg.qr(standard / np.sqrt(len(values)), mode="r", pivoting=True)
    rank = (abs(np.diag(triangle)) > EXACT).sum()
    for dependent in order[rank:]:
        terms, exact = _coefficients(standard, std, dependent, order[:rank])
        rounding = 1e-9 * abs(exact * std[terms]).max()
        scatter = ROUNDER_FIT * (values[:, terms] @ exact).std() + rounding
        weights = _shortest(exact, values[:, terms], scatter)
        total = values[:, terms] @ weights
        left = " ".join(map(_term, weights, names[terms], strict=True)).removeprefix("+ ")
        found.texts.append(f"{left} == {_roundest(total.mean(), scatter):.15g}")
        found.names.update(names[terms].tolist())
        if np.ptp(total) > 1e-9 * std[terms].max():
            found.inexact.update(names[terms].tolist())
    return found


def _coefficients(
    standard: Float[np.ndarray, "n d"],
    std: Float[np.ndarray, " d"],
    dependent: int,
    others: Int[np.ndarray, " rank"],
) -> tuple[Int[np.ndarray, " m"], Float[np.ndarray, " m"]]:
    """The columns in one equality, in order, and their coefficients, of which the first is 1."""
    slopes = np.linalg.lstsq(standard[:, others], standard[:, dependent])[0]
    others = others[abs(slopes) > LEAST_SLOPE]
    slopes = np.linalg.lstsq(standard[:, others], standard[:, dependent])[0]
    terms = np.append(others, dependent)
    coefficients = np.append(-slopes * std[dependent] / std[others], 1)[np.argsort(terms)]
    return np.sort(terms), coefficients / coefficients[0]


def _shortest(
    exact: Float[np.ndarray, " m"], values: Float[np.ndarray, "n m"], scatter: float
) -> Float[np.ndarray, " m"]:
    """The coefficients with the fewest digits whose sum scatters no more than this."""
    for digits in range(1, 16):
        weights = np.array([float(f"{weight:.{digits}g}") for weight in exact])
        if (values @ weights).std() <= scatter:
            break
    return weights


def _term(weight: float, name: str) -> str:
    factor = "" if abs(weight) == 1 else f"{abs(weight):.15g} * "
    return f"{'+' if weight > 0 else '-'} {factor}{quote(str(name))}"


def _roundest(value: float, slack: float) -> float:
    """The number with the fewest digits within `slack` of the value."""
    candidates = [0.0, *(float(f"{value:.{digits}g}") for digits in range(1, 18))]
    return next(x for x in candidates if abs(x - value) <= slack)


def _is_pattern(cut: float, runs: int, rules_tried: int) -> bool:
    """Whether to keep a rule that every run obeys, and this share of independent designs breaks."""
    return cut > LEAST_CUT and rules_tried * (1 - cut) ** runs < CHANCE


def find_orderings(columns: Columns) -> list[str]:
    """Pairs of which one is never above the other, but for those that follow from two others."""
    signs = {}
    for (a, first), (b, second) in permutations(columns.items(), 2):
        if (first[:QUICK_RUNS] > second[:QUICK_RUNS]).any():
            continue
        if (first <= second).all() and (first < second).any():
            cut = np.searchsorted(np.sort(second), first).mean() / len(second)
            if _is_pattern(cut, len(first), len(columns) ** 2):
                signs[a, b] = "<" if (first < second).all() else "<="
    return [
        f"{quote(a)} {sign} {quote(b)}"
        for (a, b), sign in signs.items()
        if not any((a, c) in signs and (c, b) in signs for c in columns)
    ]


def find_totals(columns: Columns) -> list[str]:
    """Caps on a sum, as when ingredients are listed without the one that makes up the rest."""
    names = [name for name, values in columns.items() if values.min() >= 0]
    if not 2 <= len(names) <= MAX_SUMMED:
        return []
    rng = np.random.default_rng(0)
    shuffled = {name: rng.choice(columns[name], SHUFFLED_RUNS) for name in names}
    subsets = list(dict.fromkeys([tuple(names), *combinations(names, 3), *combinations(names, 2)]))
    texts, capped = [], set[str]()
    for subset in subsets:
        spreads = [columns[name].std() for name in subset]
        if capped & {*subset} or min(spreads) <= ALIKE * max(spreads):
            continue
        total = np.sum([columns[name] for name in subset], axis=0)
        cut = (np.sum([shuffled[name] for name in subset], axis=0) > total.max()).mean()
        is_crowded = total.max() - np.quantile(total, 0.9) < CROWDED * total.std()
        if is_crowded and _is_pattern(cut, len(total), len(subsets)):
            margin = CAP_MARGIN * total.std()
            cap = _roundest(total.max() + margin, margin)
            texts.append(f"{' + '.join(map(quote, subset))} <= {cap:.15g}")
            capped.update(subset)
    return texts
