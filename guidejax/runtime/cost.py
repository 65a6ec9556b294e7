"""What a function costs, counted from its operations.

A stopwatch would be more exact, but choices made by it would differ from run to run.
"""

import math

from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

# In additions, for each element of the result, or each multiplication of a matrix product.
PRODUCT, TRANSCENDENTAL = 0.15, 6.0
TRANSCENDENTALS = {"exp", "log", "log1p", "expm1", "tanh", "logistic", "erf", "erfc", "erf_inv"}
TRANSCENDENTALS |= {"sin", "cos", "pow"}
FREE = {"broadcast_in_dim", "reshape", "squeeze", "convert_element_type", "stop_gradient", "iota"}
ASSUMED_TRIPS = 8  # For a loop whose length is not known in advance.


def operations(traced: Jaxpr) -> float:
    """About how many additions take as long as a traced function."""
    return float(_total(dce_jaxpr(traced, [True] * len(traced.outvars))[0]))


def _total(jaxpr: Jaxpr) -> float:
    return sum(map(_one, jaxpr.eqns))


def _one(equation: JaxprEqn) -> float:
    name, settings = equation.primitive.name, equation.params
    if inner := list(jaxprs_in_params(settings)):
        trips = ASSUMED_TRIPS if name == "while" else settings.get("length", 1)
        return trips * sum(map(_total, inner))
    if name in FREE or not equation.outvars:
        return 0
    counted = equation.invars if name.startswith(("reduce", "arg")) else equation.outvars
    elements = math.prod(getattr(counted[0].aval, "shape", ()))
    if name == "dot_general":
        (summed, _), _ = settings["dimension_numbers"]
        shape = getattr(equation.invars[0].aval, "shape", ())
        return PRODUCT * elements * math.prod(shape[axis] for axis in summed)
    return elements * (TRANSCENDENTAL if name in TRANSCENDENTALS else 1)
