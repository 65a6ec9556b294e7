"""The design space: parameters, constraints and prior, and users' designs in its terms."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.errors import InputError, require_count
from guidejax.problem.columns import as_frame, match, read_numbers, to_column, to_numbers
from guidejax.problem.domain import Domain, Inferred
from guidejax.problem.language import variables
from guidejax.problem.parameters import Categorical, Parameter, Real, as_parameter
lazy from guidejax.problem.chart import Chart
lazy from guidejax.problem.draws import draw
lazy from guidejax.problem.prior import Prior

MAX_PARAMETERS = 500


class Space(Domain):
    """Where designs may lie.

    Args:
        parameters: For each name, `(low, high)`, a `Real`, an `Integer` or a list of choices.
        constraints: Text such as `"a / b < c"` or `"a + b == 1"`.
        prior: A NumPyro distribution over the vector of parameters, or a mapping from some names
            to distributions. It is cut to the space. The default is uniform.
    """

    def __init__(
        self, parameters: Mapping[str, Any], constraints: Iterable[str] = (), prior: Any = None
    ):
        if not isinstance(parameters, Mapping) or not 0 < len(parameters) <= MAX_PARAMETERS:
            raise InputError(
                f"A space needs 1 to {MAX_PARAMETERS} parameters, as in {{'a': (0, 1)}}; "
                "this one is empty or too large."
            )
        self.parameters = {}
        for name, statement in parameters.items():
            with _about(name):
                self.parameters[str(name)] = as_parameter(statement)
        # A plain (low, high) leaves a model's parameter its kind, when this is a search space.
        self._given_as_pairs = {
            str(name) for name, ends in parameters.items() if isinstance(ends, tuple)
        }
        self.constraints = (
            (constraints,) if isinstance(constraints, str) else tuple(constraints or ())
        )
        self.prior = prior
        self.clauses()  # A bad constraint or prior is refused now.
        if prior is not None:
            Prior(prior, self.names)

    def fix(self, /, **values: Any) -> Space:
        """The space with some parameters held at one value."""
        return self.bound(**{name: [value] for name, value in values.items()})

    def bound(self, /, **ranges: Any) -> Space:
        """The space with new ranges, `(low, high)` with `None` to keep an end, or fewer choices.

        A parameter keeps its kind and its gaps, unless a `Real` or an `Integer` replaces it.
        """
        parameters, inferred = dict(self.parameters), self.inferred
        for name, statement in ranges.items():
            if name not in parameters:
                raise InputError(f"{name!r} is not one of the parameters, {', '.join(self.names)}.")
            old = parameters[name]
            if inferred and name in inferred.reach and _has_fraction(statement):
                old = Real(*astuple(old))  # That it is an integer was only a guess.
            with _about(name):
                new = parameters[name] = _rebound(old, statement)
            if inferred and isinstance(old, Real) and isinstance(new, Real):
                inferred = _after_bounding(inferred, name, statement, old, new)
        pairs = self._given_as_pairs - {
            name for name, s in ranges.items() if not isinstance(s, tuple)
        }
        return self.replace(parameters=parameters, inferred=inferred, _given_as_pairs=pairs)

    def constrain(self, *texts: str) -> Space:
        """The space with further constraints."""
        return self.replace(constraints=self.constraints + texts)

    def without(self, *names: str) -> Space:
        """The space of the other parameters. The constraints that name these ones go too."""
        if not names:
            return self
        if not isinstance(self.prior, Mapping | None):
            raise InputError(f"A joint prior cannot leave out {names[0]}. Give a prior by name.")
        kept, gone = [name not in names for name in self.names], self.rules_on(*names)

        def others(by_name: Mapping[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in by_name.items() if name not in names}

        inferred = self.inferred and replace(
            self.inferred,
            reach=others(self.inferred.reach),
            relations=tuple(text for text in self.relations if text not in gone),
            anchors=None if self.inferred.anchors is None else self.inferred.anchors[:, kept],
        )
        return self.replace(
            parameters=others(self.parameters),
            constraints=tuple(text for text in self.constraints if text not in gone),
            prior=others(self.prior or {}) or None,
            inferred=inferred,
        )

    def rules_on(self, *names: str) -> list[str]:
        """The constraints and relations that name any of these parameters."""
        positions = {at for at, name in enumerate(self.names) if name in names}
        naming = (clause.text for clause in self.clauses() if variables(clause.node) & positions)
        return list(dict.fromkeys(naming))

    def release(self) -> Space:
        """The space without what was inferred beyond its bounds: relations, gaps and nearness."""
        reach = self.inferred.reach if self.inferred else {}
        parameters = {
            name: replace(kind, gaps=()) if isinstance(kind, Real) and name in reach else kind
            for name, kind in self.parameters.items()
        }
        return self.replace(parameters=parameters, inferred=Inferred(reach))

    def widen(self) -> Space:
        """The space with the bounds that came from the data moved out to mean ± 4σ."""
        if self.inferred is None:
            return self
        return self.replace(inferred=replace(self.inferred, anchors=None)).bound(
            **self.inferred.reach
        )

    def covering(self, vectors: Float[np.ndarray, "n d"]) -> Space:
        """The space with the ranges and the nearness that came from the data taking in new runs."""
        if self.inferred is None or not len(vectors):
            return self
        parameters, anchors = dict(self.parameters), self.inferred.anchors
        for (name, kind), values in zip(self.parameters.items(), vectors.T, strict=True):
            if isinstance(kind, Real) and name in self.inferred.reach:
                ends = min(kind.low, values.min()), max(kind.high, values.max())
                gaps = [(a, b) for a, b in kind.gaps if not ((a < values) & (values < b)).any()]
                same = Real if (values % 1).any() else type(kind)
                parameters[name] = same(*ends, kind.log, tuple(gaps))
        anchors = None if anchors is None else np.vstack([anchors, vectors])
        return self.replace(parameters=parameters, inferred=replace(self.inferred, anchors=anchors))

    def narrow(self, search: Space | None) -> Space:
        """This space cut to a search space, which may leave out parameters and constraints."""
        if search is None:
            return self
        if not isinstance(search, Space):
            raise InputError(f"space must be a Space, not {type(search).__name__}.")
        statements: dict[str, Any] = {
            name: (kind.low, kind.high)
            if isinstance(kind, Real) and name in search._given_as_pairs
            else kind
            for name, kind in search.parameters.items()
        }
        merged = self.bound(**statements)
        prior = self.prior if search.prior is None else search.prior
        has_same_order = search.names == self.names
        if not (isinstance(search.prior, Mapping | None) or has_same_order):
            raise InputError(f"A joint prior needs the model's order, {', '.join(self.names)}.")
        inferred = merged.inferred
        if search.inferred is not None and has_same_order and search.labels == self.labels:
            inferred = search.inferred
        constraints = tuple(dict.fromkeys(self.constraints + search.constraints))
        return merged.replace(constraints=constraints, prior=prior, inferred=inferred)

    def replace(self, **changes: Any) -> Space:
        """A copy with other attributes. Its constraints are checked."""
        space = copy.copy(self)
        vars(space).update(changes)
        space.clauses()
        return space

    def sample(self, n: int, seed: int = 0) -> pd.DataFrame:
        """Draws from the prior."""
        require_count("n", n, 0)
        require_count("seed", seed, 0)
        chart = Chart.of(self)
        return self.frame(chart.vectors(draw(chart, n, np.random.default_rng(seed))))

    def contains(self, designs: Any) -> np.ndarray:
        """Which designs lie in the space."""
        return Chart.of(self).region.violation(self.offsets(designs)) == 0

    def table(self, designs: Any) -> pd.DataFrame:
        """Designs, matched by name or else taken in order, as a table of these parameters."""
        return self.frame(self.vectors(designs))

    def vectors(self, designs: Any, *, strict: bool = True) -> Float[np.ndarray, "n d"]:
        """Designs as numbers, with each label's index. A bad cell is an error, or else NaN."""
        table, convert = as_frame(designs, self.names), to_numbers if strict else read_numbers
        columns = []
        for name, kind in self.parameters.items():
            with _about(name):
                columns.append(convert(table[match(name, table.columns)], kind))
        return np.stack(columns, axis=1)

    def offsets(self, designs: Any) -> Float[np.ndarray, "n d"]:
        """Designs as vectors less the space's origin, which is how they enter compiled code."""
        return self.vectors(designs) - self.origin

    def frame(self, vectors: Float[np.ndarray, "n d"]) -> pd.DataFrame:
        """The inverse of `vectors`."""
        pairs = zip(self.parameters.items(), vectors.T, strict=True)
        columns = {name: to_column(values, kind) for (name, kind), values in pairs}
        return pd.DataFrame(columns).infer_objects()

    def describe(self) -> list[str]:
        """A line for each parameter and constraint."""
        lines = [f"{name}: {kind}" for name, kind in self.parameters.items()]
        lines += [f"constraint: {text}" for text in self.constraints]
        lines += [f"every run obeys: {text}" for text in self.relations]
        if self.inferred and self.inferred.anchors is not None:
            lines.append("the runs fill only part of these ranges, so designs stay near them")
        return lines

    def __repr__(self) -> str:
        return "Space(\n" + "".join(f"  {line}\n" for line in self.describe()) + ")"


@contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Parameter {name!r}: {error}") from None


def _after_bounding(
    inferred: Inferred, name: str, statement: Any, old: Real, new: Real
) -> Inferred:
    """What is left of the inferences. Extrapolation moves only an end that the user left open."""
    reach = {key: ends for key, ends in inferred.reach.items() if key != name}
    if name in inferred.reach and isinstance(statement, tuple):
        ends = zip(statement, inferred.reach[name], strict=True)
        low, high = (far if end is None else float(end) for end, far in ends)
        reach[name] = low, high
    # A range inside a gap is near no run, and was asked for all the same.
    in_gap = any(a < new.low and new.high < b for a, b in old.gaps)
    return replace(inferred, reach=reach, anchors=None if in_gap else inferred.anchors)


def _has_fraction(statement: Any) -> bool:
    values = statement if isinstance(statement, tuple | list) else [statement]
    return any(isinstance(value, float) and value % 1 > 0 for value in values)


def _rebound(old: Parameter, statement: Any) -> Parameter:
    """The parameter within the new bounds or choices."""
    if isinstance(old, Real) and isinstance(statement, tuple) and len(statement) == 2:
        return old.between(*statement)
    new = as_parameter(statement)
    if isinstance(old, Categorical) and isinstance(new, Categorical):
        return old.only(new.offered)
    if isinstance(old, Categorical) or isinstance(new, Categorical):
        raise InputError(f"It is {old}, so it cannot become {new}.")
    return (
        new
        if isinstance(statement, Real)
        else replace(old, low=new.low, high=new.high, gaps=new.gaps)
    )
