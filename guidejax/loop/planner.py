"""A loop's model, and the stock of designs that it has chosen but not yet handed out."""

from collections import deque
from itertools import compress, takewhile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.loop.campaign import Campaign
from guidejax.loop.filling import fill_space
from guidejax.loop.job import can_learn
from guidejax.loop.proposal import Batch, Positions, next_batch
from guidejax.loop.runs import Request, Run
from guidejax.model.fitting import Training, train
from guidejax.problem.dataset import Dataset
from guidejax.surrogates.gp import GP

GOOD_ENOUGH = 0.9  # If this share of a model's runs meet the spec, a refit has little to gain.
# Idle workers start on a quick first model if its designs are this probable, on average. A slower
# model could gain only a few runs by the time that the first results judge this one.
WORTH_STARTING = 0.8


class Order(NamedTuple):
    """The runs of one design that are still to be handed out: one for each condition."""

    runs: list[dict[str, Any]]
    claimed: float | None


class Planner:
    """`refit` and `restock` are slow, and another thread may `hand_out` runs meanwhile.

    Attributes:
        training: The model, and what a refit goes on from. None until there are runs enough.
        fitted_size: How many runs it has learnt from.
        stock: The most valuable design first.
        handed_out: How many runs have been taken from the present stock.
    """

    def __init__(self, campaign: Campaign):
        self.campaign, self.job = campaign, campaign.job
        self.training: Training | None = None
        self.fitted_size = 0
        self.stock: deque[Order] = deque()
        self.handed_out = 0
        self._rows: dict[int, int] = {}  # By the number of a run.
        self._fitted_numbers: set[int] = set()
        self._is_provisional = False
        self._leads: Positions | None = None
        self._stocked_at = 0  # The number of the last run that the stock's search knew of.

    @property
    def runs_of_next_design(self) -> int:
        """One for each combination of conditions, but for any that it has had already."""
        return len(stock[0].runs) if (stock := self.stock) else self.job.runs_a_design

    @property
    def new_runs(self) -> list[Run]:
        """Those that the model has not seen."""
        return [r for r in self.campaign.runs if r.request.number not in self._fitted_numbers]

    def is_good_enough(self, count: int) -> bool:
        """Whether the model's designs have worked in the last `count` runs that it has not seen."""
        if self.training is None or not self._needs_only_to_pass:
            return False
        return self.campaign.share_passed(self.new_runs[-count:]) >= GOOD_ENOUGH

    def data(self) -> Dataset | None:
        """All the runs, each in the row that it had at the last call, and new ones after them.

        A run's fold follows from its row. If a late result were sorted in among earlier ones, the
        networks that go on from their weights would be calibrated on runs that they have seen.
        """
        with self.campaign.up_to_date():
            for number in sorted(run.request.number for run in self.campaign.runs):
                self._rows.setdefault(number, len(self._rows))
            runs = sorted(self.campaign.runs, key=lambda run: self._rows[run.request.number])
            return self.campaign.dataset(runs)

    def refit(self, *, provisional: bool = False) -> None:
        """Learn from the runs so far, if there are enough, going on from the last model.

        Args:
            provisional: Unless the user named a surrogate, take a Gaussian process, the quickest
                to train. It outlives the next refit without this only if it is good enough.
        """
        data, previous = self.data(), self.training
        if data is None or not can_learn(data):
            return
        self.job.checklist(data.layout)  # A misspelt response is refused before the training.
        if previous is not None and previous.model.layout.names != data.layout.names:
            previous = None
        if previous is None or len(data) != self.fitted_size:
            self.training = self._train(data, previous, provisional and not self.job.surrogate)
        elif self.new_runs:  # They all failed.
            self.training = previous.with_failures(data)
        self._fitted_numbers, self.fitted_size = set(self._rows), len(data)

    def try_quick_start(self, n: int) -> bool:
        """Stock `n` designs from a provisional first model, if it expects most of them to pass."""
        if self.job.surrogate is not None or not self._needs_only_to_pass:
            return False
        self.refit(provisional=True)
        if self.training is None:
            return False
        batch, asked = self._search(n)
        if len(batch.vectors) and batch.probability.mean() >= WORTH_STARTING:
            self._replace_stock(batch, asked)
            return True
        self.training = None
        return False

    def restock(self, n: int, also_running: Float[np.ndarray, "r designed"] | None = None) -> Batch:
        """Replace the stock with up to `n` designs, away from those that are being run."""
        batch, asked = self._search(n, also_running)
        self._replace_stock(batch, asked)
        return batch

    def hand_out(self, task: str = "") -> Request | None:
        """The next run of the most valuable design in stock. It is pending from now on."""
        with self.campaign.up_to_date():
            while self.stock:
                runs, claimed = self.stock[0]
                design = runs.pop(0)
                if not runs:
                    self.stock.popleft()
                if not self._was_asked_meanwhile(design):
                    self.handed_out += 1
                    new_round = self.handed_out == 1
                    return self.campaign.ask(design, claimed, new_round=new_round, task=task)
        return None

    def table(self, requests: list[Request]) -> pd.DataFrame:
        """The requests' designs and conditions, with their numbers as the index."""
        designs = self.job.space.frame(self.job.vectors([each.design for each in requests]))
        return designs.set_axis(pd.Index([each.number for each in requests], int, name="run"))

    @property
    def _needs_only_to_pass(self) -> bool:
        """That runs pass says little about a yield, or about how good an objective is."""
        return not (self.job.spec.has_objectives or self.job.spec.scatter)

    def _train(self, data: Dataset, previous: Training | None, provisional: bool) -> Training:
        if previous is not None and self.is_good_enough(len(self.new_runs)):
            previous = _keeping_its_surrogates(previous, len(data))
        else:
            if self._is_provisional and not provisional:
                previous = None  # All the default surrogates are tried.
            self._is_provisional = provisional
        return train(data, GP() if provisional else self.job.surrogate, self.job.seed, previous)

    def _search(
        self, n: int, also_running: Float[np.ndarray, "r designed"] | None = None
    ) -> tuple[Batch, int]:
        """Up to `n` designs, and the number of the last run that had been asked for by then."""
        campaign, job = self.campaign, self.job
        with campaign.up_to_date():
            data, asked = self.data(), campaign.last_number
            ended = campaign.vectors(campaign.runs)
            pending = job.vectors([request.design for request in campaign.pending.values()])
        running = job.split(pending)[0]
        if also_running is not None:
            running = np.vstack([running, also_running])
        if self.training is None or data is None:
            return self._filling(n, np.vstack([job.split(ended)[0], running]), asked), asked
        rng = np.random.default_rng([job.seed, asked])
        batch = next_batch(self.training.model, data, job, n, rng, running, self._leads)
        self._leads = batch.leads
        return batch, asked

    def _replace_stock(self, batch: Batch, asked: int) -> None:
        claims = [None if np.isnan(claim) else claim for claim in batch.probability.tolist()]
        orders = list(map(Order, self._runs_by_design(batch.vectors), claims, strict=True))
        with self.campaign.up_to_date():
            self.stock = deque(self._unfinished() + orders)
            self.handed_out, self._stocked_at = 0, asked

    def _was_asked_meanwhile(self, design: dict[str, Any]) -> bool:
        """The old stock, or another process, may have handed it out since the search began."""
        later = takewhile(
            lambda each: each.number > self._stocked_at, reversed(self.campaign.requests.values())
        )
        return any(design == request.design for request in later)

    def _filling(self, n: int, tried: Float[np.ndarray, "t designed"], asked: int) -> Batch:
        """Designs that fill the space. No model speaks for them, so their probability is NaN."""
        job, space = self.job, self.job.design_space
        given = [] if job.start is None else [job.start.designs, job.start.failed]
        tried = np.unique(np.vstack([*map(space.vectors, given), tried]), axis=0)
        skip = max(asked // job.runs_a_design, len(tried))
        vectors = fill_space(space, n, tried, skip, job.seed)
        return Batch(vectors, np.full(len(vectors), np.nan), slack=0)

    def _runs_by_design(self, designs: Float[np.ndarray, "n designed"]) -> list[list[Any]]:
        runs, size = self.job.runs_of(designs).to_dict("records"), self.job.runs_a_design
        return [runs[first : first + size] for first in range(0, len(runs), size)]

    def _unfinished(self) -> list[Order]:
        """The runs still owed by designs that were begun, and have missed at no condition yet."""
        campaign, job = self.campaign, self.job
        if job.runs_a_design == 1:
            return []
        requests = [run.request for run in campaign.runs] + list(campaign.pending.values())
        has_missed = np.pad(~campaign.passed(campaign.runs), (0, len(campaign.pending)))
        designs, combination = job.split(job.vectors([request.design for request in requests]))
        designs, first, which = np.unique(designs, axis=0, return_index=True, return_inverse=True)
        owed, in_spec = np.ones((len(designs), job.runs_a_design), bool), combination >= 0
        owed[which[in_spec], combination[in_spec]] = False
        owed[which[has_missed]] = False
        owed &= job.design_space.contains(job.design_space.frame(designs))[:, None]
        rows = np.flatnonzero(owed.any(1))
        return [
            Order(list(compress(runs, owed[row])), requests[first[row]].claimed)
            for row, runs in zip(rows, self._runs_by_design(designs[rows]), strict=True)
        ]


def _keeping_its_surrogates(training: Training, runs: int) -> Training:
    """Trying all the surrogates again would take several times as long as going on with these."""
    parts = tuple(part._replace(chosen_on=runs) for part in training.responses)
    return training._replace(responses=parts)
