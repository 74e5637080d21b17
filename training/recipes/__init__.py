"""Rewards and teachers of the example robots, as `reflexarc train --recipe` takes them."""
