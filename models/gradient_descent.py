"""Minimising a loss over rows of data, for the small networks that are fitted to examples."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import optax

_WARM_UP_STEPS, _STEPS_PER_CALL = 100, 200


def minimize(
    loss: Callable[..., Any],
    parameters: Any,
    data: Sequence[Any],
    steps: int,
    random: np.random.Generator,
    batch_size: int,
    rate: float,
    decay: float,
    advance: Callable[[int], None] = lambda _: None,
) -> Any:
    """AdamW on `loss(parameters, *batch)`, at a rate that falls to zero. Biases do not decay."""
    rising, falling = (
        optax.linear_schedule(0, 1, _WARM_UP_STEPS),
        optax.linear_schedule(1, 0, steps),
    )
    optimizer = optax.adamw(
        lambda step: rate * rising(step) * falling(step),
        b2=0.99,
        weight_decay=decay,
        mask=jax.tree.map(lambda array: array.ndim > 1, parameters),
    )

    def step(state: Any, batch: Any) -> Any:
        values, memory = state
        change, memory = optimizer.update(jax.grad(loss)(values, *batch), memory, values)
        return (optax.apply_updates(values, change), memory), None

    many_steps = jax.jit(lambda state, batches: jax.lax.scan(step, state, batches)[0])
    parameters = jax.tree.map(np.float32, parameters)
    state = parameters, optimizer.init(parameters)
    for done in range(0, steps, _STEPS_PER_CALL):  # a step beyond the last has a rate of zero
        rows = random.integers(len(data[0]), size=(_STEPS_PER_CALL, batch_size))
        state = many_steps(state, [np.float32(each[rows]) for each in data])
        jax.tree.leaves(state)[0].block_until_ready()  # or the batches would pile up
        advance(min(_STEPS_PER_CALL, steps - done))
    return jax.tree.map(np.array, state[0])
