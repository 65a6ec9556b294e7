"""Keeping the workers supplied with designs until the budget is spent.

The calling thread refits and searches, which takes long and must stay open to an interrupt. While
it does, a second thread goes on recording runs and handing out the designs that are in stock.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from threading import Event

from guidejax.loop.pace import Pace
from guidejax.loop.restart import resume_pending, retry_after_outage, simulator_checked
from guidejax.loop.workers import POLL_SECONDS

INTERRUPT_DELAY = 30  # Seconds. Compiling or training may take this long to notice an interrupt.


class Scheduler:
    """The planner chooses the designs, the runner makes the runs, and the pace says when."""

    def __init__(self, pace: Pace):
        self.pace, self.planner, self.runner = pace, pace.planner, pace.runner
        self.campaign, self.workers = self.runner.campaign, self.runner.workers

    def run(self) -> None:
        """Spend the budget, or run every design that the space has."""
        with simulator_checked(self.runner):
            try:
                resume_pending(self.runner)
                retry_after_outage(self.runner, self.pace.budget)
                self._spend_budget()
            finally:
                self.runner.stop()

    def _spend_budget(self) -> None:
        while self.pace.affords_next_design:
            if self.runner.watch.suspected_since:
                self.runner.finish_running()
                self.runner.watch.test_simulator()
                continue
            asked_before = self.campaign.last_number
            self._plan_while_serving()
            if not self.planner.stock and asked_before == self.campaign.last_number:
                break  # No untried design was found.
            self._serve(until=self.pace.is_time_to_plan)
        self.runner.finish_running()

    def _plan_while_serving(self) -> None:
        began, self.pace.runs_at_planning = time.monotonic(), len(self.campaign.runs)
        with self._serving_alongside():
            self._plan()
        self.pace.planning_seconds = time.monotonic() - began

    def _plan(self) -> None:
        """Refit, and stock up with as many designs as the model may hand out."""
        pace, planner = self.pace, self.planner
        tries_quick_start = pace.workers_await_first_model and not pace.has_few_runs
        if tries_quick_start and planner.try_quick_start(max(pace.designs_to_stock, 1)):
            return
        if pace.needs_refit:
            planner.refit(provisional=pace.has_few_runs)
        if (count := pace.designs_to_stock) > 0:
            planner.restock(count)

    def _serve(self, until: Callable[[], bool]) -> None:
        """Give each free worker a design, and record each run as it ends."""
        while True:
            while len(self.workers.running) < self.pace.slots and self.pace.can_hand_out:
                task = self.workers.task_name()
                if (request := self.planner.hand_out(task)) is not None:
                    self.runner.start(request, task)
            if until():
                return
            if not self.workers.running:
                time.sleep(POLL_SECONDS)
            self.runner.collect()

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
                # Ctrl-C ends the solvers at once, and the second thread may have recorded that.
                self.runner.withdraw_failures(since=interrupted_at - INTERRUPT_DELAY)
                raise
            finally:
                planned.set()
        serving.result()
