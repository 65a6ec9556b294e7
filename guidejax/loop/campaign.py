"""The runs that a loop has asked for and been told of, and their form in its journal."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from threading import RLock
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from guidejax.errors import InputError
from guidejax.loop.execution import Outcome
from guidejax.loop.format_1 import from_format_1
from guidejax.loop.grids import Grid, on_grid
from guidejax.loop.job import Job
from guidejax.problem.dataset import Dataset
from guidejax.problem.responses import UNNAMED, Layout, Response
from guidejax.storage.files import FilePath
from guidejax.storage.journal import Entry, Journal, damage_named

LOCK_WAIT = 60  # Seconds. The jobs of a queue may all tell their runs at the same moment.


class Request(NamedTuple):
    """A design that was handed out to be run.

    Attributes:
        round: Counts the searches. The designs of one round were chosen by one model.
        claimed: The model's probability that it meets the target. There is none for a design
            that fills the space, or for the rerun of a known one.
    """

    number: int
    round: int
    design: dict[str, Any]
    claimed: float | None


class Run(NamedTuple):
    """A request, and the responses that can be learnt from."""

    request: Request
    outcome: Outcome

    @property
    def failed(self) -> bool:
        return not self.outcome.responses


class Campaign:
    """Every change is an entry: written first, then applied just as a restart will replay it.

    The journal keeps what the simulator gave, and the job decides anew what to make of it.

    Attributes:
        runs: In the order in which they ended.
        requests: All that were ever made, by number.
        pending: Those that have neither ended nor been withdrawn.
        tasks: The names under which a cluster keeps the pending runs.
        fingerprints: Of the simulators that are known to give the journal's responses.
        last_answer: The latest run that gave anything, with its responses before any check.
    """

    def __init__(self, job: Job, journal: FilePath | None):
        self.job = job
        self.journal = None if journal is None else Journal(journal, from_format_1)
        self.runs: list[Run] = []
        self.requests: dict[int, Request] = {}
        self.pending: dict[int, Request] = {}
        self.ended: set[int] = set()
        self.tasks: dict[int, str] = {}
        self.fingerprints: set[str] = set()
        self.last_answer: Run | None = None
        self.last_number = self.last_round = 0
        self.grids, self._screens = dict(job.grids), job.screens(job.grids)
        self._simulator: Entry = {}  # Empty while any simulator will do, as in a lab.
        self._recorded_setup: Entry = {}
        self._refusal: InputError | None = None
        self._one_thread = RLock()

    @contextmanager
    def up_to_date(self) -> Iterator[None]:
        """Take in what other processes have written, and keep them and other threads out."""
        with self._one_thread, self._journal_held(LOCK_WAIT):
            yield

    @contextmanager
    def reserved_for(self, simulator: Any) -> Iterator[None]:
        """Keep other processes out for a whole loop, all of whose runs this simulator must make."""
        self._simulator = {"simulator": simulator}
        with self._journal_held(0):
            yield

    def ask(
        self, design: dict[str, Any], claimed: float | None, *, new_round: bool, task: str = ""
    ) -> Request:
        """Number a design, and note that it is being run."""
        request = Request(self.last_number + 1, self.last_round + new_round, design, claimed)
        self._enter({"event": "ask", **request._asdict()} | ({"task": task} if task else {}))
        return request

    def placed(self, outcome: Outcome) -> Outcome:
        """A simulator's responses on the grids of the runs. Those that the runs lack are dropped.

        In a start from nothing, the first run to give a response sets its grid.
        """
        given = outcome.responses
        if self.job.start is None:
            new = {name: values for name, values in given.items() if name not in self.grids}
            self._take_grids({name: self.job.first_grid(name, new[name]) for name in new})
        known = {name: given[name] for name in self.grids if name in given}
        reason = outcome.failure
        if not reason and (missing := [name for name in self.grids if name not in given]):
            reason = f"The simulator gave {_listed(given)}, and not {_listed(missing)}."
        return Outcome(known, reason).mapped(
            lambda name, values: on_grid(values, self.grids[name], needs_x=self.job.needs_x)
        )

    def screened(self, outcome: Outcome) -> Outcome:
        """The responses, of those on the grids, that can be learnt from."""
        return outcome.mapped(lambda name, values: self._screens.get(name, np.asarray)(values))

    def record(self, number: int, outcome: Outcome) -> None:
        """Note the end of a run, whose responses are on the grids."""
        entry: Entry = {"event": "run", **self.requests[number]._asdict()}
        if outcome.responses:
            entry["responses"] = {
                name: np.where(np.isnan(values), None, values).tolist()  # type: ignore[call-overload]
                for name, values in outcome.responses.items()
            }
        self._enter(entry | ({"failure": outcome.failure} if outcome.failure else {}))

    def withdraw(self, numbers: Sequence[int]) -> None:
        if numbers:
            self._enter({"event": "withdraw", "numbers": list(numbers)})

    def strike_failures(self, since: int, cause: str) -> None:
        """The failures from round `since` on were the simulator's fault, and not the designs'."""
        self._enter({"event": "outage", "since": since, "cause": cause})

    def accept(self, fingerprint: str) -> None:
        if fingerprint not in self.fingerprints:
            self._enter({"event": "setup", **self._setup, "fingerprint": fingerprint})

    @property
    def failing(self) -> list[Run]:
        """The latest runs that failed in a row, the last first."""
        return list(takewhile(lambda run: run.failed, reversed(self.runs)))

    def vectors(self, runs: Iterable[Run]) -> Float[np.ndarray, "n d"]:
        return self.job.vectors([run.request.design for run in runs])

    @property
    def layout(self) -> Layout:
        if self.job.start is not None:
            return self.job.start.layout
        responses = tuple(Response(name, grid) for name, grid in self.grids.items())
        return Layout(responses, named=list(self.grids) != [UNNAMED] or not responses[0].is_curve)

    def values(self, runs: Sequence[Run]) -> Float[np.ndarray, "n size"]:
        """Each run's responses side by side, with NaN for those that it lacks."""
        values, slices = np.full((len(runs), self.layout.size), np.nan), self.layout.slices
        for row, run in zip(values, runs, strict=True):
            for name, response in run.outcome.responses.items():
                row[slices[name]] = response
        return values

    def dataset(self, runs: Sequence[Run]) -> Dataset | None:
        """The starting runs and then these, in this order; None while none has given anything."""
        start, vectors, values = self.job.start, self.vectors(runs), self.values(runs)
        failed = np.array([run.failed for run in runs], bool)
        if start is not None:  # A restart may have been given some of the journal's runs back.
            given = [start.space.vectors(designs) for designs in (start.designs, start.failed)]
            known = [{_rounded(vector) for vector in table} for table in given]
            new = [i for i, run in enumerate(runs) if _rounded(vectors[i]) not in known[run.failed]]
            return start.extended(vectors[new], values[new])
        if failed.all():
            return None
        space, layout = self.job.whole_space, self.layout
        # Groups of designs that are merely close could change as runs are added, and the folds too.
        groups = np.unique(vectors[~failed], axis=0, return_inverse=True)[1]
        return Dataset(
            space.frame(vectors[~failed]),
            layout.present(values[~failed]),
            layout.grid,
            space=space,
            groups=groups,
            failed=space.frame(vectors[failed]),
        )

    @property
    def _setup(self) -> Entry:
        grids = {name: None if x is None else x.tolist() for name, x in self.grids.items()}
        return {"parameters": sorted(self.job.space.names), "grids": grids, **self._simulator}

    @contextmanager
    def _journal_held(self, wait: float) -> Iterator[None]:
        if self._refusal is not None:  # Only part of the journal was taken in.
            raise self._refusal
        if self.journal is None:
            yield
            return
        with self.journal.locked(wait) as entries:
            try:
                with damage_named(self.journal.path):
                    self._replay(entries)
            except InputError as error:
                self._refusal = error
                raise
            yield

    def _replay(self, entries: list[Entry]) -> None:
        for entry in entries:
            if entry["event"] in ("ask", "run"):
                self.last_number = max(self.last_number, entry["number"])
                if mismatch := _mismatch(self._recorded_setup, self._setup):
                    if "responses" in entry:
                        raise InputError(mismatch)
                    continue  # A command that gave nothing yet may be mended.
                if self.job.start is None and "responses" in entry:
                    self._take_grids(self._recorded_setup["grids"])
            self._apply(entry)
        if entries:
            self.vectors(self.runs)  # A label that the space lacks is found now.

    def _take_grids(self, grids: dict[str, Any]) -> None:
        new = {
            name: None if grid is None else np.array(grid, float)
            for name, grid in grids.items()
            if name not in self.grids
        }
        self._screens |= self.job.screens(new)
        self.grids |= new

    def _enter(self, entry: Entry) -> None:
        # A lab's runs go under the simulator that the journal already names.
        setup = self._recorded_setup | self._setup
        if entry["event"] != "setup" and setup != self._recorded_setup:
            self._enter({"event": "setup", **setup})
        if self.journal is not None:
            self.journal.append(entry)
        self._apply(entry)

    def _apply(self, entry: Entry) -> None:
        match entry["event"]:
            case "setup":
                keys = "parameters", "grids", "simulator"
                self._recorded_setup = {key: entry[key] for key in keys if key in entry}
                if "fingerprint" in entry:
                    # Until there is a response, earlier simulators have nothing to agree with.
                    earlier = self.fingerprints if self.last_answer else set()
                    self.fingerprints = earlier | {entry["fingerprint"]}
            case "ask":
                request = self._note_request(entry)
                self.pending[request.number] = request
                if "task" in entry:
                    self.tasks[request.number] = entry["task"]
            case "withdraw":
                for number in entry["numbers"]:
                    self.pending.pop(number, None)
            case "outage":
                since = entry["since"]
                self.runs = [r for r in self.runs if not r.failed or r.request.round < since]
            case _:
                request = self._note_request(entry)
                self.pending.pop(request.number, None)
                self.ended.add(request.number)
                given = {n: np.array(y, float) for n, y in entry.get("responses", {}).items()}
                known = {name: given[name] for name in self.grids if name in given}
                outcome = Outcome(known, entry.get("failure", ""))
                if known:
                    self.last_answer = Run(request, outcome)
                self.runs.append(Run(request, self.screened(outcome)))

    def _note_request(self, entry: Entry) -> Request:
        request = Request._make(entry[name] for name in Request._fields)
        self.requests[request.number] = request
        self.last_number = max(self.last_number, request.number)
        self.last_round = max(self.last_round, request.round)
        return request


