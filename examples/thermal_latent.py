"""Both papers together: `gj.design` samples a generator's latent space for a band on (kx, ky).

The design is the latent vector, and its "curve" has two points, kx and ky, from the solver.
"""

import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Normal

import guidejax as gj

LOWER, UPPER = [0.55, 0.80], [0.60, 1.0]  # kx from 0.55 to 0.60, and ky at least 0.80.
GRID = [0, 1]
# How far a part may differ from its image. It keeps probable designs off the band's edges.
SCATTER = 0.005

generator = gj.thermal.load(4)
noise = [f"noise {i}" for i in range(generator.latent_size - 2)]
space = gj.Space(
    {"asked kx": (0.4, 0.95), "asked ky": (0.4, 0.95)} | dict.fromkeys(noise, (-3.0, 3.0)),
    prior=dict.fromkeys(noise, Normal()),
)
model = gj.Model.from_function(
    lambda latent: (generator.conductivity(latent), SCATTER**2 * jnp.eye(2)), space, GRID
)
target = gj.Target.between(LOWER, UPPER, GRID)
result = gj.design(model, target, n=16, sampler=gj.SMC(particles=512, moves=8))
print(result.message)

# Confirm each design by drawing its binary image and solving that afresh.
images = generator.draw(result.designs.to_numpy())
measured = gj.thermal.conductivity(images)
table = gj.thermal.morphology(images)[["pores", "porosity", "orientation"]]
table[["kx", "ky"]] = measured
print(table.assign(probability=result.probability).round(3))
print(f"{np.sum(target.contains(measured, GRID))} of {len(images)} are inside the band by FEM.")
