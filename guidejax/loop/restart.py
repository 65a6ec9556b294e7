"""Going on from a journal: with the same simulator, and with the runs that were left pending."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from guidejax.errors import InputError
from guidejax.loop.command import Command
from guidejax.loop.fingerprint import fingerprint
from guidejax.loop.identity import require_same_responses
from guidejax.loop.runner import Runner


@contextmanager
def simulator_checked(runner: Runner) -> Iterator[None]:
    """Make sure that the journal's runs are this simulator's, before any is added to them."""
    campaign, simulate = runner.campaign, runner.workers.simulate
    present = fingerprint(simulate)
    if campaign.fingerprints and present not in campaign.fingerprints:
        if campaign.last_answer and campaign.journal:
            journal = campaign.journal.path
            require_same_responses(campaign.last_answer, runner.run_unrecorded, journal)
        else:
            cause = "The simulator changed before it gave any response."
            campaign.record_outage(since=1, cause=cause)
            _give_up(runner, list(campaign.pending))
    campaign.accept(present)
    try:
        yield
    finally:
        # A function that keeps a count or a cache has a new fingerprint by now. Accepting that
        # one too spares the next call in this process a rerun.
        if not isinstance(simulate, Command):
            with suppress(InputError):  # That costs a rerun at worst, and hides no other error.
                campaign.accept(fingerprint(simulate))


def resume_pending(runner: Runner) -> None:
    """Take over the runs that a cluster has kept, and give up the others that were pending."""
    campaign, workers = runner.campaign, runner.workers
    for number in campaign.pending.keys() & campaign.tasks.keys():
        workers.take_over(number, campaign.tasks[number])
    _give_up(runner, [number for number in campaign.pending if number not in workers.running])
    runner.advance(len(campaign.runs))


def retry_after_outage(runner: Runner, budget: int) -> None:
    """If the journal ends in a streak of failures, see whether the simulator has been mended."""
    campaign, watch = runner.campaign, runner.watch
    watch.check_for_streak()
    if watch.suspected_since:
        runner.finish_running()
        if len(campaign.runs) < budget and campaign.failure_streak:
            watch.retry_failed_design()


def _give_up(runner: Runner, numbers: list[int]) -> None:
    tasks = runner.campaign.tasks
    for number in tasks.keys() & numbers:
        runner.workers.discard(tasks[number])
    runner.campaign.withdraw(numbers)
