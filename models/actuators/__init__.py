"""Actuator models: their maths and their file. Only `fitting` needs JAX."""
