"""Which columns of a table of runs are parameters, and which runs belong together."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from guidejax.errors import InputError
from guidejax.problem.columns import match
from guidejax.problem.parameters import Categorical, is_discrete
from guidejax.problem.replicates import components, replicate_groups
from guidejax.problem.result_columns import find_results
from guidejax.problem.space import Space

SPECIMEN = r"(specimen|sample|coupon) ?(id|no|nr|num(ber)?|index|name|label|code)?"
LEAST_SPECIMENS = 10  # Fewer are likelier kinds of material, unless they are numbered.
LEAST_GROUPS = 5  # With fewer, too little is left to train on when one is held out.
LISTED = 3  # Parameters that a note names.
FEW_VALUES = 12  # So few may be all that is in stock.
RUNS_A_VALUE = 3  # With fewer, the values do not repeat enough to be a stock.


class Roles(NamedTuple):
    """The parameters' columns, any label that ties runs together, and what to tell the user."""

    designs: pd.DataFrame
    groups: Any
    notes: list[str]


def take_groups(table: pd.DataFrame, groups: Any, *, guess: bool) -> Roles:
    """Take out the column that `groups` names or, with `guess`, one of specimens."""
    if isinstance(groups, str):
        try:
            name = match(groups, table.columns)
        except InputError as error:
            raise InputError(f"groups={groups!r}: {error}") from None
        return Roles(table.drop(columns=name), table[name], [])
    if not guess or table.shape[1] < 2:
        return Roles(table, groups, [])
    for name, column in table.items():
        if _names_specimens(name, column):
            rest = table.drop(columns=name)
            note = f"{name!r} names the specimens, so it is no parameter."
            return Roles(rest, _tied(column, rest) if groups is None else groups, [note])
    return Roles(table, groups, [])


def _names_specimens(name: str, column: pd.Series) -> bool:
    words = " ".join(re.findall(r"[^\W_]+", name.casefold()))
    is_measure = pd.api.types.is_float_dtype(column) and (column % 1 > 0).any()
    if is_measure or not re.fullmatch(SPECIMEN, words):
        return False
    is_numbered = len({re.sub(r"\d+", "", str(label)) for label in column.dropna()}) == 1
    return column.nunique() >= (LEAST_GROUPS if is_numbered else LEAST_SPECIMENS)


def _tied(specimens: pd.Series, designs: pd.DataFrame) -> Int[np.ndarray, " n"] | None:
    """Groups of runs that share a specimen or a design; `None` if the specimens add nothing."""
    count, codes = len(specimens), pd.factorize(specimens)[0]
    same = designs.groupby(list(designs), dropna=False).ngroup().to_numpy()
    # Where 1, 2, 3 number each design's repeats, this joins all the runs.
    groups = components(np.column_stack([same, count + codes])[codes >= 0], 2 * count)[same]
    repeats = specimens.dropna().duplicated().any()
    return groups if repeats and len({*groups}) >= LEAST_GROUPS else None


def drop_results(
    table: pd.DataFrame, curves: Float[np.ndarray, "n k"], *, named: bool
) -> tuple[pd.DataFrame, list[str]]:
    """The table without the columns that cannot be chosen, and a note if there are any."""
    if not (results := find_results(table, curves)):
        return table, []
    follow, they, are = ("follow", "they", "are") if len(results) > 1 else ("follows", "it", "is")
    cause = (
        f"{', '.join(results)} {follow} from the other columns or from the curve, "
        f"so {they} cannot be chosen freely"
    )
    if not named:  # Later arrays are matched by position, so no column may go unasked.
        raise InputError(f"{cause}. Give the columns that can be chosen as parameters=[...].")
    return table.drop(columns=results), [
        f"{cause}, and {are} left out. To say otherwise, list the parameters "
        "with --parameters (parameters= in Python)."
    ]


def find_groups(labels: Any, space: Space, designs: pd.DataFrame) -> Int[np.ndarray, " n"]:
    """A number for each run's group: its label, or by default its cluster of replicates."""
    if labels is None:
        return replicate_groups(_scaled(space, designs))
    if np.shape(labels) != (len(designs),):
        raise InputError(f"groups has shape {np.shape(labels)} for {len(designs)} runs.")
    codes = pd.factorize(np.asarray(labels))[0]
    # Runs without a label have nothing in common.
    return np.where(codes < 0, codes.max() + np.cumsum(codes < 0), codes)


def few_values(space: Space, runs: pd.DataFrame) -> dict[str, np.ndarray]:
    """The values seen, for each inferred range in which the runs took only a few."""
    found = {}
    for name in space.inferred.reach if space.inferred else ():
        kind, values = space.parameters[name], np.unique(runs[name])
        few = 1 < len(values) <= min(FEW_VALUES, len(runs) / RUNS_A_VALUE)
        spanned = np.ptp(values) + 1 == len(values) and is_discrete(kind)
        if few and not spanned and any(low < high for low, high in kind.pieces):
            found[name] = values
    return found


def few_values_notes(seen: dict[str, np.ndarray]) -> list[str]:
    notes = []
    for name, values in list(seen.items())[:LISTED]:
        listed = ",".join(f"{value:.12g}" for value in values)
        notes.append(
            f"The runs have only {len(values)} values of {name}, and designs may lie between them. "
            f'To keep to them, give --bound "{name}={listed}" (a list, in space.bound).'
        )
    if rest := list(seen)[LISTED:]:
        notes.append(f"The same holds for {', '.join(rest)}.")
    return notes


def _scaled(space: Space, designs: pd.DataFrame) -> Float[np.ndarray, "n d"]:
    """Each parameter over its range in the runs, on its own scale; labels as their indices."""
    columns = []
    for kind, values in zip(space.parameters.values(), space.vectors(designs).T, strict=True):
        if not isinstance(kind, Categorical):
            values = np.log(values) if kind.log else values
            values = (values - values.min()) / (np.ptp(values) or 1)
        columns.append(values)
    return np.stack(columns, axis=1)
