"""Other solvers of the same problem. This file needs only NumPy, SciPy and the peer that it runs.

python benchmarks/thermal_peers.py PEER IMAGES.npy
"""

import json
import sys
import time
from functools import cache

import numpy as np

# Stands in for an insulator, so that islands of solid leave the matrix regular.
ALMOST_NOTHING = 1e-10


@cache
def _skfem_basis(*shape):
    import skfem

    lines = [np.arange(side + 1.0) for side in shape[::-1]]
    if len(shape) == 2:
        return skfem.Basis(skfem.MeshQuad.init_tensor(*lines), skfem.ElementQuad1(), intorder=2)
    return skfem.Basis(skfem.MeshHex.init_tensor(*lines), skfem.ElementHex1(), intorder=2)


def scikit_fem(image, pore_conductivity=0.0):
    """The mesh is kept between images, one matrix serves every direction, pores have no nodes."""
    import skfem
    from skfem.helpers import dot, grad

    basis = _skfem_basis(*image.shape)
    mesh = basis.mesh
    local = np.where(image.T[tuple(mesh.p[:, mesh.t].mean(1).astype(int))], 1, pore_conductivity)
    form = skfem.BilinearForm(lambda u, v, w: w.k * dot(grad(u), grad(v)))
    matrix = form.assemble(basis, k=np.maximum(local, ALMOST_NOTHING)[:, None])
    used = np.unique(mesh.t[:, local > 0])
    solver = skfem.solver_direct_scipy(permc_spec="MMD_AT_PLUS_A")
    values = []
    for position, length in zip(mesh.p, image.shape[::-1], strict=True):
        free = used[(position[used] > 0) & (position[used] < length)]
        system = skfem.condense(matrix, x=(position == 0).astype(float), I=free)
        temperature = skfem.solve(*system, solver=solver)
        values.append(temperature @ matrix @ temperature * length**2 / image.size)
    return values


@cache
def _fenicsx_problems(rows, columns, method):
    import ufl
    from dolfinx import fem, mesh
    from dolfinx.fem.petsc import LinearProblem
    from mpi4py import MPI

    sides = [columns, rows]
    domain = mesh.create_rectangle(
        MPI.COMM_SELF, [[0, 0], sides], sides, mesh.CellType.quadrilateral
    )
    space = fem.functionspace(domain, ("Lagrange", 1))
    local = fem.Function(fem.functionspace(domain, ("DG", 0)))
    u, v = ufl.TrialFunction(space), ufl.TestFunction(space)
    options = {
        "direct": {
            "ksp_type": "preonly",
            "pc_type": "cholesky",
            "pc_factor_mat_solver_type": "mumps",
        },
        "multigrid": {"ksp_type": "cg", "pc_type": "hypre", "ksp_rtol": 1e-5},
    }[method]
    problems = []
    for axis, length in enumerate(sides):
        position = space.tabulate_dof_coordinates()[:, axis]
        edges = [
            fem.dirichletbc(value, np.flatnonzero(np.isclose(position, at)).astype(np.int32), space)
            for value, at in ((1.0, 0), (0.0, length))
        ]
        problem = LinearProblem(
            local * ufl.inner(ufl.grad(u), ufl.grad(v)) * ufl.dx,
            fem.Constant(domain, 0.0) * v * ufl.dx,
            bcs=edges,
            petsc_options=options,
            petsc_options_prefix=f"{method}{axis}_",
        )
        energy = fem.form(local * ufl.inner(ufl.grad(problem.u), ufl.grad(problem.u)) * ufl.dx)
        problems.append((problem, energy, length / sides[1 - axis]))
    x, y, _ = local.function_space.tabulate_dof_coordinates().astype(int).T
    return local, (y, x), problems


def fenicsx(image, method):
    """The mesh and the compiled forms are kept between images."""
    from dolfinx import fem

    local, cells, problems = _fenicsx_problems(*image.shape, method)
    local.x.array[:] = np.maximum(image[cells], ALMOST_NOTHING)
    pair = []
    for problem, energy, aspect in problems:
        problem.solve()
        pair.append(fem.assemble_scalar(energy) * aspect)
    return pair


def taufactor(image):
    """Finite volumes, at the default tolerance of 1%."""
    from taufactor import Solver

    solvers = [Solver(view.astype(np.uint8, order="C"), device="cpu") for view in (image.T, image)]
    for solver in solvers:
        solver.solve(verbose=False)
    return [float(solver.D_eff[0]) for solver in solvers]


def taufactor_progress(volume, every=20, criterion=1e-4):
    """For each direction, the CPU seconds and the estimate after every few iterations.

    It runs until TauFactor's own measure of error meets the criterion. The checks are not timed.
    """
    from taufactor import Solver

    directions = []
    for axis in (2, 1, 0):
        start = time.process_time()
        solver = Solver(np.moveaxis(volume, axis, 0).astype(np.uint8, order="C"), device="cpu")
        solver.check_convergence = lambda *_: False
        seconds, trace, error = time.process_time() - start, [], np.inf
        while error > criterion and solver.iter < 5_000:
            start = time.process_time()
            solver.solve(iter_limit=solver.iter + every, verbose=False)
            seconds += time.process_time() - start
            error = solver.compute_metrics()[1][0]
            trace.append((seconds, float(solver.D_eff[0])))
        directions.append(trace)
    return directions


# Each peer's solver, and the set-up that it reuses between images, which is not timed.
PEERS = {
    "scikit-fem": (scikit_fem, _skfem_basis),
    "fenicsx-direct": (
        lambda image: fenicsx(image, "direct"),
        lambda *shape: _fenicsx_problems(*shape, "direct"),
    ),
    "fenicsx-multigrid": (
        lambda image: fenicsx(image, "multigrid"),
        lambda *shape: _fenicsx_problems(*shape, "multigrid"),
    ),
    "taufactor": (taufactor, lambda *shape: None),
}


def main(peer, path):
    if peer == "taufactor-progress":
        print(json.dumps(taufactor_progress(np.load(path))))
        return
    images, (solve, prepare) = np.load(path), PEERS[peer]
    solve(np.ones((8, 8), bool))
    prepare(*images.shape[1:])
    start = time.process_time()
    pairs = [solve(image) for image in images]
    print(json.dumps({"seconds": time.process_time() - start, "pairs": pairs}))


if __name__ == "__main__":
    main(*sys.argv[1:])
