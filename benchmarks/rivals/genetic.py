"""A surrogate-assisted genetic algorithm, from pymoo."""

from pymoo.algorithms.soo.nonconvex.ga import GA
from pymoo.core.problem import Problem
from pymoo.optimize import minimize

from benchmarks.rivals.evolution import bounds


class Match(Problem):
    """The mean squared gap between the predicted curve and the target, where it has a band."""

    def __init__(self, model, target, space):
        low, high = bounds(space)
        super().__init__(n_var=len(low), n_ieq_constr=1, xl=low, xu=high)
        self.model, self.space, self.band = model, space, target.on(model.grid)

    def _evaluate(self, x, out, *_, **__):
        asked = self.band.binding
        wanted = (self.band.lower[asked] + self.band.upper[asked]) / 2
        out["F"] = ((self.model.predict(x).mean[:, asked] - wanted) ** 2).mean(1)
        out["G"] = 1.0 - (self.space.contains(x) & (x > 0).all(1))


def genetic(model, generations=30):
    def design(target, space, n, seed):
        algorithm = GA(pop_size=max(100, n))
        found = minimize(Match(model, target, space), algorithm, ("n_gen", generations), seed=seed)
        return found.pop.get("X")[:n]

    return design
