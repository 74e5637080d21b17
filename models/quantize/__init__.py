"""From a float policy to an int8 one, which is written only if it does as well in closed loop."""

from reflexarc.models.quantize.search import quantize_policy

__all__ = ["quantize_policy"]
