"""What the chosen cells of a table read."""

from s2sjax.reproduce.plan import needs_of

__all__ = ["needs_of"]
