"""Users' tables of designs, to numbers and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.errors import InputError
from guidejax.problem.parameters import Categorical, Integer, Parameter, is_log

LISTED_COLUMNS = 12  # In a message.


def as_frame(designs: Any, names: tuple[str, ...] | None = None) -> pd.DataFrame:
    """Any form of designs as a table with distinct text names. Arrays take `names`, or x1, x2..."""
    if isinstance(designs, pd.Series):
        designs = designs.to_frame().T
    try:
        if isinstance(designs, Mapping):
            designs = pd.DataFrame({name: np.atleast_1d(v) for name, v in designs.items()})
        elif isinstance(designs, list) and designs and isinstance(designs[0], Mapping):
            designs = pd.DataFrame(designs)
    except ValueError as error:
        raise InputError(f"The designs do not make a table ({error}).") from None
    if not isinstance(designs, pd.DataFrame):
        array = np.asarray(designs) if hasattr(designs, "shape") else np.array(designs, object)
        if array.ndim == 1 and names:
            array = array[:, None] if len(names) == 1 else array[None]
        if array.ndim != 2 or (names and array.shape[1] != len(names)):
            wanted = f"(n, {len(names)}), for {', '.join(names)}" if names else "(runs, parameters)"
            raise InputError(f"The designs have shape {array.shape}, but must be {wanted}.")
        designs = pd.DataFrame(array, columns=names or [f"x{i + 1}" for i in range(array.shape[1])])
    designs = designs.rename(columns=str).reset_index(drop=True).infer_objects()
    if designs.columns.has_duplicates:
        name = designs.columns[designs.columns.duplicated()][0]
        raise InputError(f"The designs have more than one column named {name!r}.")
    return designs


def with_columns(designs: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    """Designs with further columns. A parameter keeps its name, and the newcomer gains a `_`."""
    table = designs.copy()
    for name, values in columns.items():
        while name in table:
            name += "_"
        table[name] = values
    return table


def _spelling(text: Any) -> str:
    return str(text).strip().casefold()


def match(name: str, columns: pd.Index) -> str:
    """The column of this name, or the only one that differs from it just in case and in spaces."""
    alike = [name] if name in columns else [c for c in columns if _spelling(c) == _spelling(name)]
    if len(alike) != 1:
        shown = ", ".join(columns[:LISTED_COLUMNS]) + (
            ", ..." if len(columns) > LISTED_COLUMNS else ""
        )
        raise InputError(f"The designs have no column of that name, only {shown}.")
    return alike[0]


def read_numbers(column: pd.Series, kind: Parameter) -> Float[np.ndarray, " n"]:
    """Numbers, or the indices of labels, with NaN for a cell that is not of this kind."""
    if isinstance(kind, Categorical):
        exact = {str(label): index for index, label in enumerate(kind.labels)}
        loose = {_spelling(label): index for label, index in exact.items()}
        codes = [exact.get(str(cell), loose.get(_spelling(cell), np.nan)) for cell in column]
        return np.array(codes, float)
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    return np.where(np.isinf(values) | (is_log(kind) & (values <= 0)), np.nan, values)


def to_numbers(column: pd.Series, kind: Parameter) -> Float[np.ndarray, " n"]:
    """`read_numbers`, where a cell that is not of this kind is an error."""
    values = read_numbers(column, kind)
    if (bad := np.isnan(values)).any():
        wanted = "a number above 0" if is_log(kind) else "a finite number"
        wanted = f"one of {list(kind.labels)}" if isinstance(kind, Categorical) else wanted
        row = bad.argmax()
        cell = "NaN" if pd.isna(column.iloc[row]) else repr(str(column.iloc[row]))
        raise InputError(f"Row {row} (counting from 0) holds {cell}, which is not {wanted}.")
    return values


def to_column(values: Float[np.ndarray, " n"], kind: Parameter) -> np.ndarray:
    """The inverse of `to_numbers`."""
    if isinstance(kind, Categorical):
        return np.array(kind.labels, object)[values.round().astype(int)]
    if isinstance(kind, Integer) and (values == values.round()).all():
        return values.astype(int)
    # A choice or a bound comes back to the last digit, whatever origin was taken from it.
    rounding = 0 if kind.log else 4e-16 * abs(np.array(kind.pieces)).max()
    for end in np.unique(kind.pieces):
        values = np.where(abs(values - end) <= rounding, end, values)
    return values
