"""Quasi-static tension by dynamic relaxation.

The grains get a fictitious mass and damping, and are pulled only as fast as keeps their kinetic
energy a tiny share of the strain energy. A running crack therefore halts the loading until it has
come to rest, where Newton's method would stall. The laws lie along each array's last axis, so that
every gather and product moves whole vectors.

The *kinetic ratio* is the kinetic energy over the strain energy, in units of `_KINETIC_SHARE`.
The *frequency* is an estimate of that of the slowest vibration, as a share of its highest value.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from guidejax.nacre.curves import STRAIN
from guidejax.nacre.law import Law
from guidejax.nacre.mesh import GRAIN_MODULUS, MODES, Mesh

# Stress is measured, and the loading rate set, at each check. After a round, ended runs leave.
STEPS_PER_CHECK = 10
CHECKS_PER_ROUND = 30

# The squared time step. Stability ends at 4 / (1 + 2 × viscosity).
_TIME_STEP = 2.8
# The share of the velocity that a step takes away, at unit frequency.
_DAMPING = 0.04
# Damping in proportion to stiffness. Without it, stiff crack faces can chatter for ever.
_VISCOSITY = 0.1
# At unit frequency and at rest, loading takes this many steps between two points of the curve.
_STEPS_PER_POINT = 20
# It also takes at least this many to reach yield, which a stiff law does before the first point.
_STEPS_TO_YIELD = 100
# No step pulls an interface by more than this share of its yield opening, lest a jolt damage it.
_JOLT = 0.05
# The kinetic energy, as a share of the strain energy, that halves the loading rate.
_KINETIC_SHARE = 2e-6
# No point of the curve is recorded at a greater kinetic ratio.
_SETTLED = 10.0
# Past this kinetic ratio, damping grows, up to this factor, so that a running crack does not ring.
_RUNNING, _MOST_EXTRA_DAMPING = 50.0, 8
# A specimen that carries less than this share of its peak stress has broken.
_BROKEN = 0.02
# An interface with more integrity than this is undamaged, but for rounding.
_INTACT = 0.999
# What the grains' own stiffness adds to the fictitious mass, in moduli of the specimen.
_GRAIN_INERTIA = 2.5


class State(NamedTuple):
    """Runs in progress. The first `recorded` points of `curve` and `mode_ratio` are final."""

    displacement: Float[Array, "grains modes laws"]
    velocity: Float[Array, "grains modes laws"]
    integrity: Float[Array, "interfaces points laws"]
    strain: Float[Array, " laws"]
    stress: Float[Array, " laws"]
    peak_stress: Float[Array, " laws"]
    kinetic_ratio: Float[Array, " laws"]
    curve: Float[Array, "strains laws"]
    mode_ratio: Float[Array, "strains laws"]
    recorded: Int[Array, " laws"]
    steps: Int[Array, " laws"]

    @property
    def finished(self) -> Bool[Array, " laws"]:
        """Whether the whole curve is recorded."""
        return self.recorded == len(STRAIN)


class _Scales(NamedTuple):
    """Rough sizes of each law's response. They set the loading rate, and not the equilibrium.

    Attributes:
        inertia: The mass that the slowest vibration moves.
        modulus: The specimen's, in MPa per %, with grains and interfaces as springs in series.
        safe_rate: The most strain that a step may add; see `_JOLT`.
    """

    mass: Float[Array, "grains modes laws"]
    inertia: Float[Array, " laws"]
    modulus: Float[Array, " laws"]
    yield_strain: Float[Array, " laws"]
    safe_rate: Float[Array, " laws"]

    @staticmethod
    def of(law: Law, mesh: Mesh) -> _Scales:
        stiffnesses = jnp.stack([law.normal.stiffness, law.shear.stiffness])
        soft, stiff = stiffnesses.min(0), stiffnesses.max(0)
        # The modulus of rigid grains with interfaces of 1 MPa/nm.
        unit_modulus = (mesh.weights * (mesh.lift**2).sum(1)).sum()
        modulus = 1 / (1 / (unit_modulus * soft) + 1 / (GRAIN_MODULUS / 100))
        yield_opening = jnp.minimum(law.normal.yield_opening, law.shear.yield_opening)
        return _Scales(
            # This bounds the stiffness of the whole specimen from above, whatever its damage.
            mass=(mesh.stiffness + 2 * stiff * mesh.contact) / _TIME_STEP,
            inertia=unit_modulus * stiff + _GRAIN_INERTIA * modulus,
            modulus=modulus,
            yield_strain=jnp.minimum(law.normal.yield_stress, law.shear.yield_stress) / modulus,
            safe_rate=_JOLT * yield_opening / jnp.abs(mesh.lift).max(),
        )


def at_rest(mesh: Mesh, count: int) -> State:
    """Unloaded specimens, as NumPy arrays with the laws along the first axis."""

    def zeros(*shape: int) -> np.ndarray:
        return np.zeros((count, *shape), np.float32)

    arrays = {
        "displacement": zeros(len(mesh.sides), MODES),
        "velocity": zeros(len(mesh.sides), MODES),
        "integrity": zeros(*mesh.weights.shape[:2]) + 1,
        "curve": zeros(len(STRAIN)),
        "mode_ratio": zeros(len(STRAIN)),
        "recorded": np.ones(count, np.int32),  # The first point is no stress at no strain.
        "steps": np.zeros(count, np.int32),
    }
    return State._make(arrays.get(name, zeros()) for name in State._fields)


def advance(
    runs: tuple[Float[Array, "laws 10"], State], mesh: Mesh, refinement: Float[Array, ""]
) -> State:
    """Take one round of steps. Arrays come in and go out with the laws along the first axis."""
    parameters, state = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), runs)
    law = Law.of(parameters)
    scales = _Scales.of(law, mesh)

    def check(_: Array, before: State) -> State:
        rate, damping = _loading(before, scales, refinement)
        moved = _relax(before, law, mesh, 1 / scales.mass, rate, damping)
        separation = mesh.separation(moved.displacement, moved.strain)
        measured = _measure(moved, separation, law, mesh, scales, refinement)
        return _record(before, measured, _mode_ratio(separation, mesh))

    state = jax.lax.fori_loop(0, CHECKS_PER_ROUND, check, state)
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), state)


def _loading(
    state: State, scales: _Scales, refinement: Float[Array, ""]
) -> tuple[Float[Array, " laws"], Float[Array, " laws"]]:
    """The strain to add in each of the next steps, and their damping."""
    # Both follow the slowest vibration, which slows as the specimen softens against its mass.
    secant = jnp.where(
        state.strain > scales.yield_strain, state.peak_stress / state.strain, scales.modulus
    )
    frequency = jnp.minimum(2 * jnp.sqrt(secant / scales.inertia), 1)
    full_rate = jnp.minimum(
        float(STRAIN[1]) / _STEPS_PER_POINT,
        jnp.maximum(state.strain, scales.yield_strain) / _STEPS_TO_YIELD,
    )
    slowed = frequency * full_rate / (1 + state.kinetic_ratio)
    rate = jnp.minimum(slowed, scales.safe_rate) / refinement
    arriving = state.strain + STEPS_PER_CHECK * rate >= _next_strain(state)
    waiting = state.finished | (arriving & (state.kinetic_ratio > _SETTLED))
    extra_damping = 1 + state.kinetic_ratio / (_RUNNING * refinement**2)
    damping = _DAMPING * frequency * jnp.minimum(extra_damping, _MOST_EXTRA_DAMPING)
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


def _measure(
    state: State,
    separation: Float[Array, "interfaces 2 points laws"],
    law: Law,
    mesh: Mesh,
    scales: _Scales,
    refinement: Float[Array, ""],
) -> State:
    """Bring the stress, its peak and the kinetic ratio up to date."""
    # Stress from the stored energy errs only to second order in the distance from equilibrium.
    work = (separation * law.traction(separation, state.integrity)).sum(1)
    stored = _total(mesh.weights * work) + _total(mesh.stiffness * state.displacement**2)
    stress = stored / state.strain
    # An undamaged specimen is at its peak; remembering the start's transient would fake a rupture.
    is_damaged = state.integrity.min((0, 1)) < _INTACT
    peak = jnp.where(is_damaged, jnp.maximum(state.peak_stress, stress), stress)
    strain_energy = jnp.maximum(peak * state.strain, scales.modulus * scales.yield_strain**2)
    kinetic_energy = _total(scales.mass * state.velocity**2)
    kinetic_ratio = kinetic_energy / strain_energy * refinement**2 / _KINETIC_SHARE
    return state._replace(stress=stress, peak_stress=peak, kinetic_ratio=kinetic_ratio)


def _mode_ratio(
    separation: Float[Array, "interfaces 2 points laws"], mesh: Mesh
) -> Float[Array, " laws"]:
    """φ, the total opening over the total sliding (the paper's Eq. 6)."""
    opening, sliding = separation[:, 0], jnp.abs(separation[:, 1])
    return _total(mesh.weights * opening) / _total(mesh.weights * sliding)


def _record(before: State, state: State, mode_ratio: Float[Array, " laws"]) -> State:
    """Write down the point of the curve that was passed, if any, or end a run that has broken."""
    goal, index = _next_strain(state), jnp.arange(len(STRAIN))[:, None]
    broken = (state.stress < _BROKEN * state.peak_stress) & ~state.finished
    passed = (state.strain >= goal) & ~state.finished & ~broken
    overshoot = (state.strain - goal) / (state.strain - before.strain)
    at_goal = state.stress + overshoot * (before.stress - state.stress)
    # φ is 0 / 0 at no strain, so the first point takes the next one's value.
    unwritten = (index >= state.recorded) | (state.recorded == 1)
    return state._replace(
        curve=jnp.where(passed & (index == state.recorded), at_goal, state.curve),
        mode_ratio=jnp.where((passed | broken) & unwritten, mode_ratio, state.mode_ratio),
        recorded=jnp.where(broken, len(STRAIN), state.recorded + passed),
    )


def _next_strain(state: State) -> Float[Array, " laws"]:
    return state.recorded.astype(state.strain.dtype) * float(STRAIN[1])


def _total(terms: Float[Array, "_ _ laws"]) -> Float[Array, " laws"]:
    return terms.sum((0, 1))
