"""The runs that a loop has made, and their form in its journal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.errors import InputError
from guidejax.loop.execution import Outcome
from guidejax.problem.dataset import Dataset
from guidejax.storage.files import FilePath
from guidejax.storage.journal import Entry, open_journal

DIFFERENCES = {
    "parameters": "other parameters",
    "simulator": "another command",
    "x": "curves on another grid",
}


class Run(NamedTuple):
    """`claimed` is the probability before the run; a rerun of a known design has none."""

    round: int
    design: dict[str, Any]
    claimed: float | None
    outcome: Outcome


class Campaign:
    """Every change is an entry: written first, then applied just as a restart will replay it."""

    def __init__(self, start: Dataset, write: Callable[[Entry], None]):
        self.start, self._write = start, write
        self.runs: list[Run] = []
        self.setup: Entry | None = None

    @classmethod
    @contextmanager
    def open(cls, path: FilePath | None, start: Dataset, simulator: Any) -> Iterator["Campaign"]:
        names, grid = sorted(start.space.names), start.grid.tolist()
        setup = {"parameters": names, "simulator": simulator, "x": grid}
        unwritten: Any = nullcontext(([], lambda entry: None))
        with unwritten if path is None else open_journal(path) as (entries, write):
            campaign = cls(start, write)
            try:
                for entry in entries:
                    campaign._apply(entry)
                if campaign.runs:
                    campaign._require(setup)
            except InputError as error:
                raise InputError(f"{path} cannot be resumed. {error}") from None
            except (LookupError, TypeError, ValueError) as error:
                raise InputError(f"{path} is damaged ({error!r}).") from None
            if campaign.setup != setup:
                campaign._enter({"event": "setup"} | setup)
            yield campaign

    def record(self, run: Run) -> None:
        curve, failure = run.outcome
        entry = {"event": "run", "round": run.round, "design": run.design, "claimed": run.claimed}
        self._enter(entry | ({"failure": failure} if curve is None else {"y": curve.tolist()}))

    def record_outage(self, failure: str) -> None:
        """The simulator itself is at fault, so the latest failures are struck out."""
        self._enter({"event": "outage", "failure": failure})

    @property
    def failing(self) -> int:
        """How many of the latest runs failed in a row."""
        return len(list(takewhile(lambda run: run.outcome.curve is None, reversed(self.runs))))

    @property
    def vectors(self) -> Float[np.ndarray, "n d"]:
        space = self.start.space
        return space.vectors(pd.DataFrame([run.design for run in self.runs], columns=space.names))

    @property
    def curves(self) -> Float[np.ndarray, "n k"]:
        """NaN for a failed run."""
        blank = np.full(len(self.start.grid), np.nan)
        curves = [blank if run.outcome.curve is None else run.outcome.curve for run in self.runs]
        return np.reshape(curves, (-1, len(blank)))

    @property
    def data(self) -> Dataset:
        """The starting runs and these. A restart may have been given some of them back."""
        start, vectors, curves = self.start, self.vectors, self.curves
        given = [start.space.vectors(designs) for designs in (start.designs, start.failed)]
        known = [{_rounded(vector) for vector in table} for table in given]
        lost = np.isnan(curves).any(1).tolist()
        new = [_rounded(vector) not in known[i] for vector, i in zip(vectors, lost, strict=True)]
        return start.extended(vectors[new], curves[new])

    def _enter(self, entry: Entry) -> None:
        self._write(entry)
        self._apply(entry)

    def _apply(self, entry: Entry) -> None:
        match entry["event"]:
            case "setup":
                self.setup = {name: entry[name] for name in DIFFERENCES}
            case "outage":
                del self.runs[len(self.runs) - self.failing :]
            case _:
                curve = np.array(entry["y"], float) if "y" in entry else None
                outcome = Outcome(curve, entry["failure"] if curve is None else "")
                self.runs.append(Run(entry["round"], entry["design"], entry["claimed"], outcome))

    def _require(self, setup: Entry) -> None:
        earlier = self.setup or {}
        for name, difference in DIFFERENCES.items():
            if _rounded(earlier[name]) != _rounded(setup[name]):
                raise InputError(
                    f"Its runs were made with {difference}: {_shown(name, earlier[name])}, not "
                    f"{_shown(name, setup[name])}. Go back to that, or start a new journal."
                )
        self.data  # noqa: B018  A label that the data lacks is found now.


def _rounded(values: Any) -> Any:
    """Numbers as far as they survive a file; anything else as it is."""
    if isinstance(values, list | np.ndarray) and not isinstance(values[0], str):
        return tuple(f"{value:.10g}" for value in values)
    return values


def _shown(name: str, value: Any) -> str:
    if name == "parameters":
        return f"({', '.join(value)})"
    if name == "x":
        return f"{len(value)} points from {value[0]:g} to {value[-1]:g}"
    if value is None:
        return "a Python function"
    return " with ".join(f"{key} {part!r}" for key, part in value.items() if part is not None)
