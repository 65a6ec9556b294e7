"""`guidejax fit` and `guidejax predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from guidejax.cli import options as shared
from guidejax.cli.groups import RunsFile, SpaceEdits, TableFile, grouped
from guidejax.cli.options import optional
from guidejax.storage.files import check_destination

if TYPE_CHECKING:
    from guidejax.problem.dataset import Dataset
    from guidejax.problem.space import Space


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
    """Learn design → curve from runs. The reliability plot is written beside the model."""
    check_destination(output, folder=False, overwrite=force)
    picture = output.with_name(f"{output.stem}-reliability.png")
    check_destination(picture, folder=False, overwrite=force)
    shared.require_apart(output, runs, layout.curves)
    import guidejax as gj
    from guidejax.cli.spaces import edited
    from guidejax.storage.files import atomic_file

    data = read_runs(runs, layout)
    data.space = edited(data.space, edits)
    data.space.sample(1)  # An empty space is refused before the training, not after it.
    typer.echo(describe_runs(data, data.space))
    model = gj.fit(data, surrogate.surrogate(), seed=seed)
    model.save(output)
    if model.validation is not None:
        with atomic_file(picture) as scratch:
            model.validation.plot().savefig(scratch, dpi=140)
    typer.echo(f"{model.validation}\nWrote {output} and {picture}.")


def read_runs(path: Path, layout: RunsFile) -> "Dataset":
    from guidejax.readers.runs import read_dataset

    with shared.notes_only():
        return read_dataset(path, **vars(layout))


def describe_runs(data: "Dataset", space: "Space") -> str:
    lines = [f"  {line}" for line in space.describe()]
    size = f"{len(data):,} runs; {shared.describe_grid(data.grid)}."
    return "\n".join([size, *lines, *data.notes])


@grouped
def predict(
    model_file: shared.ModelFile,
    designs: Annotated[Path, typer.Argument(help="A table of designs, matched by column name.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The CSV file of curves.")],
    std: Annotated[Path | None, optional("Also write the standard deviations here.")] = None,
    *,
    layout: TableFile,
    force: shared.Force = False,
) -> None:
    """Predict the curves of designs: one row each, with the parameters first."""
    for path in filter(None, (output, std)):
        check_destination(path, folder=False, overwrite=force)
        shared.require_apart(path, model_file, designs)
    shared.require_apart(output, std)
    import pandas as pd

    import guidejax as gj
    from guidejax.problem.dataset import curve_table
    from guidejax.readers.runs import read_designs
    from guidejax.storage.tables import write_table

    model = gj.load(model_file)
    table = model.space.table(read_designs(designs, **vars(layout)))
    prediction = model.predict(table)
    for file, values in ((output, prediction.mean), (std, prediction.std)):
        if file:
            write_table(pd.concat([table, curve_table(values, model.grid)], axis=1), file)
    names = ", ".join(model.space.names)
    typer.echo(f"{len(table):,} designs of {names}; {shared.describe_grid(model.grid)}.")
    if beyond := (gj.metrics.distance_outside(table, model) > 0).sum():
        typer.echo(f"{beyond:,} of them lie beyond the ranges that the model was trained on.")
    typer.echo(f"Wrote {output}.")
