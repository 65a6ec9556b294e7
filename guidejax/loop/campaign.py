"""The runs that a loop has asked for and been told of, and their form in its journal."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from threading import RLock
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from guidejax.errors import InputError
from guidejax.loop.execution import Outcome
from guidejax.loop.format_1 import from_format_1
from guidejax.loop.grids import on_grid
from guidejax.loop.job import Job, can_learn
from guidejax.loop.screen import Screen
from guidejax.loop.verdicts import Verdicts
from guidejax.problem.checklist import Checklist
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
        responses: By name. In a start from nothing, they become known as runs give them.
        checklist: The spec in their terms; None while one that it names is not known.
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
        self.responses: dict[str, Response] = {}
        self.checklist: Checklist | None = None
        self._screens: dict[str, Screen] = {}
        self._add_responses([] if job.start is None else list(job.start.layout))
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
        given, reason = outcome
        if self.job.start is None:
            new = [name for name in given if name not in self.responses]
            self._add_responses([self.job.first_response(name, given[name]) for name in new])
        elif len(given) == 1 and not reason and not self.layout.named:
            given = {UNNAMED: next(iter(given.values()))}  # The runs' lone curve has any name.
        known = {name: given[name] for name in self.responses if name in given}
        if not reason and (missing := [name for name in self.responses if name not in given]):
            reason = f"The simulator gave {_listed(given)}, and not {_listed(missing)}."
        return Outcome(known, reason).mapped(
            lambda name, values: on_grid(values, self.responses[name])
        )

    def screened(self, outcome: Outcome) -> Outcome:
        """The responses, of those on the grids, that can be learnt from."""
        return outcome.mapped(lambda name, values: self._screens[name](values))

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
        """These runs will not be made, or their failures are not to count."""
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
        is_lone_curve = list(self.responses) == [UNNAMED] and self.responses[UNNAMED].is_curve
        return Layout(tuple(self.responses.values()), named=not is_lone_curve)

    def verdicts(self, runs: Sequence[Run]) -> Verdicts:
        """While the spec names a response that no run has given, none meets it."""
        if self.checklist is None:
            return Verdicts(
                np.zeros((len(runs), 0)), np.zeros((len(runs), 0)), np.ones(len(runs), bool)
            )
        return Verdicts.of(
            self.checklist, self.vectors(runs), self.values(runs, self.checklist.layout)
        )

    def values(self, runs: Sequence[Run], layout: Layout) -> Float[np.ndarray, "n size"]:
        """Each run's responses side by side, with NaN for those that it lacks."""
        values, slices = np.full((len(runs), layout.size), np.nan), layout.slices
        for row, run in zip(values, runs, strict=True):
            for name in slices.keys() & run.outcome.responses.keys():
                row[slices[name]] = run.outcome.responses[name]
        return values

    def dataset(self, runs: Sequence[Run]) -> Dataset | None:
        """The starting runs and then these, in this order; None while none has given anything."""
        if (start := self.job.start) is None:
            return self._first_dataset(runs)
        # A restart may have been given some of the journal's runs back.
        given = [start.space.vectors(designs) for designs in (start.designs, start.failed)]
        known, vectors = [set(map(_rounded, table)) for table in given], self.vectors(runs)
        new = [i for i, run in enumerate(runs) if _rounded(vectors[i]) not in known[run.failed]]
        return start.extended(vectors[new], self.values(runs, start.layout)[new])

    def _first_dataset(self, runs: Sequence[Run]) -> Dataset | None:
        """The runs of a start from nothing. Side results that cannot be learnt are left out."""
        if (data := self._dataset_of(runs, self.layout)) is None or self.checklist is None:
            return data
        needed, slices = self.checklist.needed, self.checklist.layout.slices
        kept = [
            response
            for response in data.layout
            if needed[slices[response.name]].any()
            or (can_learn(own := data.only(response.name)) and np.ptp(own.values, axis=0).any())
        ]
        if len(kept) in (0, len(data.layout.names)):
            return data
        return self._dataset_of(runs, Layout(tuple(kept)))

    def _dataset_of(self, runs: Sequence[Run], layout: Layout) -> Dataset | None:
        given = {name for run in runs for name in run.outcome.responses}
        if not (responses := tuple(each for each in layout if each.name in given)):
            return None
        layout, space = Layout(responses, layout.named), self.job.run_space
        vectors, values = self.vectors(runs), self.values(runs, layout)
        worked = layout.has(values).any(1)
        # Groups of designs that are merely close could change as runs are added, and the folds too.
        groups = np.unique(vectors[worked], axis=0, return_inverse=True)[1]
        return Dataset(
            space.frame(vectors[worked]),
            layout.present(values[worked]),
            layout.grid,
            space=space,
            groups=groups,
            failed=space.frame(vectors[~worked]),
        )

    @property
    def _setup(self) -> Entry:
        grids = {
            name: None if each.grid is None else each.grid.tolist()
            for name, each in self.responses.items()
        }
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
                if self.job.start is None and "responses" in entry:
                    self._recall_responses(self._recorded_setup["grids"])
                if mismatch := _mismatch(self._recorded_setup, self._setup):
                    if "responses" in entry:
                        raise InputError(mismatch)
                    continue  # A command that gave nothing yet may be mended.
            self._apply(entry)
        if entries:
            self.vectors(self.runs)  # A label that the space lacks is found now.

    def _recall_responses(self, grids: dict[str, list[float] | None]) -> None:
        """Take in those that a journal names. A grid that the user states comes first."""
        self._add_responses(
            [
                Response(name, None)
                if grid is None
                else self.job.stated_response(name) or Response(name, np.array(grid, float))
                for name, grid in grids.items()
                if name not in self.responses
            ]
        )

    def _add_responses(self, responses: list[Response]) -> None:
        if not responses:
            return
        self.responses |= {response.name: response for response in responses}
        self.checklist = None
        with suppress(InputError):  # A later run may give the response that is missing.
            self.checklist = self.job.checklist(self.layout)
        self._screens = self.job.screens(self.layout, self.checklist)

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
                if ended := self.ended.intersection(entry["numbers"]):
                    self.runs = [run for run in self.runs if run.request.number not in ended]
            case "outage":
                since = entry["since"]
                self.runs = [r for r in self.runs if not r.failed or r.request.round < since]
            case _:
                request = self._note_request(entry)
                self.pending.pop(request.number, None)
                self.ended.add(request.number)
                given = {n: np.array(y, float) for n, y in entry.get("responses", {}).items()}
                known = {name: given[name] for name in self.responses if name in given}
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


def _grid_named(grid: list[float] | None) -> str:
    return "one number" if grid is None else f"{len(grid)} points from {grid[0]:g} to {grid[-1]:g}"


def _simulator_named(identity: Entry | None) -> str:
    if identity is None:
        return "a Python function"
    return " with ".join(f"{key} {part!r}" for key, part in identity.items() if part is not None)
