"""Actuator models in the twin, and the runs that record and score them."""
