"""`--bound`, `--fix`, `--constraint` and `--release`, applied to a space."""

from guidejax.cli.groups import SpaceEdits
from guidejax.errors import InputError
from guidejax.problem.parameters import Categorical
from guidejax.problem.space import Space


def edited(space: Space, edits: SpaceEdits) -> Space:
    """The space with its inferred rules released, then bounded, fixed and constrained."""
    space = space.release() if edits.release else space
    for text in edits.bound or ():
        name, value = _split(space, text, "--bound NAME=LOW:HIGH")
        if ":" in value and not space.labels[name]:
            ends = [_value(space, name, end) if end.strip() else None for end in value.split(":")]
            space = space.bound(**{name: tuple(ends)})
        else:
            choices = [_value(space, name, choice) for choice in value.split(",")]
            space = space.bound(**{name: choices})
    for text in edits.fix or ():
        name, value = _split(space, text, "--fix NAME=VALUE")
        space = space.fix(**{name: _value(space, name, value)})
    return space.constrain(*edits.constraint or ())


def _split(space: Space, text: str, form: str) -> tuple[str, str]:
    """The name and the value in `NAME=VALUE`. An error shows the option's `form`."""
    name, equals, value = text.rpartition("=")
    if not equals or name.strip() not in space.names:
        raise InputError(
            f"Cannot read {text!r}. Write {form}, with one of {', '.join(space.names)}."
        )
    return name.strip(), value


def _value(space: Space, name: str, text: str) -> float | str | bool:
    """A number, or the label that is written so. The space refuses a label that it lacks."""
    kind = space.parameters[name]
    if isinstance(kind, Categorical):
        return {str(label): label for label in kind.labels}.get(text.strip(), text.strip())
    try:
        return float(text)
    except ValueError:
        raise InputError(f"Parameter {name!r} is a number, and {text!r} is not.") from None
