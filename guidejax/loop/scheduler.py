"""Keeping the workers supplied with designs until the budget is spent.

The calling thread refits and searches, which takes long and must stay open to an interrupt. While
it does, a second thread goes on recording runs and handing out the designs that are in stock.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import Event
from typing import Any

from guidejax.errors import InputError
from guidejax.loop.campaign import Request, Run
from guidejax.loop.command import Command
from guidejax.loop.execution import Outcome
from guidejax.loop.fingerprint import fingerprint
from guidejax.loop.identity import require_same_responses
from guidejax.loop.machine import MachineError
from guidejax.loop.outage import OutageWatch
from guidejax.loop.planner import Planner
from guidejax.loop.proposal import MAX_BATCH
from guidejax.loop.workers import BREAKDOWNS, POLL, Workers
from guidejax.model.preparation import LEAST_DESIGNS

# Workers that would spend the whole budget in fewer seconds than this wait for each refit.
# Otherwise they would spend most of it before the model had learnt anything.
QUICK_LOOP = 120
MOST_ON_ONE_MODEL = 0.5  # Of the budget, however slow a refit is.
EARLY_REFIT = 0.5  # Of a batch. A refit alongside starts early, since runs go on while it works.
INTERRUPT_DELAY = 30  # Seconds. Compiling or training may take this long to notice an interrupt.
UNRECORDED = 0  # The number of a run that stays out of the journal.


@dataclass
class Scheduler:
    """Asks the planner for a design whenever a worker is free, and tells it each run as it ends.

    Attributes:
        slots: The runs at a time, if the user said.
        overlap: Whether to refit while runs go on, if the user said.
        advance: Moves the progress bar.
    """

    planner: Planner
    workers: Workers
    budget: int
    batch: int
    slots: int | None
    overlap: bool | None
    advance: Callable[[float], None]
    _started_at: dict[int, float] = field(default_factory=dict)
    _failed_at: dict[int, float] = field(default_factory=dict)
    _run_seconds: float = 0
    _timed_runs: int = 0
    _planning_seconds: float = 0
    _runs_at_planning: int = 0

    def __post_init__(self) -> None:
        self.campaign = self.planner.campaign
        self.watch = OutageWatch(self.campaign, self._run_recorded)

    def run(self) -> None:
        """Spend the budget, or run out the space."""
        with self._simulator_checked():
            try:
                self._resume()
                self._spend_budget()
            finally:
                self.workers.wind_down(self._record_success, kill=True)

    def _spend_budget(self) -> None:
        while self._left >= self._next_design_costs:
            if self.watch.suspected_since:
                self._finish_running()
                self.watch.test_simulator()
                continue
            asked = self.campaign.last_number
            self._plan()
            if not self.planner.stock and asked == self.campaign.last_number:
                break
            self._serve(until=self._is_time_to_plan)
        self._finish_running()

    def _plan(self) -> None:
        """Refit, and stock up with as many designs as the model may hand out."""
        began, self._runs_at_planning = time.monotonic(), len(self.campaign.runs)
        with self._serving_alongside():
            if not self.planner.is_good_enough(self.batch):
                self.planner.refit(hurry=self._is_spending_blindly)
            size = self._batch_size
            if self._overlaps:
                size = max(size, int(MOST_ON_ONE_MODEL * self.budget))
            if self._left > 0:
                designs = -(-min(size, self._left) // self.campaign.job.runs_a_design)
                self.planner.restock(min(designs, MAX_BATCH))
        self._planning_seconds = time.monotonic() - began

    def _is_time_to_plan(self) -> bool:
        if not self._can_hand_out:
            return self._overlaps or not self.workers.running
        if not self._overlaps:
            return False
        share = 1 if self.planner.training is None else EARLY_REFIT
        has_news = len(self.campaign.runs) - self._runs_at_planning >= share * self._batch_size
        would_be_too_late = self._left <= self.planner.in_stock and (
            self._seconds_for(self._left) < self._planning_seconds
        )
        return has_news and not (would_be_too_late and self.planner.training is not None)

    @property
    def _is_spending_blindly(self) -> bool:
        """Whether the workers would spend much of the budget on filling the space during a fit."""
        is_filling = self.planner.training is None and self.planner.in_stock > 0
        return is_filling and self._overlaps and self._seconds_for(self.batch) < QUICK_LOOP

    @property
    def _left(self) -> int:
        """The runs that may still be started."""
        return self.budget - len(self.campaign.runs) - len(self.campaign.pending)

    @property
    def _next_design_costs(self) -> int:
        """A design is begun only if the budget covers all its conditions."""
        stock = self.planner.stock
        return len(stock[0].runs) if stock else self.campaign.job.runs_a_design

    @property
    def _batch_size(self) -> int:
        """In runs, for whole designs. One that fills the space must be enough for a model."""
        size, conditions = self.batch, self.campaign.job.runs_a_design
        if self.planner.training is None:
            worked = sum(not run.failed for run in self.campaign.runs[: self._runs_at_planning])
            size = max(size, LEAST_DESIGNS - worked)
        return -(-size // conditions) * conditions

    @property
    def _slots(self) -> int:
        return self.slots or self.workers.count() or self.batch

    @property
    def _overlaps(self) -> bool:
        """One worker always waits, so that a seed reproduces its loop."""
        if self.overlap is not None:
            return self.overlap
        return self._slots > 1 and self._seconds_for(self.budget) >= QUICK_LOOP

    def _seconds_for(self, runs: int) -> float:
        """How long the workers need for so many runs; for ever, until one has been timed."""
        if not self._timed_runs:
            return float("inf")
        return runs * self._run_seconds / self._timed_runs / self._slots

    @property
    def _can_hand_out(self) -> bool:
        if self.watch.suspected_since or not self.planner.stock:
            return False
        if self._left < self._next_design_costs:
            return False
        return self._overlaps or self.planner.handed_out < self._batch_size

    def _serve(self, until: Callable[[], bool]) -> None:
        """Give each free worker a design, and record each run as it ends."""
        with self._breakdowns_explained():
            while True:
                while len(self.workers.running) < self._slots and self._can_hand_out:
                    task = self.workers.task_name()
                    if (request := self.planner.hand_out(task)) is not None:
                        self._start(request, task)
                if until():
                    return
                if not self.workers.running:
                    time.sleep(POLL)
                self.workers.collect(self._record)

    @contextmanager
    def _serving_alongside(self) -> Iterator[None]:
        if not self.workers.running:
            yield
            return
        planned = Event()
        with ThreadPoolExecutor(1, "guidejax-scheduler") as thread:
            serving = thread.submit(self._serve, planned.is_set)
            try:
                yield
            except KeyboardInterrupt:
                interrupted_at = time.monotonic()
                planned.set()
                wait([serving])
                self._forget_failures(since=interrupted_at - INTERRUPT_DELAY)
                raise
            finally:
                planned.set()
        serving.result()

    def _forget_failures(self, since: float) -> None:
        """Ctrl-C ends the solvers at once, and the second thread may have recorded that."""
        self.campaign.withdraw([number for number, at in self._failed_at.items() if at >= since])

    def _finish_running(self) -> None:
        with self._breakdowns_explained():
            while self.workers.running:
                self.workers.collect(self._record)

    def _start(self, request: Request, task: str) -> None:
        self._started_at[request.number] = time.monotonic()
        self.workers.start(request.number, request.design, task)

    def _record(self, number: int, outcome: Outcome) -> None:
        with self.campaign.up_to_date():
            if number in self.campaign.pending:  # An interrupt may bring a run here twice.
                self.campaign.record(number, self.campaign.placed(outcome))
                self.watch.look()
                self.advance(1)
        if not outcome.responses:
            self._failed_at[number] = time.monotonic()
        if number in self._started_at:
            self._run_seconds += time.monotonic() - self._started_at.pop(number)
            self._timed_runs += 1
        if self.campaign.checklist is None and outcome.responses and not outcome.failure:
            self.campaign.job.checklist(self.campaign.layout)  # It says what the spec has wrong.

    def _record_success(self, number: int, outcome: Outcome) -> None:
        """Whatever stops the loop may have reached the solvers too, so no failure is believed."""
        if outcome.responses:
            with suppress(InputError):  # It would hide the cause of the stop.
                self._record(number, outcome)

    def _run_recorded(self, design: dict[str, Any]) -> Run:
        task = self.workers.task_name()
        request = self.campaign.ask(design, None, new_round=True, task=task)
        with self._breakdowns_explained():
            self._start(request, task)
        self._finish_running()
        return self.campaign.runs[-1]

    def _run_unrecorded(self, design: dict[str, Any]) -> Outcome:
        """A run that may be another simulator's."""
        outcomes: list[Outcome] = []
        try:
            with self._breakdowns_explained():
                self.workers.start(UNRECORDED, design)
                while self.workers.running:
                    self.workers.collect(lambda _, outcome: outcomes.append(outcome))
        finally:
            self.workers.wind_down(lambda *_: None, kill=True)
        return self.campaign.placed(outcomes[0])

    @contextmanager
    def _simulator_checked(self) -> Iterator[None]:
        """Make sure that the journal's runs are this simulator's, before any is added to them."""
        campaign, simulate = self.campaign, self.workers.simulate
        present = fingerprint(simulate)
        if campaign.fingerprints and present not in campaign.fingerprints:
            if campaign.last_answer and campaign.journal:
                journal = campaign.journal.path
                require_same_responses(campaign.last_answer, self._run_unrecorded, journal)
            else:
                campaign.strike_failures(1, "The simulator changed before it gave any response.")
                self._withdraw(list(campaign.pending))
        campaign.accept(present)
        try:
            yield
        finally:
            # A function that keeps a count or a cache is the same at this process's next call.
            if not isinstance(simulate, Command):
                with suppress(InputError):  # That costs a rerun at worst, and hides no other error.
                    campaign.accept(fingerprint(simulate))

    def _resume(self) -> None:
        """Take over the runs that a cluster has kept, and give up the others that were pending."""
        campaign = self.campaign
        for number in campaign.pending.keys() & campaign.tasks.keys():
            self.workers.take_over(number, campaign.tasks[number])
        self._withdraw([n for n in campaign.pending if n not in self.workers.running])
        self.advance(len(campaign.runs))
        self.watch.look()
        if self.watch.suspected_since:
            self._finish_running()
            if self._left > 0 and campaign.failing:
                self.watch.retry_failed_design()

    def _withdraw(self, numbers: list[int]) -> None:
        for number in self.campaign.tasks.keys() & numbers:
            self.workers.discard(self.campaign.tasks[number])
        self.campaign.withdraw(numbers)

    @contextmanager
    def _breakdowns_explained(self) -> Iterator[None]:
        try:
            yield
        except BREAKDOWNS as error:
            is_machine = isinstance(error, MachineError)
            if rounds := [request.round for request in self.campaign.pending.values()]:
                with suppress(InputError):  # The journal's own disk may be the one that is full.
                    self.campaign.strike_failures(min(rounds), repr(error))
            # Where one machine is at fault, the others may be well.
            self.workers.wind_down(self._record_success, kill=not is_machine)
            if is_machine:
                raise InputError(
                    "The machine could not make a run, so no design is blamed. Mend that and start "
                    f"again. The cause: {error}"
                ) from error
            raise InputError(
                f"The executor broke down ({error!r}). Start again with a new one. If a design can "
                "crash the simulator's process, use a Command or Dask, which outlive that."
            ) from error