def _mismatch(old: Entry, new: Entry) -> str:
    """Why runs that were made under the `old` setup cannot join those of the `new`, if so."""

    def refusal(what: str, before: str, now: str) -> str:
        return (
            f"Its runs were made with {what}: {before}, not {now}. Go back to that, or start a "
            "new journal."
        )

    if old["parameters"] != new["parameters"]:
        return refusal("other parameters", *(_listed(s["parameters"]) for s in (old, new)))
    if "simulator" in old and old["simulator"] != new.get("simulator", old["simulator"]):
        return refusal("another command", *(_simulator_named(s["simulator"]) for s in (old, new)))
    shared = old["grids"].keys() & new["grids"].keys()
    if old["grids"] and new["grids"] and not shared:
        return refusal("other responses", _listed(old["grids"]), _listed(new["grids"]))
    for before, now in ((old["grids"][name], new["grids"][name]) for name in sorted(shared)):
        if before != now and _rounded(before or ()) != _rounded(now or ()):
            return refusal("curves on another grid", _grid_named(before), _grid_named(now))
    return ""


def _rounded(values: Iterable[float]) -> tuple[str, ...]:
    """Numbers as far as they survive a file."""
    return tuple(f"{value:.10g}" for value in values)


def _listed(names: Iterable[str]) -> str:
    return f"({', '.join(names)})"


def _grid_named(grid: Grid) -> str:
    return "one number" if grid is None else f"{len(grid)} points from {grid[0]:g} to {grid[-1]:g}"


def _simulator_named(identity: Entry | None) -> str:
    if identity is None:
        return "a Python function"
    return " with ".join(f"{key} {part!r}" for key, part in identity.items() if part is not None)
