"""Columns that are results of a run, such as a mass or a peak force, and cannot be chosen.

A search that set one freely would ask for a part that is both thick and light. Parameters are
chosen more or less independently of one another, so a result shows as a column that the rest
predict, while they do not predict each other.
"""

from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.problem.relations import find_equalities

MAX_RUNS = 600  # More would be slower, and no surer.
RUNS_A_COLUMN = 3  # A very wide table gets more runs all the same.
MAX_CANDIDATES = 30  # Of more columns, only those that the rest predict linearly are tried.
RIDGE = 1e-3
SPARE_RUNS = 12  # Beyond one for each term. With fewer, chance explains as much as a law.
RUNS_A_TERM = 3  # A regression has at most one term for this many runs.
# Each of these is a share of a column's variance, predicted for runs that were left out.
FOLLOWS = 0.8  # Enough if several columns drive it. Two parameters may just go together.
DETERMINED = 0.99  # Enough in any case.
DEPENDS = 0.4  # Makes a suspect.
MEASURED = 0.6  # Enough if it is also a plain measure of the curve.
SAME_MEASURE = 0.998  # The correlation of a column with a measure of the curve that it records.
INDEPENDENT = 0.2  # The most that a parameter's squared correlations with the rest add up to.
SUSPICION_A_NINE = 0.03  # A correlation of 0.999 with a measure of the curve has three nines.
SWAP_GAIN = 0.1  # In squared correlations: more than chance gives.


def find_results(designs: pd.DataFrame, curves: Float[np.ndarray, "n k"]) -> list[str]:
    """The names of the columns that follow from the others, in their order."""
    rows = np.random.default_rng(0).permutation(len(designs))[
        : max(MAX_RUNS, RUNS_A_COLUMN * designs.shape[1])
    ]
    table = _Table(designs.iloc[rows], curves[rows])
    if len(table.terms) < 2 or len(rows) < table.width + SPARE_RUNS:
        return []
    results = _confirmed(table, table.swapped(_suspects(table)))
    # A linear equality among parameters, such as a fixed total, is inferred and keeps them in step.
    kept = {name: values for name, values in table.numbers.items() if name not in results}
    return [
        name
        for name in designs
        if name in results and name not in find_equalities(kept | {name: table.numbers[name]}).names
    ]


def _suspects(table: _Table) -> list[str]:
    """Columns taken out one by one, until none of the rest depends on the others."""
    taken: list[str] = []
    while dependent := [
        name
        for name in table.candidates
        if name not in taken and table.explained(name, taken) >= DEPENDS
    ]:
        # Of a mass and a wall that predict each other, the mass goes with more of the rest. Where
        # that is even, results are written after the parameters.
        suspicion = {name: table.suspicion(name, taken) for name in dependent}
        most = max(suspicion.values())
        taken.append([name for name in dependent if suspicion[name] > most - SWAP_GAIN][-1])
    return taken


def _confirmed(table: _Table, suspects: list[str]) -> list[str]:
    """The suspects that the other columns predict well enough."""
    # Where the rest still go together, the runs follow some scheme, and nothing stands out.
    rest = [name for name in table.terms if name not in suspects]
    dependence = np.mean([table.dependence(name, suspects) for name in rest])
    are_independent = dependence < INDEPENDENT + len(rest) / table.runs

    def is_result(name: str) -> bool:
        share = table.explained(name, suspects)
        has_several_drivers = 1 - table.best_single(name, suspects) > 2 * (1 - share)
        return bool(
            share >= DETERMINED
            or (share >= MEASURED and name in table.measured)
            or (share >= FOLLOWS and has_several_drivers and are_independent)
        )

    if not (sure := [name for name in suspects if is_result(name)]):
        return []
    # A ratio of two results can be hard to predict from the parameters alone.
    others = [name for name in suspects if name not in sure]
    return sure + [name for name in others if table.explained(name, others) >= DETERMINED]


