"""Quasi-static tension by dynamic relaxation.

The grains get a fictitious mass and damping, and are pulled only as fast as keeps their kinetic
energy a tiny share of the strain energy. A running crack therefore halts the loading until it has
come to rest, where Newton's method would stall. The laws lie along each array's last axis, so that
every gather and product moves whole vectors.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from guidejax.nacre.curves import STRAIN
from guidejax.nacre.law import Law
from guidejax.nacre.mesh import GRAIN_MODULUS, MODES, Mesh

STEPS_PER_CHECK = 10
CHECKS_PER_ROUND = 30

# The squared time step. Stability ends at 4 / (1 + 2 × viscosity).
_TIME_STEP = 2.8
# The share of the velocity that a step takes away, at unit pace.
_DAMPING = 0.04
# Damping in proportion to stiffness. Without it, stiff crack faces can chatter for ever.
_VISCOSITY = 0.1
# At unit pace and at rest, the applied strain takes this many steps to cross a grid step.
_STEPS_PER_POINT = 20
# No step pulls an interface by more than this share of its yield opening, lest a jolt damage it.
_JOLT = 0.05
# The kinetic energy, as a share of the strain energy, that halves the loading rate: unit unrest.
_KINETIC_SHARE = 2e-6
# No point of the curve is recorded at a greater unrest.
_SETTLED = 10.0
# Past this unrest, damping grows, so that a running crack does not overshoot and ring.
_RUNNING = 50.0
# A specimen that carries less than this share of its peak stress has broken.
_BROKEN = 0.02


class State(NamedTuple):
    """Runs in progress. The first `recorded` points of `curve` and `mode_ratio` are final."""

    displacement: Float[Array, "grains modes laws"]
    velocity: Float[Array, "grains modes laws"]
    integrity: Float[Array, "interfaces points laws"]
    strain: Float[Array, " laws"]
    stress: Float[Array, " laws"]
    peak: Float[Array, " laws"]
    unrest: Float[Array, " laws"]
    curve: Float[Array, "strains laws"]
    mode_ratio: Float[Array, "strains laws"]
    recorded: Int[Array, " laws"]
    steps: Int[Array, " laws"]

    @property
    def finished(self) -> Bool[Array, " laws"]:
        return self.recorded == len(STRAIN)


class _Scales(NamedTuple):
    """Rough sizes of each law's response. They set the pace, and have no part in equilibrium."""

    mass: Float[Array, "grains modes laws"]
    inertia: Float[Array, " laws"]
    modulus: Float[Array, " laws"]
    yield_strain: Float[Array, " laws"]
    safe_rate: Float[Array, " laws"]

    @staticmethod
    def of(law: Law, mesh: Mesh) -> "_Scales":
        stiffnesses = jnp.stack([law.normal.stiffness, law.shear.stiffness])
        soft, stiff = stiffnesses.min(0), stiffnesses.max(0)
        lifted, grains = (mesh.weights * (mesh.lift**2).sum(1)).sum(), GRAIN_MODULUS / 100
        modulus = 1 / (1 / (lifted * soft) + 1 / grains)
        yield_opening = jnp.minimum(law.normal.yield_opening, law.shear.yield_opening)
        return _Scales(
            # This bounds the stiffness of the whole specimen from above, whatever its damage.
            mass=(mesh.stiffness + 2 * stiff * mesh.contact) / _TIME_STEP,
            inertia=lifted * stiff + 2.5 * modulus,
            modulus=modulus,
            yield_strain=jnp.minimum(law.normal.yield_stress, law.shear.yield_stress) / modulus,
            safe_rate=_JOLT * yield_opening / jnp.abs(mesh.lift).max(),
        )


def at_rest(mesh: Mesh, count: int) -> State:
    """Unloaded specimens, as NumPy arrays with the laws along the first axis."""
    modes, points = (len(mesh.sides), MODES), mesh.weights.shape[:2]
    shapes = {
        "displacement": modes,
        "velocity": modes,
        "integrity": points,
        "curve": STRAIN.shape,
        "mode_ratio": STRAIN.shape,
    }
    return State._make(
        np.full(
            (count, *shapes.get(name, ())),
            name in ("integrity", "recorded"),
            np.int32 if name in ("recorded", "steps") else np.float32,
        )
        for name in State._fields
    )


def advance(
    runs: tuple[Float[Array, "laws 10"], State], mesh: Mesh, refinement: Float[Array, ""]
) -> State:
    """Take one round of steps. Arrays come in and go out with the laws along the first axis."""
    parameters, state = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), runs)
    law = Law.of(parameters)
    scales = _Scales.of(law, mesh)

    def check(_: Array, before: State) -> State:
        rate, damping = _pace(before, scales, refinement)
        moved = _relax(before, law, mesh, 1 / scales.mass, rate, damping)
        return _record(before, moved, law, mesh, scales, refinement)

    state = jax.lax.fori_loop(0, CHECKS_PER_ROUND, check, state)
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), state)


