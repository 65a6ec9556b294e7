"""The pace of whole loops, on a simulated clock: the runs, the fits and the searches take no time.

A design works if the model that chose it has learnt enough. That takes three lessons, each of which
is a few runs that were chosen after the lesson before, as when a model homes in on a target.
"""

from concurrent.futures import Future
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import guidejax as gj
from guidejax.loop import planner, runner, scheduler
from guidejax.loop.campaign import Campaign
from guidejax.loop.execution import outcome_of
from guidejax.loop.job import Job
from guidejax.loop.pace import Pace
from guidejax.loop.proposal import Batch
from guidejax.loop.workers import Workers

SPACE = gj.Space(dict.fromkeys(["x1", "x2", "x3"], (0, 4)))
WORKERS, BUDGET, RUN_SECONDS = 8, 200, 20
LESSONS, RUNS_A_LESSON = 3, 8


class Cluster(Workers):
    """Its clock moves on only while the loop waits."""

    def __init__(self, target):
        super().__init__(len, None)
        self.target, self.rng = target, np.random.default_rng(0)
        self.now = self.busy_seconds = 0.0
        self.ends, self.alarm = {}, np.inf

    def count(self):
        return WORKERS

    def start(self, number, design, task=""):
        seconds = RUN_SECONDS * self.rng.lognormal(0, 0.5)
        self.ends[number], self.busy_seconds = self.now + seconds, self.busy_seconds + seconds
        self.running[number] = Future()
        miss = 0 if design["x1"] == LESSONS else 1
        self.running[number].set_result(outcome_of(self.target.curve + miss))

    def _ended(self):
        self.now = min([self.alarm, *(self.ends[number] for number in self.running)])
        return [(n, run) for n, run in self.running.items() if self.ends[n] <= self.now]


@pytest.fixture
def simulated(monkeypatch, runs, target):
    """Runs a loop whose fits take so long, and whose first model has had so many lessons."""

    def run(start, *, gp_seconds, default_seconds, lessons=0, overlap=None):
        def train(data, surrogate, seed, previous):
            surrogate = surrogate or (previous and previous.surrogate)
            fits.append("GP" if surrogate else "default")
            wait(gp_seconds if fits[-1] == "GP" else default_seconds)
            # A design's x1 is the number of lessons behind it, unless it filled the space.
            chosen_after = data.designs.x1[data.designs.x2 == -1]
            learnt = max(lessons, 1)
            while learnt < LESSONS and (chosen_after == learnt).sum() >= RUNS_A_LESSON:
                learnt += 1
            model = SimpleNamespace(layout=data.layout, learnt=learnt)
            training = SimpleNamespace(model=model, surrogate=surrogate, responses=())
            training._replace = lambda **_: training
            return training

        def next_batch(model, data, job, n, rng, running, leads):
            designs = np.column_stack([np.full(n, model.learnt), -np.ones(n), rng.random(n)])
            return Batch(designs, np.full(n, float(model.learnt == LESSONS)), 0)

        def wait(seconds):
            cluster.alarm = cluster.now + seconds
            if cluster.running:
                loop._serve(until=lambda: cluster.now >= cluster.alarm)
            cluster.now, cluster.alarm = cluster.alarm, np.inf

        cluster, fits = Cluster(target), []
        clock = SimpleNamespace(monotonic=lambda: cluster.now, sleep=lambda _: None)
        monkeypatch.setattr(planner, "train", train)
        monkeypatch.setattr(planner, "next_batch", next_batch)
        for module in runner, scheduler:
            monkeypatch.setattr(module, "time", clock)
        campaign = Campaign(Job.of(start, target), None)
        parts = planner.Planner(campaign), runner.Runner(campaign, cluster, lambda _: None)
        loop = scheduler.Scheduler(Pace(*parts, BUDGET, None, None, overlap))
        loop._serving_alongside = nullcontext  # `wait` does that, in this thread.
        loop.run()
        assert len(campaign.runs) == BUDGET
        return SimpleNamespace(
            confirmed=campaign.passed(campaign.runs).sum(),
            seconds=cluster.now,
            busy=cluster.busy_seconds / WORKERS / cluster.now,
            fits=fits,
            batches=np.bincount([run.request.round for run in campaign.runs])[1:].tolist(),
        )

    return run


@pytest.mark.parametrize("seconds", [5, 15, 400])
@pytest.mark.parametrize("from_nothing", [True, False])
def test_however_slow_the_fits_are_workers_that_overlap_them_waste_no_runs(
    simulated, runs, from_nothing, seconds
):
    start = SPACE if from_nothing else runs
    fit_times = {"gp_seconds": seconds, "default_seconds": 5 * seconds}
    waiting, overlapping = (simulated(start, overlap=each, **fit_times) for each in (False, None))
    assert overlapping.confirmed >= 0.95 * waiting.confirmed > 100
    # Where the fits take far longer than all the runs, there is little time to save.
    assert overlapping.seconds < (0.9 if seconds == 5 else 1.1) * waiting.seconds


def test_from_nothing_the_batches_grow_and_a_process_that_works_is_kept(simulated):
    loop = simulated(SPACE, gp_seconds=1, default_seconds=1, overlap=False)
    assert loop.batches == [17, 9, 9, 12, 16, 21, 28, 34, 34, 20]
    assert (set(loop.fits), loop.confirmed) == ({"GP"}, BUDGET - 17 - 9 - 9)


def test_idle_workers_start_on_a_process_only_if_it_expects_its_designs_to_work(simulated, runs):
    sure = simulated(runs, gp_seconds=10, default_seconds=80, lessons=LESSONS)
    assert (sure.fits, sure.confirmed, sure.busy > 0.9) == (["GP"], BUDGET, True)
    unsure = simulated(runs, gp_seconds=10, default_seconds=80, lessons=LESSONS - 1)
    assert unsure.fits[:2] == ["GP", "default"]
