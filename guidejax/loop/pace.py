"""How many runs one model may choose, when to refit, and whether the workers wait for that.

A run is worth most if the model that chose it has seen all the runs before it. Idle workers waste
time, and workers that run ahead of a poor model waste the budget. So they run far ahead only of a
model whose designs work.
"""

import math
from dataclasses import dataclass

from guidejax.loop.planner import Planner
from guidejax.loop.proposal import MAX_BATCH
from guidejax.loop.runner import Runner
from guidejax.model.learnable import LEAST_DESIGNS

BATCHES = 6  # By default, a full batch is the budget over this.
LEAST_BATCH = 4
# A model with few runs learns much from each further one. So by default the first batch, which
# fills the space, is half of a full one. Each later one adds a third to the runs, until it is full.
FIRST_BATCH = 1 / 2
GROWTH = 1 / 3
SMALLEST_BATCH = 1 / 4  # Of a full one. It limits the number of refits.
# From nothing and with fewer runs, the networks do no better than a process, and take far longer.
FEW_RUNS = 60
# Workers that would spend the whole budget in fewer seconds than this wait for each refit.
# Otherwise they would spend most of it before the model had learnt anything.
QUICK_LOOP = 120
MOSTLY_PASS = 0.5  # If this share of the latest runs pass, no refit could more than double it.
MOST_ON_ONE_MODEL = 0.5  # Of the budget, however slow a refit is.
EARLY_REFIT = 0.5  # Of a batch. A refit alongside starts early, since runs go on while it works.


@dataclass
class Pace:
    """All sizes are in runs. To plan is to refit, if that is worth it, and then to restock.

    Attributes:
        stated_batch, stated_workers, stated_overlap: As the user gave them to `refine`, or None.
        runs_at_planning: How many had ended when the latest planning began.
        planning_seconds: How long the latest planning took.
    """

    planner: Planner
    runner: Runner
    budget: int
    stated_batch: int | None
    stated_workers: int | None
    stated_overlap: bool | None
    runs_at_planning: int = 0
    planning_seconds: float = 0

    def __post_init__(self) -> None:
        self.campaign, self.job = self.planner.campaign, self.planner.job
        by_budget = min(max(math.ceil(self.budget / BATCHES), LEAST_BATCH), MAX_BATCH)
        self.full_batch = int(self.stated_batch or by_budget)
        self._share_passed, self._judged_runs = 0.0, 0

    @property
    def slots(self) -> int:
        """The runs that may be under way at a time."""
        return self.stated_workers or self.runner.workers.count() or self.full_batch

    @property
    def runs_left(self) -> int:
        """Those that may still be started."""
        return self.budget - len(self.campaign.runs) - len(self.campaign.pending)

    @property
    def affords_next_design(self) -> bool:
        """A design is begun only if the budget covers all its conditions."""
        return self.runs_left >= self.planner.runs_of_next_design

    @property
    def batch(self) -> int:
        """The runs between this fit and the next, for whole designs."""
        size = self.stated_batch or self._growing_batch()
        if self.planner.training is None:  # It must be enough for a model.
            worked = sum(not run.failed for run in self.campaign.runs[: self.runs_at_planning])
            size = max(size, LEAST_DESIGNS - worked)
        return math.ceil(size / self.job.runs_a_design) * self.job.runs_a_design

    @property
    def designs_to_stock(self) -> int:
        """As many as the present model may come to hand out."""
        runs = self.batch
        if self._may_overlap:
            runs = max(runs, int(MOST_ON_ONE_MODEL * self.budget))
        return min(math.ceil(min(runs, self.runs_left) / self.job.runs_a_design), MAX_BATCH)

    @property
    def needs_refit(self) -> bool:
        """Not once the batches are full, and the model's designs work."""
        return self._is_growing or not self.planner.is_good_enough(self.full_batch)

    @property
    def has_few_runs(self) -> bool:
        return self.job.start is None and len(self.campaign.runs) < FEW_RUNS

    @property
    def workers_await_first_model(self) -> bool:
        return self.planner.training is None and self._may_overlap

    @property
    def can_hand_out(self) -> bool:
        if self.runner.watch.suspected_since or not self.planner.stock:
            return False
        return self.affords_next_design and self.planner.handed_out < self._allowance()

    def is_time_to_plan(self) -> bool:
        if not self.can_hand_out:
            return self._overlaps() or not self.runner.workers.running
        if not self._overlaps():
            return False
        new_runs = len(self.campaign.runs) - self.runs_at_planning
        return new_runs >= (1 if self.planner.training is None else EARLY_REFIT) * self.batch

    @property
    def _is_growing(self) -> bool:
        return self.batch < self.full_batch

    def _growing_batch(self) -> int:
        full = self.full_batch
        if self.planner.training is None:
            size = FIRST_BATCH * full
        else:
            size = min(max(GROWTH * self.planner.fitted_size, SMALLEST_BATCH * full), full)
        return max(math.ceil(size), LEAST_BATCH)

    def _allowance(self) -> float:
        """How many runs the present model may hand out, if it has them in stock."""
        if not self._may_overlap:
            return self.batch
        if self._runs_freely():
            return math.inf
        if self._overlaps():  # With one more each, the workers are busy until a batch has ended.
            return self.batch + self.slots
        return max(self.batch // self.slots, 1) * self.slots  # The same number for each worker.

    @property
    def _may_overlap(self) -> bool:
        """One worker always waits for a refit, so that a seed reproduces its loop."""
        if self.stated_overlap is not None:
            return self.stated_overlap
        return self.slots > 1 and self._seconds_for(self.budget) >= QUICK_LOOP

    def _overlaps(self) -> bool:
        """Whether the next planning may begin while runs are under way.

        Until the designs work, it does not while the batches still grow, when each run teaches the
        most. Nor does it if it would outlast those runs, since the workers then wait in any case.
        """
        if not self._may_overlap:
            return False
        runs_meanwhile = (1 - EARLY_REFIT) * self.batch + self.slots
        is_quick = self.planning_seconds <= self._seconds_for(runs_meanwhile)
        return (is_quick and not self._is_growing) or self._runs_freely()

    def _runs_freely(self) -> bool:
        """Whether the workers may use up the stock: the user said so, or the designs work."""
        if self.stated_overlap:
            return True
        if (ended := len(self.campaign.runs)) != self._judged_runs:  # This is asked at every poll.
            self._share_passed = self.campaign.share_passed(self.campaign.runs[-self.batch :])
            self._judged_runs = ended
        return self._share_passed >= MOSTLY_PASS

    def _seconds_for(self, runs: float) -> float:
        return runs * self.runner.seconds_a_run / self.slots
