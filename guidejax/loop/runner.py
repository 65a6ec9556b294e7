"""Starting runs on the workers, and entering each in the campaign as it ends."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from guidejax.errors import InputError
from guidejax.loop.campaign import Campaign
from guidejax.loop.execution import Outcome
from guidejax.loop.machine import MachineError
from guidejax.loop.outage import OutageWatch
from guidejax.loop.runs import Request, Run
from guidejax.loop.workers import BREAKDOWNS, Workers

UNRECORDED = 0  # The number of a run that stays out of the journal. The others count from 1.


class Runner:
    """It also times the runs, and turns a breakdown of the workers into a plain error.

    Args:
        advance: Moves the progress bar by a number of runs.
    """

    def __init__(self, campaign: Campaign, workers: Workers, advance: Callable[[float], None]):
        self.campaign, self.workers, self.advance = campaign, workers, advance
        self.watch = OutageWatch(campaign, self.run_recorded)
        self._started_at: dict[int, float] = {}  # By the number of a run.
        self._failed_at: dict[int, float] = {}
        self._timed_runs, self._total_seconds = 0, 0.0

    @property
    def seconds_a_run(self) -> float:
        """On average. It is infinite until one has ended."""
        return self._total_seconds / self._timed_runs if self._timed_runs else float("inf")

    def start(self, request: Request, task: str) -> None:
        self._started_at[request.number] = time.monotonic()
        with self._breakdowns_explained():
            self.workers.start(request.number, request.design, task)

    def collect(self) -> None:
        """Wait a moment, and record the runs that have ended."""
        with self._breakdowns_explained():
            self.workers.collect(self._record)

    def finish_running(self) -> None:
        while self.workers.running:
            self.collect()

    def stop(self, *, kill: bool = True) -> None:
        """End the runs under way, or await them, and record those that gave responses."""
        self.workers.wind_down(self._record_unless_failed, kill=kill)

    def withdraw_failures(self, since: float) -> None:
        """Take back the failures that were recorded after this time, by the monotonic clock."""
        self.campaign.withdraw([number for number, at in self._failed_at.items() if at >= since])

    def run_recorded(self, design: dict[str, Any]) -> Run:
        """Make one run, while no other is under way."""
        task = self.workers.task_name()
        self.start(self.campaign.ask(design, None, new_round=True, task=task), task)
        self.finish_running()
        return self.campaign.runs[-1]

    def run_unrecorded(self, design: dict[str, Any]) -> Outcome:
        """Make one run that stays out of the journal, since it may be another simulator's."""
        outcomes: list[Outcome] = []
        try:
            with self._breakdowns_explained():
                self.workers.start(UNRECORDED, design)
                while self.workers.running:
                    self.workers.collect(lambda _, outcome: outcomes.append(outcome))
        finally:
            self.workers.wind_down(lambda *_: None, kill=True)
        return self.campaign.catalogue.on_grids(outcomes[0])

    def _record(self, number: int, outcome: Outcome) -> None:
        campaign, catalogue = self.campaign, self.campaign.catalogue
        with campaign.up_to_date():
            if number in campaign.pending:  # An interrupt may bring a run here twice.
                campaign.record(number, catalogue.on_grids(outcome))
                self.watch.check_for_streak()
                self.advance(1)
        self._note_time(number, outcome)
        if catalogue.checklist is None and outcome.responses and not outcome.failure:
            # Even a whole run lacks something that the spec names. This raises the reason.
            campaign.job.checklist(catalogue.layout)

    def _note_time(self, number: int, outcome: Outcome) -> None:
        now = time.monotonic()
        if not outcome.responses:
            self._failed_at[number] = now
        if number in self._started_at:  # A run that was taken over from a cluster is not.
            self._total_seconds += now - self._started_at.pop(number)
            self._timed_runs += 1

    def _record_unless_failed(self, number: int, outcome: Outcome) -> None:
        """Whatever stops the loop may have reached the solvers too, so no failure is believed."""
        if outcome.responses:
            with suppress(InputError):  # It would hide the cause of the stop.
                self._record(number, outcome)

    @contextmanager
    def _breakdowns_explained(self) -> Iterator[None]:
        try:
            yield
        except BREAKDOWNS as error:
            if rounds := [request.round for request in self.campaign.pending.values()]:
                with suppress(InputError):  # The journal's own disk may be the one that is full.
                    self.campaign.record_outage(min(rounds), repr(error))
            if isinstance(error, MachineError):
                self.stop(kill=False)  # The other machines may be well.
                raise InputError(
                    "The machine could not make a run, so no design is blamed. Mend that and start "
                    f"again. The cause: {error}"
                ) from error
            self.stop()
            raise InputError(
                f"The executor broke down ({error!r}). Start again with a new one. If a design can "
                "crash the simulator's process, use a Command or Dask, which outlive that."
            ) from error
