"""Feetech STS servos, on the FT-SCS protocol."""
