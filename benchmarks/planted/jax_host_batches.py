"""JAX with batches that numpy makes slowly."""

import jax
import jax.numpy as jnp
import numpy as np
from common import FAULT, timed


@jax.jit
def step(w, x):
    loss, gradient = jax.value_and_grad(lambda w: jnp.tanh(jnp.tanh(x @ w) @ w).var())(w)
    return w - 0.01 * gradient, loss


w, x = jnp.eye(512), np.ones((256, 512), "float32")
float(step(w, x)[1])
generator = np.random.default_rng(0)
with timed():
    for _ in range(200):
        if FAULT:
            x = generator.normal(size=(2048, 512))[:256].astype("float32")  # cause: code
        w, loss = step(w, x)
        float(loss)
