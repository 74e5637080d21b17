"""What a verdict rests on: which recordings are real, and how far the twin is from them."""

from reflexarc.hil.evidence.weighing import weigh

__all__ = ["weigh"]
