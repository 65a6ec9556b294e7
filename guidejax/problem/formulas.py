"""Derived quantities: text or a JAX function, over a run's parameters and its responses.

A requirement's value is its margin: the amount by which it holds, in its own units, and negative
where it does not.
"""

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
lazy import jax

from guidejax.errors import InputError
from guidejax.problem.arrays import Values, namespace
from guidejax.problem.constraints import ROUNDING
from guidejax.problem.curves import MEASURES, Curve, ends, points_for
from guidejax.problem.language import (
    ARITHMETIC,
    call,
    index_of,
    sides,
    variables,
)
from guidejax.problem.responses import Layout

LEAST_TIE = 1e-12  # Relative. Double precision, too, parts two sides that are meant to be equal.

# For each response, the points on which something depends.
Needs = dict[str, Bool[np.ndarray, " k"]]


class Inputs(NamedTuple):
    """A batch of runs in the user's units, with labels as their indices.

    A response may be left out, or hold only some of its points, if no formula needs the rest.
    """

    parameters: Float[Values, "*#n d"]
    responses: Mapping[str, Curve | Float[Values, "*n"]]

    @classmethod
    def of(cls, layout: Layout, parameters: Values, values: Float[Values, "*n size"]) -> Inputs:
        parts = zip(layout, layout.split(values).values(), strict=True)
        return cls(parameters, {r.name: Curve(r.places, y) if r.is_curve else y for r, y in parts})


@dataclass(frozen=True)
class Text:
    """A checked tree. Its names are the parameters, then the responses, then any `bound`.

    `form` spells out the tree, so that equal formulas compare equal and share compiled code.
    """

    node: ast.expr = field(compare=False)
    form: str
    codes: tuple[tuple[int, ...], ...]  # For each parameter, those of its labels.
    responses: tuple[str, ...]

    def __call__(self, inputs: Inputs, bound: Any = None) -> Float[Values, "*n"]:
        xp = namespace(inputs.parameters)

        def named(index: int) -> Any:
            if index == len(self.codes) + len(self.responses):
                return xp.asarray(bound)
            if index >= len(self.codes):
                return inputs.responses[self.responses[index - len(self.codes)]]
            column, codes = inputs.parameters[..., index], self.codes[index]
            return xp.asarray(codes, column.dtype)[column.round().astype(int)] if codes else column

        with np.errstate(all="ignore"):
            return _value(self.node, named, xp)

    @property
    def reads(self) -> tuple[str, ...]:
        """The responses that it names."""
        named = variables(self.node)
        return tuple(name for at, name in enumerate(self.responses, len(self.codes)) if at in named)

    def needs(self, layout: Layout) -> Needs:
        """The points of each response on which the value depends."""
        found: Needs = {}

        def visit(node: ast.AST, stretch: Sequence[float | None] = (None, None)) -> None:
            match node:
                case ast.Subscript(ast.Name() as name, ast.Slice(start, stop)):
                    visit(name, [number_in(start), number_in(stop)])
                case ast.Call(ast.Name("at"), [ast.Name() as name, ast.Constant() as place]):
                    visit(name, 2 * [number_in(place)])
                case ast.Name(name) if name.startswith("_"):
                    if 0 <= (index := index_of(name) - len(self.codes)) < len(self.responses):
                        response = layout[self.responses[index]]
                        points = points_for(response.places, *stretch)
                        found[response.name] = points | found.get(response.name, False)
                case _:
                    for child in ast.iter_child_nodes(node):
                        visit(child)

        visit(self.node)
        return found


@dataclass(frozen=True)
class Function:
    """A user's function of one run's responses and parameters, each a mapping by name."""

    function: Callable[..., Any]
    parameters: tuple[str, ...]
    reads: tuple[str, ...]  # The responses that it asks for.

    def __call__(self, inputs: Inputs, bound: Any = None) -> Float[Values, " n"]:
        given = (inputs.responses[name] for name in self.reads)
        arrays = [inputs.parameters, *(x.y if isinstance(x, Curve) else x for x in given)]
        count = max(map(len, arrays))

        def of_one(vector: Any, *responses: Any) -> Any:
            by_name = dict(zip(self.reads, responses, strict=True))
            margin = self.function(by_name, dict(zip(self.parameters, vector, strict=True)))
            return jax.numpy.asarray(margin, vector.dtype).min()

        return jax.vmap(of_one)(*(jax.numpy.broadcast_to(x, (count, *x.shape[1:])) for x in arrays))

    def needs(self, layout: Layout) -> Needs:
        return {name: np.ones(len(layout[name].places), bool) for name in self.reads}


Formula = Text | Function


