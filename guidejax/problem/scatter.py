"""How a parameter of a made part differs from its drawing."""

from dataclasses import dataclass
from numbers import Real as Number
from typing import Any

import numpy as np
from jaxtyping import Float
lazy import jax

from guidejax.errors import InputError

SAMPLES = 2**16  # Of a distribution, from which its quantiles are read.


@dataclass(frozen=True, eq=False)
class Deviation:
    """A deviation's values in rising order, at evenly spaced quantiles from 0 to 1."""

    values: Float[np.ndarray, " m"]
    is_share: bool
    text: str

    def quantiles(self, shares: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n"]:
        return np.interp(shares, np.linspace(0, 1, len(self.values)), self.values)

    def __str__(self) -> str:
        return self.text


def read_deviation(statement: Any) -> Deviation:
    if isinstance(statement, Deviation):
        return statement
    if hasattr(statement, "log_prob"):
        return _sampled(statement)
    is_share = isinstance(statement, str) and statement.strip().endswith("%")
    try:
        if isinstance(statement, bool) or not isinstance(statement, str | Number):
            raise ValueError
        size = float(str(statement).strip().removeprefix("±").removesuffix("%"))
    except ValueError:
        raise InputError(
            f"{statement!r} is not a number, a share such as '2%', or a NumPyro distribution."
        ) from None
    if not 0 <= size < (100 if is_share else np.inf):
        raise InputError(f"A ± range must be 0 or more, and a share under 100%, not {statement}.")
    half = size / 100 if is_share else size
    return Deviation(np.array([-half, half]), is_share, f"±{size:g}%" if is_share else f"±{size:g}")


def _sampled(distribution: Any) -> Deviation:
    if distribution.shape() != ():
        raise InputError(f"The distribution has shape {distribution.shape()}, and must be scalar.")
    values = np.sort(np.asarray(distribution.sample(jax.random.key(0), (SAMPLES,)), float))
    if not np.isfinite(values).all():
        raise InputError("The distribution gives values that are not finite.")
    text = f"a {type(distribution).__name__} deviation, with a spread of {values.std():.2g}"
    return Deviation(values, False, text)
