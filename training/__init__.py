"""Back into training: the twin as an environment, PPO on it, the estimator and the export."""