class Comparison(NamedTuple):
    """One part of a requirement. Its `bound` is kept apart, so that a new one needs no compiling.

    `looser` is 1 if a larger bound asks for less, −1 if a smaller one does, and 0 with no bound.
    """

    formula: Formula
    bound: float = 0.0
    looser: int = 0

    @property
    def stretch(self) -> tuple[str, float | None, float | None] | None:
        """The response and the ends of its slice, if the bound is a plain floor or ceiling."""
        if not (self.looser and isinstance(self.formula, Text) and self.formula.reads):
            return None
        quantity = min(sides(self.formula.node), key=lambda side: min(variables(side)))
        match quantity:
            case ast.Call(ast.Name(name), [curve]) if name == ("max" if self.looser > 0 else "min"):
                quantity = curve
        match quantity:
            case ast.Name():
                return self.formula.reads[0], None, None
            case ast.Subscript(ast.Name(), ast.Slice(start, stop)):
                return self.formula.reads[0], number_in(start), number_in(stop)
        return None


def name_of(statement: str | Callable[..., Any]) -> str:
    return statement if isinstance(statement, str) else getattr(statement, "__name__", "function")


def number_in(node: Any) -> float | None:
    """A constant's value, or `None` for the end of a slice that is left out."""
    return None if node is None else node.value


def _value(node: ast.expr, named: Callable[[int], Any], xp: Any) -> Any:
    """A checked tree's value: numbers, a `Curve`, or for a condition its margin."""

    def value(part: ast.expr) -> Any:
        return _value(part, named, xp)

    match node:
        case ast.Constant(number):
            return xp.asarray(number)
        case ast.Name(name):
            return named(index_of(name))
        case ast.UnaryOp(_, operand):
            return _pointwise(operator.neg, value(operand))
        case ast.BinOp(left, ast.Pow(), ast.Constant(float() as power)) if power.is_integer():
            return _pointwise(lambda base: base ** int(power), value(left))
        case ast.BinOp(left, op, right):
            return _pointwise(ARITHMETIC[type(op)], value(left), value(right))
        case ast.Subscript(curve, ast.Slice(start, stop)):
            return _curve(value(curve), "a slice").between(number_in(start), number_in(stop))
        case ast.Call(ast.Name("at"), [curve, place]):
            whole = _curve(value(curve), "at")
            if isinstance(place, ast.Constant):
                return whole.at(np.float64(ends(whole.x, number_in(place), None)[0]))
            if isinstance(where := value(place), Curve):
                raise InputError("the place in at(curve, place) must be a number.")
            return whole.at(where)
        case ast.Call(ast.Name(name), [curve]) if name in MEASURES:
            return MEASURES[name](_curve(value(curve), name))
        case ast.Call(ast.Name(name), arguments):
            return _pointwise(lambda *parts: call(name, list(parts), xp), *map(value, arguments))
        case ast.Compare(left, [op], [right]):
            margin = _pointwise(partial(_margin, type(op), xp), value(left), value(right))
            return margin.y.min(-1) if isinstance(margin, Curve) else margin
        case ast.BoolOp(op, parts):
            return reduce(xp.minimum if isinstance(op, ast.And) else xp.maximum, map(value, parts))
    raise TypeError(f"Not an expression: {ast.dump(node)}")


def _curve(value: Any, user: str) -> Curve:
    if not isinstance(value, Curve):
        raise InputError(f"{user} needs a curve, and is given a number.")
    return value


def _pointwise(function: Callable[..., Any], *operands: Any) -> Any:
    """The function of numbers, or at each point if any operand is a curve."""
    if not (curves := [each for each in operands if isinstance(each, Curve)]):
        return function(*operands)
    if not all(np.array_equal(curve.x, curves[0].x) for curve in curves):
        raise InputError("it combines curves on different grids. Take a measure of each first.")
    values = (each.y if isinstance(each, Curve) else each[..., None] for each in operands)
    return Curve(curves[0].x, function(*values))


def _margin(kind: type, xp: Any, left: Values, right: Values) -> Values:
    """A tie counts for `<=` and against `<`, also where rounding has parted the two sides."""
    gap, size = right - left, abs(left) + abs(right)
    if kind in (ast.Eq, ast.NotEq):
        return xp.where((abs(gap) <= ROUNDING * size) == (kind is ast.Eq), 1.0, -1.0)
    tie = max(4 * float(xp.finfo(gap.dtype).eps), LEAST_TIE) * size + 1e-36
    gap = gap if kind in (ast.Lt, ast.LtE) else -gap
    return gap + tie if kind in (ast.LtE, ast.GtE) else gap - tie
