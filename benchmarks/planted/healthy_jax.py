"""JAX with nothing wrong."""

import jax
import jax.numpy as jnp
import numpy as np
from common import timed


@jax.jit
def step(w, x):
    loss, gradient = jax.value_and_grad(lambda w: jnp.tanh(jnp.tanh(x @ w) @ w).var())(w)
    return w - 0.01 * gradient, loss


w, x = jnp.eye(512), np.ones((256, 512), "float32")
float(step(w, x)[1])
with timed():
    for _ in range(400):
        w, loss = step(w, x)  # cause: compute, no line
        float(loss)
