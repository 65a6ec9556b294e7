"""Checking a requirement or an objective against a space and a layout, which makes it a formula."""

import ast
from collections.abc import Callable
from typing import Any

import numpy as np
lazy import jax

from guidejax.errors import InputError
from guidejax.problem.constraints import evaluate
from guidejax.problem.curves import MEASURES, Curve
from guidejax.problem.domain import Domain
from guidejax.problem.formulas import (
    Comparison,
    Formula,
    Function,
    Inputs,
    Text,
    name_of,
    number_in,
)
from guidejax.problem.language import Checker, conjuncts, sides, variables
from guidejax.problem.responses import Layout


class FormulaChecker(Checker):
    """Allows responses too, and the measures and slices of curves."""

    words = Checker.words | {*MEASURES, "at"}
    subjects = "parameters or responses"
    grammar = (
        "Use names (in `backticks` if need be), numbers, + - * / **, abs, sqrt, exp, log and the "
        f"like; on a curve or a slice such as y[1:2], {', '.join(MEASURES)} and at(y, 1.5); a "
        "comparison, `and` and `or`."
    )

    def __init__(self, space: Domain, layout: Layout):
        # A parameter called y hides the lone curve of that name.
        hidden = [name + "_" * (name in space.names) for name in layout.names]
        super().__init__({**space.labels, **dict.fromkeys(hidden)})
        self.space, self.layout = space, layout

    def requirement(self, statement: str | Callable[..., Any]) -> list[Comparison]:
        """The comparisons that must all hold."""
        if callable(statement):
            return [Comparison(self._function(statement))]
        with self.reading(statement, "requirement") as tree:
            parts = [side for part in conjuncts(self.condition(tree)) for side in _both_sides(part)]
            return [self._comparison(part) for part in parts]

    def objective(self, statement: str | Callable[..., Any]) -> Formula:
        if callable(statement):
            return self._function(statement)
        with self.reading(statement, "objective") as tree:
            if not variables(node := self.number(tree)):
                raise InputError("it names no parameter and no response.")
            return self._text(node)

    def number(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Subscript(curve, ast.Slice(start, stop, None)):
                stretch = ast.Slice(*(end and self._constant(end) for end in (start, stop)))
                return ast.Subscript(self.number(curve), stretch)
            case ast.Subscript():
                raise InputError("a slice goes by x, as in y[1:2]. For one value, write at(y, 1).")
            case ast.Call(ast.Name("at") as name, [curve, place], []):
                place = self.number(place) if variables(place) else self._constant(place)
                return ast.Call(name, [self.number(curve), place], [])
            case ast.Call(ast.Name(measure) as name, [curve], []) if measure in MEASURES:
                return ast.Call(name, [self.number(curve)], [])
        return super().number(node)

    def _constant(self, node: ast.expr) -> ast.Constant:
        if variables(node):
            raise InputError("the ends of a slice must be numbers.")
        return ast.Constant(float(evaluate(self.number(node), np.zeros(0), np)))

    def _comparison(self, node: ast.expr) -> Comparison:
        """If one side is a plain number, it becomes the `bound`."""
        for part in ast.walk(node):
            is_equality = isinstance(part, ast.Compare) and type(part.ops[0]) in (ast.Eq, ast.NotEq)
            if is_equality and max(variables(part)) >= len(self.space.names):  # type: ignore[arg-type]
                raise InputError("a response is never exactly equal. Give it a range.")
        if not isinstance(node, ast.Compare) or all(map(variables, sides(node))):
            return Comparison(self._text(node))
        bound = self._constant(next(side for side in sides(node) if not variables(side)))
        left, right = (x if variables(x) else ast.Name(f"_{len(self.names)}") for x in sides(node))
        is_ceiling = isinstance(node.ops[0], ast.Lt | ast.LtE) == bool(variables(node.left))
        text = self._text(ast.Compare(left, node.ops, [right]))
        return Comparison(text, number_in(bound) or 0.0, 1 if is_ceiling else -1)

    def _text(self, node: ast.expr) -> Text:
        codes = (tuple(self.codes[x] for x in each or ()) for each in self.space.labels.values())
        text = Text(node, ast.dump(node), tuple(codes), self.layout.names)
        # A trial finds a measure of a number, or a slice beyond its curve.
        blank = Inputs.of(self.layout, np.zeros(len(self.space.names)), np.zeros(self.layout.size))
        if isinstance(text(blank, 0.0), Curve):
            raise InputError(f"it is a whole curve. Take a measure of it: {', '.join(MEASURES)}.")
        return text

    def _function(self, function: Callable[..., Any]) -> Function:
        """A trial by tracing checks the function, and finds which responses it reads."""
        read: set[str] = set()

        class Watched(dict):
            def __getitem__(self, name: str) -> Any:
                read.add(name)
                return super().__getitem__(name)

        def trial(vector: Any, values: Any) -> Any:
            parameters = dict(zip(self.space.names, vector, strict=True))
            return jax.numpy.asarray(function(Watched(self.layout.split(values)), parameters))

        name = name_of(function)
        try:
            margin = jax.eval_shape(
                trial, *map(np.zeros, (len(self.space.names), self.layout.size))
            )
        except (KeyError, TypeError, IndexError) as error:
            raise InputError(
                f"The function {name} failed on a trial ({type(error).__name__}: "
                f"{str(error).splitlines()[0]}). It gets the responses "
                f"({', '.join(self.layout.names)}) and the parameters as two mappings. Write it "
                "with jax.numpy, and with no `if` on their values."
            ) from error
        if margin.dtype == bool:
            raise InputError(
                f"The function {name} must return a margin, such as 55 - peak, not True or False."
            )
        # One that goes through the whole mapping has asked for no name.
        names = tuple(name for name in self.layout.names if name in read) or self.layout.names
        return Function(function, self.space.names, names)


def _both_sides(node: ast.expr) -> list[ast.expr]:
    """|e| < c as e < c and −e < c, whose margins have no kink in the middle of the range."""
    match node:
        case ast.Compare(ast.Call(ast.Name("abs"), [inner]), [ast.Lt() | ast.LtE()] as ops, rest):
            return [ast.Compare(x, ops, rest) for x in (inner, ast.UnaryOp(ast.USub(), inner))]
    return [node]
