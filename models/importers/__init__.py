"""From what a trainer exports to a policy file."""
