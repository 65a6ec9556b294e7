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
def _skfem_basis(rows, columns):
    import skfem

    mesh = skfem.MeshQuad.init_tensor(np.arange(columns + 1.0), np.arange(rows + 1.0))
    return skfem.Basis(mesh, skfem.ElementQuad1(), intorder=2)


def scikit_fem(image, pore_conductivity=0.0):
    """The mesh is kept between images, one matrix serves both directions, pores have no nodes."""
    import skfem
    from skfem.helpers import dot, grad

    basis = _skfem_basis(*image.shape)
    mesh, sides = basis.mesh, image.shape[::-1]
    x, y = mesh.p[:, mesh.t].mean(1).astype(int)
    local = np.where(image[y, x], 1, pore_conductivity)
    form = skfem.BilinearForm(lambda u, v, w: w.k * dot(grad(u), grad(v)))
    matrix = form.assemble(basis, k=np.maximum(local, ALMOST_NOTHING)[:, None])
    used = np.unique(mesh.t[:, local > 0])
    solver = skfem.solver_direct_scipy(permc_spec="MMD_AT_PLUS_A")
    pair = []
    for position, length, width in zip(mesh.p, sides, sides[::-1], strict=True):
        free = used[(position[used] > 0) & (position[used] < length)]
        system = skfem.condense(matrix, x=(position == 0).astype(float), I=free)
        temperature = skfem.solve(*system, solver=solver)
        pair.append(temperature @ matrix @ temperature * length / width)
    return pair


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
    images, (solve, prepare) = np.load(path), PEERS[peer]
    solve(np.ones((8, 8), bool))
    prepare(*images.shape[1:])
    start = time.perf_counter()
    pairs = [solve(image) for image in images]
    print(json.dumps({"seconds": time.perf_counter() - start, "pairs": pairs}))


if __name__ == "__main__":
    main(*sys.argv[1:])
