"""What a command is asked for: a target file or a spec file, and options that add to it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import guidejax as gj
from guidejax.cli.groups import CurveFile, Group
from guidejax.cli.options import optional
from guidejax.errors import InputError
lazy from guidejax.problem.responses import Layout
lazy from guidejax.problem.spec import Spec


@dataclass
class Asked(Group):
    require: Annotated[list[str] | None, optional("Such as 'max(F) <= 55'. Repeatable.")]
    minimise: Annotated[list[str] | None, optional("An objective, such as mass. Repeatable.")]
    maximise: Annotated[list[str] | None, optional("An objective. Repeatable.")]

    def added_to(self, spec: Spec) -> Spec:
        return spec.amended(self.require, minimise=self.minimise, maximise=self.maximise)


def is_spec_file(path: Path | None) -> bool:
    return path is not None and path.suffix.casefold() == ".toml"


def read_wanted(path: Path | None, tolerance: str | None, layout: CurveFile, asked: Asked) -> Spec:
    if path is None and not any(vars(asked).values()):
        raise InputError(
            "Give a target file or a spec file, or --require, --minimise or --maximise."
        )
    if path is not None and not is_spec_file(path):
        with layout.named_in_errors():
            return asked.added_to(gj.Spec(bands=gj.read_target(path, tolerance, **vars(layout))))
    if tolerance is not None:
        raise InputError("--tolerance goes with a target curve. A spec's bands have their own.")
    return asked.added_to(gj.Spec() if path is None else gj.read_spec(path))


def describe_spec(spec: Spec, title: str = "Target") -> str:
    if spec.lone_band is not None:
        return f"{title}: {spec.lone_band.describe()}."
    return "\n  ".join([f"{title}:", *spec.describe()])


def cropped(spec: Spec, layout: Layout) -> Spec:
    """The spec without what its bands ask beyond their curves."""
    spec = spec.amended()
    grids = {name: layout.curve(name).places for name in spec.bands}
    spec.bands = {name: band.crop(*grids[name][[0, -1]]) for name, band in spec.bands.items()}
    return spec
