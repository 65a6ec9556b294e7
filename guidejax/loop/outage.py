"""Telling designs that fail from a simulator that has broken down."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from guidejax.errors import InputError
from guidejax.loop.campaign import Campaign
from guidejax.loop.runs import Run

# After so many failures in a row the simulator is tested, which costs a run.
SUSPECT_STREAK = 8
SUSPECT_FIRST_STREAK = 3  # If it has not worked yet, a mistake in its set-up is likely.


@dataclass
class OutageWatch:
    """Watches for a streak of failures, and tests the simulator when there is one.

    Attributes:
        rerun: Makes and records one run, while no other is under way.
        suspected_since: The round in which the streak began, or else 0.
    """

    campaign: Campaign
    rerun: Callable[[dict[str, Any]], Run]
    suspected_since: int = 0

    def check_for_streak(self) -> None:
        """A suspicion stays once raised: a slow run that began before an outage proves nothing."""
        streak = self.campaign.failure_streak
        never_worked = len(streak) == len(self.campaign.runs)
        # Without starting runs nothing can be tested, and early failures may be the designs' own.
        is_testable = self.campaign.job.start is not None
        limit = SUSPECT_FIRST_STREAK if never_worked and is_testable else SUSPECT_STREAK
        if len(streak) >= limit and not self.suspected_since:
            self.suspected_since = min(run.request.round for run in streak)

    def retry_failed_design(self) -> None:
        """At a restart, a design that failed and now works shows that there was an outage."""
        if not self.rerun(self.campaign.failure_streak[0].request.design).failed:
            cause = "A failed design worked on a restart."
            self.campaign.record_outage(self.suspected_since, cause)
            self.suspected_since = 0

    def test_simulator(self) -> None:
        """Rerun a design that has worked, and stop the loop if that fails too."""
        if (design := self._proven_design()) is None:
            last, evidence = self.campaign.runs[-1], "and has never worked"
        else:
            last, evidence = self.rerun(design), "last on a design that is known to work"
        if last.failed:
            self.campaign.record_outage(self.suspected_since, last.outcome.failure)
            raise InputError(
                f"The simulator failed run after run, {evidence}, so those runs do not count. "
                f"Mend it and start again. The cause: {last.outcome.failure}"
            )
        self.suspected_since = 0

    def _proven_design(self) -> dict[str, Any] | None:
        """That of the latest run that worked, and within the search's space if any is."""
        if (data := self.campaign.dataset(self.campaign.runs)) is None:
            return None
        row = self.campaign.job.space.contains(data.designs).argsort(stable=True)[-1]
        return data.designs.iloc[[row]].to_dict("records")[0]
