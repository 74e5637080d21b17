"""The drift monitor: the robot today against its baseline and its gate. See docs/drift.md."""