class _Table:
    """Regressions of one column on the others, by polynomials in their values or logarithms.

    Attributes:
        numbers: The numeric columns that vary.
        terms: Each varying column as standardised ranks, or as indicators of its labels.
        candidates: The columns that may be results.
        measured: Those that hold a plain measure of their run's curve, with their nines.
    """

    def __init__(self, designs: pd.DataFrame, curves: Float[np.ndarray, "n k"]):
        self.runs = len(designs)
        # A repeated design would predict itself.
        first = ~designs.duplicated().to_numpy()
        designs, curves = designs[first], curves[first]
        self.numbers, self.terms = {}, {}
        for name, column in designs.loc[:, designs.nunique() > 1].items():
            if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
                self.numbers[name] = column.to_numpy(float)
                self.terms[name] = _standard(column.rank().to_numpy()[:, None])
            else:
                self.terms[name] = _standard(pd.get_dummies(column).to_numpy(float)[:, 1:])
        self.width = sum(terms.shape[1] for terms in self.terms.values())
        self.candidates = self._candidates()
        self.measured = self._measures_of_the_curve(curves)

    def _candidates(self) -> list[str]:
        # A column with two levels is a setting.
        names = [name for name, values in self.numbers.items() if len(np.unique(values)) > 2]
        if len(names) <= MAX_CANDIDATES:
            return names
        ranks = np.hstack([self.terms[name] for name in names])
        # The variance inflation factor is 1 / (1 − R²).
        inflation = np.linalg.pinv(ranks.T @ ranks / len(ranks), hermitian=True).diagonal()
        most = np.sort(np.argsort(-inflation)[:MAX_CANDIDATES])
        return [names[i] for i in most if inflation[i] > 1 / (1 - FOLLOWS)]

    def _measures_of_the_curve(self, curves: Float[np.ndarray, "n k"]) -> dict[str, float]:
        extremes = [f(curves, axis=1) for f in (np.max, np.min, np.ptp, np.argmax, np.argmin)]
        measures = _standard(np.stack([*extremes, curves.mean(1), curves[:, -1]], axis=1))
        correlations = {
            name: abs(_standard(self.numbers[name]) @ measures).max() / len(curves)
            for name in self.candidates
        }
        return {
            name: -np.log10(max(1 - correlation, 1e-8))
            for name, correlation in correlations.items()
            if correlation > SAME_MEASURE
        }

    def dependence(self, name: str, without: list[str]) -> float:
        """The sum of the column's squared rank correlations with the others."""
        own = self.terms[name]
        products = (own.T @ self.terms[other] / len(own) for other in self._others(name, without))
        return float(sum((product**2).sum() for product in products))

    def suspicion(self, name: str, without: list[str]) -> float:
        """How like a result a column is.

        A parameter tends to be independent, to repeat a few values, and to be no exact measure of
        the curve.
        """
        values, exactness = self.numbers[name], SUSPICION_A_NINE * self.measured.get(name, 0)
        return self.dependence(name, without) + len(np.unique(values)) / len(values) + exactness

    def swapped(self, results: list[str]) -> list[str]:
        """Swap in any column whose going leaves the rest more independent."""
        for place in range(len(results)):
            fixed = results[:place] + results[place + 1 :]
            options = {n: self.suspicion(n, fixed) for n in self.candidates if n not in fixed}
            best = max(options, key=options.__getitem__)
            if options[best] > options[results[place]] + SWAP_GAIN:
                results = [*fixed[:place], best, *fixed[place:]]
        return results

    def explained(self, name: str, without: list[str]) -> float:
        """The share of the column's variance that all the others predict."""
        others = self._others(name, without)
        return self._share(name, others) if others else 0.0

    def best_single(self, name: str, without: list[str]) -> float:
        """The largest share that one other column predicts."""
        return max((self._share(name, [n]) for n in self._others(name, without)), default=0.0)

    def _others(self, name: str, without: list[str]) -> list[str]:
        return [other for other in self.terms if other != name and other not in without]

    def _share(self, name: str, others: list[str]) -> float:
        """The most that a regression explains, on plain or on logarithmic scales."""
        shares = []
        for scale in (lambda x: x, lambda x: np.log(x) if x.min() > 0 else x):
            columns = [
                _standard(scale(self.numbers[n])[:, None]) if n in self.numbers else self.terms[n]
                for n in others
            ]
            target = _standard(scale(self.numbers[name]))
            shares += [_left_out_share(basis, target) for basis in _bases(np.hstack(columns))]
        return max(shares)


def _bases(x: Float[np.ndarray, "n d"]) -> list[Float[np.ndarray, "n terms"]]:
    """The linear terms, and the richest polynomial that the runs can bear."""
    count, width = x.shape
    room = min(count, MAX_RUNS) / RUNS_A_TERM
    if (width + 1) * (width + 4) / 2 <= room:
        pairs = np.array(list(combinations_with_replacement(range(width), 2)))
        return [x, np.hstack([x, x[:, pairs[:, 0]] * x[:, pairs[:, 1]], x**3])]
    return [x, np.hstack([x, x**2])] if 2 * width <= room else [x]


def _left_out_share(basis: Float[np.ndarray, "n terms"], target: Float[np.ndarray, " n"]) -> float:
    """R² of a ridge regression, with each run left out in turn."""
    basis = np.column_stack([np.ones(len(basis)), basis])
    solved = basis @ np.linalg.inv(basis.T @ basis + RIDGE * np.eye(basis.shape[1]))
    errors = (target - solved @ (basis.T @ target)) / (1 - (solved * basis).sum(1))
    return 1 - float(np.mean(errors**2))


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(0)) / np.where(np.ptp(values, axis=0) > 0, values.std(0), 1)
