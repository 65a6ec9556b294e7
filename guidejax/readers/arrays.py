"""Runs in a NumPy `.npz` archive."""

from pathlib import Path

import numpy as np
import pandas as pd

from guidejax.errors import InputError
from guidejax.problem.columns import as_frame
from guidejax.readers.curves import Curve, read_curve
from guidejax.readers.limits import require_small_file
from guidejax.readers.messages import listed
from guidejax.readers.sheets import DAMAGE

KEYS = {
    "designs": ("designs", "parameters", "params", "inputs", "x", "x_train"),
    "responses": ("responses", "curves", "outputs", "y", "y_train"),
    "grid": ("grid", "x", "strain", "wavelength", "frequency", "time"),
    "names": ("names", "parameter_names", "columns"),
}


def read_arrays(
    path: Path, branch: str | None, notes: list[str]
) -> tuple[pd.DataFrame, list[Curve]]:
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
        if unused:
            notes.append(f"Left out the arrays {listed(unused)}.")
        return _runs(path, branch, **arrays)
    except InputError:
        raise
    except (*DAMAGE, OSError, MemoryError) as error:
        raise InputError(f"{path} is not an archive of plain arrays ({error}).") from error


def _runs(
    path: Path,
    branch: str | None,
    designs: np.ndarray,
    responses: np.ndarray,
    grid: np.ndarray | None = None,
    names: np.ndarray | None = None,
) -> tuple[pd.DataFrame, list[Curve]]:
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
    labels = None if names is None else tuple(names.astype(str).tolist())
    frame = as_frame(designs.reshape(len(designs), -1), labels)
    for name, column in frame.select_dtypes(exclude=["number", "bool"]).items():
        numbers = pd.to_numeric(column, errors="coerce")  # Beside labels, NumPy makes numbers text.
        frame[name] = numbers if numbers.notna().mean() > 0.5 else column
    responses, grid = responses.astype(float), grid.astype(float)
    if grid.ndim == 1 and (np.diff(grid) > 0).all():
        curves = [(grid, curve) for curve in responses]
    else:
        pairs = enumerate(zip(np.broadcast_to(grid, responses.shape), responses, strict=True))
        curves = [read_curve(x, y, branch, f"{path}, run {run}") for run, (x, y) in pairs]
    return frame.replace([np.inf, -np.inf], np.nan), curves
