import inspect

import typer

import guidejax as gj
from benchmarks.timing import __main__ as timing
from guidejax.cli.main import app

CASES = "\n".join(timing.chosen([""], own=False))


def test_every_public_function_has_a_case():
    modules = {"gj": gj, "nacre": gj.nacre, "thermal": gj.thermal, "metrics": gj.metrics}
    calls = {
        f"{prefix}.{name}("
        for prefix, module in modules.items()
        for name in dir(module)
        if inspect.isfunction(function := inspect.unwrap(getattr(module, name)))
        and function.__module__.startswith(module.__name__)
        and not name.startswith("_")
    }
    assert len(calls) > 30
    # A context manager does no work of its own.
    assert {call for call in calls if call not in CASES} == {"gj.on_this_host("}


def test_every_command_has_a_case():
    def leaves(name, command):
        inner = getattr(command, "commands", {}).items()
        return [leaf for word, each in inner for leaf in leaves(f"{name} {word}", each)] or [name]

    commands = leaves("guidejax", typer.main.get_command(app))
    assert "guidejax thermal train" in commands
    assert [name for name in commands if f"{name} " not in CASES] == []
