"""The runs that a loop has made, and their form in its journal."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.errors import InputError
from guidejax.loop.execution import Outcome
from guidejax.loop.machine import blames_machine
from guidejax.loop.screen import Screen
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
    place: int  # In its batch.
    design: dict[str, Any]
    claimed: float | None
    outcome: Outcome

    @property
    def failed(self) -> bool:
        return self.outcome.curve is None


class Campaign:
    """Every change is an entry: written first, then applied just as a restart will replay it.

    The journal keeps what the simulator gave, and `screen` decides anew what to make of it.

    Attributes:
        fingerprints: Of the simulators that are known to give the journal's curves.
        answers: The designs that gave a curve, each with that curve as it was given.
    """

    def __init__(self, start: Dataset, screen: Screen, write: Callable[[Entry], None]):
        self.start, self._screen, self._write = start, screen, write
        self.runs: list[Run] = []
        self.fingerprints: set[str] = set()
        self.answers: list[tuple[dict[str, Any], Float[np.ndarray, " k"]]] = []
        self.entries = 0
        self._replayed: list[Run] = []
        self._setup: Entry | None = None

    @classmethod
    @contextmanager
    def open(
        cls, path: FilePath, start: Dataset, screen: Screen, simulator: Any
    ) -> Iterator["Campaign"]:
        names, grid = sorted(start.space.names), start.grid.tolist()
        setup = {"parameters": names, "simulator": simulator, "x": grid}
        with open_journal(path) as (entries, write):
            campaign = cls(start, screen, write)
            try:
                for entry in entries:
                    campaign._apply(entry, setup)
                campaign.data  # noqa: B018  A label that the data lacks is found now.
            except InputError as error:
                raise InputError(f"{path} cannot be resumed. {error}") from None
            except (LookupError, TypeError, ValueError) as error:
                raise InputError(f"{path} is damaged ({error!r}).") from None
            campaign._replayed = list(campaign.runs)
            if campaign._setup != setup:
                campaign._enter({"event": "setup"} | setup)
            yield campaign

    def record(self, run: Run) -> None:
        curve, failure = run.outcome
        entry: Entry = {"event": "run"} | {name: getattr(run, name) for name in Run._fields[:-1]}
        if curve is None:
            self._enter(entry | {"failure": failure})
        else:
            self._enter(entry | {"y": [None if np.isnan(y) else y for y in curve.tolist()]})

    def strike_failures(self, since: int, cause: str) -> None:
        """The failures from round `since` on were the simulator's fault, and not the designs'."""
        self._enter({"event": "outage", "since": since, "cause": cause})

    def accept(self, fingerprint: str) -> None:
        if fingerprint not in self.fingerprints:
            self._enter({"event": "setup", **(self._setup or {}), "fingerprint": fingerprint})

    @property
    def replayed(self) -> int:
        """How many of the runs were read from the journal, and not made now."""
        return len(set(map(id, self.runs)) & set(map(id, self._replayed)))

    @property
    def last_round(self) -> int:
        return self.runs[-1].round if self.runs else 0

    @property
    def failing(self) -> list[Run]:
        """The latest runs that failed in a row, the last first."""
        return list(takewhile(lambda run: run.failed, reversed(self.runs)))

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
        """The starting runs and these, in an order that does not depend on which ended first."""
        start, vectors = self.start, self.vectors
        # A restart may have been given some of them back.
        given = [start.space.vectors(designs) for designs in (start.designs, start.failed)]
        known = [{_rounded(vector) for vector in table} for table in given]
        new = [
            i for i, run in enumerate(self.runs) if _rounded(vectors[i]) not in known[run.failed]
        ]
        new.sort(key=lambda i: (self.runs[i].round, self.runs[i].place))
        return start.extended(vectors[new], self.curves[new])

    def _enter(self, entry: Entry) -> None:
        self._write(entry)
        self._apply(entry, self._setup)

    def _apply(self, entry: Entry, present: Any) -> None:
        self.entries += "fingerprint" not in entry  # The count seeds each batch.
        match entry["event"]:
            case "setup":
                self._setup = {name: entry[name] for name in DIFFERENCES}
                if "fingerprint" in entry:
                    # Until there is a curve, the earlier simulators have nothing to agree with.
                    earlier = self.fingerprints if self.answers else set()
                    self.fingerprints = earlier | {entry["fingerprint"]}
            case "outage":
                self.runs = [r for r in self.runs if not r.failed or r.round < entry["since"]]
            case _ if mismatch := _mismatch(self._setup, present):
                # A command that gave no curve yet may be mended, and its failures forgotten.
                if "y" in entry:
                    raise InputError(mismatch)
            case _ if blames_machine(entry.get("failure", "")):
                pass  # The first release recorded a full disk as a failed design.
            case _:
                outcome = Outcome(None, entry.get("failure", ""))
                if "y" in entry:
                    self.answers.append((entry["design"], np.array(entry["y"], float)))
                    outcome = self._screen(self.answers[-1][1])
                self.runs.append(Run._make([*(entry[name] for name in Run._fields[:-1]), outcome]))


def _mismatch(earlier: Any, present: Entry) -> str:
    for name, difference in DIFFERENCES.items():
        old, new = earlier[name], present[name]
        if old != new and (name != "x" or _rounded(old) != _rounded(new)):
            return (
                f"Its runs were made with {difference}: {_shown(name, old)}, not "
                f"{_shown(name, new)}. Go back to that, or start a new journal."
            )
    return ""


def _rounded(values: Iterable[float]) -> tuple[str, ...]:
    """Numbers as far as they survive a file."""
    return tuple(f"{value:.10g}" for value in values)


def _shown(name: str, value: Any) -> str:
    if name == "parameters":
        return f"({', '.join(value)})"
    if name == "x":
        return f"{len(value)} points from {value[0]:g} to {value[-1]:g}"
    if value is None:
        return "a Python function"
    return " with ".join(f"{key} {part!r}" for key, part in value.items() if part is not None)
