"""From runs to a model, by gradients through simulated windows."""
