"""Many seeded episodes on twins that are wrong on purpose. See docs/gate.md."""
