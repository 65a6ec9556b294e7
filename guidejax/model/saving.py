"""A model as a `.gjx` file."""

import importlib
import json
import pkgutil
from typing import Any

import numpy as np

from guidejax import surrogates
from guidejax.errors import InputError
from guidejax.model.forecasters import FromFunction
from guidejax.model.response import ResponseModel
from guidejax.problem.chart import Encoder
from guidejax.problem.dataset import Dataset
from guidejax.problem.domain import Inferred
from guidejax.problem.parameters import Categorical, Integer, Real
from guidejax.problem.responses import UNNAMED, Layout, Response
from guidejax.problem.space import Space
from guidejax.storage.archive import read_archive, write_archive
from guidejax.storage.files import FilePath
from guidejax.storage.trees import flatten, stored_as, unflatten
lazy from guidejax.problem.prior import prior_from_json, prior_to_json

KIND = "guidejax model"
VERSION = 3
# These import Flax or Optax, which takes longer than a load.
SLOW_IMPORTS = "lstm", "networks", "training", "weights"

# These lie beside `storage` in the layers, and so cannot register themselves.
for _class in (Real, Integer, Categorical, Inferred, Encoder, Response):
    stored_as(_class.__name__.lower())(_class)


def write_model(path: FilePath, fields: dict[str, Any]) -> None:
    """Write the fields of a `Model`. Its space and its runs go as what rebuilds them."""
    if isinstance(fields["responses"][0].forecaster, FromFunction):
        raise InputError("A model made from a function cannot be saved: a file holds no code.")
    space, runs = fields["space"], fields["runs"]
    content = fields | {
        "space": (space.parameters, space.constraints, space.inferred),
        "runs": runs and (space.vectors(runs.designs), runs.values, runs.groups),
        "failed": runs and space.vectors(runs.failed),
    }
    arrays: dict[str, np.ndarray] = {}
    saved = {"model": flatten(content, arrays), "prior": None}
    if space.prior is not None:
        saved["prior"] = prior_to_json(space.prior)
    write_archive(path, KIND, VERSION, saved, arrays)


def read_model(path: FilePath) -> dict[str, Any]:
    """The fields of the model in a file of any format so far."""
    with read_archive(path, KIND, VERSION) as (saved, arrays):
        _import_surrogates(saved["model"])
        fields = unflatten(_upgraded(saved["model"]), arrays)
        fields = fields if "responses" in fields else _from_one_curve(fields)
        space = _space(fields["space"], saved["prior"])
        for model in fields["responses"]:
            # Arrays that do not fit together are found now, by their shapes alone.
            shapes = model.forecast_shapes.mean, model.centre.shape, model.scale.shape
            if any(shape != model.response.places.shape for shape in shapes):
                raise ValueError("its arrays differ in length")
            if model.forecaster.parameter_count != len(space.names):
                raise ValueError("its parameters differ in number")
        layout = Layout(tuple(model.response for model in fields["responses"]), fields["named"])
        runs = _runs(space, layout, fields["runs"], fields.pop("failed"))
        return fields | {"space": space, "runs": runs}


def _import_surrogates(saved: Any) -> None:
    """Each module registers its own classes. A slow one is imported only if the tree names it."""
    text = json.dumps(saved)
    for module in pkgutil.iter_modules(surrogates.__path__):
        if module.name not in SLOW_IMPORTS or f'"class": "{module.name}"' in text:
            importlib.import_module(f"{surrogates.__name__}.{module.name}")


def _space(parts: tuple[Any, ...], prior: Any) -> Space:
    parameters, constraints, inferred = parts
    if prior is not None:
        prior = prior_from_json(prior)
    return Space(parameters, constraints, prior).replace(inferred=inferred)


def _runs(space: Space, layout: Layout, runs: Any, failed: Any) -> Dataset | None:
    if runs is None:
        return None
    vectors, values, groups = runs
    failed = None if failed is None else space.frame(failed)
    # A kept part of the runs may lack a response altogether, which a user's runs must not.
    blank = np.zeros((len(values), 1))
    data = Dataset(space.frame(vectors), blank, space=space, groups=groups, failed=failed)
    return data.replace(layout=layout, values=values.reshape(len(data), layout.size))


def _from_one_curve(old: dict[str, Any]) -> dict[str, Any]:
    """Formats 1 and 2 hold one curve and no held-out runs. Format 1 has no failed runs either."""
    response = Response(UNNAMED, old["grid"], old.get("reordered", False))
    parts = old["forecaster"], old["centre"], old["scale"], old.get("knee"), old["validation"]
    fields = {name: old.get(name) for name in ("space", "runs", "failed")}
    return fields | {"responses": (ResponseModel(response, *parts),), "named": False}


def _upgraded(saved: Any) -> Any:
    """A saved tree with what format 1 left unsaid. Other new fields default to its meaning."""
    if isinstance(saved, list):
        return list(map(_upgraded, saved))
    if not isinstance(saved, dict):
        return saved
    if saved.get("class") == "lstm settings":
        return saved | {"fields": {"gain": False} | saved["fields"]}
    return {name: _upgraded(value) for name, value in saved.items()}
