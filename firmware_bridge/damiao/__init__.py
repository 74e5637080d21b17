"""Damiao motors in MIT mode, on classic CAN or CAN FD."""
