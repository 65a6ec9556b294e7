"""The runs that one design stands for: at each of the conditions, and as it may really be made."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from guidejax.inverse.likelihood.noise import quasi_random
from guidejax.problem.checklist import Checklist
from guidejax.problem.scatter import Deviation
from guidejax.problem.space import Space

PARTS = 1024  # Made parts at hand. Any first power of two of them is evenly spread.
LEAST_SKETCH = 8


class Conditions(eqx.Module):
    """From a design's offsets in the search space to those of its runs in the model's space.

    Attributes:
        bases: The runs of the design whose offsets are 0.
        origin: The model's, which turns offsets into the user's units.
        designed: The positions of the design's parameters among the model's.
    """

    bases: Float[Any, "conditions D"]
    origin: Float[Any, " D"]
    designed: tuple[int, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, checklist: Checklist, search: Space) -> Conditions:
        whole, levels = checklist.space, checklist.spec.combinations
        designed = [whole.names.index(name) for name in search.names]
        bases = np.zeros((len(levels), len(whole.names)))
        bases[:, designed] = search.origin
        for name in levels:
            column = Space({name: whole.parameters[name]}).vectors(levels[[name]])
            bases[:, [whole.names.index(name)]] = column
        return cls(bases - whole.origin, whole.origin, tuple(designed))

    def runs(self, offsets: Float[Array, " d"]) -> Float[Array, "conditions D"]:
        if len(self.designed) == self.bases.shape[1]:
            return self.bases + offsets
        return jnp.asarray(self.bases).at[:, np.array(self.designed)].add(offsets)


class Scatter(eqx.Module):
    """Deviations of made parts from their drawing.

    Attributes:
        parts: Quasi-random draws, over which a probability can be averaged.
        sketch: A few with exactly the right mean and covariance, for a Gaussian approximation.
        is_share: Which parameters deviate by a share of their value.
    """

    parts: Float[Any, "parts D"]
    sketch: Float[Any, "few D"]
    is_share: Float[Any, " D"]

    @classmethod
    def of(cls, deviations: dict[str, Deviation], names: tuple[str, ...]) -> Scatter:
        pairs = zip(deviations.values(), quasi_random(PARTS, len(deviations)).T, strict=True)
        parts = np.stack([deviation.quantiles(shares) for deviation, shares in pairs], axis=1)
        few = parts[: max(LEAST_SKETCH, len(deviations) + 2)]
        # The nearest orthogonal columns keep what they can of each distribution's shape.
        left, _, right = np.linalg.svd((few - few.mean(0)) / (parts.std(0) + 1e-300), False)
        sketch = parts.mean(0) + parts.std(0) * np.sqrt(len(few)) * (left @ right)
        placed = np.eye(len(names))[[names.index(name) for name in deviations]]
        is_share = [deviation.is_share for deviation in deviations.values()]
        return cls(parts @ placed, sketch @ placed, is_share @ placed)

    def made(
        self,
        run: Float[Array, "*#n D"],
        deviation: Float[Array, "*#n D"],
        origin: Float[Array, " D"],
    ) -> Float[Array, "*n D"]:
        return run + deviation * jnp.where(self.is_share > 0, run + origin, 1)
