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

from guidejax.errors import InputError
from guidejax.problem.arrays import Values, namespace
from guidejax.problem.constraints import ROUNDING, evaluate
from guidejax.problem.curves import MEASURES, Curve, ends, points_for
from guidejax.problem.domain import Domain
from guidejax.problem.language import ARITHMETIC, Checker, call, conjuncts, sides, variables
from guidejax.problem.responses import Layout

LEAST_TIE = 1e-12  # Relative. Double precision, too, parts two sides that are meant to be equal.

Needs = dict[str, Bool[np.ndarray, " k"]]


class Inputs(NamedTuple):
    """A batch of runs in the user's units, with labels as their indices.

    A response may be left out, or hold only some of its points, if no formula needs the rest.
    """

    parameters: Float[Values, "*#n d"]
    responses: Mapping[str, Curve | Float[Values, "*n"]]

    @classmethod
    def of(cls, layout: Layout, parameters: Values, values: Float[Values, "*n size"]) -> "Inputs":
        parts = zip(layout, layout.split(values).values(), strict=True)
        return cls(parameters, {r.name: Curve(r.places, y) if r.is_curve else y for r, y in parts})


@dataclass(frozen=True)
class Text:
    """A checked tree. Its names are the parameters, then the responses, then any `bound`."""

    node: ast.expr = field(compare=False)
    form: str
    codes: tuple[tuple[int, ...], ...]  # For each parameter, those of its labels.
    responses: tuple[str, ...]

    def __call__(self, inputs: Inputs, bound: Any = None) -> Float[Values, "*n"]:
        xp = namespace(inputs.parameters)

        def named(index: int) -> Any:
            if index >= len(self.codes):
                name = (*self.responses, None)[index - len(self.codes)]
                return xp.asarray(bound) if name is None else inputs.responses[name]
            column, codes = inputs.parameters[..., index], self.codes[index]
            return xp.asarray(codes, column.dtype)[column.round().astype(int)] if codes else column

        with np.errstate(all="ignore"):
            return _value(self.node, named, xp)

    @property
    def reads(self) -> tuple[str, ...]:
        named = variables(self.node)
        return tuple(name for at, name in enumerate(self.responses, len(self.codes)) if at in named)

    def needs(self, layout: Layout) -> Needs:
        """The points of each response on which the value depends."""
        found: Needs = {}

        def visit(node: ast.AST, stretch: Sequence[float | None] = (None, None)) -> None:
            match node:
                case ast.Subscript(ast.Name() as name, ast.Slice(start, stop)):
                    visit(name, [_number(start), _number(stop)])
                case ast.Call(ast.Name("at"), [ast.Name() as name, ast.Constant() as place]):
                    visit(name, 2 * [_number(place)])
                case ast.Name(name) if name.startswith("_"):
                    if 0 <= (index := int(name[1:]) - len(self.codes)) < len(self.responses):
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
        import jax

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
                return self.formula.reads[0], _number(start), _number(stop)
        return None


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
        return Comparison(text, _number(bound) or 0.0, 1 if is_ceiling else -1)

    def _text(self, node: ast.expr) -> Text:
        codes = (tuple(self.codes[x] for x in each or ()) for each in self.space.labels.values())
        text = Text(node, ast.dump(node), tuple(codes), self.layout.names)
        # A trial finds a measure of a number, or a slice beyond its curve.
        blank = Inputs.of(self.layout, np.zeros(len(self.space.names)), np.zeros(self.layout.size))
        if isinstance(text(blank, 0.0), Curve):
            raise InputError(f"it is a whole curve. Take a measure of it: {', '.join(MEASURES)}.")
        return text

    def _function(self, function: Callable[..., Any]) -> Function:
        import jax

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
                f"The function {name} must return a margin, such as 55 - peak, and not a truth."
            )
        # One that goes through the whole mapping has asked for no name.
        names = tuple(name for name in self.layout.names if name in read) or self.layout.names
        return Function(function, self.space.names, names)


def name_of(statement: str | Callable[..., Any]) -> str:
    return statement if isinstance(statement, str) else getattr(statement, "__name__", "function")


def _number(node: Any) -> float | None:
    return None if node is None else node.value


def _both_sides(node: ast.expr) -> list[ast.expr]:
    """|e| < c as e < c and −e < c, whose margins have no kink in the middle of the range."""
    match node:
        case ast.Compare(ast.Call(ast.Name("abs"), [inner]), [ast.Lt() | ast.LtE()] as ops, rest):
            return [ast.Compare(x, ops, rest) for x in (inner, ast.UnaryOp(ast.USub(), inner))]
    return [node]


def _value(node: ast.expr, named: Callable[[int], Any], xp: Any) -> Any:
    def value(part: ast.expr) -> Any:
        return _value(part, named, xp)

    match node:
        case ast.Constant(number):
            return xp.asarray(number)
        case ast.Name(name):
            return named(int(name[1:]))
        case ast.UnaryOp(_, operand):
            return _pointwise(operator.neg, value(operand))
        case ast.BinOp(left, ast.Pow(), ast.Constant(float() as power)) if power.is_integer():
            return _pointwise(lambda base: base ** int(power), value(left))
        case ast.BinOp(left, op, right):
            return _pointwise(ARITHMETIC[type(op)], value(left), value(right))
        case ast.Subscript(curve, ast.Slice(start, stop)):
            return _curve(value(curve), "a slice").between(_number(start), _number(stop))
        case ast.Call(ast.Name("at"), [curve, place]):
            whole = _curve(value(curve), "at")
            if isinstance(place, ast.Constant):
                return whole.at(np.float64(ends(whole.x, _number(place), None)[0]))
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
