"""`fit`: train a model of each response, and measure how their errors go together."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from guidejax.errors import InputError
from guidejax.model.evidence import Evidence
from guidejax.model.fitting.training import ResponseTraining, train_response
from guidejax.model.forecasters import Fitted
from guidejax.model.learnable import require_learnable
from guidejax.model.model import Model
from guidejax.problem.dataset import Dataset
from guidejax.surrogates.base import Surrogate

MAX_KEPT_VALUES = 1_000_000  # Of the runs, for reports. More would only swell the file.


class Training(NamedTuple):
    """A model, and what a refit to further runs goes on from."""

    model: Model
    responses: tuple[ResponseTraining, ...]

    @property
    def notes(self) -> list[str]:
        """The runs that were set aside, in sentences."""
        return [
            f"{part.model.response.name}: {note}" if self.model.named else note
            for part in self.responses
            for note in part.prepared.notes
        ]

    def with_failures(self, data: Dataset) -> Training:
        """The same, for the same runs with further failed ones, which needs no refit."""
        parts = tuple(part.with_failures(data) for part in self.responses)
        return Training(replace(self.model, responses=tuple(part.model for part in parts)), parts)


def fit(data: Dataset, surrogate: Surrogate | None = None, *, seed: int = 0) -> Model:
    """Learn design → responses, with probabilities calibrated on held-out runs.

    Without a `surrogate`, `NeuralField()`, `MLP()` and `GP()` are all tried for each response, and
    the best one or a blend is kept. `model.validation` says which, and how well it does.
    """
    training = train(data, surrogate, seed)
    for note in training.notes:
        warnings.warn(note, stacklevel=2)
    return training.model


def train(
    data: Dataset, surrogate: Surrogate | None, seed: int, previous: Training | None = None
) -> Training:
    """`fit`, from a warm start if `previous` had the same settings and the first of these runs."""
    _require_arguments(data, surrogate)
    names, parts = data.layout.names, []
    for name in names:  # A response that cannot be learnt is refused before any is trained.
        with _about(name, data):
            require_learnable(data.only(name))
    for index, name in enumerate(names):
        with _about(name, data):
            earlier = previous.responses[index] if previous else None
            parts.append(train_response(data, name, surrogate, seed, earlier))
    return Training(_assemble(data, parts, seed), tuple(parts))


def _assemble(data: Dataset, parts: list[ResponseTraining], seed: int) -> Model:
    """One model of all the responses, with their held-out runs and a sample of all the runs."""
    evidence = Evidence.of(data.space.offsets(data.designs), [part.held for part in parts])
    calibrations = [cast(Fitted, part.model.forecaster).calibration for part in parts]
    coupling = evidence.coupling(calibrations) if len(parts) > 1 else None
    is_outlier = np.isin(
        np.arange(len(data)), np.concatenate([part.outlier_rows for part in parts])
    )
    sound = data.with_failed(is_outlier) if is_outlier.any() else data
    order = np.random.default_rng(seed).permutation(len(sound))
    kept = sound[np.sort(order[: max(MAX_KEPT_VALUES // data.layout.size, 1)])]
    responses = tuple(part.model for part in parts)
    return Model(data.space, responses, data.layout.named, kept, evidence, coupling)


@contextmanager
def _about(name: str, data: Dataset) -> Iterator[None]:
    """Put the response's name before any error, if the responses have names."""
    try:
        yield
    except InputError as error:
        if not data.layout.named:
            raise
        raise InputError(f"Response {name!r}: {error}") from None


def _require_arguments(data: object, surrogate: object) -> None:
    if not isinstance(data, Dataset):
        raise InputError(
            f"The runs must be a Dataset, such as read_dataset's, not {type(data).__name__}."
        )
    if not isinstance(surrogate, Surrogate | None):
        raise InputError(f"surrogate must be an instance, such as MLP(), not {surrogate!r}.")