def _pace(
    state: State, scales: _Scales, refinement: Float[Array, ""]
) -> tuple[Float[Array, " laws"], Float[Array, " laws"]]:
    """The strain to add in each of the next steps, and their damping."""
    # Both follow the slowest vibration, which slows as the specimen softens against its mass.
    secant = jnp.where(
        state.strain > scales.yield_strain, state.peak / state.strain, scales.modulus
    )
    pace = jnp.minimum(2 * jnp.sqrt(secant / scales.inertia), 1)
    stride = jnp.minimum(
        float(STRAIN[1]) / _STEPS_PER_POINT, jnp.maximum(state.strain, scales.yield_strain) / 100
    )
    rate = jnp.minimum(pace * stride / (1 + state.unrest), scales.safe_rate) / refinement
    arriving = state.strain + STEPS_PER_CHECK * rate >= _next_strain(state)
    waiting = state.finished | (arriving & (state.unrest > _SETTLED))
    damping = _DAMPING * pace * jnp.minimum(1 + state.unrest / (_RUNNING * refinement**2), 8)
    return jnp.where(waiting, 0, rate), damping


def _relax(
    state: State,
    law: Law,
    mesh: Mesh,
    mobility: Float[Array, "grains modes laws"],
    rate: Float[Array, " laws"],
    damping: Float[Array, " laws"],
) -> State:
    """Explicit steps of the damped motion, under a steadily rising strain."""

    def step(index: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        displacement, velocity, integrity = carry
        separation = mesh.separation(displacement, state.strain + (index + 1) * rate)
        integrity = jnp.minimum(integrity, law.integrity(separation))
        force = mesh.force(displacement, law.traction(separation, integrity))
        change = -damping * velocity - mobility * force
        return displacement + velocity + (1 + _VISCOSITY) * change, velocity + change, integrity

    carry = (state.displacement, state.velocity, state.integrity)
    displacement, velocity, integrity = jax.lax.fori_loop(0, STEPS_PER_CHECK, step, carry)
    return state._replace(
        displacement=displacement,
        velocity=velocity,
        integrity=integrity,
        strain=state.strain + STEPS_PER_CHECK * rate,
        steps=state.steps + STEPS_PER_CHECK * ~state.finished,
    )


def _record(
    before: State, state: State, law: Law, mesh: Mesh, scales: _Scales, refinement: Float[Array, ""]
) -> State:
    """Measure stress and unrest, and write down the grid point that was passed, if any."""
    separation = mesh.separation(state.displacement, state.strain)
    # Stress from the stored energy errs only to second order in the distance from equilibrium.
    work = (separation * law.traction(separation, state.integrity)).sum(1)
    stored = _total(mesh.weights * work) + _total(mesh.stiffness * state.displacement**2)
    stress = stored / state.strain
    # An undamaged specimen is at its peak; remembering the start's transient would fake a rupture.
    damaged = state.integrity.min((0, 1)) < 0.999
    peak = jnp.where(damaged, jnp.maximum(state.peak, stress), stress)
    energy = jnp.maximum(peak * state.strain, scales.modulus * scales.yield_strain**2)
    unrest = _total(scales.mass * state.velocity**2) / energy * refinement**2 / _KINETIC_SHARE
    opening, sliding = separation[:, 0], jnp.abs(separation[:, 1])
    mode_ratio = _total(mesh.weights * opening) / _total(mesh.weights * sliding)

    goal, index = _next_strain(state), jnp.arange(len(STRAIN))[:, None]
    broken = (stress < _BROKEN * peak) & ~state.finished
    passed = (state.strain >= goal) & ~state.finished & ~broken
    overshoot = (state.strain - goal) / (state.strain - before.strain)
    at_goal = stress + overshoot * (before.stress - stress)
    # φ is 0 / 0 at no strain, so the first point takes the next one's value.
    unwritten = (index >= state.recorded) | (state.recorded == 1)
    return state._replace(
        stress=stress,
        peak=peak,
        unrest=unrest,
        curve=jnp.where(passed & (index == state.recorded), at_goal, state.curve),
        mode_ratio=jnp.where((passed | broken) & unwritten, mode_ratio, state.mode_ratio),
        recorded=jnp.where(broken, len(STRAIN), state.recorded + passed),
    )


def _next_strain(state: State) -> Float[Array, " laws"]:
    return state.recorded.astype(state.strain.dtype) * float(STRAIN[1])


def _total(terms: Float[Array, "_ _ laws"]) -> Float[Array, " laws"]:
    return terms.sum((0, 1))
