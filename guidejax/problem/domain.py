"""What a space consists of. Charts are built from this, and `Space` is built on them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float

from guidejax.problem.constraints import Clause, parse
from guidejax.problem.parameters import Categorical, Parameter, Real


@dataclass(frozen=True, eq=False)
class Inferred:
    """What a space took from the data.

    Attributes:
        reach: For each parameter whose bounds came from the data, its range when extrapolating.
        relations: Constraints that every run obeys.
        anchors: Runs, as vectors, that designs stay near; `None` if the runs fill the space.
        radius: How near, in ranges of the anchors.
    """

    reach: dict[str, tuple[float, float]] = field(default_factory=dict)
    relations: tuple[str, ...] = ()
    anchors: Float[np.ndarray, "m d"] | None = None
    radius: float = 0.0


class Domain:
    """Parameters, constraints and a prior."""

    parameters: dict[str, Parameter]
    constraints: tuple[str, ...]
    prior: Any
    inferred: Inferred | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.parameters)

    @property
    def labels(self) -> dict[str, tuple[str | bool, ...] | None]:
        return {name: getattr(kind, "labels", None) for name, kind in self.parameters.items()}

    @property
    def origin(self) -> Float[np.ndarray, " d"]:
        """What is taken from a vector before it becomes float32, so that no digits are lost.

        It is each linear range's lower end. A search in a narrower space thus has its own origin,
        which keeps its bounds and constraints sharp however narrow they are.
        """
        kinds = self.parameters.values()
        return np.array([k.low if isinstance(k, Real) and not k.log else 0.0 for k in kinds])

    @property
    def relations(self) -> tuple[str, ...]:
        """The constraints that were inferred from the data."""
        return self.inferred.relations if self.inferred else ()

    def clauses(self) -> list[Clause]:
        texts = dict.fromkeys(self.constraints + self.relations)
        return [clause for text in texts for clause in parse(text, self.labels)]


def nearness_weights(kinds: list[Parameter], anchors: np.ndarray) -> Float[np.ndarray, " d"]:
    """One over each numeric parameter's range in `anchors`, on its own scale; 0 for the rest."""
    spans = [
        0 if isinstance(kind, Categorical) else np.ptp(np.log(values) if kind.log else values)
        for kind, values in zip(kinds, anchors.T, strict=True)
    ]
    return np.array([1 / span if span else 0.0 for span in spans])
