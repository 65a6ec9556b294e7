"""A user's NumPyro prior over the parameters."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro import distributions

from guidejax.errors import InputError

SAVED = (
    *("Beta", "Cauchy", "Exponential", "Gamma", "HalfNormal", "Laplace", "LogNormal"),
    *("LogUniform", "Normal", "StudentT", "Uniform", "Weibull", "MultivariateNormal"),
)


class Prior(eqx.Module):
    """Distributions, each with the positions of the parameters that it covers."""

    factors: tuple[distributions.Distribution, ...]
    positions: tuple[tuple[int, ...], ...] = eqx.field(static=True)

    def __init__(self, statement: Any, names: tuple[str, ...]):
        if isinstance(statement, Mapping):
            if unknown := [name for name in statement if name not in names]:
                raise InputError(f"The prior names {unknown[0]!r}, which is not a parameter.")
            self.factors = tuple(statement.values())
            self.positions = tuple((names.index(name),) for name in statement)
        else:
            self.factors, self.positions = (statement,), (tuple(range(len(names))),)
        for factor, positions in zip(self.factors, self.positions, strict=True):
            if not isinstance(factor, distributions.Distribution):
                raise InputError(f"A prior must be a NumPyro distribution, not {factor!r}.")
            if factor.shape() not in ((), (len(positions),)):
                raise InputError(
                    f"A prior of shape {factor.shape()} cannot cover {len(positions)} parameter(s)."
                )

    def covers(self, size: int) -> np.ndarray:
        return np.isin(np.arange(size), [i for positions in self.positions for i in positions])

    def log_density(self, vector: Float[Array, " d"]) -> Float[Array, ""]:
        total = jnp.zeros(())
        for factor, positions in zip(self.factors, self.positions, strict=True):
            values = vector[np.array(positions)]
            # Traced, NumPyro does not check the support, and `Uniform` is finite outside it.
            support: Any = factor.support
            values = values.round().astype(int) if support.is_discrete else values
            inside = support(values)
            safe = jnp.where(inside, values, support.feasible_like(values))
            total += jnp.where(inside.all(), factor.log_prob(safe).sum(), -jnp.inf)
        return total


def prior_to_json(prior: Any) -> dict[str, Any]:
    if isinstance(prior, Mapping):
        return {"each": {name: prior_to_json(factor) for name, factor in prior.items()}}
    if isinstance(prior, distributions.Independent):
        return prior_to_json(prior.base_dist)
    family = type(prior).__name__
    if family not in SAVED or type(prior) is not getattr(distributions, family):
        raise InputError(
            f"A {family} prior cannot be saved. Pass it to design(space=...) instead, "
            f"or use one of {', '.join(SAVED)}."
        )
    names = ("loc", "scale_tril") if family == "MultivariateNormal" else prior.arg_constraints
    return {
        "family": family,
        "arguments": {n: np.asarray(getattr(prior, n)).tolist() for n in names},
    }


def prior_from_json(saved: dict[str, Any]) -> Any:
    if "each" in saved:
        return {name: prior_from_json(factor) for name, factor in saved["each"].items()}
    family = getattr(distributions, SAVED[SAVED.index(saved["family"])])
    return family(**{name: jnp.asarray(value) for name, value in saved["arguments"].items()})
