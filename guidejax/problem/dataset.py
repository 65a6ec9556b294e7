"""A table of runs: for each, the design and the responses that it gave."""

import copy
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from guidejax.errors import InputError
from guidejax.problem.columns import as_frame, match
from guidejax.problem.inference import infer_space
from guidejax.problem.responses import Layout, lay_out
from guidejax.problem.roles import (
    drop_results,
    few_values,
    few_values_notes,
    find_groups,
    take_groups,
)
from guidejax.problem.space import MAX_PARAMETERS, Space

MAX_VALUES = 100_000_000


class Dataset:
    """Runs to learn from.

    Args:
        designs: A DataFrame, or an `(n, d)` array.
        responses: The curves, `(n, k)`; or a mapping from names to curves and to numbers, `(n,)`.
            A run lacks a named response that is NaN there, and has failed if it lacks them all.
        grid: Where the curves' points lie; 0, 1, ... by default. It is kept in rising order. Named
            curves share one, or have a mapping by name.
        space: The design space. By default it is inferred: where the runs are.
        parameters: The columns that can be chosen. By default, and without a `space`, those are
            all but a column of specimens and any that follow from the others.
        groups: A label for each run, or the name of their column. Runs that share one stay on the
            same side of a split. By default a specimen's runs do, or nearly identical designs.
        failed: Designs whose runs gave no curve. The model learns where that happens.
        axes: For plots, `(x title, y title)` with their units, or a mapping of those by name.
        notes: What a reader understood or left out, in sentences.

    Attributes:
        values: Each run's responses side by side, as `layout` says.
    """

    designs: pd.DataFrame
    layout: Layout
    values: Float[np.ndarray, "n size"]
    groups: Int[np.ndarray, " n"]
    failed: pd.DataFrame

    def __init__(
        self,
        designs: Any,
        responses: Any,
        grid: Any = None,
        *,
        space: Space | None = None,
        parameters: Sequence[str] | None = None,
        groups: Any = None,
        failed: Any = None,
        axes: Any = None,
        notes: Iterable[str] = (),
    ):
        self.layout, self.values = lay_out(responses, grid, axes)
        if not isinstance(space, Space | None):
            raise InputError(f"space must be a Space, not {type(space).__name__}.")
        has_names = isinstance(designs, pd.DataFrame | Mapping)
        infers_roles = space is None and parameters is None
        designs = as_frame(designs, None if space is None else space.names)
        columns = tuple(designs.columns) if space is None else space.names
        designs, groups, remarks = take_groups(designs, groups, guess=infers_roles)
        designs = self._parameter_columns(designs, space, parameters)
        self._check_size(designs)
        self.space = infer_space(designs) if space is None else space
        if infers_roles:
            table, curves = self.space.table(designs), self._longest_response()
            designs, dropped = drop_results(table, curves, named=has_names)
            self.space = infer_space(designs) if dropped else self.space
            remarks += dropped
            for remark in remarks:
                warnings.warn(remark, stacklevel=2)
        self.designs = self.space.table(designs)
        self.groups = find_groups(groups, self.space, self.designs)
        self._set_failed(as_frame(self.designs[:0] if failed is None else failed, columns))
        if space is None:
            remarks += few_values_notes(few_values(self.space, self.designs))
        self.notes = (*notes, *remarks)

    def _set_failed(self, failed: pd.DataFrame) -> None:
        """Keep the failed designs that can be read, and move the runs with no response to them."""
        vectors = self.space.vectors(failed, strict=False)
        self.failed = self.space.frame(vectors[np.isfinite(vectors).all(1)])
        if (is_empty := self.layout.has(self.values).sum(1) == 0).any():
            rest = self.with_failed(is_empty)
            self.designs, self.values = rest.designs, rest.values
            self.groups, self.failed = rest.groups, rest.failed

    def _parameter_columns(
        self, table: pd.DataFrame, space: Space | None, parameters: Sequence[str] | None
    ) -> pd.DataFrame:
        names = self.layout.names if self.layout.named else ()
        if space is not None:
            table = space.table(table)
        elif parameters is not None:
            table = table[_chosen_columns(parameters, table.columns)]
        else:
            table = table.drop(columns=list(names), errors="ignore")
        if both := [name for name in names if name in table]:
            raise InputError(f"{both[0]!r} is both a parameter and a response. Rename one.")
        return table

    def _check_size(self, designs: pd.DataFrame) -> None:
        if len(designs) != len(self):
            raise InputError(f"There are {len(designs)} designs but {len(self)} curves.")
        if designs.shape[1] > MAX_PARAMETERS:
            raise InputError(f"{designs.shape[1]:,} parameters: the limit is {MAX_PARAMETERS:,}.")
        if self.values.size > MAX_VALUES:
            raise InputError(f"The curves hold more than the limit of {MAX_VALUES:,} values.")

    def _longest_response(self) -> Float[np.ndarray, "n k"]:
        """The longest response, with its mean in the runs that lack it."""
        longest = max(self.layout, key=lambda response: len(response.places))
        curves = self.values[:, self.layout.slices[longest.name]]
        return np.where(np.isnan(curves), np.nanmean(curves, axis=0), curves)

    @property
    def responses(self) -> Any:
        """The curves, `(n, k)`, or each named response."""
        return self.layout.present(self.values)

    @property
    def grid(self) -> Any:
        """The curves' grid, or each named curve's."""
        return self.layout.grid

    @property
    def reordered(self) -> bool:
        """Whether a grid had to be sorted."""
        return any(response.reordered for response in self.layout)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Dataset:
        """The runs at a slice, a mask or a list of positions, with the same space and failures."""
        if isinstance(rows, str):
            raise InputError(f"A response is data.responses[{rows!r}]; data[...] selects runs.")
        rows = np.atleast_1d(np.arange(len(self))[rows])
        if not len(rows):
            raise InputError("No run is selected.")
        return self.replace(
            designs=self.designs.iloc[rows].reset_index(drop=True),
            values=self.values[rows],
            groups=pd.factorize(self.groups[rows])[0],
        )

    def replace(self, **changes: Any) -> Dataset:
        """A copy with other attributes, which are taken as they are."""
        data = copy.copy(self)
        vars(data).update(changes, notes=())
        return data

    def only(self, name: str) -> Dataset:
        """The runs that have this response, with it as their lone curve."""
        response, values = self.layout[name], self.values[:, self.layout.slices[name]]
        lone = Layout((replace(response, grid=response.places),), named=False)
        return self.replace(layout=lone, values=values)[np.isfinite(values).all(1)]

    def with_failed(self, lost: Bool[np.ndarray, " n"]) -> Dataset:
        """The same runs, of which these count as failed."""
        failed = [self.space.vectors(designs) for designs in (self.failed, self.designs[lost])]
        return self[~lost].replace(failed=self.space.frame(np.vstack(failed)))

    def extended(
        self, vectors: Float[np.ndarray, "n d"], values: Float[np.ndarray, "n size"]
    ) -> Dataset:
        """These runs and then more. A response with NaN is lacking, and a run with none failed.

        Little is inferred anew: runs that crowd toward a target say nothing of where designs may
        lie.
        """
        has = self.layout.has(values)
        sizes = [len(response.places) for response in self.layout]
        values, worked = np.where(has.repeat(sizes, axis=1), values, np.nan), has.any(1)
        space = self.space.covering(vectors[worked])
        designs = np.vstack([space.vectors(self.designs), vectors[worked]])
        failed = np.vstack([space.vectors(self.failed), vectors[~worked]])
        _, first, same = np.unique(designs, axis=0, return_index=True, return_inverse=True)
        # A repeat of a design joins that design's group.
        groups = np.append(self.groups, self.groups.max() + 1 + np.arange(worked.sum()))
        groups[len(self) :] = groups[first[same[len(self) :]]]
        return self.replace(
            space=space,
            designs=space.frame(designs),
            values=np.vstack([self.values, values[worked]]),
            groups=pd.factorize(groups)[0],
            failed=space.frame(failed),
        )

    def to_pandas(self) -> pd.DataFrame:
        """The wide table that `read_dataset` reads."""
        return pd.concat([self.designs, self.layout.table(self.values)], axis=1)

    def __repr__(self) -> str:
        responses = self.layout if self.layout.named else self.layout.responses[0]
        return f"Dataset({len(self):,} runs, {self.designs.shape[1]} parameters, {responses})"


def curve_table(
    curves: Float[np.ndarray, "n k"], grid: Float[np.ndarray, " k"], prefix: str = ""
) -> pd.DataFrame:
    """Curves with the grid as their header."""
    return pd.DataFrame(curves, columns=[f"{prefix}{x:.12g}" for x in grid])


def _chosen_columns(parameters: Sequence[str], columns: pd.Index) -> list[str]:
    chosen = []
    for name in [parameters] if isinstance(parameters, str) else parameters:
        try:
            chosen.append(match(str(name), columns))
        except InputError as error:
            raise InputError(f"Parameter {name!r}: {error}") from None
    return list(dict.fromkeys(chosen))
