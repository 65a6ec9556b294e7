"""Runs in a NumPy `.npz` archive."""

from pathlib import Path

import numpy as np

from guidejax.errors import InputError
from guidejax.problem.columns import as_frame
from guidejax.readers.curves import read_curve
from guidejax.readers.layout import Runs
from guidejax.readers.limits import require_small_file
from guidejax.readers.messages import listed
from guidejax.readers.sheets import DAMAGE
from guidejax.readers.table import Table

KEYS = {
    "designs": ("designs", "parameters", "params", "inputs", "x", "x_train"),
    "responses": ("responses", "curves", "outputs", "y", "y_train"),
    "grid": ("grid", "x", "strain", "wavelength", "frequency", "time"),
    "names": ("names", "parameter_names", "columns"),
}


def read_arrays(path: Path, branch: str | None) -> Runs:
    """The designs and their curves. Pickled objects are never loaded."""
    try:
        require_small_file(path)
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            unused, arrays = list(archive.files), {}
            for role, names in KEYS.items():
                # Of X and x, the capital is the matrix of designs.
                keys = [key for name in names for key in sorted(unused) if key.lower() == name]
                if keys:
                    arrays[role] = np.asarray(archive[keys[0]])
                    unused.remove(keys[0])
            if not {"designs", "responses"} <= set(arrays):
                raise InputError(
                    f"{path} holds {listed(archive.files) or 'nothing'}. It needs designs and "
                    "responses, or X and y, or X_train and y_train."
                )
        runs = _runs(path, branch, arrays)
        if unused:
            runs.table.notes.append(f"Left out the arrays {listed(unused)}.")
        return runs
    except InputError:
        raise
    except (*DAMAGE, OSError, MemoryError) as error:
        raise InputError(f"{path} is not an archive of plain arrays ({error}).") from error


def _runs(path: Path, branch: str | None, arrays: dict[str, np.ndarray]) -> Runs:
    designs, responses, grid = arrays["designs"], arrays["responses"], arrays.get("grid")
    if responses.ndim == 3 and responses.shape[2] == 1:
        responses = responses[..., 0]
    if responses.ndim != 2 or not responses.size or designs.shape[:1] != responses.shape[:1]:
        raise InputError(
            f"{path}: the designs have shape {designs.shape} and the responses {responses.shape}, "
            "but they must be (runs, parameters) and (runs, points)."
        )
    if designs.ndim == 3:  # GUIDe's layout repeats the design at each point, with strain last.
        repeated, grid = designs[..., :-1], designs[..., -1]
        if not np.allclose(repeated, repeated[:, :1], atol=0, equal_nan=True):
            raise InputError(f"{path}: only the designs' last column, x, may change along a curve.")
        designs = repeated[:, 0]
    grid = np.arange(responses.shape[1]) if grid is None else grid
    if grid.shape not in (responses.shape, responses.shape[1:]):
        raise InputError(f"{path}: the grid has shape {grid.shape}; the curves, {responses.shape}.")
    if any(np.iscomplexobj(array) for array in (designs, responses, grid)):
        raise InputError(f"{path} holds complex numbers. Save their magnitude or real part.")
    labels = tuple(arrays["names"].astype(str).tolist()) if "names" in arrays else None
    frame = as_frame(designs.reshape(len(designs), -1), labels)
    kind = float if designs.dtype.kind in "iuf" else str  # Beside labels, NumPy makes numbers text.
    table = Table.of(path, {name: frame[name].to_numpy(kind) for name in frame}, "index")
    responses, grid = responses.astype(float), grid.astype(float)
    if grid.ndim == 1 and (np.diff(grid) > 0).all():
        curves = [(grid, curve) for curve in responses]
    else:
        pairs = enumerate(zip(np.broadcast_to(grid, responses.shape), responses, strict=True))
        curves = [read_curve(x, y, branch, f"{path}, run {run}") for run, (x, y) in pairs]
    return Runs(table, [], "", curves, known_parameters=list(table.columns))
