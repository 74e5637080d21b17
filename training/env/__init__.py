"""The twin as a Gymnasium environment. See docs/training.md."""

from reflexarc.training.env.gym import TwinEnv, TwinVectorEnv
from reflexarc.training.env.motion import Motion, follow_command

__all__ = ["Motion", "TwinEnv", "TwinVectorEnv", "follow_command"]
