"""The process that stops the motors when the loop dies or hangs, and what it is given."""
