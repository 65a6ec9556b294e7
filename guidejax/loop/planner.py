"""A loop's model, and the stock of designs that it has chosen but not yet handed out."""

from collections import deque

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

GOOD_ENOUGH = 0.9  # If this share of a model's designs work, a refit has little left to gain.


class Planner:
    """`refit` and `restock` are slow, and another thread may `hand_out` designs meanwhile.

    Attributes:
        training: None until there are enough runs for a model.
        fitted_on: The numbers of the runs that the last refit was given.
    """

    def __init__(self, campaign: Campaign):
        self.campaign, self.job = campaign, campaign.job
        self.training: Training | None = None
        self.fitted_on: set[int] = set()
        self.handed_out = 0  # From the present stock.
        self._stock: deque[tuple[dict[str, object], float | None]] = deque()
        self._rows: dict[int, int] = {}
        self._fitted_size = 0

    @property
    def in_stock(self) -> int:
        return len(self._stock)

    @property
    def new_runs(self) -> list[Run]:
        """Those that the model has not seen."""
        return [run for run in self.campaign.runs if run.request.number not in self.fitted_on]

    def is_good_enough(self, count: int) -> bool:
        """Whether the model's designs have worked in the last `count` runs that it has not seen."""
        if self.training is None or not (latest := self.new_runs[-count:]):
            return False
        met = self.job.target.contains(self.campaign.values(latest), self.campaign.layout.grid)
        return bool(met.mean() >= GOOD_ENOUGH)

    def data(self) -> Dataset | None:
        """All the runs, each in the row that it had at the last call, and new ones after them.

        A run's fold follows from its row. If a late result were sorted in among earlier ones, the
        networks that go on from their weights would be calibrated on runs that they have seen.
        """
        with self.campaign.up_to_date():
            runs = list(self.campaign.runs)
        for number in sorted(run.request.number for run in runs):
            self._rows.setdefault(number, len(self._rows))
        return self.campaign.dataset(sorted(runs, key=lambda run: self._rows[run.request.number]))

    def refit(self, *, hurry: bool = False) -> None:
        """Learn from the runs so far, if there are enough, going on from the last model.

        Args:
            hurry: Unless the user named a surrogate, take a Gaussian process, the quickest to
                train. The others are tried once the runs have doubled.
        """
        data = self.data()
        if data is None or not can_learn(data):
            return
        if self.training is None or len(data) > self._fitted_size:
            surrogate = self.job.surrogate or (GP() if hurry else None)
            self.training = train(data, surrogate, self.job.seed, self.training)
        elif self.new_runs:
            self.training = self.training.with_failures(data)
        self.fitted_on, self._fitted_size = set(self._rows), len(data)

    def restock(self, n: int, also_running: Float[np.ndarray, "r d"] | None = None) -> Batch:
        """Replace the stock with up to `n` designs, away from those that are being run."""
        campaign, job = self.campaign, self.job
        with campaign.up_to_date():
            data, runs, asked = self.data(), list(campaign.runs), campaign.last_number
            running = job.vectors([request.design for request in campaign.pending.values()])
        running = running if also_running is None else np.vstack([running, also_running])
        if self.training is None or data is None:
            given = [] if job.start is None else [job.start.designs, job.start.failed]
            tried = np.vstack([*map(job.space.vectors, given), campaign.vectors(runs), running])
            vectors = fill_space(job.space, n, tried, max(asked, len(tried)), job.seed)
            batch = Batch(vectors, np.full(len(vectors), np.nan), 0)
        else:
            rng = np.random.default_rng([job.seed, asked])
            batch = next_batch(self.training.model, data, job.target, job.space, n, rng, running)
        designs = job.space.frame(batch.vectors).to_dict("records")
        claims = [None if np.isnan(claim) else claim for claim in batch.probability.tolist()]
        with campaign.up_to_date():
            # The old stock, or another process, may have handed out one of them in the meantime.
            since = [request.design for n, request in campaign.requests.items() if n > asked]
            pairs = zip(designs, claims, strict=True)
            self._stock = deque(pair for pair in pairs if pair[0] not in since)
            self.handed_out = 0
        return batch

    def hand_out(self, task: str = "") -> Request | None:
        """The most valuable design in stock, which is pending from now on."""
        with self.campaign.up_to_date():
            while self._stock:
                design, claimed = self._stock.popleft()
                if all(design != request.design for request in self.campaign.pending.values()):
                    self.handed_out += 1
                    new_round = self.handed_out == 1
                    return self.campaign.ask(design, claimed, new_round=new_round, task=task)
        return None

    def table(self, requests: list[Request]) -> pd.DataFrame:
        """The requests' designs, with their numbers as the index."""
        designs = self.job.space.frame(self.job.vectors([each.design for each in requests]))
        return designs.set_axis(pd.Index([each.number for each in requests], int, name="run"))
