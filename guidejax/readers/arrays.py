"""Runs in a NumPy `.npz` archive."""

from pathlib import Path

import numpy as np

from guidejax.problem.columns import as_frame
from guidejax.readers.curves import read_curve
from guidejax.readers.forms import Curves, RunOptions, Runs
from guidejax.readers.limits import require_small_file
from guidejax.readers.messages import listed, refusal
from guidejax.readers.table import Table, as_series
from guidejax.storage.inputs import reading

# The names that each array may have, in any letter case.
DESIGNS = ("designs", "parameters", "params", "inputs", "x", "x_train")
RESPONSES = ("responses", "curves", "outputs", "y", "y_train")
GRID = ("grid", "x", "strain", "wavelength", "frequency", "time")
NAMES = ("names", "parameter_names", "columns")


def read_arrays(path: Path, options: RunOptions) -> Runs:
    """The designs and their responses. Pickled objects are never loaded."""
    with reading(path, "an archive of plain arrays", MemoryError):
        require_small_file(path)
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return _runs(path, archive, options)


def _runs(path: Path, archive: np.lib.npyio.NpzFile, options: RunOptions) -> Runs:
    unused = sorted(archive.files)  # Of X and x, the capital is the matrix of designs.

    def take(*names: str) -> np.ndarray | None:
        """The first array not yet used that has one of these names."""
        for key in (key for name in names for key in unused if key.lower() == name.lower()):
            unused.remove(key)
            if np.iscomplexobj(array := np.asarray(archive[key])):
                raise refusal(f"{path}: {key} is complex. Save its magnitude or real part.")
            return array
        return None

    designs = take(*DESIGNS)
    responses = [take(*RESPONSES) if y is None else take(str(y)) for y in options.outputs]
    if designs is None or all(values is None for values in responses):
        raise refusal(
            f"{path} holds {listed(archive.files) or 'nothing'}. It needs designs and responses, X "
            "and y, X_train and y_train, or designs and the arrays in --outputs."
        )
    grid, names = take(*GRID), take(*NAMES)
    if designs.ndim == 3:  # GUIDe's layout repeats the design at each point, with strain last.
        if not np.allclose(designs[..., :-1], designs[:, :1, :-1], atol=0, equal_nan=True):
            raise refusal(f"{path}: only the designs' last column, x, may change along a curve.")
        designs, grid = designs[:, 0, :-1], designs[..., -1]
    table, curves = _as_table(path, designs, names), []
    for name, values in zip(options.outputs, responses, strict=True):
        own_grid = take(f"{name}_grid")
        x = grid if own_grid is None else own_grid
        curves.append(None if values is None else _curves(table, x, values, options.branch))
    if unused:
        table.notes.append(f"Left out the arrays {listed(unused)}.")
    return Runs(table, [], curves, parameters=list(table.columns))


def _as_table(path: Path, designs: np.ndarray, names: np.ndarray | None) -> Table:
    columns = None if names is None else tuple(names.astype(str).tolist())
    frame = as_frame(designs.reshape(len(designs), -1), columns)
    kind = float if designs.dtype.kind in "iuf" else str  # Beside labels, NumPy makes numbers text.
    series = [as_series(name, frame[name].to_numpy(kind)) for name in frame]
    return Table(str(path), np.arange(len(frame)), row_word="index").extended(series)


def _curves(table: Table, x: np.ndarray | None, values: np.ndarray, branch: str | None) -> Curves:
    if values.shape[:1] != (len(table),) or values.shape[2:] not in ((), (1,)) or not values.size:
        raise table.error(
            f"the designs have shape {len(table), len(table.names)} and a response {values.shape}, "
            "but they must be (runs, parameters) and (runs, points) or (runs,)."
        )
    ys = values.reshape(len(table), -1).astype(float)
    x = (np.arange(ys.shape[1]) if x is None or values.ndim == 1 else x).astype(float)
    if x.shape not in (ys.shape, ys.shape[1:]):
        raise table.error(f"the grid has shape {x.shape}, and the curves {ys.shape}.")
    if x.ndim == 1 and (np.diff(x) > 0).all():
        return Curves([(x, y) for y in ys])
    pairs = enumerate(zip(np.broadcast_to(x, ys.shape), ys, strict=True))
    return Curves([read_curve(*pair, branch, f"{table.source}, run {run}") for run, pair in pairs])
