"""The columns that set a target's band: its tolerances, or its lower and upper bounds."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Float

from guidejax.readers.cells import is_unit
from guidejax.readers.messages import warn
from guidejax.readers.table import Table, plain_name

TOLERANCE = r"(.* )?(tol|tolerance|toleranz|±)( .*)?"
BOUND = re.compile(
    r"\b(?P<lower>lower|y?min|minimum|lb|lsl|at least|^(y ?)?low?(?=$| limit| bound))\b"
    r"|\b(?P<upper>upper|y?max|maximum|ub|usl|at most|^(y ?)?hi(gh)?(?=$| limit| bound))\b"
)


def tolerance_column(table: Table, taken: list[int], tolerance: Any) -> int | None:
    """The column of tolerances, if there is one. An argument overrides it, with a warning."""
    signed = [column for column in table.columns if table.names[column].startswith("+/-")]
    if not (found := sorted({*table.named(TOLERANCE), *signed} - {*taken})):
        return None
    if tolerance is not None:
        warn_overridden(table, found)
    return _only(table, found)


def read_tolerances(table: Table, column: int) -> Float[np.ndarray, " m"]:
    """In the units of y. A blank is infinite, which frees its point."""
    in_per_cent = [c for c in table.columns if "%" in table.title(c)]
    if "%" in "".join(table.text(column)) or in_per_cent == [column]:
        raise table.error(
            f"{table.shown([column])} is in per cent, which could be of each point or of the peak. "
            "Write it in the units of y, or give --tolerance."
        )
    return np.nan_to_num(table.numbers(column), nan=np.inf, posinf=np.inf)


def bound_columns(table: Table, taken: list[int | None], has_tolerance: bool) -> dict[str, int]:
    """The columns of the `lower` and `upper` bounds. `max stress` alone may as well be a curve."""
    # What each name says besides: `F_min` and `F` both give `f`.
    rests = [" ".join(BOUND.sub("", plain_name(name)).split()) for name in table.names]
    uses, found = Counter(rests), dict[str, list[int]]()
    for column, name in enumerate(table.names):
        if column in taken or not (word := BOUND.search(plain_name(name))):
            continue
        is_bare = re.search(r"^y?$|\b(limit|bound|spec)", rests[column])
        has_only_unit = word.start() == 0 and is_unit(name[word.end() + 1 :])
        if is_bare or has_only_unit or uses[rests[column]] > 1:
            found.setdefault(str(word.lastgroup), []).append(column)
        elif not has_tolerance:
            raise table.error(
                f"{table.shown([column])} could be a bound or a curve. Head a bound `lower` or "
                "`upper`; for a curve, give --tolerance."
            )
    return {side: c[0] if has_tolerance else _only(table, c) for side, c in found.items()}


def warn_overridden(table: Table, columns: Iterable[int]) -> None:
    warn(table.notes, f"{table.source}: the tolerance overrides {table.shown(columns)}.")


def _only(table: Table, found: list[int]) -> int:
    if len(found) > 1:
        raise table.error(f"{table.shown(found)} could each set the band. Keep or rename one.")
    return found[0]
