"""A loop's model, and the stock of designs that it has chosen but not yet handed out."""

from collections import deque
from itertools import compress, takewhile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.loop.campaign import Campaign, Request, Run
from guidejax.loop.filling import fill_space
from guidejax.loop.job import can_learn
from guidejax.loop.proposal import Batch, next_batch
from guidejax.model.fitting import Training, train
from guidejax.problem.dataset import Dataset
from guidejax.surrogates.gp import GP

GOOD_ENOUGH = 0.9  # If this share of a model's runs meet the spec, a refit has little to gain.


class Order(NamedTuple):
    """The runs of one design that are still to be handed out: one for each condition."""

    runs: list[dict[str, Any]]
    claimed: float | None


class Planner:
    """`refit` and `restock` are slow, and another thread may `hand_out` runs meanwhile.

    Attributes:
        training: None until there are enough runs for a model.
        stock: The most valuable design first.
        handed_out: The runs that have been taken from the present stock.
    """

    def __init__(self, campaign: Campaign):
        self.campaign, self.job = campaign, campaign.job
        self.training: Training | None = None
        self.stock: deque[Order] = deque()
        self.handed_out = 0
        self._rows: dict[int, int] = {}  # By the number of a run.
        self._fitted_runs: set[int] = set()
        self._fitted_size = 0
        self._last_known = 0  # The number of the last run that the search knew of.

    @property
    def in_stock(self) -> int:
        """In runs."""
        return len(self.stock) * self.job.runs_a_design

    @property
    def new_runs(self) -> list[Run]:
        """Those that the model has not seen."""
        return [run for run in self.campaign.runs if run.request.number not in self._fitted_runs]

    def is_good_enough(self, count: int) -> bool:
        """Whether the model's designs have worked in the last `count` runs that it has not seen.

        That says little about a yield, or about how near an objective is to its best.
        """
        spec, latest = self.job.spec, self.new_runs[-count:]
        if self.training is None or not latest or spec.has_objectives or spec.scatter:
            return False
        return bool(self.campaign.verdicts(latest).met.mean() >= GOOD_ENOUGH)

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

    def refit(self, *, hurry: bool = False) -> None:
        """Learn from the runs so far, if there are enough, going on from the last model.

        Args:
            hurry: Unless the user named a surrogate, take a Gaussian process, the quickest to
                train. The others are tried once the runs have doubled.
        """
        data, previous = self.data(), self.training
        if data is None or not can_learn(data):
            return
        self.job.checklist(data.layout)  # A misspelt response is refused before the training.
        if previous is not None and previous.model.layout.names != data.layout.names:
            previous = None
        if previous is not None and len(data) == self._fitted_size:
            self.training = previous.with_failures(data) if self.new_runs else previous
        else:
            if previous is not None and self.is_good_enough(len(self.new_runs)):
                previous = _keeping_its_surrogates(previous, len(data))
            surrogate = self.job.surrogate or (GP() if hurry else None)
            self.training = train(data, surrogate, self.job.seed, previous)
        self._fitted_runs, self._fitted_size = set(self._rows), len(data)

    def restock(self, n: int, also_running: Float[np.ndarray, "r designed"] | None = None) -> Batch:
        """Replace the stock with up to `n` designs, away from those that are being run."""
        campaign, job = self.campaign, self.job
        with campaign.up_to_date():
            data, asked = self.data(), campaign.last_number
            ended = campaign.vectors(campaign.runs)
            running = job.split(job.vectors([each.design for each in campaign.pending.values()]))[0]
        running = running if also_running is None else np.vstack([running, also_running])
        if self.training is None or data is None:
            batch = self._filling(n, np.vstack([job.split(ended)[0], running]), asked)
        else:
            rng = np.random.default_rng([job.seed, asked])
            batch = next_batch(self.training.model, data, job, n, rng, running)
        claims = [None if np.isnan(claim) else claim for claim in batch.probability.tolist()]
        orders = list(map(Order, self._runs_by_design(batch.vectors), claims))
        with campaign.up_to_date():
            self.stock = deque(self._unfinished() + orders)
            self.handed_out, self._last_known = 0, asked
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

    def _was_asked_meanwhile(self, design: dict[str, Any]) -> bool:
        """The old stock, or another process, may have handed it out since the search began."""
        later = takewhile(
            lambda each: each.number > self._last_known, reversed(self.campaign.requests.values())
        )
        return any(design == request.design for request in later)

    def _filling(self, n: int, tried: Float[np.ndarray, "t designed"], asked: int) -> Batch:
        job, space = self.job, self.job.design_space
        given = [] if job.start is None else [job.start.designs, job.start.failed]
        tried = np.unique(np.vstack([*map(space.vectors, given), tried]), axis=0)
        skip = max(asked // job.runs_a_design, len(tried))
        vectors = fill_space(space, n, tried, skip, job.seed)
        return Batch(vectors, np.full(len(vectors), np.nan), 0)

    def _runs_by_design(self, designs: Float[np.ndarray, "n designed"]) -> list[list[Any]]:
        runs, size = self.job.runs_of(designs).to_dict("records"), self.job.runs_a_design
        return [runs[first : first + size] for first in range(0, len(runs), size)]

    def _unfinished(self) -> list[Order]:
        """The runs still owed by designs that were begun, and have missed at no condition yet."""
        campaign, job = self.campaign, self.job
        if job.runs_a_design == 1:
            return []
        requests = [run.request for run in campaign.runs] + list(campaign.pending.values())
        has_missed = np.pad(~campaign.verdicts(campaign.runs).met, (0, len(campaign.pending)))
        designs, combination = job.split(job.vectors([request.design for request in requests]))
        designs, first, which = np.unique(designs, axis=0, return_index=True, return_inverse=True)
        owed, counts = np.ones((len(designs), job.runs_a_design), bool), combination >= 0
        owed[which[counts], combination[counts]] = False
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
