"""`guidejax fit` and `guidejax predict`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from guidejax.cli import options as shared
from guidejax.cli.options import optional
from guidejax.storage.files import check_destination


class Kind(StrEnum):
    auto = "auto"
    mlp = "mlp"
    gp = "gp"
    lstm = "lstm"
    paper = "paper"


def fit(
    runs: Annotated[Path, typer.Argument(help="A table, workbook, folder or .npz of runs.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .gjx file to write.")],
    surrogate: Annotated[Kind, typer.Option(help="auto chooses by held-out score.")] = Kind.auto,
    parameters: Annotated[str | None, optional("Their columns, as a,b or first:last.")] = None,
    response: Annotated[str | None, optional("The curve's columns, or their prefix.")] = None,
    categorical: Annotated[str | None, optional("Parameters whose numbers are labels.")] = None,
    run: Annotated[str | None, optional("The column that names each run or its file.")] = None,
    curves: Annotated[Path | None, optional("A folder of one curve a run, or a table.")] = None,
    grid: Annotated[str | None, optional("Resample the curves to FIRST:LAST:POINTS.")] = None,
    fill: Annotated[float | None, optional("The value beyond a curve's ends.")] = None,
    x: shared.X = None,
    y: shared.Y = None,
    branch: shared.Branch = None,
    sheet: shared.Sheet = None,
    lines: shared.Lines = None,
    separator: shared.Separator = None,
    decimal: shared.Decimal = None,
    encoding: shared.Encoding = None,
    bound: shared.Bound = None,
    constraint: shared.Constraint = None,
    release: shared.Release = False,
    seed: shared.Seed = 0,
    force: shared.Force = False,
) -> None:
    """Learn design → curve from runs. The reliability plot is written beside the model."""
    check_destination(output, folder=False, overwrite=force)
    picture = output.with_name(f"{output.stem}-reliability.png")
    check_destination(picture, folder=False, overwrite=force)
    shared.require_apart(output, runs, curves)
    import guidejax as gj
    from guidejax.cli.spaces import edited
    from guidejax.storage.files import atomic_file

    with shared.notes_only():
        data = gj.read_dataset(
            runs, parameters=parameters, response=response, categorical=categorical, run=run,
            x=x, y=y, curves=curves, branch=branch, grid=grid, fill=fill, sheet=sheet, lines=lines,
            separator=separator, decimal=decimal, encoding=encoding,
        )  # fmt: skip
    data.space = edited(data.space, bound, None, constraint, release)
    data.space.sample(1)  # An empty space is refused before the training, not after it.
    typer.echo(f"{len(data):,} runs; {shared.describe_grid(data.grid)}.")
    typer.echo("\n".join([*(f"  {line}" for line in data.space.describe()), *data.notes]))
    kinds: dict[Kind, Any] = {
        Kind.mlp: gj.MLP,
        Kind.gp: gj.GP,
        Kind.lstm: gj.LSTM,
        Kind.paper: gj.LSTM.paper,
    }
    model = gj.fit(data, kinds[surrogate]() if surrogate in kinds else None, seed=seed)
    model.save(output)
    if model.validation is not None:
        with atomic_file(picture) as scratch:
            model.validation.plot().savefig(scratch, dpi=140)
    typer.echo(f"{model.validation}\nWrote {output} and {picture}.")


def predict(
    model_file: shared.ModelFile,
    designs: Annotated[Path, typer.Argument(help="A table of designs, matched by column name.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The CSV file of curves.")],
    std: Annotated[Path | None, optional("Also write the standard deviations here.")] = None,
    sheet: shared.Sheet = None,
    lines: shared.Lines = None,
    separator: shared.Separator = None,
    decimal: shared.Decimal = None,
    encoding: shared.Encoding = None,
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
    table = model.space.table(
        read_designs(
            designs,
            sheet=sheet,
            lines=lines,
            separator=separator,
            decimal=decimal,
            encoding=encoding,
        )
    )
    prediction = model.predict(table)
    for file, values in ((output, prediction.mean), (std, prediction.std)):
        if file:
            write_table(pd.concat([table, curve_table(values, model.grid)], axis=1), file)
    names = ", ".join(model.space.names)
    typer.echo(f"{len(table):,} designs of {names}; {shared.describe_grid(model.grid)}.")
    if beyond := (gj.metrics.distance_outside(table, model) > 0).sum():
        typer.echo(f"{beyond:,} of them lie beyond the ranges that the model was trained on.")
    typer.echo(f"Wrote {output}.")
