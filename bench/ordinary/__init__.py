"""The ordinary programs' inputs, and their versions in JAX and PyTorch, in a module for each field.

The Elixir file beside each module has the same programs, under the same names.
"""

from . import (
    cliffs,
    images,
    learning,
    networks,
    recommenders,
    shapes,
    signals,
    simulations,
    statistics,
)
from .program import PROGRAMS

__all__ = [
    "PROGRAMS",
    "cliffs",
    "images",
    "learning",
    "networks",
    "recommenders",
    "shapes",
    "signals",
    "simulations",
    "statistics",
]
