"""Population methods that run the simulator itself, from the best of the starting runs.

Each takes `(data, target, simulate, budget, seed)`, where `simulate` maps an array of designs to
their curves, and returns the designs that it ran.
"""

import numpy as np
from pymoo.algorithms.soo.nonconvex.ga import GA
from pymoo.core.evaluator import Evaluator
from pymoo.core.population import Population
from pymoo.core.problem import Problem
from pymoo.problems.static import StaticProblem
from scipy.optimize import differential_evolution


def bounds(space):
    return np.array([(kind.low, kind.high) for kind in space.parameters.values()]).T


def worst_gap(target, curves):
    """The largest distance from the target, in tolerances: at most 1 inside the band."""
    return (abs(curves - target.curve) / target.tolerance).max(-1)


def _founders(data, target, size):
    """The starting runs that lie nearest to the target, with their gaps."""
    gaps = worst_gap(target, data.responses)
    best = np.argsort(gaps)[:size]
    return data.designs.to_numpy(float)[best], gaps[best]


def differential(data, target, simulate, budget, seed, size):
    """SciPy's differential evolution. Its first generation is known, and so costs no runs."""
    founders, _ = _founders(data, target, size)
    tried = []

    def cost(design):
        tried.append(design.copy())
        return worst_gap(target, simulate(design[None]))[0]

    settings = {"maxiter": -(-budget // size), "tol": 0, "polish": False, "rng": seed}
    differential_evolution(cost, bounds(data.space).T, init=founders, **settings)
    return np.array(tried[size : size + budget])


def genetic(data, target, simulate, budget, seed, size):
    """pymoo's genetic algorithm."""
    (low, high), tried = bounds(data.space), []
    problem = Problem(n_var=len(low), xl=low, xu=high)
    founders, gaps = _founders(data, target, size)
    algorithm = GA(pop_size=size, sampling=Population.new(X=founders))
    algorithm.setup(problem, termination=("n_gen", budget), seed=seed)
    while len(tried) < budget:
        offspring = algorithm.ask()
        if algorithm.is_initialized:
            tried.extend(designs := offspring.get("X"))
            gaps = worst_gap(target, simulate(designs))
        Evaluator().eval(StaticProblem(problem, F=gaps[:, None]), offspring)
        algorithm.tell(offspring)
    return np.array(tried[:budget])
