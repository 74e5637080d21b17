"""Rewards and teachers of the example robots, as `reflexarc train --task` takes them."""
