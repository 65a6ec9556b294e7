"""A loop's runs as a `Dataset`, from which a model can learn."""

from collections.abc import Sequence

import numpy as np

from guidejax.loop.catalogue import Catalogue
from guidejax.loop.job import Job, can_learn
from guidejax.loop.runs import Run, response_values
from guidejax.loop.setups import as_filed
from guidejax.problem.checklist import Checklist
from guidejax.problem.dataset import Dataset
from guidejax.problem.responses import Layout


def dataset_of(job: Job, catalogue: Catalogue, runs: Sequence[Run]) -> Dataset | None:
    """The starting runs and then these, in this order; None while none has given anything."""
    if job.start is not None:
        return _extended(job, job.start, runs)
    data = _from_nothing(job, runs, catalogue.layout)
    if data is None or catalogue.checklist is None:
        return data
    useful = _useful_responses(data, catalogue.checklist)
    if len(useful.names) in (0, len(data.layout.names)):
        return data
    return _from_nothing(job, runs, useful)


def _extended(job: Job, start: Dataset, runs: Sequence[Run]) -> Dataset:
    """A run of the journal's that the user has copied into the starting ones counts once."""
    worked, failed = (
        set(map(as_filed, start.space.vectors(designs)))
        for designs in (start.designs, start.failed)
    )
    vectors = job.vectors([run.request.design for run in runs])
    new = [
        row
        for row, run in enumerate(runs)
        if as_filed(vectors[row]) not in (failed if run.failed else worked)
    ]
    return start.extended(vectors[new], response_values(runs, start.layout)[new])


def _from_nothing(job: Job, runs: Sequence[Run], layout: Layout) -> Dataset | None:
    given = {name for run in runs for name in run.outcome.responses}
    if not (responses := tuple(each for each in layout if each.name in given)):
        return None
    layout, space = Layout(responses, layout.named), job.run_space
    vectors = job.vectors([run.request.design for run in runs])
    values = response_values(runs, layout)
    worked = layout.has(values).any(1)
    # Groups of designs that are merely close could change as runs are added, and the folds too.
    groups = np.unique(vectors[worked], axis=0, return_inverse=True)[1]
    return Dataset(
        space.frame(vectors[worked]),
        layout.present(values[worked]),
        layout.grid,
        space=space,
        groups=groups,
        failed=space.frame(vectors[~worked]),
        axes={each.name: each.axes for each in layout} if layout.named else responses[0].axes,
    )


def _useful_responses(data: Dataset, checklist: Checklist) -> Layout:
    """Those that the spec needs, and those of the others that vary and have runs enough."""
    needed, slices = checklist.needed, checklist.layout.slices

    def is_useful(name: str) -> bool:
        if needed[slices[name]].any():
            return True
        runs = data.only(name)
        return can_learn(runs) and bool(np.ptp(runs.values, axis=0).any())

    return Layout(tuple(response for response in data.layout if is_useful(response.name)))
