"""The probability that designs meet a target."""

from typing import Any

import numpy as np
from jaxtyping import Float

from guidejax.errors import InputError
from guidejax.model.model import Model
from guidejax.problem.target import Target


def probability(model: Model, target: Target, designs: Any) -> Float[np.ndarray, " n"]:
    """For each design, inside the model's space or not, the number that `design` reports."""
    require_model(model)
    return model.probability(model.limits(target), model.offsets(designs))


def require_model(model: object) -> None:
    if not isinstance(model, Model):
        raise InputError(
            f"The model must come from fit or load, and not be a {type(model).__name__}."
        )
