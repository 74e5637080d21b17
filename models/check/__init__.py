"""What can be known about a policy's settings without torque. See docs/checking.md."""
