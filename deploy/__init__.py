"""Putting a release on a robot, and running it there as a service. See docs/deploying.md."""
