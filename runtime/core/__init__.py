"""Modes, guards, limits and ramps. It knows no policy, reads no clock and does no I/O."""
