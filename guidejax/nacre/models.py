"""The shipped models, and how they are made."""

from functools import cache
from importlib.resources import as_file, files
from pathlib import Path

from guidejax.errors import InputError
from guidejax.model.fitting import fit
from guidejax.model.model import Model, load
from guidejax.nacre.simulation import dataset
from guidejax.storage.files import FilePath
from guidejax.surrogates.lstm import LSTM
from guidejax.surrogates.mlp import MLP

RUNS = 1669  # As in the paper. The calibration runs are among them.
SURROGATES = {"mlp": MLP(), "lstm": LSTM()}
DEFAULT = "mlp"


def model(kind: str | None = None) -> Model:
    """A calibrated model of the simulator: `"mlp"`, the default, or `"lstm"`."""
    kind = DEFAULT if kind is None else kind
    if kind not in SURROGATES:
        raise InputError(f"The shipped models are {' and '.join(SURROGATES)}, not {kind!r}.")
    return _shipped(kind)


def rebuild(folder: FilePath) -> dict[str, Model]:
    """Simulate the runs, then fit both models and save them as `mlp.gjx` and `lstm.gjx`."""
    runs, models = dataset(RUNS), {}
    for kind, surrogate in SURROGATES.items():
        models[kind] = fit(runs, surrogate)
        models[kind].save(Path(folder) / f"{kind}.gjx")
    return models


@cache
def _shipped(kind: str) -> Model:
    with as_file(files("guidejax.nacre") / "weights" / f"{kind}.gjx") as path:
        return load(path)
