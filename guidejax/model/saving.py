"""A model as a `.gjx` file."""

import importlib
import pkgutil
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from guidejax import surrogates
from guidejax.errors import InputError
from guidejax.model.forecasters import Stated
from guidejax.model.model import Model
from guidejax.problem.chart import Encoder
from guidejax.problem.dataset import Dataset
from guidejax.problem.domain import Inferred
from guidejax.problem.parameters import Categorical, Integer, Real
from guidejax.problem.space import Space
from guidejax.storage.archive import read_archive, write_archive
from guidejax.storage.files import FilePath
from guidejax.storage.trees import flatten, stored_as, unflatten

KIND = "guidejax model"
VERSION = 2

for _class in (Real, Integer, Categorical, Inferred, Encoder):
    stored_as(_class.__name__.lower())(_class)


def save(model: Model, path: FilePath) -> None:
    if isinstance(model.forecaster, Stated):
        raise InputError("A model made from a function cannot be saved: a file holds no code.")
    space, runs = model.space, model.runs
    content: dict[str, Any] = vars(model) | {
        "space": (space.parameters, space.constraints, space.inferred),
        "runs": runs and (space.vectors(runs.designs), runs.responses, runs.groups),
        "failed": runs and space.vectors(runs.failed),
    }
    arrays: dict[str, np.ndarray] = {}
    saved = {"model": flatten(content, arrays), "prior": None}
    if space.prior is not None:
        from guidejax.problem.prior import prior_to_json

        saved["prior"] = prior_to_json(space.prior)
    write_archive(path, KIND, VERSION, saved, arrays)


def load(path: FilePath) -> Model:
    """Read a model that `model.save` wrote."""
    for module in pkgutil.iter_modules(surrogates.__path__):  # Each registers its own classes.
        importlib.import_module(f"{surrogates.__name__}.{module.name}")
    with read_archive(path, KIND, VERSION) as (saved, arrays):
        content, prior = unflatten(_upgraded(saved["model"]), arrays), None
        if saved["prior"] is not None:
            from guidejax.problem.prior import prior_from_json

            prior = prior_from_json(saved["prior"])
        parameters, constraints, inferred = content["space"]
        space = Space(parameters, constraints, prior).replace(inferred=inferred)
        runs, failed = None, content.pop("failed", None)  # Format 1 kept no failed runs.
        if content["runs"] is not None:
            vectors, responses, groups = content["runs"]
            designs = space.frame(vectors)
            failed = None if failed is None else space.frame(failed)
            runs = Dataset(
                designs, responses, content["grid"], space=space, groups=groups, failed=failed
            )
        model = Model(**content | {"space": space, "runs": runs})
        # Arrays that do not fit together are found now, by their shapes alone.
        forecast = eqx.filter_eval_shape(model.forecaster, jnp.zeros(len(space.names)))
        if len({forecast.mean.shape, model.grid.shape, model.centre.shape, model.scale.shape}) > 1:
            raise ValueError("its arrays differ in length")
        return model


def _upgraded(saved: Any) -> Any:
    """A saved tree with what format 1 left unsaid. Other new fields default to its meaning."""
    if isinstance(saved, list):
        return list(map(_upgraded, saved))
    if not isinstance(saved, dict):
        return saved
    if saved.get("class") == "lstm settings":
        return saved | {"fields": {"gain": False} | saved["fields"]}
    return {name: _upgraded(value) for name, value in saved.items()}
