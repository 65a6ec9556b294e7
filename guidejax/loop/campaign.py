"""The runs that a loop has asked for and been told of, kept in step with its journal."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from threading import RLock
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from guidejax.errors import InputError
from guidejax.loop.catalogue import Catalogue
from guidejax.loop.datasets import dataset_of
from guidejax.loop.execution import Outcome
from guidejax.loop.format_1 import from_format_1
from guidejax.loop.job import Job
from guidejax.loop.runs import Request, Run, response_values
from guidejax.loop.setups import SETUP_KEYS, mismatch
from guidejax.loop.verdicts import Verdicts
from guidejax.problem.dataset import Dataset
from guidejax.storage.files import FilePath
from guidejax.storage.journal import Entry, Journal, damage_named

LOCK_WAIT = 60  # Seconds. The jobs of a queue may all tell their runs at the same moment.


class Campaign:
    """Every change is an entry: written first, then applied just as a restart will replay it.

    The journal keeps what the simulator gave, and the job decides anew what to make of it.

    Attributes:
        runs: In the order in which they ended.
        requests: All that were ever made, by number.
        pending: Those that have neither ended nor been withdrawn.
        ended: The numbers of the runs that have ended, whether or not they still count.
        tasks: The names under which a cluster keeps the pending runs.
        fingerprints: Of the simulators that are known to give the journal's responses.
        last_answer: The latest run that gave anything, with its responses before any check.
    """

    def __init__(self, job: Job, journal: FilePath | None):
        self.job, self.catalogue = job, Catalogue(job)
        self.journal = None if journal is None else Journal(journal, from_format_1)
        self.runs: list[Run] = []
        self.requests: dict[int, Request] = {}
        self.pending: dict[int, Request] = {}
        self.ended: set[int] = set()
        self.tasks: dict[int, str] = {}
        self.fingerprints: set[str] = set()
        self.last_answer: Run | None = None
        self.last_number = self.last_round = 0
        self._simulator: Entry = {}  # Empty while any simulator will do, as in a lab.
        self._recorded_setup: Entry = {}
        self._refusal: InputError | None = None
        self._thread_lock = RLock()

    @contextmanager
    def up_to_date(self) -> Iterator[None]:
        """Take in what other processes have written, and keep them and other threads out."""
        with self._thread_lock, self._journal_locked(LOCK_WAIT):
            yield

    @contextmanager
    def reserved_for(self, simulator: Entry | None) -> Iterator[None]:
        """Keep other processes out for a whole loop, all of whose runs this simulator must make.

        Args:
            simulator: A `Command`'s identity, or None for a Python function.
        """
        self._simulator = {"simulator": simulator}
        with self._journal_locked(wait=0):
            yield

    def ask(
        self, design: dict[str, Any], claimed: float | None, *, new_round: bool, task: str = ""
    ) -> Request:
        """Number a design, and note that it is being run."""
        request = Request(self.last_number + 1, self.last_round + new_round, design, claimed)
        self._enter({"event": "ask", **request._asdict()} | ({"task": task} if task else {}))
        return request

    def record(self, number: int, outcome: Outcome) -> None:
        """Note the end of a run, whose responses are on the catalogue's grids."""
        entry: Entry = {"event": "run", **self.requests[number]._asdict()}
        if outcome.responses:
            entry["responses"] = {
                name: np.where(np.isnan(values), None, values).tolist()  # type: ignore[call-overload]
                for name, values in outcome.responses.items()
            }
        self._enter(entry | ({"failure": outcome.failure} if outcome.failure else {}))

    def withdraw(self, numbers: Sequence[int]) -> None:
        """Note that these runs will not be made, or that their failures are not to count."""
        if numbers:
            self._enter({"event": "withdraw", "numbers": list(numbers)})

    def record_outage(self, since: int, cause: str) -> None:
        """Note that the failures from round `since` on were the simulator's, and do not count."""
        self._enter({"event": "outage", "since": since, "cause": cause})

    def accept(self, fingerprint: str) -> None:
        """Note that the simulator with this fingerprint gives the journal's responses."""
        if fingerprint not in self.fingerprints:
            self._enter({"event": "setup", **self._setup, "fingerprint": fingerprint})

    @property
    def failure_streak(self) -> list[Run]:
        """The latest runs that failed in a row, the last first."""
        return list(takewhile(lambda run: run.failed, reversed(self.runs)))

    def vectors(self, runs: Iterable[Run]) -> Float[np.ndarray, "n d"]:
        return self.job.vectors([run.request.design for run in runs])

    def dataset(self, runs: Sequence[Run]) -> Dataset | None:
        return dataset_of(self.job, self.catalogue, runs)

    def passed(self, runs: Sequence[Run]) -> Bool[np.ndarray, " n"]:
        """Which runs met the spec. None has while the spec names a response that no run gave."""
        if (checklist := self.catalogue.checklist) is None:
            return np.zeros(len(runs), bool)
        values = response_values(runs, checklist.layout)
        return Verdicts.of(checklist, self.vectors(runs), values).met

    def share_passed(self, runs: Sequence[Run]) -> float:
        return float(self.passed(runs).mean()) if runs else 0.0

    @property
    def _setup(self) -> Entry:
        setup = {"parameters": sorted(self.job.space.names), "grids": self.catalogue.grids}
        titles = {"axes": axes} if (axes := self.catalogue.axes) else {}
        return setup | titles | self._simulator

    @contextmanager
    def _journal_locked(self, wait: float) -> Iterator[None]:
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
        """Apply entries from the journal. Responses from another setup are refused."""
        for entry in entries:
            if entry["event"] in ("ask", "run"):
                self.last_number = max(self.last_number, entry["number"])
                if self.job.start is None and "responses" in entry:
                    recorded = self._recorded_setup
                    self.catalogue.add_recorded(recorded["grids"], recorded.get("axes", {}))
                if difference := mismatch(self._recorded_setup, self._setup):
                    if "responses" in entry:
                        raise InputError(difference)
                    continue  # A command that gave nothing yet may have been mended.
            self._apply(entry)
        if entries:
            self.vectors(self.runs)  # A label that the space lacks is found now.

    def _enter(self, entry: Entry) -> None:
        """Write a new entry, after the setup if that has changed, and apply it."""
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
                self._apply_setup(entry)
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
                self._apply_run(entry)

    def _apply_setup(self, entry: Entry) -> None:
        self._recorded_setup = {key: entry[key] for key in SETUP_KEYS if key in entry}
        if "fingerprint" in entry:
            # Until there is a response, earlier simulators have nothing to agree with.
            earlier = self.fingerprints if self.last_answer else set()
            self.fingerprints = earlier | {entry["fingerprint"]}

    def _apply_run(self, entry: Entry) -> None:
        request = self._note_request(entry)
        self.pending.pop(request.number, None)
        self.ended.add(request.number)
        given = {name: np.array(y, float) for name, y in entry.get("responses", {}).items()}
        outcome = Outcome(self.catalogue.known_among(given), entry.get("failure", ""))
        if outcome.responses:
            self.last_answer = Run(request, outcome)
        self.runs.append(Run(request, self.catalogue.screened(outcome)))

    def _note_request(self, entry: Entry) -> Request:
        request = Request._make(entry[name] for name in Request._fields)
        self.requests[request.number] = request
        self.last_number = max(self.last_number, request.number)
        self.last_round = max(self.last_round, request.round)
        return request
