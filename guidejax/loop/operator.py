"""Putting designs through the simulator, and telling a bad design from a broken simulator."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pandas as pd

from guidejax.errors import InputError
from guidejax.loop.campaign import Campaign, Run
from guidejax.loop.command import Command
from guidejax.loop.dispatch import BREAKDOWNS, run_batch
from guidejax.loop.execution import Outcome, Simulator
from guidejax.loop.fingerprint import fingerprint
from guidejax.loop.identity import require_same_curves
from guidejax.loop.machine import MachineError
from guidejax.storage.files import FilePath

# Failures in a row that cast doubt on the simulator: before it has ever worked, and after.
FIRST_PATIENCE, PATIENCE = 3, 8


@dataclass
class Operator:
    """`doubted` is the round in which a suspicious run of failures began, or else 0."""

    campaign: Campaign
    simulator: Simulator
    executor: Executor | None
    advance: Callable[[float], None]
    doubted: int = 0

    @contextmanager
    def on_duty(self, journal: FilePath) -> Iterator[None]:
        """Make sure that the journal's runs are this simulator's, before any is added to them."""
        campaign, function = self.campaign, self.simulator.function
        present = fingerprint(function)
        if campaign.fingerprints and present not in campaign.fingerprints:
            if campaign.answers:
                require_same_curves(campaign, self._rerun, journal)
            elif campaign.runs:
                campaign.strike_failures(1, "The simulator changed before it gave any curve.")
        campaign.accept(present)
        self._take_stock()
        try:
            yield
        finally:
            # A function that keeps a count or a cache is the same at this process's next call.
            if not isinstance(function, Command):
                with suppress(InputError):  # That costs a rerun at worst, and hides no other error.
                    campaign.accept(fingerprint(function))

    def run(self, designs: pd.DataFrame, claims: Sequence[float | None]) -> None:
        rows, number = designs.to_dict("records"), self.campaign.last_round + 1

        def record(place: int, outcome: Outcome) -> None:
            self.campaign.record(Run(number, place, rows[place], claims[place], outcome))
            self._take_stock()
            self.advance(1)

        self._dispatch(designs, record)

    def retry(self) -> None:
        """After a stop in doubt, a design that failed and now works shows that it was an outage."""
        if self._probe(pd.DataFrame([self.campaign.failing[0].design])) is None:
            self.campaign.strike_failures(self.doubted, "A failed design worked on a restart.")
            self.doubted = 0

    def check(self, proven: pd.DataFrame) -> None:
        """Rerun a design that is known to give a curve."""
        if (failure := self._probe(proven)) is not None:
            self.campaign.strike_failures(self.doubted, failure)
            raise InputError(
                "The simulator failed run after run, last on a design that is known to work, so "
                f"those runs do not count. Mend it and start again. The cause: {failure}"
            )
        self.doubted = 0

    def _dispatch(self, designs: pd.DataFrame, record: Callable[[int, Outcome], None]) -> None:
        number = self.campaign.last_round + 1
        try:
            run_batch(self.simulator, designs, self.executor, record, lambda: self.doubted > 0)
        except BREAKDOWNS as error:
            # The entry also makes a restart propose other designs than the one that crashed.
            self.campaign.strike_failures(number, repr(error))
            if isinstance(error, MachineError):
                raise InputError(
                    "The machine could not make a run, so no design is blamed. Mend that and start "
                    f"again. The cause: {error}"
                ) from error
            raise InputError(
                f"The executor broke down ({error!r}). Start again with a new one. If a design can "
                "crash the simulator's process, use a Command or Dask, which outlive that."
            ) from error

    def _rerun(self, design: pd.DataFrame) -> Outcome:
        """A run that is not recorded, since it may be another simulator's."""
        outcomes: list[Outcome] = []
        self._dispatch(design, lambda _, outcome: outcomes.append(outcome))
        return outcomes[0]

    def _probe(self, design: pd.DataFrame) -> str | None:
        self.run(design, [None])
        latest = self.campaign.runs[-1]
        return latest.outcome.failure if latest.failed else None

    def _take_stock(self) -> None:
        """Doubt stays once it is raised: a slow run that began before an outage proves nothing."""
        failing = self.campaign.failing
        patience = FIRST_PATIENCE if len(failing) == len(self.campaign.runs) else PATIENCE
        if len(failing) >= patience and not self.doubted:
            self.doubted = failing[-1].round
