"""`guidejax fit` and `guidejax predict`."""

from pathlib import Path
from typing import Annotated

import typer
lazy import numpy as np
lazy import pandas as pd

import guidejax as gj
from guidejax.cli import options as shared
from guidejax.cli.groups import RunsFile, SpaceEdits, TableFile, grouped
from guidejax.cli.options import optional
from guidejax.storage.destinations import Inputs, check_files
from guidejax.storage.files import atomic_files
lazy from guidejax.cli.spaces import edited
lazy from guidejax.problem.dataset import Dataset
lazy from guidejax.problem.space import Space
lazy from guidejax.readers.linked import SUFFIXES
lazy from guidejax.readers.runs import read_dataset, read_designs
lazy from guidejax.storage.tables import write_tables


@grouped
def fit(
    runs: shared.Runs,
    *,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .gjx file to write.")],
    surrogate: shared.Surrogate = shared.Kind.auto,
    edits: SpaceEdits,
    layout: RunsFile,
    seed: shared.Seed = 0,
    force: shared.Force = False,
) -> None:
    """Learn the responses of designs from runs. A plot of its accuracy goes beside the model."""
    picture = output.parent / f"{output.stem}-reliability.png"
    check_files(output, picture, overwrite=force, inputs=runs_inputs(runs, layout))
    data = read_runs(runs, layout)
    data.space = edited(data.space, edits)
    data.space.sample(1)  # An empty space is refused before the training, not after it.
    typer.echo(describe_runs(data, data.space))
    typer.echo("Fitting a model. This can take a few minutes.", err=True)
    model = gj.fit(data, surrogate.surrogate(), seed=seed)
    with atomic_files(output, picture) as (model_draft, picture_draft):
        model.save(model_draft)
        assert model.validation is not None  # Only a model that was not fitted has none.
        model.validation.plot().savefig(picture_draft, dpi=140)
    typer.echo(f"{model.validation}\nWrote {output} and {picture}.")


def runs_inputs(runs: Path, layout: RunsFile, *others: Path) -> Inputs:
    """The files that the runs may come from, which no output may overwrite."""
    return Inputs(runs, layout.curves, *others, suffixes=SUFFIXES)


def read_runs(path: Path, layout: RunsFile) -> Dataset:
    with shared.notes_only():
        return read_dataset(path, **vars(layout))


def describe_runs(data: Dataset, space: Space) -> str:
    lines = [f"  {line}" for line in space.describe()]
    size = f"{len(data):,} runs; {data.layout}."
    return "\n".join([size, *lines, *data.notes])


@grouped
def predict(
    model_file: shared.ModelFile,
    designs: Annotated[Path, typer.Argument(help="A table of designs, matched by column name.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The CSV file of responses.")],
    std: Annotated[Path | None, optional("Also write the standard deviations here.")] = None,
    *,
    layout: TableFile,
    force: shared.Force = False,
) -> None:
    """Predict the responses of designs: one row each, with the parameters first."""
    check_files(output, std, overwrite=force, inputs=Inputs(model_file, designs))
    model = gj.load(model_file)
    table = model.space.table(read_designs(designs, **vars(layout)))
    predictions = model.predictions(table).values()
    curves = {output: [each.mean for each in predictions], std: [each.std for each in predictions]}
    write_tables(
        {
            file: pd.concat([table, model.layout.table(np.column_stack(values))], axis=1)
            for file, values in curves.items()
            if file is not None
        }
    )
    names = ", ".join(model.space.names)
    typer.echo(f"{len(table):,} designs of {names}; {model.layout}.")
    if beyond := (gj.metrics.distance_outside(table, model) > 0).sum():
        typer.echo(f"{beyond:,} of them lie beyond the ranges that the model was trained on.")
    typer.echo(f"Wrote {output}.")
