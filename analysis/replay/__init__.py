"""A recording, put through the real tick again. See docs/replay.md."""
