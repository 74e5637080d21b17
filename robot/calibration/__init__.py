"""Bringing a robot up: measuring it with its torque off, and its first weak moves."""
