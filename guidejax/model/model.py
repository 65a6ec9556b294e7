"""A model: design → the distribution of its responses, in the user's units."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Array, Float

from guidejax.errors import InputError
from guidejax.model.evidence import Evidence
from guidejax.model.functions import function_responses
from guidejax.model.response import Prediction, ResponseModel
from guidejax.model.saving import read_model, write_model
from guidejax.model.validation import Validations
from guidejax.problem.dataset import Dataset
from guidejax.problem.responses import Layout
from guidejax.problem.space import Space
from guidejax.storage.files import FilePath


@dataclass(frozen=True, eq=False)
class Model:
    """What `fit` returns.

    Attributes:
        space: Where the model's designs lie.
        responses: The model of each response.
        named: Whether the responses have names. If not, there is one curve.
        runs: The runs that it learned from, or a million values of them, for reports.
        evidence: Its held-out runs, by which derived quantities are calibrated.
        coupling: How the responses' errors go together: the correlation of the random weights on
            the first m rows of each one's covariance factor.
    """

    space: Space
    responses: tuple[ResponseModel, ...] = field(repr=False)
    named: bool = field(repr=False)
    runs: Dataset | None = None
    evidence: Evidence | None = field(default=None, repr=False)
    coupling: Float[np.ndarray, "r m r m"] | None = field(default=None, repr=False)

    @classmethod
    def from_function(cls, fn: Callable[[Array], Any], space: Space, grid: Any = None) -> Model:
        """Wrap a JAX function from a vector of parameters to a curve's mean and covariance.

        A label arrives as its index. The covariance is taken at its word, without calibration.
        For named responses the mean is a mapping, and the covariance is a mapping too, or else one
        matrix for all of them side by side.
        """
        layout, responses, coupling = function_responses(fn, space, grid)
        return cls(space, responses, layout.named, coupling=coupling)

    @property
    def layout(self) -> Layout:
        return Layout(tuple(each.response for each in self.responses), self.named)

    @property
    def grid(self) -> Any:
        """Where the curves' points lie; for named responses, a mapping."""
        return self.layout.grid

    @property
    def validation(self) -> Any:
        """The held-out figures; for named responses, a mapping. A function has none."""
        found = {e.response.name: e.validation for e in self.responses if e.validation is not None}
        return Validations(found) if found and self.named else self.responses[0].validation

    def predict(self, designs: Any) -> Any:
        """The `Prediction` for a DataFrame of designs, matched by name, or for an `(n, d)` array.

        For named responses it is a dict of them.
        """
        predictions = self.predictions(designs)
        return predictions if self.named else predictions.popitem()[1]

    def predictions(self, designs: Any) -> dict[str, Prediction]:
        """The same, always by name."""
        offsets = self.offsets(designs)
        return {each.response.name: Prediction(each, offsets) for each in self.responses}

    def predicted_values(self, designs: Any) -> Float[np.ndarray, "n size"]:
        """The predicted responses side by side, as `layout` says."""
        return np.column_stack([each.mean for each in self.predictions(designs).values()])

    def offsets(self, designs: Any) -> Float[np.ndarray, "n d"]:
        """Designs as the forecasters take them."""
        return self.space.offsets(designs)

    def save(self, path: FilePath) -> None:
        """Write one `.gjx` file, atomically."""
        write_model(path, vars(self))


def load(path: FilePath) -> Model:
    """Read a model that `model.save` wrote."""
    return Model(**read_model(path))


def require_model(model: object) -> None:
    if not isinstance(model, Model):
        raise InputError(
            f"The model must come from fit or load, and not be a {type(model).__name__}."
        )
