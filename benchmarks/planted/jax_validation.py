"""A JAX loop that scores a large held-out set every few steps."""

import jax
import jax.numpy as jnp
from common import FAULT, timed


def loss(weights, x):
    return jnp.tanh(x @ weights).sum()


update = jax.jit(lambda weights, x: weights - 1e-6 * jax.grad(loss)(weights, x))
score = jax.jit(loss)
weights, x, held_out = jnp.eye(512), jnp.ones((512, 512)), jnp.ones((20_000, 512))
float(score(update(weights, x), held_out))
with timed():
    for step in range(300):
        weights = update(weights, x)
        if FAULT and step % 10 == 9:
            print(float(score(weights, held_out)))  # cause: code
    weights.block_until_ready()
