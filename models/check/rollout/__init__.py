"""Comparing the policy file with a rollout that was recorded in the trainer."""
