"""From what a trainer has and exports, to a robot file and a policy file."""
